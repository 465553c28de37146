"""Reading committed records from known offsets, and knowing how far that has come."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from typing import Any

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from pipeline.plumbing.broker import Broker, failure, translated
from pipeline.plumbing.patience import Patience
from schemas.records import Records

MAX_RECORDS_PER_READ = 2_500  # so that they stay in the processor's cache while they are decoded


class Reader:
    def __init__(self, consumer: Consumer, topic: str) -> None:
        self._consumer = consumer
        self._topic = topic
        self.frontiers: dict[int, int] = {}
        self._heard_from: set[int] = set()

    def start_at(self, offsets: Mapping[int, int]) -> None:
        self.frontiers, self._heard_from = dict(offsets), set()
        self._consumer.assign([TopicPartition(self._topic, *position) for position in offsets.items()])

    def fetch(self, timeout_s: float) -> list[Message]:
        """What has arrived. `consume` alone would wait until it has a full batch."""
        first = self._consumer.poll(timeout_s)
        return [] if first is None else [first, *self._consumer.consume(MAX_RECORDS_PER_READ - 1, 0)]

    def sort(self, messages: list[Message]) -> list[Records]:
        """What `fetch` returned, by partition. A partition that only passed markers has Records with none."""
        reached: dict[int, int] = {}
        if any(map(Message.error, messages)):
            messages = [message for message in messages if not _is_end(message, reached)]
        runs: dict[Any, list[Message]] = {}
        for number, run in groupby(messages, Message.partition):
            runs.setdefault(number, []).extend(run)
        # Until a partition has delivered something, `position` may still be that of an earlier assignment.
        self._heard_from.update(runs, reached)
        positions = self._consumer.position([TopicPartition(self._topic, number) for number in self._heard_from])

        moved = []
        for position in positions:
            number = position.partition
            records = _columns(number, runs.get(number, []))
            past_last = records.offsets[-1] + 1 if records else 0
            records.frontier = max(past_last, position.offset, reached.get(number, 0))
            if records.frontier > self.frontiers[number]:
                self.frontiers[number] = records.frontier
                moved.append(records)
        return moved


def _is_end(message: Message, reached: dict[Any, Any]) -> bool:
    error = message.error()
    if error is None:
        return False
    if error.code() != KafkaError._PARTITION_EOF:
        raise failure(error)
    reached[message.partition()] = message.offset()
    return True


def _columns(partition: int, messages: list[Message]) -> Records:
    offsets: list[Any] = list(map(Message.offset, messages))
    arrived_ms = list(map(itemgetter(1), map(Message.timestamp, messages)))
    return Records(
        partition, offsets, arrived_ms, list(map(Message.key, messages)), list(map(Message.value, messages)), 0
    )


def scan(broker: Broker, topic: str, spans: Mapping[int, range], patience: Patience) -> Iterator[Records]:
    """The committed records at the given offsets of each partition, in order within each.

    A span that the log doesn't start by or reach is an Outage or a wait: check the topic before, and after.
    """
    open_spans = {partition: span for partition, span in spans.items() if span}
    if not open_spans:
        return
    # The group is never joined, but librdkafka wants one named.
    with translated(), closing(broker.consumer({"group.id": "amends-scan", "fetch.wait.max.ms": 20})) as consumer:
        reader = Reader(consumer, topic)
        reader.start_at({partition: span.start for partition, span in open_spans.items()})
        while open_spans:
            patience.check(
                [reader.frontiers[partition] for partition in open_spans],
                f"records of {topic}",
                "A transaction that is still open on the topic holds back every reader.",
            )
            for records in reader.sort(reader.fetch(0.05)):
                if (span := open_spans.get(records.partition)) is None:
                    continue
                if records.frontier >= span.stop:
                    del open_spans[records.partition]
                    records = records.part(0, bisect_left(records.offsets, span.stop), span.stop)
                yield records
            broker.raise_if_refused()
