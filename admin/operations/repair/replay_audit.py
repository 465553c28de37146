"""Comparing a range of records with what the worker stored for them. It only reads, in the caller's transaction."""

from operator import attrgetter

from admin.operations.repair.replay_refold import Finding, Refold
from pipeline.plumbing import reading
from pipeline.plumbing.broker import Broker
from pipeline.plumbing.database import Connection, queries
from pipeline.plumbing.patience import Patience
from pipeline.worker.store import Store
from schemas.columns import Events
from schemas.decoding import Decoder
from schemas.event import Event, Reject
from schemas.manifest import Manifest
from schemas.operations import ReplayReport
from schemas.quantity import to_text
from schemas.records import Records
from schemas.rules import split_key
from schemas.verification import MAX_LISTED, Difference

SQL = queries(__file__)
MAX_UNCONFIRMED = 200_000

_content = attrgetter("key", "txn_id", "revision", "instant_us", "day", "qty")


class Audit:
    """Fills in the report's counts and differences. Memory grows with the keys, and not with the records."""

    def __init__(
        self,
        connection: Connection,
        partition_id: int,
        manifest: Manifest,
        report: ReplayReport,
        broker: Broker,
        patience: Patience,
    ) -> None:
        self._connection, self._id, self._report = connection, partition_id, report
        self._broker, self._source, self._patience = broker, manifest.source.name, patience
        self._rules = manifest.rules
        self._decoder = Decoder(manifest.rules)
        self._store = Store(connection, partition_id)
        self._frontier = report.from_offset
        self._keys: set[str] = set()
        self._unconfirmed: dict[object, Event] = {}  # evidence from before the range, on which repeats rest

    def check_records(self, records: Records) -> None:
        events, rejects = self._decoder.records(records)
        self._report.records += len(records)
        self._report.rejects += len(rejects)
        self._keys.update(events.keys)
        self._check_events(events)
        self._check_rejects(rejects, records.frontier)
        self._frontier = records.frontier
        if len(self._unconfirmed) > MAX_UNCONFIRMED:
            self._confirm_earlier_evidence()

    def finish(self) -> None:
        self._report.keys = len(self._keys)
        self._confirm_earlier_evidence()
        for finding in Refold(self._connection, self._id, self._rules, self._keys).findings():
            self._note(finding)
        if not self._report.difference_count:
            self._check_no_other_evidence()

    def _check_events(self, events: Events) -> None:
        report, evidence = self._report, self._store.evidence(events)
        first = {_content(stored): stored for stored in reversed(evidence)}
        by_offset = {stored.offset: stored for stored in evidence}
        for event in events:
            stored = first.get(_content(event))
            if stored == event:
                report.events += 1
            elif stored and stored.offset < event.offset:
                report.repeats += 1
                if stored.offset < report.from_offset:
                    self._unconfirmed[_content(stored)] = stored
            else:
                stored = stored or by_offset.get(event.offset)
                self._note(
                    Finding("evidence", event.key, self._text(event), self._text(stored), event.day, event.offset)
                )

    def _check_rejects(self, rejects: list[Reject], stop: int) -> None:
        params = {"id": self._id, "start": self._frontier, "stop": stop}
        stored = {
            offset: tuple(rest) for offset, *rest in self._connection.execute(SQL["rejects"], params, binary=True)
        }
        found = {reject.offset: (reject.reason, reject.raw_key, reject.raw_value) for reject in rejects}
        for offset in sorted(stored.keys() | found.keys()):
            if stored.get(offset) != found.get(offset):
                expected, observed = (
                    _reject_text(*side[offset]) if offset in side else None for side in (found, stored)
                )
                self._note(Finding("reject", None, expected, observed, offset=offset))

    def _confirm_earlier_evidence(self) -> None:
        """Evidence whose offset was lowered would otherwise make its own record pass for a repeat."""
        if not self._unconfirmed:
            return
        offsets = {event.offset for event in self._unconfirmed.values()}
        span = {self._report.partition: range(max(min(offsets), 0), max(offsets) + 1)}
        for records in reading.scan(self._broker, self._source, span, self._patience):
            self._connection.execute("select")  # the server ends a transaction that stands still
            if not offsets.isdisjoint(records.offsets):
                for event in self._decoder.records(records)[0]:
                    if self._unconfirmed.get(_content(event)) == event:
                        del self._unconfirmed[_content(event)]
        for event in self._unconfirmed.values():
            self._note(Finding("evidence", event.key, None, self._text(event), event.day, event.offset))
        self._unconfirmed.clear()

    def _check_no_other_evidence(self) -> None:
        report = self._report
        self._connection.execute("set local enable_seqscan = on; set local enable_bitmapscan = on")
        params = {"id": self._id, "start": report.from_offset, "stop": report.until_offset}
        (stored,) = self._connection.one(SQL["count_evidence"], params)
        if stored != report.events:
            self._note(Finding("evidence", None, f"{report.events} pieces of evidence in the range", str(stored)))

    def _text(self, event: Event | None) -> str | None:
        if event is None:
            return None
        content = "cancelled"
        if event.qty is not None:
            content = f"{to_text(event.qty, self._rules.scale)} on {event.day} ({event.instant_us} us)"
        return (
            f"{event.txn_id} revision {event.revision}: {content}, offset {event.offset}, arrived {event.arrived_ms} ms"
        )

    def _note(self, finding: Finding) -> None:
        report = self._report
        report.difference_count += 1
        if len(report.differences) < MAX_LISTED:
            kind, key, expected, observed, day, offset = finding
            item, location = split_key(key) if key else (None, None)
            first_day, offsets = day.isoformat() if day else None, [] if offset is None else [offset]
            report.differences.append(
                Difference(kind, item, location, first_day, expected, observed, report.partition, offsets)
            )


def _reject_text(reason: str, raw_key: bytes | None, raw_value: bytes | None) -> str:
    return f"{reason}: key {raw_key!r:.100}, value {raw_value!r:.300}"
