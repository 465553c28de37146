"""The SQL view of each report, and the roles that may read them.

A view follows the active deployment and finds `latest` when it is read, so a publish or a rollback changes no view.
"""

import hashlib

import msgspec
import psycopg
from psycopg import sql

from pipeline.plumbing import migrations
from pipeline.plumbing.database import Connection, queries
from schemas.deployment import Deployment, Report
from schemas.errors import AmendsError
from schemas.generation import BALANCES, Columns
from schemas.text import printable

# New readers queue behind a DROP VIEW that waits for an old one.
_LOCK_TIMEOUT = "5s"
_MAX_NAME = 63
_COMMENT = "amends report "
_SQL = queries(__file__)


def name(ledger: str, report: str) -> str:
    """Without the schema. A name that is too long, or that another ledger and report could spell, ends in a hash."""
    plain = f"{ledger}__{report}"
    if len(plain) <= _MAX_NAME and plain.find("__") == plain.rfind("__"):
        return plain
    return f"{plain[: _MAX_NAME - 10]}__{hashlib.sha256(f'{ledger}/{report}'.encode()).hexdigest()[:8]}"


def stored(generation_id: int | sql.SQL, report: str, columns: Columns) -> sql.Composed:
    """A query for one generation's rows of a report, under their names and types."""
    typed = [
        sql.SQL("cells[{}]::{} as {}").format(number, sql.SQL(kind), sql.Identifier(column))
        for number, (column, kind) in enumerate(columns, 1)
    ]
    return sql.SQL(_SQL["stored"]).format(columns=sql.SQL(", ").join(typed), generation_id=generation_id, report=report)


def sync(connection: Connection, ledger: str, deployment: Deployment) -> None:
    """Inside the caller's transaction. A view whose columns stay the same isn't touched."""
    existing: dict[str, str] = dict(connection.execute(_SQL["existing"], [f"{_COMMENT}{ledger}/"]).fetchall())
    wanted = {name(ledger, report.name): report for report in deployment.reports}
    missing = {view: report for view, report in wanted.items() if existing.get(view) != _comment(ledger, report)}
    readers = {view: connection.execute(_SQL["readers"], [[BALANCES, view]]).fetchall() for view in missing}
    for view in existing:
        if view in missing or view not in wanted:
            _drop(connection, view)
    for view, report in missing.items():
        _create(connection, ledger, report)
        for (role,) in readers[view]:
            grantee = sql.Identifier(role) if role else sql.SQL("public")
            connection.execute(sql.SQL("grant select on {} to {}").format(sql.Identifier("amends", view), grantee))


def grant(connection: Connection, role: str, *, revoke: bool = False) -> list[str]:
    """Let a role read the published views and nothing else, or take that back. Returns the views."""
    if not migrations.is_installed(connection):
        raise AmendsError("This database has no amends schema. Run `amendsctl migrate` first.")
    row = connection.execute("select rolname = current_user from pg_roles where rolname::text = %s", [role]).fetchone()
    if row is None:
        statement = sql.SQL("create role {} login").format(sql.Identifier(role)).as_string()
        raise AmendsError(f"There is no role {printable(role)}. Have an administrator run: {printable(statement)}")
    if row[0]:
        raise AmendsError(f"{printable(role)} is the role that amends itself uses. Name one that is only for readers.")
    views = [BALANCES, *sorted(view for view, _ in connection.execute(_SQL["existing"], [_COMMENT]))]
    template = "revoke {} from {}" if revoke else "grant {} to {}"
    tables = sql.SQL(", ").join(sql.Identifier("amends", view) for view in views)
    for right in (sql.SQL("usage on schema amends"), sql.SQL("select on {}").format(tables)):
        connection.execute(sql.SQL(template).format(right, sql.Identifier(role)))
    if not (revoke or connection.one("select has_schema_privilege(%s, 'amends', 'usage')", [role])[0]):
        raise AmendsError(f"Only the owner of the schema amends can open it. Have them grant {printable(role)} USAGE.")
    return [f"amends.{view}" for view in views]


def _comment(ledger: str, report: Report) -> str:
    return f"{_COMMENT}{ledger}/{report.name} {msgspec.json.encode(report.contract).decode()}"


def _create(connection: Connection, ledger: str, report: Report) -> None:
    view = sql.Identifier("amends", name(ledger, report.name))
    connection.execute(
        sql.SQL(_SQL["view"]).format(
            view=view,
            ledger=ledger,
            report=report.name,
            asset=f"{ledger}/{report.name}",
            contract=msgspec.json.encode(report.contract).decode(),
            stored=stored(sql.SQL("(select id from latest)"), report.name, report.contract),
            generation=sql.SQL("" if "generation" in report.columns else ", (select number from latest) as generation"),
        )
    )
    connection.execute(sql.SQL("comment on view {} is {}").format(view, _comment(ledger, report)))


def _drop(connection: Connection, view: str) -> None:
    connection.execute("select set_config('lock_timeout', %s, true)", [_LOCK_TIMEOUT])
    try:
        connection.execute(sql.SQL("drop view {}").format(sql.Identifier("amends", view)))
    except psycopg.errors.DependentObjectsStillExist as error:
        raise AmendsError(
            f"The view amends.{view} has to change, but {printable(error.diag.message_detail or '')}. Drop that first."
        ) from None
    except psycopg.errors.LockNotAvailable:
        raise AmendsError(
            f"The view amends.{view} has to change, but a reader's transaction has held it for over {_LOCK_TIMEOUT}. "
            "Try again once that has ended."
        ) from None
