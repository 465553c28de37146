"""Changing a ledger's generations. All of it runs inside the caller's transaction, after `lock`."""

from datetime import datetime
from typing import TYPE_CHECKING

import msgspec

from admin.operations import deployments, history, locks
from admin.publishing import generations
from admin.publishing.attempts import Refused
from pipeline.plumbing.database import Connection, frozen_after, queries
from schemas.generation import Generation

if TYPE_CHECKING:
    from admin.publishing.building import Candidate

_FROZEN_HOLDER_TIMEOUT = "20s"  # less than others wait
_SQL = queries(__file__)


def lock(connection: Connection, ledgers: list[str], timeout_s: float | None = None) -> None:
    """For a short transaction: a holder that freezes loses the lock, so it can't stand in the way of a rollback."""
    connection.execute(frozen_after(_FROZEN_HOLDER_TIMEOUT))
    for ledger in sorted(ledgers):
        with locks.waiting(connection, timeout_s, f"the ledger {ledger}"):
            deployments.lock(connection, ledger)


def add(connection: Connection, candidate: "Candidate", deployment: int, quarantine: str | None) -> int:
    """Returns its number."""
    manifest, rules = candidate.manifest, candidate.manifest.rules
    if not connection.one(_SQL["has_rules"], [rules.ledger, manifest.rules_digest])[0]:
        connection.execute(_SQL["add_rules"], [rules.ledger, manifest.rules_digest, _json(rules)])
    row = {
        "id": candidate.id,
        "ledger": rules.ledger,
        "namespace": manifest.namespace,
        "namespace_id": None if quarantine else candidate.namespace.id,
        "rules_digest": manifest.rules_digest,
        "scale": rules.scale,
        "timezone": rules.timezone,
        "deployment": deployment,
        "digest": candidate.digest,
        "boundary": candidate.boundary,
        "assets": _json(candidate.assets),
        "checks": _json(candidate.checks),
        "quarantine": quarantine,
        "changed_at": candidate.unchanged_since,
    }
    return int(connection.one(_SQL["add"], row)[0])


def point(connection: Connection, ledger: str, generation_id: int, *, held: bool) -> None:
    connection.execute(_SQL["point"], {"ledger": ledger, "id": generation_id, "held": held})


def renew(connection: Connection, generation: Generation, boundary: list[int], at: datetime | None = None) -> None:
    """It equalled the source at `boundary`, at the given time or else when this transaction began."""
    connection.execute(_SQL["renew"], {"id": generation.id, "boundary": boundary, "at": at})


def keep(connection: Connection, ledger: str, generation_id: int, number: int, name: str) -> None:
    check_name_free(connection, ledger, name, generation_id)
    if connection.execute(_SQL["keep"], {"id": generation_id, "name": name}).rowcount:
        history.record(connection, ledger, "keep", moved_to=number, detail={"name": name})


def check_name_free(connection: Connection, ledger: str, name: str, but_for_id: int | None) -> None:
    for other in generations.retained(connection, ledger):
        if name in other.kept_as and other.id != but_for_id:
            raise Refused(
                f"Generation {other.number} of {ledger} is kept as {name} already. "
                f"Choose another name, or add --release {name}."
            )


def release(connection: Connection, ledger: str, name: str) -> None:
    for (number,) in connection.execute(_SQL["release"], {"ledger": ledger, "name": name}).fetchall():
        history.record(connection, ledger, "release", moved_from=number, detail={"name": name})


def expire(connection: Connection, ledger: str, retain: int) -> None:
    """Take the rows of the generations that retention no longer covers. They stay in the history."""
    _take_rows(connection, ledger, connection.execute(_SQL["expire"], {"ledger": ledger, "retain": retain}).fetchall())


def withdraw(connection: Connection, ledger: str) -> None:
    """Leave the ledger without a latest, and take the rows of every generation."""
    _take_rows(connection, ledger, connection.execute(_SQL["withdraw"], {"ledger": ledger}).fetchall())


def _take_rows(connection: Connection, ledger: str, expired: list[tuple[int, int]]) -> None:
    for generation_id, number in sorted(expired):
        delete_rows(connection, generation_id)
        history.record(connection, ledger, "expire", moved_from=number)
    if expired:
        connection.execute(_SQL["delete_rules"], [ledger])


def delete_rows(connection: Connection, generation_id: int) -> None:
    connection.execute(_SQL["delete_rows"], {"id": generation_id})


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
