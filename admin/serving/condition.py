"""Everything that says whether a ledger is healthy, for the posture, the metrics and the console."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import msgspec

from admin.operations.reading.inspection import Inspection, inspect
from admin.publishing import generations
from admin.publishing.generations import Standing
from admin.serving import health
from admin.serving.health import Health
from pipeline.plumbing import database
from pipeline.plumbing.broker import Broker
from pipeline.plumbing.services import Services
from schemas.errors import AmendsError
from schemas.generation import State
from schemas.manifest import Manifest


class Published(msgspec.Struct, frozen=True):
    standing: Standing
    health: dict[str, Health]

    @property
    def assets(self) -> dict[str, State]:
        return {name: self.standing.state(name) for name in self.standing.deployment.assets}

    def serves_last_good(self, source: str) -> bool:
        return self.health[source].consecutive_failures > 0 and self.standing.latest is not None


class Condition(msgspec.Struct, frozen=True):
    """A part that can't be read is None, and the cause is among the problems."""

    manifest: Manifest
    live: Inspection | None
    published: Published | None
    problems: list[str]

    @property
    def ledger(self) -> str:
        return self.manifest.rules.ledger


def published(connection: database.Connection, ledger: str) -> Published:
    with database.snapshot(connection):
        standing = generations.standing(connection, ledger)
        return Published(standing, health.read(connection, ledger, standing.deployment))


def conditions(services: Services, manifests: Sequence[Manifest], broker: Broker | None = None) -> list[Condition]:
    """Side by side, so that a silent service costs one wait in all."""

    def condition(manifest: Manifest) -> Condition:
        live, found, problems = None, None, []
        try:
            live = inspect(services, manifest, broker)
            problems += live.problems
        except AmendsError as error:
            problems.append(str(error))
        try:
            with database.connect(services, "server", reply_timeout_s=30) as connection:
                found = published(connection, manifest.rules.ledger)
        except AmendsError as error:
            problems.append(str(error))
        return Condition(manifest, live, found, list(dict.fromkeys(problems)))

    with ThreadPoolExecutor(16) as threads:
        return list(threads.map(condition, manifests))
