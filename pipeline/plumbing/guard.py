"""The source guard: while it is held, nobody else loads into the source topic."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg
from confluent_kafka import Producer

from pipeline.plumbing import database, holding, topics
from pipeline.plumbing.broker import REQUEST_TIMEOUT_S, Broker, translated
from pipeline.plumbing.patience import Patience
from pipeline.plumbing.services import Services
from schemas.errors import Outage
from schemas.manifest import Topic

# The most that brokers allow by default. A dead loader is fenced long before.
LOAD_TIMEOUT_MS = 15 * 60 * 1000


class Guard:
    def __init__(self, connection: database.Connection, broker: Broker, source: Topic, partitions: int) -> None:
        self._connection = connection
        self.broker = broker
        self.source = source
        self.partitions = partitions

    def check(self) -> None:
        """Raises if the guard has been lost. The lock lives exactly as long as its connection's transaction."""
        try:
            self._connection.execute("select")
        except psycopg.Error as error:
            raise Outage(
                f"The source guard on {self.source.name} was lost with its database connection, so others may have "
                "loaded since. Run the command again."
            ) from error

    def producer(self) -> Producer:
        """The source's one transactional producer. Making it fences the one before and aborts what that left open."""
        producer = self.broker.producer(
            topics.settings(self.broker, self.source.name).max_message_bytes,
            {
                "transactional.id": f"amends-load-{self.source.name}",
                "transaction.timeout.ms": LOAD_TIMEOUT_MS,
                "linger.ms": 50,
                "retry.backoff.ms": 20,
                "enable.sparse.connections": False,  # or the start often waits half a second for a first connection
            },
        )
        with translated():
            producer.init_transactions(3 * REQUEST_TIMEOUT_S)
        return producer

    def fence_dead_loader(self) -> None:
        if has_open_transaction(self.broker, self.source, self.partitions):
            self.producer()


def has_open_transaction(broker: Broker, source: Topic, partitions: int) -> bool:
    ends = topics.ends(broker, source.name, partitions)
    return any(
        stable < end for stable, end in zip(topics.stable_ends(broker, source.name, partitions), ends, strict=True)
    )


@contextmanager
def hold(services: Services, broker: Broker, source: Topic, partitions: int, patience: Patience) -> Iterator[Guard]:
    """Wait for the guard, fence a dead loader, and hold on. Call `check` before relying on it. Needs no schema."""
    lock = int.from_bytes(
        hashlib.sha256(f"amends-source {source.id or source.name}".encode()).digest()[:8], signed=True
    )
    with holding.transaction(services, "guard") as connection:
        if connection.one("select pg_is_in_recovery()")[0]:  # a standby's advisory locks are its own
            raise Outage(
                "The database is a standby, and the source guard needs the primary. Check AMENDS_DATABASE_URL."
            )
        while not connection.one("select pg_try_advisory_xact_lock(%s)", [lock])[0]:
            patience.pause(
                topics.ends(broker, source.name, partitions),
                f"the source guard on {source.name}",
                "A load, a publish or a command with --quiesce holds it. Try again later, or raise --timeout.",
            )
        guard = Guard(connection, broker, source, partitions)
        guard.fence_dead_loader()
        yield guard
