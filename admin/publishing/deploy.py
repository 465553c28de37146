"""Activating a deployment, and changing a ledger's rules by a rebuild and a cutover."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec
from psycopg import sql

from admin.operations import creation, definitions, deployments, report_views
from admin.operations.running import pipelines
from admin.publishing import attempts, contracts, generations, store
from admin.publishing.publication import Request, publish
from admin.publishing.sandbox import QueryFailed, Sandbox
from pipeline.plumbing import database, namespaces, topics
from pipeline.plumbing.broker import Broker
from pipeline.plumbing.database import Connection
from pipeline.plumbing.guard import Guard, hold
from pipeline.plumbing.patience import Patience
from pipeline.plumbing.services import Services
from schemas.deployment import PREVIOUS_BALANCES, Deployment
from schemas.errors import AmendsError
from schemas.files import check_folder
from schemas.generation import BALANCES, Attempt
from schemas.manifest import Manifest
from schemas.rules import Rules
from schemas.verification import Acceptance

Status = Literal["activated", "unchanged", "cut_over"]

_RULES = [name for name in Rules.__struct_fields__ if name != "ledger"]


class Deployed(msgspec.Struct, kw_only=True, omit_defaults=True):
    ledger: str
    status: Status
    previous_deployment: int | None
    deployment: int
    quarantined: list[str]  # assets of latest whose columns aren't the declared ones
    warnings: list[str]  # queries that will fail at the next publish
    namespace: str | None = None
    generation: int | None = None
    manifest: str | None = None
    old_manifest: str | None = None
    attempt: Attempt | None = None


def deploy(
    services: Services, definition: Path, manifest_path: Path, allowed: tuple[str, ...], patience: Patience
) -> Deployed:
    rules, deployment = definitions.read(definition)
    with database.connect(services) as connection:
        manifest = _current(connection, rules.ledger, manifest_path)
        if rules.digest != manifest.rules_digest:
            changed = ", ".join(name for name in _RULES if getattr(rules, name) != getattr(manifest.rules, name))
            raise AmendsError(
                f"The definition changes the rules of the namespace {manifest.namespace} ({changed}), which are fixed "
                "for its life. Add --rebuild to rebuild under the new rules and cut over."
            )
        return _activate(services, connection, manifest, deployment, None, allowed, patience)


def redeploy(
    services: Services, ledger: str, number: int, manifest_path: Path, allowed: tuple[str, ...], patience: Patience
) -> Deployed:
    with database.connect(services) as connection:
        manifest = _current(connection, ledger, manifest_path)
        if (deployment := deployments.find(connection, ledger, number)) is None:
            raise AmendsError(f"{ledger} has no deployment {number}. `amendsctl assets {ledger}` shows its history.")
        return _activate(services, connection, manifest, deployment, number, allowed, patience)


def deploy_by_rebuild(
    services: Services,
    definition: Path,
    manifest_path: Path,
    *,
    namespace: str | None = None,
    output_topic: str | None = None,
    allowed: tuple[str, ...] = (),
    reopen: bool = False,
    timeout_s: float | None = None,
) -> Deployed:
    """Readers get the new rules and the new deployment at one instant, or neither."""
    from admin.operations.repair.rebuild import rebuild
    from admin.operations.repair.rebuild_rules import RuleChange

    rules, deployment = definitions.read(definition)
    old = Manifest.read(manifest_path)
    RuleChange(old.rules, rules)
    check_folder(manifest_path.resolve())
    patience = Patience(timeout_s)
    with database.connect(services) as connection:
        namespaces.require(connection, old)
        before = generations.standing(connection, rules.ledger)
        if before.held:
            raise AmendsError(
                f"{rules.ledger} was rolled back, and a cutover would publish what it was rolled back from. Mend that "
                "and run `amendsctl publish` first."
            )
        # The cutover checks these again. A refusal should come before the rebuild, which may take hours.
        contracts.check(before, deployment, rules, allowed)
        with _sources_checked(services, connection, old, deployment, patience):
            namespace = namespace or creation.free_namespace(connection, Broker(services), rules.ledger)

    rebuilt = rebuild(
        services,
        old,
        namespace,
        output_topic or f"{namespace}-output",
        mode="live",
        rules=rules,
        acceptance=Acceptance(acknowledged=True),
        timeout_s=timeout_s,
    )
    if not (rebuilt.accepted and rebuilt.manifest):
        cause = " ".join(rebuilt.problems)
        raise AmendsError(f"Nothing was deployed, since the rebuild was not accepted. {cause}")
    new = Manifest.read(Path(rebuilt.manifest))
    with pipelines.running(services, new, timeout_s) as while_running:
        pipelines.await_drained(services, new, while_running)  # so that loads wait only for the last few events
        request = Request(cutover=True, reopen=reopen, allowed=allowed, deployment=deployment)
        (attempt,) = publish(services, [new], request, while_running)
        if not attempt.succeeded:
            raise AmendsError(
                f"The cutover to {namespace} failed: {attempts.cause([attempt])} Deploy again once that is mended. "
                f"`amendsctl drop -manifest {rebuilt.manifest} --execute` removes what this one built."
            )
        kept = new.supersede(manifest_path)
    with database.connect(services) as connection:
        result = _result(connection, before, new, "cut_over")
    result.namespace, result.generation, result.attempt = namespace, attempt.generation, attempt
    result.manifest, result.old_manifest = str(manifest_path), str(kept)
    return result


def _activate(
    services: Services,
    connection: Connection,
    manifest: Manifest,
    deployment: Deployment,
    number: int | None,
    allowed: tuple[str, ...],
    patience: Patience,
) -> Deployed:
    ledger = manifest.rules.ledger
    with (
        _sources_checked(services, connection, manifest, deployment, patience) as (checked_against, guard),
        database.transaction(connection, f"`amendsctl assets {ledger}` shows which deployment is active."),
    ):
        store.lock(connection, [ledger])
        before = generations.standing(connection, ledger)
        if before.deployment.sources != checked_against.sources:
            raise AmendsError(f"Another deployment of {ledger} was activated meanwhile. Look at it, then try again.")
        same = before.deployment_number > 0 and before.deployment.encode() == deployment.encode()
        if same if number is None else number == before.deployment_number:
            return _result(connection, before, manifest, "unchanged")
        changes = contracts.check(before, deployment, None, allowed)
        number = number or deployments.add(connection, ledger, deployment)
        deployments.activate(connection, ledger, number, {"contract_changes": changes} if changes else None)
        if guard:
            guard.check()
    return _result(connection, before, manifest, "activated")


@contextmanager
def _sources_checked(
    services: Services, connection: Connection, manifest: Manifest, deployment: Deployment, patience: Patience
) -> Iterator[tuple[Deployment, Guard | None]]:
    """Where sources change, loads are shut out for the block. Gives the deployment that they were compared with."""
    number, active = deployments.active(connection, manifest.rules.ledger)
    # Without a deployment, as after a rebuild into an empty database, only the topic knows which sources there were.
    if (number or not deployment.sources) and all(source in deployment.sources for source in active.sources):
        yield active, None
        return
    from admin.operations.loading.orphans import check_deployment

    broker, partitions = Broker(services), manifest.rules.partitions
    topics.check_identity(broker, manifest.source, partitions)
    with hold(services, broker, manifest.source, partitions, patience) as guard:
        check_deployment(connection, guard, manifest, active, deployment, patience)
        yield active, guard


def _current(connection: Connection, ledger: str, manifest_path: Path) -> Manifest:
    """Of the namespace that publishes: latest's, else the one that the manifest names, else the newest."""
    generations.check_ledger(connection, ledger)
    latest, named = generations.standing(connection, ledger).latest, None
    with suppress(AmendsError):
        named = Manifest.read(manifest_path).namespace
    row = connection.execute(
        "select manifest from amends.namespaces where ledger = %s"
        " order by id = %s desc nulls last, name = %s desc nulls last, id desc limit 1",
        [ledger, latest.namespace_id if latest else None, named],
    ).fetchone()
    if row is None:
        raise AmendsError(f"The ledger {ledger} has no namespace. Make one with `amendsctl create`.")
    return msgspec.json.decode(row[0], type=Manifest)


