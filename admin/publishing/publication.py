"""Publishing: from the views of one or more ledgers to their new `latest`, in one transaction.

Nothing is visible before that transaction commits, so a crash at any step leaves nothing to clean up.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

import msgspec
import psycopg
import tenacity

from admin.operations import deployments, history
from admin.publishing import attempts, contracts, generations, store, waiting
from admin.publishing.generations import Standing
from pipeline.plumbing import database, namespaces
from pipeline.plumbing.broker import Broker
from pipeline.plumbing.database import Connection
from pipeline.plumbing.guard import Guard, hold
from pipeline.plumbing.patience import Patience
from pipeline.plumbing.services import Services
from schemas.deployment import Deployment
from schemas.errors import AmendsError
from schemas.generation import Attempt, Generation
from schemas.manifest import Manifest
from schemas.text import printable
from verifier import boundary

if TYPE_CHECKING:
    from admin.publishing.building import Candidate

MAX_RACES = 5


class Request(msgspec.Struct, frozen=True, kw_only=True):
    keep: str | None = None
    release: str | None = None
    reopen: bool = False
    cutover: bool = False
    allowed: tuple[str, ...] = ()  # contract changes, as LEDGER/ASSET
    deployment: Deployment | None = None  # to activate in the same transaction, for a single ledger
    refresh: bool = False  # leave a rolled-back ledger alone
    quick: bool = False  # where the source ends at latest's boundary, renew the age without verifying again
    run_pipeline: bool = False  # if nothing else does


class _Part:
    """One ledger's part in one try."""

    def __init__(self, connection: Connection, manifest: Manifest, request: Request) -> None:
        self.manifest, self.ledger = manifest, manifest.rules.ledger
        self.namespace = namespaces.require(connection, manifest)
        self.standing: Standing = generations.standing(connection, self.ledger)
        self.latest = self.standing.latest
        self.attempt = attempts.begin(manifest, self.latest, "unchanged")
        self.deployment = request.deployment or self.standing.deployment
        self.redeploys = self.deployment.encode() != self.standing.deployment.encode()
        self.contract_changes: list[str] = []
        self.candidate: Candidate | None = None  # while it has rows
        self.found_corrupt = False

    @property
    def renewable(self) -> Generation | None:
        """Latest, if a new generation could differ from it only by its balances."""
        latest = self.latest
        if latest and not (latest.corrupt or self.redeploys):
            same = (latest.namespace_id, latest.deployment) == (self.namespace.id, self.standing.deployment_number)
            return latest if same else None
        return None

    def is_intact(self, connection: Connection) -> bool:
        """Whether latest is. Renewing the age of damaged rows would vouch for them."""
        if self.latest and not self.found_corrupt:
            self.found_corrupt = not generations.is_intact(connection, self.latest)
        return not self.found_corrupt


def publish(
    services: Services,
    manifests: Sequence[Manifest],
    request: Request = Request(),  # noqa: B008 (frozen)
    patience: Patience | None = None,
) -> list[Attempt]:
    """All move or none does. A failure comes back as attempts that say so, and is on record if the database is up."""
    attempts.check_distinct(manifests)
    publication = _Publication(services, manifests, request, patience or Patience())
    try:
        return publication.run()
    except (AmendsError, OSError) as error:
        return attempts.fail(services, manifests, error, publication.culprit)


