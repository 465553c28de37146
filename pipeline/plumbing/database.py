"""Connections and transactions, and the one place where psycopg's errors become ours."""

import os
import re
import socket
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import psycopg
from psycopg import errors
from psycopg.abc import RV, PQGen
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import TupleRow

from pipeline.plumbing.services import DATABASE_URL, Services
from schemas.errors import AmendsError, Outage, OutcomeUnknown

DAEMON_REPLY_TIMEOUT_S = 45
FROZEN_HOLDER_TIMEOUT = "30s"

# Settings of one transaction, not of the session, so that they hold behind a transaction pooler.
_DURABLE = """
    select set_config('synchronous_commit', 'on', true) where current_setting('synchronous_commit') = 'off';
    set local jit = off;
"""
# On small or fresh tables the planner picks scans and hash joins, and stays with them while the tables grow.
_BY_INDEX = """
    set local enable_seqscan = off; set local enable_bitmapscan = off;
    set local enable_hashjoin = off; set local enable_mergejoin = off; set local enable_material = off;
    set local max_parallel_workers_per_gather = 0; set local work_mem = '64MB';
    set local plan_cache_mode = force_generic_plan;
"""
_CONNECTION_DEFAULTS = {"connect_timeout": 10, "keepalives_idle": 10, "keepalives_interval": 5, "keepalives_count": 3}
_WONT_MEND = re.compile(
    r"authentication failed|no password supplied|does not exist|no pg_hba\.conf entry|permission denied for database"
    r"|not permitted to log in|does not support SSL|certificate verify failed|does not match host name"
    r"|no such database"
)
_OUTAGES = (
    psycopg.OperationalError,
    errors.IdleInTransactionSessionTimeout,
    errors.TransactionTimeout,
    errors.ReadOnlySqlTransaction,
)


class Connection(psycopg.Connection[TupleRow]):
    """A connection in autocommit mode that can give up on a server that has gone silent."""

    reply_timeout_s: float | None = None

    def wait(self, gen: PQGen[RV], interval: float = 0.1, timeout: float | None = None) -> RV:
        try:
            return super().wait(gen, interval, self.reply_timeout_s if timeout is None else timeout)
        except errors._WaitTimeout:
            if timeout is not None:
                raise
            self.pgconn.finish()
            raise psycopg.OperationalError(f"no reply in {self.reply_timeout_s:g} s") from None

    def prepare_repeats(self) -> None:
        """Plan a statement once, if the session is this client's own."""
        if self.one(is_own_session(self.info))[0]:
            self.prepare_threshold = 1  # its first run shows whether it is several statements, which can't be prepared

    def one(self, query: str, params: Any = None) -> TupleRow:
        """The row of a query that always has one."""
        row = self.execute(query, params).fetchone()
        if row is None:
            raise AmendsError("A row that amends relies on is gone from the database. Was the namespace dropped?")
        return row

    def append(self, table: str, columns: dict[str, str], rows: Iterable[Sequence[object]]) -> None:
        """Add rows by binary COPY. `columns` gives each one's type."""
        with self.cursor().copy(f"copy amends.{table} ({', '.join(columns)}) from stdin (format binary)") as copy:
            copy.set_types(list(columns.values()))
            for row in rows:
                copy.write_row(row)


def settings(services: Services, role: str) -> dict[str, Any]:
    """The arguments of psycopg's `connect`."""
    try:
        given = conninfo_to_dict(services.database_url)
    except psycopg.ProgrammingError:
        # libpq's message quotes the URL, password and all.
        raise AmendsError(f"{DATABASE_URL} is not of the form postgresql://USER:PASSWORD@HOST:PORT/DATABASE.") from None
    ours = {"application_name": f"amends-{role}", "client_encoding": "UTF8", "autocommit": True}
    return {**_CONNECTION_DEFAULTS, **given, **ours, "prepare_threshold": None}


