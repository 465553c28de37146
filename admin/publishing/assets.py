"""What a ledger publishes, how each asset stands, and how that came about. Call these inside a snapshot."""

from datetime import datetime
from typing import Any, Literal

import msgspec

from admin.operations import report_views
from admin.publishing import attempts, generations
from pipeline.plumbing.database import Connection
from schemas.errors import AmendsError
from schemas.generation import BALANCES, AssetOutcome, Attempt, AttemptStatus, CheckResult, Generation
from schemas.text import printable


class AssetState(msgspec.Struct, kw_only=True):
    asset: str  # LEDGER/ASSET
    generation: int | None
    status: Literal["current", "stale"]
    quarantined: bool
    rows: int | None
    age_s: int | None
    last_attempt: AssetOutcome | AttemptStatus | None
    cause: str | None  # of a quarantine, else of the last attempt's failure, else of being stale


class GenerationState(msgspec.Struct, kw_only=True):
    generation: int
    status: Literal["latest", "retained", "expired", "quarantined", "corrupt"]
    retained: bool
    kept_as: list[str]
    namespace: str
    deployment: int
    created_at: datetime
    boundary: list[int]
    digest: str


class PastAttempt(Attempt, kw_only=True):
    at: datetime


class Entry(msgspec.Struct, rename={"moved_from": "from", "moved_to": "to"}):
    at: datetime
    who: str
    what: str
    moved_from: str | None
    moved_to: str | None
    detail: dict[str, Any]


class Details(msgspec.Struct, kw_only=True):
    ledger: str
    latest: int | None
    namespace: str | None
    digest: str | None
    changed_at: datetime | None
    confirmed_at: datetime | None
    deployment: int
    held: bool
    views: list[str]
    assets: list[AssetState]
    failed_check: CheckResult | None  # of the newest attempt that failed one, unless a later attempt went through
    checks: list[CheckResult]  # latest's
    generations: list[GenerationState]
    attempts: list[PastAttempt]
    history: list[Entry]


def overview(connection: Connection, ledger: str | None = None) -> list[AssetState]:
    return [
        state
        for name in ([ledger] if ledger else generations.ledgers(connection))
        for state in _states(generations.standing(connection, name), attempts.listing(connection, name, 1))
    ]


def details(connection: Connection, ledger: str, asset: str | None = None, limit: int = 20) -> Details:
    """The lists are newest first, and stop at `limit`. Retained generations are listed in any case."""
    generations.check_ledger(connection, ledger)
    standing, past = generations.standing(connection, ledger), attempts.listing(connection, ledger, limit)
    latest, names = standing.latest, _names(standing)
    if asset is not None:
        if asset not in names:
            raise AmendsError(f"{ledger} has no asset {printable(asset)}; it has {', '.join(names)}.")
        names = [asset]
    listed = [*generations.listing(connection, ledger, limit), *generations.retained(connection, ledger)]
    query = (
        "select at, who, what, moved_from, moved_to, detail from amends.history"
        " where ledger = %s and what <> %s order by id desc limit %s"
    )
    return Details(
        ledger=ledger,
        latest=latest.number if latest else None,
        namespace=latest.namespace if latest else None,
        digest=latest.digest if latest else None,
        changed_at=latest.changed_at if latest else None,
        confirmed_at=latest.confirmed_at if latest else None,
        deployment=standing.deployment_number,
        held=standing.held,
        views=[_view(ledger, name) for name in names if name in standing.deployment.assets],
        assets=[state for state in _states(standing, past) if state.asset.partition("/")[2] in names],
        failed_check=_failed_check(past, latest),
        checks=[check for check in (latest.checks if latest else ()) if check.asset in names],
        generations=list({each.number: generation_state(each, latest) for each in listed}.values()),
        attempts=[PastAttempt(at=at, **msgspec.structs.asdict(attempt)) for at, attempt in past],
        history=[Entry(*row) for row in connection.execute(query, [ledger, attempts.WHAT, limit])],
    )


def _names(standing: generations.Standing) -> list[str]:
    stored = [asset.name for asset in standing.latest.assets] if standing.latest else []
    return list(dict.fromkeys(standing.deployment.assets + stored))


def _view(ledger: str, asset: str) -> str:
    return f"amends.{asset if asset == BALANCES else report_views.name(ledger, asset)}"


def _states(standing: generations.Standing, past: list[tuple[datetime, Attempt]]) -> list[AssetState]:
    latest, last = standing.latest, past[0][1] if past else None
    if last and not last.succeeded and _confirmed_since(latest, past[0][0]):
        last = None
    states = []
    for name in _names(standing):
        stored = latest.asset(name) if latest else None
        quarantine, staleness = standing.quarantine(name), _staleness(standing, name)
        failure = last.message if last and not last.succeeded else None
        states.append(
            AssetState(
                asset=f"{standing.ledger}/{name}",
                generation=latest.number if latest and stored else None,
                status="stale" if staleness else "current",
                quarantined=quarantine is not None,
                rows=stored.rows if stored else None,
                age_s=round(standing.age_s) if stored and standing.age_s is not None else None,
                last_attempt=_outcome(last, name) if last else None,
                cause=quarantine or failure or staleness or ("rolled back, and held" if standing.held else None),
            )
        )
    return states


def _outcome(attempt: Attempt, asset: str) -> AssetOutcome | AttemptStatus:
    return attempt.assets.get(asset, attempt.status) if attempt.status == "failed_by_check" else attempt.status


def _staleness(standing: generations.Standing, name: str) -> str | None:
    stored, report = standing.latest.asset(name) if standing.latest else None, standing.deployment.report(name)
    if stored is None:
        return "not published yet"
    if standing.stale:
        return f"older than max_age = {standing.deployment.publish.max_age}"
    return "its query has changed since it was built" if report and report.sql != stored.sql else None


def _confirmed_since(latest: Generation | None, at: datetime) -> bool:
    """A look that only renewed the age leaves no attempt behind, and ends an earlier failure all the same."""
    return latest is not None and at < latest.confirmed_at


def _failed_check(past: list[tuple[datetime, Attempt]], latest: Generation | None) -> CheckResult | None:
    for at, attempt in past:
        if _confirmed_since(latest, at):
            break
        if attempt.status in ("published", "unchanged", "failed_by_check"):
            return next((check for check in attempt.checks if check.status == "failed"), None)
    return None


def generation_state(generation: Generation, latest: Generation | None) -> GenerationState:
    status: Any = "retained" if generation.retained else "expired"
    if generation.quarantine or generation.corrupt:
        status = "quarantined" if generation.quarantine else "corrupt"
    elif latest and generation.id == latest.id:
        status = "latest"
    return GenerationState(
        generation=generation.number,
        status=status,
        retained=generation.retained,
        kept_as=generation.kept_as,
        namespace=generation.namespace,
        deployment=generation.deployment,
        created_at=generation.created_at,
        boundary=generation.boundary,
        digest=generation.digest,
    )
