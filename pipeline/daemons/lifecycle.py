"""A daemon is a series of sessions. Each starts from what is stored, and any outage ends it."""

import gc
import signal
import time
from collections import Counter
from collections.abc import Callable

import msgspec
import tenacity

from pipeline.plumbing import broker, database, logs, namespaces, topics
from pipeline.plumbing.services import Services
from schemas.errors import Outage
from schemas.manifest import Manifest

CHECK_INTERVAL_S = 3
COLLECT_INTERVAL_S = 60
MAX_BACKOFF_S = 3
FINISH = signal.SIGUSR1


class Vitals(msgspec.Struct):
    """What a daemon tells its monitors."""

    counts: Counter[str] = msgspec.field(default_factory=Counter)
    alive_at: float | None = None  # time.monotonic() of the latest round of a working session
    outage: str | None = None  # why no session is working


class Daemon:
    def __init__(self, role: str, services: Services, manifest: Manifest) -> None:
        self.role = role
        self.services = services
        self.manifest = manifest
        self.vitals = Vitals()
        self.stopping = False
        self.finishing = False  # stop, but only once everything that was found at the start has been checked

    def run(self, work: Callable[["Session"], None]) -> None:
        """Until SIGTERM or SIGINT. Raises on a failure that waiting can't mend."""
        logs.start(role=self.role, namespace=self.manifest.namespace)
        for number in signal.SIGTERM, signal.SIGINT:
            signal.signal(number, lambda *_: setattr(self, "stopping", True))
        signal.signal(FINISH, lambda *_: setattr(self, "finishing", True))
        signal.pthread_sigmask(signal.SIG_SETMASK, [])  # a supervisor holds signals back until here
        # A commit makes millions of objects without cycles, which the collector would walk again and again.
        gc.freeze()
        gc.set_threshold(2_000_000, 2, 2)
        logs.info("started")
        while not self.stopping:
            self._with_backoff(work)
        logs.info("stopped")

    def sleep(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while not self.stopping and (left := until - time.monotonic()) > 0:
            time.sleep(min(left, 0.1))

    def _with_backoff(self, work: Callable[["Session"], None]) -> None:
        """Ends after a session that lasted, so that the next outage is met with short waits again."""
        tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Outage),
            wait=tenacity.wait_random_exponential(multiplier=0.1, max=MAX_BACKOFF_S),
            stop=lambda state: self.stopping or (state.seconds_since_start or 0) > 60,
            after=self._note_outage,
            sleep=self.sleep,
            retry_error_callback=lambda state: None,
        )(self._session, work)

    def _session(self, work: Callable[["Session"], None]) -> None:
        if self.stopping:
            return
        gc.collect()  # the last session's clients and batches hang in cycles
        with (
            database.connect(self.services, self.role, database.DAEMON_REPLY_TIMEOUT_S) as connection,
            broker.translated(),
        ):
            work(Session(self, connection))

    def _note_outage(self, state: tenacity.RetryCallState) -> None:
        self.vitals.outage = str(state.outcome and state.outcome.exception())
        self.vitals.counts["outages"] += 1
        logs.warning("retrying", cause=self.vitals.outage)


class Session:
    def __init__(self, daemon: Daemon, connection: database.Connection) -> None:
        self.daemon = daemon
        self.manifest = daemon.manifest
        self.counts = daemon.vitals.counts
        self.connection = connection
        connection.prepare_repeats()
        self.namespace = namespaces.require(connection, self.manifest)
        self.broker = broker.Broker(daemon.services)
        self._collected_at = time.monotonic()
        self._check()

    def goes_on(self, settled: bool = True) -> bool:
        """Call once a round."""
        if self.daemon.finishing and settled:
            self.daemon.stopping = True
        self.daemon.vitals.alive_at, self.daemon.vitals.outage = time.monotonic(), None
        return not self.daemon.stopping

    def check(self) -> bool:
        """Call between reading and storing. True if it was time for the checks that ask the services.

        librdkafka reconnects, and reads on in a topic that was made again, without a word.
        """
        self.broker.raise_if_refused()
        if self.broker.times_down:
            raise Outage("Every connection to the broker was lost.")
        if due := time.monotonic() - self._checked_at > CHECK_INTERVAL_S:
            self._check()
        return due

    def _check(self) -> None:
        namespaces.progress(self.connection, self.namespace)  # raises once it is dropped
        partitions = self.manifest.rules.partitions
        if self.daemon.role == "worker":
            topics.check_identity(self.broker, self.manifest.source, partitions)
        topics.check_identity(self.broker, self.manifest.output, partitions)
        self._checked_at = time.monotonic()
        if self._checked_at - self._collected_at > COLLECT_INTERVAL_S:
            gc.collect()  # at the raised threshold, a day's worth of small cycles would pile up first
            self._collected_at = self._checked_at