def _result(connection: Connection, before: generations.Standing, manifest: Manifest, status: Status) -> Deployed:
    ledger = manifest.rules.ledger
    now = generations.standing(connection, ledger)
    stored = now.latest.assets if now.latest else []
    return Deployed(
        ledger=ledger,
        status=status,
        previous_deployment=before.deployment_number or None,
        deployment=now.deployment_number,
        quarantined=[f"{ledger}/{asset.name}" for asset in stored if now.quarantine(asset.name)],
        warnings=list(_rehearse(connection, now.deployment, manifest.rules)),
    )


def _rehearse(connection: Connection, deployment: Deployment, rules: Rules) -> Iterator[str]:
    """What is wrong with the queries, as far as the server can tell without running them."""
    sandbox = Sandbox(connection, rules.timezone, deployment.publish.query_timeout)
    nothing = generations.balances(None, rules.scale)
    relations: dict[str, sql.Composed] = {BALANCES: nothing}
    for asset in deployment.assets:
        if report := deployment.report(asset):
            try:
                sandbox.rehearse(report.sql, relations, report)
            except QueryFailed as failure:
                yield f"The report {asset}: its query {failure}."
            relations[asset] = report_views.stored(0, asset, report.contract)
        for check in (check for check in deployment.checks if check.asset == asset):
            try:
                sandbox.rehearse(check.sql, relations | {PREVIOUS_BALANCES: nothing})
            except QueryFailed as failure:
                yield f"The check {check.name}: its query {failure}."
