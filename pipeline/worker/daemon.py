"""The worker's loop: read, gather, commit."""

import time

from pipeline.daemons import group
from pipeline.daemons.lifecycle import Session
from pipeline.plumbing import topics
from pipeline.worker.batch import Batch
from pipeline.worker.checks import DeadLoaderWatch, check_database_is_current
from pipeline.worker.partition import OwnedPartition
from schemas.decoding import Decoder

# A backlog is committed in large batches, in which a key's corrections merge. A lone event is committed at once.
MAX_GATHERED_BYTES = 208 * 1024 * 1024
MAX_GATHER_S = 10.0
MAX_SILENCE_S = 0.15
TRICKLE_RECORDS = 1_000  # a partition that is no further behind has no backlog
# Small commits back to back take the processor from the broker, the relay and the view, so that events show later.
MAX_REST_S = 0.012

_WAY_OUT = (
    "`amendsctl verify` shows what is missing. Use `amendsctl restore` with a backup, or accept the loss: "
    "`amendsctl create --adopt` makes a new namespace on what is there."
)


def work(session: Session) -> None:
    with group.join(session, session.manifest.source.name, _WAY_OUT) as member:
        _Worker(session, member).run()


class _Worker:
    def __init__(self, session: Session, member: group.Member) -> None:
        self._session = session
        self._member = member
        self._owned: dict[int, OwnedPartition] = {}
        self._batches: dict[int, Batch] = {}

    def run(self) -> None:
        decoder = Decoder(self._session.manifest.rules)
        watch = DeadLoaderWatch(self._session)
        heard_at = time.monotonic()
        while self._session.goes_on(self._member.settled()):
            arrived = self._member.read(0.005 if self._batches else group.IDLE_POLL_S, self._take_over)
            for records in arrived:
                self._batches.setdefault(records.partition, Batch(records.frontier)).add(records, decoder)
                heard_at = time.monotonic()
            if self._session.check() and self._owned:
                watch.look(list(self._owned))
            began_at = time.monotonic()
            if due := self._due(silent=began_at - heard_at > MAX_SILENCE_S):
                for number in due:
                    self._owned[number].commit(self._batches.pop(number))
                time.sleep(min(2 * (time.monotonic() - began_at), MAX_REST_S))
                heard_at = time.monotonic()

    def _due(self, silent: bool) -> list[int]:
        batches, now = self._batches, time.monotonic()
        due = [n for n in batches if silent or self._has_no_backlog(n) or now - batches[n].started_at > MAX_GATHER_S]
        if not due and sum(batch.weight_bytes for batch in batches.values()) > MAX_GATHERED_BYTES:
            return [max(batches, key=lambda number: batches[number].weight_bytes)]
        return due

    def _has_no_backlog(self, number: int) -> bool:
        lag = self._member.lag(number)
        return lag <= 0 or lag + len(self._batches[number].offsets) <= TRICKLE_RECORDS

    def _take_over(self, partitions: list[int]) -> dict[int, group.Start]:
        session = self._session
        self._batches, self._owned = {}, {}
        if partitions:
            limit = topics.settings(session.broker, session.manifest.output.name).max_message_bytes
            self._owned = {number: OwnedPartition(session, number, limit) for number in partitions}
            check_database_is_current(session, list(self._owned.values()))
        return {number: partition.start for number, partition in self._owned.items()}
