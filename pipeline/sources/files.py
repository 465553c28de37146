"""Opening a file of any listed format, within its limits, and knowing that it stood still meanwhile."""

import os
import stat
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import polars as pl

from pipeline.sources import delimited, json_lines, parquet, tables, workbooks
from pipeline.sources.refusals import Refused
from schemas.source import Dialect

# Whatever else a file is called, it is taken for delimited text.
_READERS = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], workbooks.read),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], json_lines.read),
    **dict.fromkeys([".parquet", ".pq"], parquet.read),
}
_ARCHIVES = {".gz", ".xz", ".bz2", ".zst", ".zip", ".7z"}


class File:
    def __init__(self, path: Path, dialect: Dialect) -> None:
        self.path = path
        self._dialect = dialect
        self._status = self._look()
        if not stat.S_ISREG(self._status.st_mode):
            raise Refused("It isn't a regular file. Save the export to a file, and load that.")
        if path.suffix.lower() in _ARCHIVES:
            raise Refused("It is compressed. Unpack it first.")
        if self._status.st_size > dialect.byte_limit:
            raise Refused(f"It has {self._status.st_size:,} bytes, over max_bytes = {dialect.max_bytes}.")

    @property
    def modified_at(self) -> datetime:
        return datetime.fromtimestamp(self._status.st_mtime, UTC)

    def batches(self, wanted: tables.Wanted) -> Generator[pl.DataFrame]:
        """The rows that hold something in a wanted column, without the white space around their cells."""
        if not self._status.st_size:
            return
        count = 0
        texts = pl.selectors.string()
        try:
            for batch in _READERS.get(self.path.suffix.lower(), delimited.read)(self.path, self._dialect, wanted):
                if not tables.headers_of(batch):
                    continue
                rows = batch.with_columns(texts.str.strip_chars().fill_null("")).filter(pl.any_horizontal(texts != ""))
                count += len(rows)
                if count > self._dialect.max_records:
                    raise Refused(f"It has more rows than max_records = {self._dialect.max_records:,}.")
                if len(rows):
                    yield rows.rechunk()
        except OSError as error:
            raise Refused(f"It can't be read: {error.strerror}.") from None

    @contextmanager
    def standing_still(self) -> Iterator[None]:
        """Refuses a file that changed since it was opened. That comes first: half a row is no fault of such a file."""
        try:
            yield
        except Refused:
            self._check_unchanged()
            raise
        self._check_unchanged()

    def _check_unchanged(self) -> None:
        now = self._look()
        facts = ("st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")
        if any(getattr(now, fact) != getattr(self._status, fact) for fact in facts):
            raise Refused("It changed while it was read. Load it again once the export has finished.")

    def _look(self) -> os.stat_result:
        try:
            return self.path.stat()
        except OSError as error:
            raise Refused(f"It can't be read: {error.strerror}. Check the path.") from None
