"""The view's loop."""

from pipeline.daemons import group
from pipeline.daemons.lifecycle import Session
from pipeline.plumbing import topics
from pipeline.view.changes import Statuses
from pipeline.view.partition import SQL, OwnedPartition
from schemas.errors import AmendsError, HistoryLost

_WAY_OUT = "Its consumers can't catch up from it. Run `amendsctl rebuild` into a new namespace and output topic."


def work(session: Session) -> None:
    # A message is its value, whatever key a copy of it comes with.
    with group.join(session, session.manifest.output.name, _WAY_OUT, with_keys=False) as member:
        _View(session, member).run()


class _View:
    def __init__(self, session: Session, member: group.Member) -> None:
        self._session = session
        self._member = member
        self._owned: dict[int, OwnedPartition] = {}

    def run(self) -> None:
        while self._session.goes_on(self._member.settled()):
            arrived = self._member.read(group.IDLE_POLL_S, self._take_over)
            if self._session.check():
                self._check_starts(self._log_starts())
                for partition in self._owned.values():
                    partition.mind_gap()
            for records in arrived:
                if not (partition := self._owned[records.partition]).stop_reason:
                    partition.take(records)
        if self._session.daemon.finishing:
            for partition in self._owned.values():
                if partition.stop_reason:
                    raise AmendsError(partition.stop_reason)

    def _take_over(self, partitions: list[int]) -> dict[int, group.Start]:
        session = self._session
        self._owned = {}
        if partitions:
            starts = self._log_starts()
            blocked: Statuses = {}
            self._owned = {number: OwnedPartition(session, number, starts[number], blocked) for number in partitions}
            # After the claims, when no earlier owner can change these keys any more.
            for item, location, reason in session.connection.execute(SQL["blocked"], [session.namespace.id]):
                blocked[item, location] = reason
            self._check_starts(starts)
        return {number: partition.start for number, partition in self._owned.items() if not partition.stop_reason}

    def _log_starts(self) -> list[int]:
        manifest = self._session.manifest
        return topics.starts(self._session.broker, manifest.output.name, manifest.rules.partitions)

    def _check_starts(self, starts: list[int]) -> None:
        for number, partition in self._owned.items():
            if starts[number] > partition.output_start and partition.has_applied:
                raise HistoryLost(
                    f"Partition {number} of {self._session.manifest.output.name} starts at offset {starts[number]}: "
                    f"output that was already applied is lost. {_WAY_OUT}"
                )