class _Publication:
    def __init__(self, services: Services, manifests: Sequence[Manifest], request: Request, patience: Patience) -> None:
        self._services, self._manifests, self._request, self._patience = services, manifests, request, patience
        self._rollbacks: dict[str, object] = {}
        self.culprit: Manifest | None = None  # the one being worked on

    def run(self) -> list[Attempt]:
        with (
            ExitStack() as self._pipelines,
            database.connect(self._services, "publish", database.DAEMON_REPLY_TIMEOUT_S) as self._connection,
        ):
            self._broker = Broker(self._services)
            with waiting.turn(self._services, [part.ledger for part in self._parts()], self._patience):
                if self._request.quick and self._renew_unverified(parts := self._parts()):
                    return [part.attempt for part in parts]
                self._connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
                for attempt in tenacity.Retrying(
                    retry=tenacity.retry_if_exception_type(psycopg.errors.SerializationFailure),
                    stop=tenacity.stop_after_attempt(MAX_RACES),
                    reraise=True,
                ):
                    with attempt:
                        parts = self._try()
            return [part.attempt for part in parts]

    def _try(self) -> list[_Part]:
        connection = self._connection
        with ExitStack() as held:
            # 1. With loads shut out, let each view reach its source's end.
            guards = self._await_views(held)
            with database.transaction(connection, "`amendsctl assets` shows which generation is latest."):
                # 2. The snapshot is open. If the guards have lasted until now, it holds every load whole.
                parts = self._parts()
                moving = [part for part in parts if part.attempt.status != "held"]
                for guard in guards.values():
                    guard.check()
                if not any(part.standing.deployment.sources != part.deployment.sources for part in moving):
                    held.close()
                    guards = {}
                # 3. Copy, certify, build and check, while readers, loaders and rollbacks go on.
                connection.reply_timeout_s = None  # these statements take as long as the ledger is large
                for part in moving:
                    self.culprit = part.manifest
                    self._build(part, guards.get(part.manifest.source.name))
                self.culprit = None
                # 4. This fails, and the try starts over, if anyone has changed one of the ledgers since step 2.
                store.lock(connection, [part.ledger for part in parts])
                # 5. Move every latest, or none.
                failed = [part.ledger for part in parts if part.candidate and part.candidate.failure]
                for part in moving:
                    if part.latest and part.found_corrupt:
                        generations.mark_corrupt(connection, part.latest)
                    if failed:
                        self._hold_back(part, failed)
                    else:
                        self._move(part)
                for part in parts:
                    store.expire(connection, part.ledger, part.standing.deployment.publish.retain_generations)
                    attempts.record(connection, part.attempt)
                for guard in guards.values():
                    guard.check()
        return parts

    def _parts(self) -> list[_Part]:
        parts = []
        for manifest in self._manifests:
            self.culprit = manifest
            parts.append(part := _Part(self._connection, manifest, self._request))
            self._admit(part)
        self.culprit = None
        if (name := self._request.release) and not any(
            name in generation.kept_as
            for part in parts
            for generation in generations.retained(self._connection, part.ledger)
        ):
            raise attempts.Refused(f"No generation is kept as {printable(name)}. `amendsctl assets LEDGER` lists them.")
        return parts

    def _admit(self, part: _Part) -> None:
        request, latest = self._request, part.latest
        # A publish that was under way when someone rolled back is not their word that all is well again.
        rollback = latest.served_at if latest and part.standing.held else None
        if rollback and (request.refresh or rollback != self._rollbacks.setdefault(part.ledger, rollback)):
            part.attempt.status = "held"
            part.attempt.message = f"{part.ledger} was rolled back. It stays until someone runs `amendsctl publish`."
            if request.refresh:
                return
            raise attempts.Refused(
                f"{part.ledger} was rolled back while this publish ran. Publish again if you mean to."
            )
        self._rollbacks.setdefault(part.ledger, None)
        if latest and latest.namespace_id != part.namespace.id and not request.cutover:
            raise attempts.Refused(
                f"The latest generation of {part.ledger} comes from the namespace {latest.namespace}, not from "
                f"{part.namespace.name}. Use that one's manifest, or switch readers over with `publish --cutover`."
            )
        try:
            part.contract_changes = contracts.check(
                part.standing, part.deployment, part.manifest.rules, request.allowed
            )
            if request.keep and request.keep != request.release:
                store.check_name_free(self._connection, part.ledger, request.keep, latest.id if latest else None)
        except AmendsError as error:
            raise attempts.Refused(str(error)) from None

    def _renew_unverified(self, parts: list[_Part]) -> bool:
        connection = self._connection
        (now,) = connection.one("select now()")
        moving = {part: part.renewable for part in parts if part.attempt.status != "held"}
        for part, latest in moving.items():
            self.culprit = part.manifest
            ends = boundary.check_topics(self._broker, part.manifest, namespaces.progress(connection, part.namespace))
            if latest is None or ends != latest.confirmed_boundary:
                return False
        self.culprit = None
        with database.transaction(connection):
            for part, latest in moving.items():
                if latest:
                    store.renew(connection, latest, latest.confirmed_boundary, now)
                    attempts.describe(part.attempt, latest.number, latest.digest, latest.confirmed_boundary)
        return True

    def _await_views(self, held: ExitStack) -> dict[str, Guard]:
        guards: dict[str, Guard] = {}
        # In one order everywhere, or two publishers could each hold what the other waits for.
        for part in sorted(self._parts(), key=lambda part: part.manifest.source.name):
            if part.attempt.status == "held":
                continue
            self.culprit = manifest = part.manifest
            log, patience = (self._broker, manifest), self._patience
            if manifest.source.name not in guards:
                boundary.check_topics(*log, namespaces.progress(self._connection, part.namespace))
                guard = hold(self._services, self._broker, manifest.source, manifest.rules.partitions, patience)
                guards[manifest.source.name] = held.enter_context(guard)
                boundary.await_no_transaction(*log, patience)
            if self._request.run_pipeline:
                patience = waiting.RunningIfNeeded(
                    self._services, self._connection, manifest, patience, self._pipelines
                )
            boundary.await_view(self._connection, *log, part.namespace, patience)
        return guards

    def _build(self, part: _Part, guard: Guard | None) -> None:
        from admin.publishing.building import Candidate  # a quick renewal has no use for Polars

        connection = self._connection
        if guard:
            from admin.operations.loading.orphans import check_deployment

            old, new = part.standing.deployment, part.deployment
            check_deployment(connection, guard, part.manifest, old, new, self._patience)
        candidate = Candidate(connection, part.manifest, part.deployment, part.latest)
        latest = part.renewable
        unmoved = latest and latest.confirmed_boundary == candidate.boundary
        if not (
            unmoved and latest and candidate.view_gives(self._broker, latest.digest) and part.is_intact(connection)
        ):
            with connection.transaction():
                candidate.copy_and_certify(self._broker)
                if (
                    latest
                    and not candidate.failure
                    and candidate.digest == latest.digest
                    and part.is_intact(connection)
                ):
                    raise psycopg.Rollback
                candidate.complete(self._request.reopen)
                part.candidate = candidate
                part.attempt.assets, part.attempt.checks = candidate.outcomes, candidate.checks
        part.attempt.verification, part.attempt.boundary = candidate.verdict, candidate.boundary

    def _move(self, part: _Part) -> None:
        connection, request, attempt, latest = self._connection, self._request, part.attempt, part.latest
        if request.release:
            store.release(connection, part.ledger, request.release)
        if candidate := part.candidate:
            deployment = part.standing.deployment_number
            if part.redeploys:
                deployment = deployments.add(connection, part.ledger, part.deployment)
                deployments.activate(connection, part.ledger, deployment)
            generation_id, digest = candidate.id, candidate.digest
            number = store.add(connection, candidate, deployment, None)
            attempt.status = "published"
            self._record_move(part, number)
        elif latest:
            generation_id, digest, number = latest.id, latest.digest, latest.number
            store.renew(connection, latest, attempt.boundary or [])
            attempt.assets = dict.fromkeys(part.deployment.assets, "unchanged")
        if candidate or part.standing.held:
            store.point(connection, part.ledger, generation_id, held=False)
        if request.keep:
            store.keep(connection, part.ledger, generation_id, number, request.keep)
        attempts.describe(attempt, number, digest, attempt.boundary)
        attempt.latest = number
        part.standing = generations.standing(connection, part.ledger)

    def _record_move(self, part: _Part, number: int) -> None:
        latest, before = part.latest, part.attempt.previous
        for check in part.attempt.checks:
            if check.status == "reopened":
                history.record(self._connection, part.ledger, "reopen", before, number, check)
        detail: dict[str, object] = {"namespace": part.namespace.name}
        if part.contract_changes:
            detail["contract_changes"] = part.contract_changes
        what = "cutover" if latest and latest.namespace_id != part.namespace.id else "publish"
        history.record(self._connection, part.ledger, what, before, number, detail)

    def _hold_back(self, part: _Part, failed: list[str]) -> None:
        attempt, candidate = part.attempt, part.candidate
        attempt.error_class = "terminal"
        if candidate and (failure := candidate.failure):
            attempt.status = "failed_by_check"
            attempt.message = f"check failed: {failure.name} on {part.ledger}/{failure.asset}: {failure.message}"
            number = store.add(self._connection, candidate, part.standing.deployment_number, attempt.message)
            attempts.describe(attempt, number, candidate.digest, candidate.boundary)
            history.record(self._connection, part.ledger, "quarantine", moved_to=number)
            return
        if candidate:
            store.delete_rows(self._connection, candidate.id)
        attempts.block(attempt, failed)
        attempt.assets = dict.fromkeys(part.deployment.assets, "blocked")
