"""What a publish waits for: its turn, and a pipeline that may have to be started."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from admin.operations.running import pipelines
from pipeline.plumbing import holding
from pipeline.plumbing.database import Connection
from pipeline.plumbing.patience import Patience
from pipeline.plumbing.services import Services
from schemas.manifest import Manifest

# How long a view may stand still, while some namespace's workers are connected, before it is taken to have none.
_GRACE_S = 3


@contextmanager
def turn(services: Services, ledgers: list[str], patience: Patience) -> Iterator[None]:
    """Publishers of a ledger take turns, or a slow one would lose every race. Nothing goes wrong if a turn is lost."""
    with holding.transaction(services, "turn") as connection:
        query = "select pg_try_advisory_xact_lock(hashtext('amends-publish'), hashtext(%s))"
        for ledger in sorted(ledgers):
            while not connection.one(query, [ledger])[0]:
                # A holder that froze would have lost the lock, so time itself is progress.
                patience.pause(int(time.monotonic()), f"another publish of {ledger}", "Let it end, or raise --timeout.")
        yield


class RunningIfNeeded(Patience):
    """For a wait on the view: starts the namespace's pipeline once it is clear that nobody else runs it."""

    def __init__(
        self, services: Services, connection: Connection, manifest: Manifest, patience: Patience, stack: ExitStack
    ) -> None:
        super().__init__()
        self._services, self._manifest, self._stack = services, manifest, stack
        self._connection = connection
        self._patience = patience
        self._own: Patience | None = None

    def check(self, progress: object, waiting_for: str, advice: str) -> None:
        if progress != self._progress:
            self._progress, self._progressed = progress, time.monotonic()
        if self._own:
            self._own.check(progress, waiting_for, advice)
        elif time.monotonic() - self._progressed > _GRACE_S or not self._sees_workers():
            self._own = self._stack.enter_context(pipelines.running(self._services, self._manifest, math.inf))
        self._patience.check(progress, waiting_for, advice)

    def _sees_workers(self) -> bool:
        query = "select count(*) from pg_stat_activity where datname = current_database() and application_name = %s"
        return bool(self._connection.one(query, ["amends-worker"])[0])
