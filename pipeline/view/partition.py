"""A partition that this view owns: taking it over, applying whole commits to it, and stopping it."""

import pickle
import tempfile
import time
from collections.abc import Iterator
from itertools import chain

from pipeline.daemons import epochs
from pipeline.daemons.group import Start
from pipeline.daemons.lifecycle import Session
from pipeline.plumbing import database, logs
from pipeline.view import changes
from pipeline.view.sequence import Sequence, Violation, Whole
from schemas.records import Records

SQL = database.queries(__file__)
ASK_AGAIN_S = 5
MAX_HELD_BYTES = 4 * 1024 * 1024  # of a commit that hasn't ended. The rest waits in a temporary file.


class _AheadOfWorker(Exception):
    pass


class OwnedPartition:
    def __init__(self, session: Session, number: int, log_start: int, blocked: changes.Statuses) -> None:
        self.number = number
        self._session = session
        self._blocked = blocked
        self._id = session.namespace.partition_ids[number]
        self._epoch, self._version, self.output_start, frontier, recent, self.stop_reason = epochs.claim(
            session, SQL, number
        )
        self._sequence = Sequence(session.manifest, self._version, recent)
        self._held = tempfile.SpooledTemporaryFile(MAX_HELD_BYTES)  # noqa: SIM115
        self._asked_at = -float(ASK_AGAIN_S)
        if self._version:
            self.start = Start(frontier, frontier - 1, self._sequence.last_fingerprint)
        else:
            if log_start > self.output_start:  # what the log lost is all still in the outbox
                self.output_start = log_start
                self._ask_again()
            self.start = Start(self.output_start, None, None)

    @property
    def has_applied(self) -> bool:
        return bool(self._version)

    def take(self, records: Records) -> None:
        sequence = self._sequence
        if whole := sequence.accept(records):
            try:
                self._apply(whole)
            except _AheadOfWorker:
                reason = (
                    f"version {whole.commit.version} is beyond the workers': it is forged, or the database is older"
                )
                return self._stop(Violation(reason, whole.offset, whole.record))
        if sequence.violation:
            return self._stop(sequence.violation)
        for statement in changes.statements(sequence.open, self._blocked):
            pickle.dump(statement, self._held)
        sequence.open.clear()
        return self.mind_gap()

    def mind_gap(self) -> None:
        """Have the missing messages sent again, or stop if the outbox doesn't have them."""
        gap, expected = self._sequence.gap, self._sequence.version + 1
        if gap is None or self.stop_reason or time.monotonic() - self._asked_at < ASK_AGAIN_S:
            return
        if self._session.connection.one(SQL["in_outbox"], {"id": self._id, "first": expected, "last": gap.version})[0]:
            self._ask_again()
        else:
            reason = f"version {gap.version} came when {expected} was due, and the outbox can't fill the gap"
            self._stop(Violation(reason, gap.offset, gap.record))

    def _apply(self, whole: Whole) -> None:
        connection, commit = self._session.connection, whole.commit
        last = changes.statements(whole.restatements, self._blocked)
        params = {
            "id": self._id,
            "epoch": self._epoch,
            "from_version": self._version,
            "version": commit.version,
            "output_frontier": whole.offset + 1,
            "recent": whole.recent,
            "source_frontier": commit.source_frontier,
            "source_records": commit.source_records,
            "source_checksum": int(commit.source_checksum, 16),
        }
        with database.transaction(connection, by_index=True):
            row = connection.execute(SQL["advance"], params).fetchone()
            if row is None:
                raise epochs.Fenced(self.number, self._epoch)
            if row[0] < commit.version:
                raise _AheadOfWorker
            for name, values in chain(self._release(), last):
                connection.execute(SQL[name], values | {"namespace_id": self._session.namespace.id})
        self._session.counts.update(messages=commit.version - self._version, commits=1)
        self._version = commit.version

    def _release(self) -> Iterator[changes.Statement]:
        end = self._held.tell()
        self._held.seek(0)
        while self._held.tell() < end:
            yield pickle.load(self._held)
        self._held.seek(0)
        self._held.truncate()

    def _ask_again(self) -> None:
        logs.warning("asked_to_send_again", partition=self.number, after_version=self._version)
        self._update("ask_again", output_start=self.output_start)
        self._asked_at = time.monotonic()

    def _stop(self, violation: Violation) -> None:
        reason = (
            f"The view stopped partition {self.number} at offset {violation.offset} of "
            f"{self._session.manifest.output.name}: {violation.reason}. The record is kept in amends.view_partitions. "
            "Unless the database was restored from a dump, find out who else writes to that topic. "
            "Then run `amendsctl rebuild` into a new one."
        )
        self._update("stop", reason=reason, offset=violation.offset, record=violation.record)
        self.stop_reason = reason
        self._session.counts["stopped_partitions"] += 1
        logs.warning("partition_stopped", partition=self.number, cause=reason)

    def _update(self, name: str, **params: object) -> None:
        connection = self._session.connection
        if not connection.execute(SQL[name], {"id": self._id, "epoch": self._epoch, **params}).rowcount:
            raise epochs.Fenced(self.number, self._epoch)
