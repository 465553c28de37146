"""Following a topic as a member of a consumer group. The group hands out partitions; it keeps no offsets."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import msgspec
from confluent_kafka import Consumer, TopicPartition

from pipeline.daemons.lifecycle import Session
from pipeline.plumbing import logs, topics
from pipeline.plumbing.reading import Reader
from schemas.errors import HistoryLost
from schemas.records import Records

IDLE_POLL_S = 0.15
_JOINING_POLL_S = 0.005  # being handed partitions doesn't end a poll

_SETTINGS = {
    "partition.assignment.strategy": "roundrobin",
    "session.timeout.ms": 8_000,  # how long a killed or frozen member keeps its partitions
    "heartbeat.interval.ms": 500,  # how long it takes to hear of a new member
    "max.poll.interval.ms": 120_000,
    # While a fetch for quiet partitions is held by the broker, a busy one that had to pause can't resume.
    "fetch.wait.max.ms": 150,
}


class Start(msgspec.Struct, frozen=True):
    """Where to resume, and the last record before that. It is read again, to see that the log is still the same."""

    frontier: int
    last_offset: int | None
    last_fingerprint: int | None


class Member:
    def __init__(self, session: Session, consumer: Consumer, topic: str, way_out: str, with_keys: bool) -> None:
        self._session = session
        self._consumer = consumer
        self._topic = topic
        self._way_out = way_out
        self._with_keys = with_keys
        self._reader = Reader(consumer, topic)
        self._assigned: list[int] | None = None
        self._resuming: dict[int, Start] = {}
        self._found_ends: dict[int, int] | None = None
        consumer.subscribe([topic], on_assign=self._on_assign, on_revoke=self._on_revoke)

    def read(self, timeout_s: float, take_over: Callable[[list[int]], dict[int, Start]]) -> list[Records]:
        """What has arrived. When the group hands out partitions anew, `take_over` says where each one starts."""
        messages = self._reader.fetch(timeout_s if self._found_ends is not None else _JOINING_POLL_S)
        if self._assigned is None:
            return [fresh for records in self._reader.sort(messages) if (fresh := self._fresh(records)) is not None]
        # Outside the callback, where a failure would leave the partitions assigned at offsets of librdkafka's choice.
        partitions, self._assigned = self._assigned, None
        self._start(take_over(partitions))
        return []

    def lag(self, partition: int) -> int:
        """As of the broker's last answer."""
        _, end = self._consumer.get_watermark_offsets(TopicPartition(self._topic, partition), cached=True)
        return end - self._reader.frontiers[partition]

    def settled(self) -> bool:
        """Whether it has been given its partitions, and has read all that they held then."""
        frontiers = self._reader.frontiers
        return self._found_ends is not None and all(frontiers[n] >= end for n, end in self._found_ends.items())

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._found_ends = {}
        self._assigned = sorted(assigned.partition for assigned in partitions)
        consumer.assign([])

    def _on_revoke(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._assigned, self._found_ends = [], None

    def _start(self, starts: dict[int, Start]) -> None:
        self._resuming = {}
        offsets = {partition: start.frontier for partition, start in starts.items()}
        if starts:
            log = self._session.broker, self._topic, self._session.manifest.rules.partitions
            firsts, ends = topics.starts(*log), topics.ends(*log)
            for partition, start in starts.items():
                if not firsts[partition] <= start.frontier <= ends[partition]:
                    span = f"{firsts[partition]} to {ends[partition]}"
                    raise self._lost(
                        partition, f"runs from offset {span}, and its frontier {start.frontier} is outside"
                    )
                if start.last_offset is not None and start.last_offset >= firsts[partition]:
                    offsets[partition] = start.last_offset
                    self._resuming[partition] = start
            stable = topics.stable_ends(*log)
            self._found_ends = {partition: stable[partition] for partition in starts}
            logs.info("took_over", frontiers={partition: start.frontier for partition, start in starts.items()})
        self._reader.start_at(offsets)

    def _fresh(self, records: Records) -> Records | None:
        """The part past the stored frontier, once what lies before it has proved to be the same."""
        if not self._with_keys:
            records.keys = [None] * len(records)
        start = self._resuming.get(records.partition)
        if start is None:
            return records
        cut = bisect_left(records.offsets, start.frontier)
        again = records.part(0, cut, start.frontier)
        expected = [] if start.last_offset is None else [(start.last_offset, start.last_fingerprint)]
        if list(zip(again.offsets, again.fingerprints(), strict=True)) != expected:
            raise self._lost(records.partition, f"no longer holds what was read before offset {start.frontier}")
        if records.frontier <= start.frontier:
            self._resuming[records.partition] = Start(start.frontier, None, None)
            return None
        del self._resuming[records.partition]
        return records.part(cut, len(records), records.frontier)

    def _lost(self, partition: int, problem: str) -> HistoryLost:
        return HistoryLost(f"Partition {partition} of {self._topic} {problem}: records were lost. {self._way_out}")


@contextmanager
def join(session: Session, topic: str, way_out: str, *, with_keys: bool = True) -> Iterator[Member]:
    """`way_out` tells the operator what to do if the topic turns out to have lost records."""
    # The output topic's id keeps a namespace apart from an earlier one of the same name, whose members may linger.
    output = session.manifest.output
    group = (
        f"amends-{session.daemon.role}-{session.manifest.namespace}-{(output.id or output.name).encode().hex()[:12]}"
    )
    with closing(session.broker.consumer({"group.id": group, **_SETTINGS})) as consumer:
        yield Member(session, consumer, topic, way_out, with_keys)
