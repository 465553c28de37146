"""A ledger's deployment: the part of its definition that may change."""

import re
from collections import Counter
from collections.abc import Iterable
from datetime import date
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from schemas import duration
from schemas.generation import BALANCES, Columns
from schemas.rules import Name
from schemas.source import Source
from schemas.text import CONTROL

PREVIOUS_BALANCES = "previous_balances"

VERIFIER_CHECK = "verifier"
CLOSED_DAYS_CHECK = "closed-days"
REPORT_CHECK = "report-query"

MAX_QUERY_TIMEOUT_S = 86_400

# Types go into SQL as they are, so only these may pass.
_TYPES = ["text", "integer", "bigint", "numeric", "double precision", "boolean", "date", "timestamp", "timestamptz"]
_OTHER_NAMES = {
    "varchar": "text",
    "int": "integer",
    "int4": "integer",
    "int8": "bigint",
    "decimal": "numeric",
    "float": "double precision",
    "float8": "double precision",
    "bool": "boolean",
    "timestamp without time zone": "timestamp",
    "timestamp with time zone": "timestamptz",
}
_SIZED_NUMERIC = re.compile(r"(?:numeric|decimal) ?\( ?([1-9][0-9]?) ?(?:, ?([0-9]{1,2}) ?)?\)")


class Publish(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    retain_generations: Annotated[int, Meta(ge=1, le=16)] = 2
    max_age: str | None = None
    every: str = "5m"
    closed_through: date | None = None
    strict: bool = True
    query_timeout: str = "60s"

    def __post_init__(self) -> None:
        duration.check_settings(max_age=self.max_age, every=self.every, query_timeout=self.query_timeout)
        if duration.seconds(self.query_timeout) > MAX_QUERY_TIMEOUT_S:
            raise ValueError("query_timeout: it can be a day at most")


class Report(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: Name
    sql: str
    columns: Annotated[dict[str, str], Meta(min_length=1, max_length=200)]

    def __post_init__(self) -> None:
        if self.name in (BALANCES, PREVIOUS_BALANCES):
            raise ValueError(f"a report can't be named {self.name}, which is what reports and checks read")
        _check_query(self.sql)
        for name, declared in self.columns.items():
            if not 0 < len(name.encode()) <= 63 or CONTROL.search(name):
                raise ValueError(f"the column name {name!r} must be 1 to 63 bytes long, with no control character")
            _canonical(declared)

    @property
    def contract(self) -> Columns:
        """What readers rely on. Another spelling of a type is the same contract; another order is not."""
        return [(name, _canonical(declared)) for name, declared in self.columns.items()]


class Check(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: Name
    sql: str
    asset: Name = BALANCES
    severity: Literal["block", "warn"] = "block"

    def __post_init__(self) -> None:
        if self.name in (VERIFIER_CHECK, CLOSED_DAYS_CHECK, REPORT_CHECK):
            raise ValueError(f"{self.name} is the name of a built-in check; choose another")
        _check_query(self.sql)


class Deployment(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    sources: tuple[Source, ...] = ()
    publish: Publish = Publish()
    reports: tuple[Report, ...] = ()
    checks: tuple[Check, ...] = ()

    def __post_init__(self) -> None:
        _check_unique("sources", (source.name for source in self.sources))
        _check_unique("reports", (report.name for report in self.reports))
        _check_unique("checks", (f"{check.name} on {check.asset}" for check in self.checks))
        for check in self.checks:
            if check.asset not in self.assets:
                raise ValueError(
                    f"the check {check.name} is on the asset {check.asset}, and there are only {', '.join(self.assets)}"
                )

    @property
    def assets(self) -> list[str]:
        return [BALANCES, *(report.name for report in self.reports)]

    def report(self, name: str) -> Report | None:
        return next((report for report in self.reports if report.name == name), None)

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


def _canonical(declared: str) -> str:
    name = " ".join(declared.lower().split())
    if (sized := _SIZED_NUMERIC.fullmatch(name)) and int(sized[2] or 0) <= int(sized[1]):
        return f"numeric({sized[1]},{int(sized[2] or 0)})"
    if (name := _OTHER_NAMES.get(name, name)) not in _TYPES:
        raise ValueError(f"{declared!r} is no type for a report's column; use {', '.join(_TYPES)} or numeric(P,S)")
    return name


def _check_query(text: str) -> None:
    if not text.strip() or "\0" in text:
        raise ValueError("sql can't be blank or hold a NUL")


def _check_unique(what: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{count} {what} are named {name}")
