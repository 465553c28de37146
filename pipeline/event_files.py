"""JSON Lines files of events: checked whole before anything is sent."""

import pickle
import tempfile
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from typing import Any, BinaryIO

import msgspec

from schemas.decoding import Decoder
from schemas.errors import AmendsError
from schemas.event import MAX_RECORD_BYTES, StockKey
from schemas.rules import Rules, join_key

MAX_NAMED_LINES = 20
MAX_LINE_BYTES = 900_000  # what a broker takes by default, less headers
_BLOCK_BYTES = 256 * 1024

Record = tuple[bytes, bytes]  # value and key


class _Keyed(msgspec.Struct):
    stock_key: StockKey


class CheckedEvents:
    """Keeps what it has checked in a temporary file, so a load sends that even if its input changes or was a pipe."""

    def __init__(self, rules: Rules, keep_bad: bool) -> None:
        self._decoder = Decoder(rules)
        self._keep_bad = keep_bad
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        self._chunks = 0
        self._named: list[str] = []
        self._any_object = False
        self.count = 0
        self.bad = 0

    def close(self) -> None:
        self._spool.close()

    def add(self, name: str, file: BinaryIO) -> None:
        first_line = 1
        for lines in _lines(file):
            if first_line == 1 and lines[0].startswith((BOM_UTF16_LE, BOM_UTF16_BE, b"{\0", b"\0{")):
                raise AmendsError(f"Nothing was sent: {name} is not UTF-8 text. Save it as UTF-8, not UTF-16.")
            chunk = self._check(name, first_line, lines)
            self._any_object = self._any_object or any(line.lstrip().startswith(b"{") for line in lines)
            pickle.dump(chunk, self._spool)
            self._chunks += 1
            self.count += len(chunk[0])
            first_line += len(lines)

    def refuse_if_bad(self) -> None:
        if self.bad and not self._keep_bad:
            if not self._any_object:
                raise AmendsError(
                    f"Nothing was sent: the input isn't JSON Lines ({self._named[0]}). For a table, such as a CSV "
                    "or a workbook, name its source with --source; `amendsctl init` writes one."
                )
            more = [f"and {self.bad - len(self._named)} more"] if self.bad > len(self._named) else []
            lines = "".join(f"  {line}\n" for line in [*self._named, *more])
            raise AmendsError(
                f"Nothing was sent, because these lines would be rejected:\n{lines}"
                "Mend them, or pass --keep-bad to send them too and have them kept as rejects."
            )

    def __iter__(self) -> Iterator[Record]:
        self._spool.seek(0)
        for _ in range(self._chunks):
            yield from zip(*pickle.load(self._spool), strict=True)

    def _check(self, name: str, first_line: int, lines: list[bytes]) -> tuple[list[bytes], list[bytes]]:
        """The values to send, and their keys."""
        events, rejects = self._decoder.values(lines)
        distinct = list(map(str.encode, events.keys))
        keys: list[Any] = [distinct[code] for code in events.key.tolist()]
        for reject in rejects:
            line, place = lines[reject.offset], f"{name}, line {first_line + reject.offset}"
            if len(line) > MAX_LINE_BYTES:
                raise AmendsError(
                    f"Nothing was sent: {place} is over {MAX_LINE_BYTES:,} bytes. Write one event on each line, of at "
                    f"most {MAX_RECORD_BYTES // 1024} KiB."
                )
            keys.insert(reject.offset, _key_of_bad(line) if line.strip() else None)
            if line.strip():
                self.bad += 1
                if len(self._named) < MAX_NAMED_LINES:
                    self._named.append(f"{place}: {reject.reason}: {reject.detail}")
        if rejects:  # blank lines are among them
            lines = [line for line, key in zip(lines, keys, strict=True) if key is not None]
            keys = [key for key in keys if key is not None]
        return lines, keys


def _lines(file: BinaryIO) -> Iterator[list[bytes]]:
    """Some at a time. A line that is far too long is given as far as it has been read."""
    rest = b""
    while block := rest + (more := file.read(_BLOCK_BYTES)):
        lines = block.splitlines(keepends=True)
        rest = lines.pop() if more and len(lines[-1]) <= MAX_LINE_BYTES + 2 else b""
        if lines:  # files that were joined with `cat` have a byte-order mark at the start of each
            yield [line.removeprefix(BOM_UTF8).rstrip(b"\r\n") for line in lines]


def _key_of_bad(value: bytes) -> bytes:
    """Its own key where it has one, so that a rebuild under other rules can accept it."""
    try:
        key = msgspec.json.decode(value, type=_Keyed).stock_key
    except (msgspec.MsgspecError, UnicodeError, RecursionError):
        return b""
    return join_key(key.item, key.location).encode()
