"""A file source, as a definition describes it, and the report of loading one."""

import io
import os
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal, Self

import msgspec
from msgspec import Meta

from schemas import duration
from schemas.errors import AmendsError
from schemas.rules import Name, Text
from schemas.text import CONTROL

Header = Annotated[str, Meta(min_length=1)]

_VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
_BYTE_POWERS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


class Constant(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    value: Text

    def __post_init__(self) -> None:
        if not self.value.strip() or CONTROL.search(self.value):
            raise ValueError("a constant's value can't be blank or hold a control character")


class Columns(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Which header of the file holds each part of an event."""

    txn_id: Header | tuple[Header, ...] = ()
    item: Header | Constant
    location: Header | Constant
    valid_time: Header | Constant
    qty: Header | Constant
    revision: Header | Constant | None = None
    kind: Header | Constant | None = None

    @property
    def id_headers(self) -> tuple[str, ...]:
        return (self.txn_id,) if isinstance(self.txn_id, str) else self.txn_id

    def headers(self, role: str) -> tuple[str, ...]:
        """The headers behind one of the fields. A constant has none."""
        mapped = getattr(self, role)
        return (mapped,) if isinstance(mapped, str) else mapped if isinstance(mapped, tuple) else ()


class SignByType(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    column: Header
    values: Annotated[dict[str, Literal[-1, 0, 1]], Meta(min_length=1)]


class Dialect(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """How a file is written, and how large it may be."""

    encoding: str = "utf-8"
    delimiter: str | None = None
    sheet: str | None = None
    date_format: str | None = None
    decimal_mark: Literal[".", ","] | None = None
    max_records: Annotated[int, Meta(ge=1)] = 10_000_000
    max_bytes: Annotated[int, Meta(ge=1)] | str = "2GiB"

    def __post_init__(self) -> None:
        _byte_count(self.max_bytes)
        if self.delimiter is not None and not re.fullmatch(r"[\t!#-~]", self.delimiter):
            raise ValueError('delimiter must be one ASCII character but no quote or space, such as ";" or "\\t"')
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except (LookupError, ValueError):
            raise ValueError(f"encoding {self.encoding!r} is unknown; try utf-8, utf-16 or cp1252") from None
        if self.date_format is not None:
            _check_date_format(self.date_format)

    @property
    def byte_limit(self) -> int:
        return _byte_count(self.max_bytes)


class Source(Dialect, frozen=True, forbid_unknown_fields=True, kw_only=True):
    name: Name
    path: Annotated[str, Meta(min_length=1)]
    mode: Literal["snapshot", "append"]
    columns: Columns
    refresh: Literal["mtime", "interval", "manual"] = "manual"
    interval: str = "60s"
    max_cancel_share: Annotated[float, Meta(ge=0, le=1)] = 0.2
    max_days_ahead: Annotated[int, Meta(ge=0, le=365_000)] = 31
    window: bool = False
    max_unchanged: str | None = None
    sign: Literal[-1, 1] | SignByType = 1
    skip_if_empty: tuple[str, ...] = ()
    folder: Annotated[str, Meta(description="Where a relative path starts: the definition's folder.")] = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if CONTROL.search(self.path):
            raise ValueError("path holds a control character; write a path with backslashes in 'single quotes'")
        duration.check_settings(interval=self.interval, max_unchanged=self.max_unchanged)
        if not self.headers:
            raise ValueError("columns maps nothing but constants")
        if self.mode == "append" and not self.columns.id_headers:
            raise ValueError('append mode needs columns.txn_id to know a row again; without ids, use mode = "snapshot"')
        if self.mode == "append" and self.window:
            raise ValueError("window is for snapshot mode; append mode keeps older movements anyway")
        if self.mode == "snapshot" and (self.columns.revision or self.columns.kind):
            raise ValueError("only append mode can map columns.revision and columns.kind; a snapshot numbers its own")
        for name in self.skip_if_empty:
            if name not in self.headers and not (name in Columns.__struct_fields__ and self.columns.headers(name)):
                raise ValueError(f'skip_if_empty: {name!r} is no mapped column; name one such as "qty" or "item"')

    @property
    def headers(self) -> list[str]:
        """Every column that the file must have."""
        mapped = [header for role in Columns.__struct_fields__ for header in self.columns.headers(role)]
        return list(dict.fromkeys(mapped + ([self.sign.column] if isinstance(self.sign, SignByType) else [])))

    @property
    def id_prefix(self) -> str:
        """No name holds a colon, so no source's prefix starts another's."""
        return f"{self.name}:"

    def anchored(self, folder: Path) -> Self:
        """Variables stay as they are: whether the path is relative is known only once they are expanded."""
        return msgspec.structs.replace(self, folder=str(folder.absolute() / self.folder))

    def file(self) -> Path:
        """The path, with ${VARIABLES} taken from this process's environment."""

        def value(variable: re.Match[str]) -> str:
            if not (text := os.environ.get(variable[1])):
                raise AmendsError(f"The path of the source {self.name} needs the variable {variable[1]}. Set it.")
            return text

        return Path(self.folder, os.path.expanduser(_VARIABLE.sub(value, self.path)))  # noqa: PTH111 (never raises)


class SourceReport(msgspec.Struct, kw_only=True):
    """What one load did, or in a dry run would do. `skipped` counts rows, and the other figures events."""

    status: Literal["LOADED", "UNCHANGED", "DRY_RUN"]
    source: str
    mode: Literal["snapshot", "append"]
    file: str | None  # None with --cancel-all
    modified_at: datetime | None
    rows: int
    new: int
    amended: int
    cancelled: int
    unchanged: int
    skipped: int
    sent: int
    notes: list[str]


def _byte_count(size: int | str) -> int:
    if isinstance(size, int):
        return size
    match = re.fullmatch(r"\s*([0-9]{1,15}(?:\.[0-9]+)?)\s*(?:([kmgt])(i?))?b\s*", size.lower())
    if not match:
        raise ValueError(f"max_bytes: {size!r} is not a size; write a number and a unit, such as 500MB or 2GiB")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** _BYTE_POWERS[match[2] or ""])


def _check_date_format(date_format: str) -> None:
    sample = datetime(2026, 11, 23, 14, 35, tzinfo=UTC)
    try:
        read = datetime.strptime(sample.strftime(date_format), date_format)  # noqa: DTZ007
    except (ValueError, re.error):
        read = None
    if read is None or read.date() != sample.date() or "%Z" in date_format:
        raise ValueError(f'date_format {date_format!r} must spell a whole date in strptime codes, such as "%d.%m.%Y"')
