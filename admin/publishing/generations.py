"""Reading generations, and where a ledger stands. Nothing here needs the broker."""

import hashlib

import msgspec
from psycopg import sql

from admin.operations import deployments, history
from pipeline.plumbing import database, migrations
from pipeline.plumbing.database import Connection
from schemas import duration
from schemas.deployment import Deployment
from schemas.errors import AmendsError
from schemas.generation import BALANCES, Columns, Generation, State
from schemas.rules import Rules
from schemas.text import printable
from verifier.rows import Rows, digest

BALANCE_COLUMNS = [("item", "text"), ("location", "text"), ("day", "date"), ("close", "numeric"), ("alert", "boolean")]

_SQL = database.queries(__file__)
_decode = msgspec.json.Decoder(Generation).decode


class Standing(msgspec.Struct, frozen=True):
    """A ledger's latest generation and its active deployment, at one instant."""

    ledger: str
    latest: Generation | None
    held: bool  # rolled back, so refreshes leave it alone
    deployment_number: int
    deployment: Deployment
    age_s: float | None

    @property
    def stale(self) -> bool:
        max_age = self.deployment.publish.max_age
        return self.age_s is not None and max_age is not None and self.age_s > duration.seconds(max_age)

    def quarantine(self, asset: str) -> str | None:
        """Why latest's rows of the asset must not be read, if there is a reason."""
        if self.latest is None or self.latest.asset(asset) is None:
            return None
        if self.latest.corrupt:
            return f"the rows of generation {self.latest.number} don't match its digest"
        return contract_changes(self.latest, self.deployment).get(asset)

    def state(self, asset: str = BALANCES) -> State:
        if self.latest is None or self.latest.asset(asset) is None:
            return "none"
        if self.quarantine(asset):
            return "corrupt" if self.latest.corrupt else "quarantined"
        return "stale" if self.stale else "current"


def standing(connection: Connection, ledger: str) -> Standing:
    latest, held, number, deployment, age_s = connection.one(_SQL["standing"], [ledger])
    active = deployments.decode(deployment) if deployment else Deployment()
    return Standing(ledger, _decode(latest) if latest else None, held, number, active, age_s)


def ledgers(connection: Connection) -> list[str]:
    return [name for (name,) in connection.execute(_SQL["ledgers"])] if migrations.is_installed(connection) else []


def check_ledger(connection: Connection, ledger: str) -> None:
    if ledger not in (known := ledgers(connection)):
        raise AmendsError(
            f"This database has no ledger {printable(ledger)}; it has {', '.join(known) or 'none'}. "
            "Check the name and AMENDS_DATABASE_URL."
        )


def require_latest(found: Standing) -> Generation:
    if found.latest is None:
        raise AmendsError(f"{found.ledger} has no published generation yet. Run `amendsctl publish`.")
    return found.latest


def find(connection: Connection, ledger: str, number: int) -> Generation | None:
    row = connection.execute(_SQL["find"], [ledger, number]).fetchone()
    return _decode(row[0]) if row else None


def listing(connection: Connection, ledger: str, limit: int | None = None) -> list[Generation]:
    """Newest first, also those that have lost their rows."""
    return [_decode(row) for (row,) in connection.execute(_SQL["listing"], [ledger, limit])]


def retained(connection: Connection, ledger: str) -> list[Generation]:
    """Newest first: those that have their rows, a quarantined one included."""
    return [_decode(row) for (row,) in connection.execute(_SQL["retained"], [ledger])]


def named(connection: Connection, ledger: str, name: int | str) -> Generation:
    """By its ID, or by the name that it is kept under. It may have lost its rows."""
    name, with_rows = str(name), retained(connection, ledger)
    found = next((generation for generation in with_rows if name in generation.kept_as), None)
    if found is None and name.isdecimal() and len(name) < 10:
        found = find(connection, ledger, int(name))
    if found is None:
        raise AmendsError(f"{ledger} has no generation {printable(name)}. {_retained_are(with_rows)}")
    return found


def check_retained(connection: Connection, generation: Generation) -> Generation:
    if not generation.retained:
        raise AmendsError(
            f"Generation {generation.number} of {generation.ledger} is no longer retained. "
            + _retained_are(retained(connection, generation.ledger))
        )
    return generation


def _retained_are(generations: list[Generation]) -> str:
    return f"Retained: {', '.join(str(generation.number) for generation in generations) or 'none'}."


def contract_changes(generation: Generation, deployment: Deployment) -> dict[str, str]:
    """The generation's reports that the deployment declares otherwise or not at all, and how."""
    changes = {}
    for asset in generation.assets:
        report = deployment.report(asset.name)
        if asset.name != BALANCES and (report is None or report.contract != asset.columns):
            declared = f"declares {spelled(report.contract)}" if report else "doesn't declare it"
            changes[asset.name] = (
                f"generation {generation.number} has {spelled(asset.columns)}, and the deployment {declared}"
            )
    return changes


def spelled(columns: Columns) -> str:
    return f"({', '.join(f'{name} {kind}' for name, kind in columns)})"


def rules(connection: Connection, generation: Generation) -> Rules:
    """Of a retained generation."""
    return msgspec.json.decode(
        connection.one(_SQL["rules"], [generation.ledger, generation.rules_digest])[0], type=Rules
    )


def rows(generation_id: int) -> Rows:
    return Rows(*(sql.SQL(_SQL[name]).format(id=generation_id) for name in ("blocks", "blocked")))


def balances(generation_id: int | None, scale: int) -> sql.Composed:
    """A query with BALANCE_COLUMNS. None gives no rows."""
    return sql.SQL(_SQL["balances"]).format(id=generation_id, scale=scale)


def report_rows(
    connection: Connection, generation: Generation, name: str, after: int = 0, limit: int = 1000
) -> list[tuple[int, list[str | None]]]:
    return connection.execute(_SQL["report_rows"], [generation.id, name, after, limit]).fetchall()


def report_digest(connection: Connection, generation_id: int, report: str) -> str:
    result = hashlib.sha256()
    with connection.cursor().copy(sql.SQL(_SQL["report_lines"]).format(id=generation_id, report=report)) as lines:
        for line in lines:
            result.update(line)
    return result.hexdigest()


def is_intact(connection: Connection, generation: Generation) -> bool:
    """Reads every row of every asset."""
    return digest(connection, rows(generation.id), generation.scale) == generation.digest and all(
        report_digest(connection, generation.id, asset.name) == asset.digest
        for asset in generation.assets
        if asset.name != BALANCES
    )


def mark_corrupt(connection: Connection, generation: Generation) -> None:
    """From then on nobody reads it unasked, nothing rolls back to it, and the next publish replaces it."""
    with database.transaction(connection):
        deployments.lock(connection, generation.ledger)
        query = "update amends.generations set corrupt = true where id = %s and retained and not corrupt"
        if connection.execute(query, [generation.id]).rowcount:
            history.record(connection, generation.ledger, "found corrupt", moved_from=generation.number)
