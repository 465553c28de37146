"""Kafka clients with the settings that correctness depends on, and the one place where their errors become ours."""

import logging
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from pipeline.plumbing.services import BROKERS, KAFKA_CONFIG, Services
from schemas.errors import AmendsError, Outage

REQUEST_TIMEOUT_S = 10

T = TypeVar("T")

_CLIENT_LOG = logging.getLogger("amends.librdkafka")
_CLIENT_LOG.addHandler(logging.NullHandler())
_CLIENT_LOG.propagate = False  # what matters in it arrives as an error too

_REFUSALS = {
    KafkaError._AUTHENTICATION,
    KafkaError._INVALID_ARG,
    KafkaError.SASL_AUTHENTICATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INVALID_REPLICATION_FACTOR,
    KafkaError.INVALID_CONFIG,
    KafkaError.POLICY_VIOLATION,
    KafkaError.TOPIC_EXCEPTION,
    KafkaError.INVALID_TIMESTAMP,
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_PARTITIONS,
    KafkaError.TOPIC_DELETION_DISABLED,
    KafkaError._UNSUPPORTED_FEATURE,
}
_CLUSTER_LIMITS = {"session.timeout.ms", "transaction.timeout.ms"}
_TOO_LARGE = {KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE}


def failure(error: KafkaError) -> AmendsError:
    """An Outage, unless waiting can't mend it."""
    if error.code() in _TOO_LARGE:
        return AmendsError(f"The broker refused a record: {error.str()}. Raise the topic's max.message.bytes.")
    # A connection that breaks in the middle of the handshake is reported as a failed authentication too.
    refused = error.code() in _REFUSALS and "Broker transport failure" not in error.str()
    if refused or "certificate verify failed" in error.str():
        return AmendsError(f"The broker refused: {error.str()}. Check {KAFKA_CONFIG} and the cluster's ACLs.")
    return Outage(f"The broker failed: {error.str()}. Check the cluster, {BROKERS} and {KAFKA_CONFIG}.")


@contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise failure(error.args[0]) from error
    except SystemError as error:  # how Ctrl-C comes out of an admin request that was just being made
        if isinstance(error.__cause__, KeyboardInterrupt):
            raise error.__cause__ from None
        raise


class Broker:
    """Makes clients, and collects the trouble that they report on the side."""

    def __init__(self, services: Services) -> None:
        properties = services.kafka_properties()
        for name in properties.keys() & {"transactional.id", "group.instance.id"}:
            raise AmendsError(f"Remove {name} from the file in {KAFKA_CONFIG}: amends's clients can't share one.")
        # A cluster may allow less than amends asks for, so here the file has the last word.
        self._cluster_limits = {name: properties[name] for name in properties.keys() & _CLUSTER_LIMITS}
        self._settings: dict[str, Any] = {
            "client.id": "amends",
            "socket.keepalive.enable": True,
            "socket.nagle.disable": True,
            "reconnect.backoff.ms": 20,  # half of it also passes before a client's second connection
            "reconnect.backoff.max.ms": 1000,
            **properties,
            "bootstrap.servers": services.brokers,
            "allow.auto.create.topics": False,
            "error_cb": self._count_or_note,
            "logger": _CLIENT_LOG,
        }
        self._refusal: AmendsError | None = None
        self._last_error: KafkaError | None = None
        self.times_down = 0  # how often a consumer or the admin client has lost every connection
        with translated():
            # For as long as its connection stands, the client keeps asking a leader that has frozen.
            self.admin = AdminClient({"socket.timeout.ms": 1000 * REQUEST_TIMEOUT_S} | self._settings)

    def consumer(self, settings: dict[str, Any]) -> Consumer:
        """Reads committed records, from the offsets that it is given and no others."""
        fixed = {
            "isolation.level": "read_committed",
            "auto.offset.reset": "error",
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "enable.partition.eof": True,
            "check.crcs": True,  # the broker serves a damaged segment as it is
            "group.protocol": "classic",
            "message.max.bytes": 1_000_000,
            "fetch.queue.backoff.ms": 10,
            # Fetches are counted compressed, and unpack to many times as much.
            "max.partition.fetch.bytes": 512 * 1024,
            "fetch.max.bytes": 2 * 1024 * 1024,
            "queued.min.messages": 40_000,
            "queued.max.messages.kbytes": 16 * 1024,
        }
        with translated():
            return Consumer(self._settings | fixed | settings | self._cluster_limits)

    def producer(self, max_message_bytes: int, settings: dict[str, Any]) -> Producer:
        """Writes in order, once, and in batches that the topic takes."""
        fixed = {
            "acks": "all",
            "enable.idempotence": True,
            "partitioner": "murmur2_random",
            "compression.type": "lz4",
            "message.max.bytes": max(max_message_bytes, 1000),
            "batch.size": min(max_message_bytes, 1_000_000) * 9 // 10,
            "queue.buffering.max.kbytes": 64 * 1024,
            "error_cb": self._note,  # brokers close an idle producer's connections, which is no outage
        }
        with translated():
            return Producer(self._settings | fixed | settings | self._cluster_limits)

    def result(self, future: "Future[T]") -> T:
        """Wait for an admin request. A wrong password ends the wait at once, with its cause."""
        while not wait([future], timeout=0.05).done:
            self.admin.poll(0)
            self.raise_if_refused()
        try:
            return future.result()
        except KafkaException as error:
            if error.args[0].code() == KafkaError._TIMED_OUT and self._last_error is not None:
                raise failure(self._last_error) from error
            raise

    def raise_if_refused(self) -> None:
        if self._refusal:
            raise self._refusal

    def _count_or_note(self, error: KafkaError) -> None:
        self.times_down += error.code() == KafkaError._ALL_BROKERS_DOWN
        self._note(error)

    def _note(self, error: KafkaError) -> None:
        if error.code() == KafkaError._ALL_BROKERS_DOWN:
            return
        self._last_error = error
        if not isinstance(trouble := failure(error), Outage):
            self._refusal = trouble


def send(
    producer: Producer, topic: str, records: Iterable[tuple[Any, ...]], while_full: Callable[[], object] = lambda: None
) -> int:
    """Queue records, waiting for room when need be, and count them. `while_full` may raise to end that wait.

    Each is the arguments of `Producer.produce` after the topic: value, key, partition, callback, and so on.
    """
    count = 0
    produce = partial(producer.produce, topic)
    for record in records:
        count += 1
        while True:
            try:
                produce(*record)
                break
            except BufferError:
                producer.poll(0.01)
                while_full()
    return count