def session_settings(info: psycopg.ConnectionInfo) -> str:
    """Statements that undo a server's or a role's odd defaults. A pooler keeps these two for each client."""
    needed = {"DateStyle": "ISO", "standard_conforming_strings": "on"}
    odd = [name for name, value in needed.items() if not (info.parameter_status(name) or "").startswith(value)]
    return "".join(f"set {name} = '{needed[name]}';" for name in odd)


def is_own_session(info: psycopg.ConnectionInfo) -> str:
    """A query that is false behind a pooler, which hands out pids of its own and may not keep prepared statements."""
    return f"select pg_backend_pid() = {info.backend_pid}"


@contextmanager
def connect(services: Services, role: str = "command", reply_timeout_s: float | None = None) -> Iterator[Connection]:
    """Inside the block, a database failure surfaces as an Outage or another AmendsError."""
    try:
        connection = Connection.connect(**settings(services, role))
    except psycopg.OperationalError as error:
        failure = AmendsError if _WONT_MEND.search(str(error)) else Outage
        raise failure(f"Can't connect to PostgreSQL: {_cause(error)}. Check the server and {DATABASE_URL}.") from error
    connection.reply_timeout_s = reply_timeout_s
    connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
    with closing(connection), translated():
        if statements := session_settings(connection.info):
            connection.execute(statements)
        yield connection


@contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except _OUTAGES as error:
        if "statement pooling mode" in str(error):
            raise AmendsError(f"The pooler refused: {_cause(error)}. Set its pool_mode to transaction.") from error
        raise Outage(f"PostgreSQL failed: {_cause(error)}. Try again once it is back.") from error
    except errors.InsufficientPrivilege as error:
        raise AmendsError(f"PostgreSQL refused: {_cause(error)}. Grant that to the role in {DATABASE_URL}.") from error
    except (errors.DataCorrupted, errors.IndexCorrupted) as error:
        advice = "Check its disk. `amendsctl rebuild` makes a new namespace from the source topic, in any database."
        raise AmendsError(f"PostgreSQL found damage: {_cause(error)}. {advice}") from error
    except (errors.UndefinedTable, errors.InvalidSchemaName) as error:
        advice = "If it is being restored, try again once that is done."
        raise AmendsError(f"Part of amends's schema is gone from the database: {_cause(error)}. {advice}") from error


@contextmanager
def transaction(connection: Connection, how_to_look: str = "", *, by_index: bool = False) -> Iterator[None]:
    """A durable write. If the reply to its COMMIT is lost, raises OutcomeUnknown with `how_to_look`.

    `by_index` is for the daemons' transactions, in which every row is found by its key.
    """
    committing = False
    try:
        with connection.transaction():
            connection.execute(_DURABLE + _BY_INDEX + frozen_after(FROZEN_HOLDER_TIMEOUT) if by_index else _DURABLE)
            yield
            committing = True
    except psycopg.OperationalError as error:
        if committing:
            message = f"The reply to COMMIT was lost, so the outcome is unknown ({_cause(error)}). {how_to_look}"
            raise OutcomeUnknown(message.strip()) from error
        raise


def frozen_after(duration: str) -> str:
    """Statements that make the server end this transaction, and free its locks, if the client stands still."""
    return f"set local idle_in_transaction_session_timeout = '{duration}'; set local tcp_user_timeout = '{duration}';"


@contextmanager
def snapshot(connection: Connection) -> Iterator[None]:
    """Every read inside the block sees the database as of one instant."""
    with connection.transaction():
        connection.execute("set transaction isolation level repeatable read, read only; set local jit = off")
        yield


def queries(module_file: str) -> dict[str, str]:
    """The statements of the .sql file beside a module, each under a line `-- name: NAME`."""
    text = Path(module_file).with_suffix(".sql").read_text(encoding="utf-8")
    _, *parts = re.split(r"^-- name: (\w+)\n", text, flags=re.MULTILINE)
    return {name: statement.strip().removesuffix(";") for name, statement in zip(parts[::2], parts[1::2], strict=True)}


def process_name() -> str:
    """How this process appears as the owner of a partition."""
    return f"{socket.gethostname()}:{os.getpid()}"


def _cause(error: psycopg.Error) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")
