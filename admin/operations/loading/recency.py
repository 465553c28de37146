"""Which file a snapshot source was last loaded from, so that a refresh doesn't undo that load with an older one."""

from datetime import datetime
from pathlib import Path

import msgspec

from admin.operations import history
from pipeline.plumbing.database import Connection
from pipeline.sources.refusals import Refused
from schemas.errors import AmendsError
from schemas.source import Source, SourceReport
from schemas.text import printable

_WHAT = "load"
_LAST = "select detail::text from amends.history where (ledger, what, moved_to) = (%s, %s, %s) order by id desc limit 1"


class Load(msgspec.Struct, frozen=True):
    """The detail of a load in the ledger's history."""

    file: str | None
    modified_at: datetime | None
    passed_over: tuple[int, int] | None  # the size and time of the source's own file, if another took its place
    sent: int


class Recency:
    """For one load, under the source guard."""

    def __init__(self, connection: Connection, ledger: str, source: Source, path: Path | None) -> None:
        self._connection, self._ledger, self._source = connection, ledger, source
        row = connection.execute(_LAST, [ledger, _WHAT, source.name]).fetchone()
        self._last = msgspec.json.decode(row[0], type=Load) if row else None
        try:
            own = source.file()
            status = own.stat()
            self._own: tuple[int, int] | None = status.st_size, status.st_mtime_ns
            self._passed_over = None if path is None or own.samefile(path) else self._own
        except (AmendsError, OSError):  # the load says so, if it needs that file
            self._own = self._passed_over = None

    def check(self, report: SourceReport) -> None:
        """An old time alone is no reason to refuse: that is also how a mended file may be moved into place."""
        if not (self._last and self._last.file and report.new + report.amended + report.cancelled):
            return
        if self._own and self._last.passed_over == self._own:
            cause = f"It hasn't changed since {printable(self._last.file)} was loaded in its place, and would undo that"
        elif (older := self._older(report)) and report.cancelled:
            cause = f"{older}, and lacks {report.cancelled:,} of that one's movements"
        else:
            return
        raise Refused(
            f"{cause}. Put the newest export there. If this one is right, load it by hand: "
            f"`amendsctl load --source {self._source.name}`."
        )

    def notes(self, report: SourceReport) -> list[str]:
        notes = [f"{older}."] if report.sent and (older := self._older(report)) else []
        if self._passed_over and report.sent:
            notes.append("This isn't the source's own file. `refresh` refuses to go back to that until it changes.")
        return notes

    def record(self, report: SourceReport) -> None:
        if report.sent or (self._last and self._last.passed_over != self._passed_over):
            load = Load(report.file, report.modified_at, self._passed_over, report.sent)
            history.record(self._connection, self._ledger, _WHAT, moved_to=self._source.name, detail=load)

    def _older(self, report: SourceReport) -> str | None:
        this, last = report.modified_at, self._last.modified_at if self._last else None
        if not (this and last and this < last):
            return None
        return f"It dates from {this:%Y-%m-%d %H:%M:%S} UTC, before the file last loaded ({last:%Y-%m-%d %H:%M:%S})"
