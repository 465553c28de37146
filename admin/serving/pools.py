"""The server's database connections: asynchronous ones for short queries, and ordinary ones for work in threads."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, Concatenate, ParamSpec, TypeVar

import anyio.to_thread
import psycopg
from psycopg.rows import TupleRow
from psycopg_pool import AsyncConnectionPool, ConnectionPool, PoolTimeout

from pipeline.plumbing import database
from pipeline.plumbing.services import Services
from schemas.errors import Outage

MAX_CONNECTIONS = 6  # of each kind
CONNECTION_WAIT_S = 5
REPLY_TIMEOUT_S = 30

P = ParamSpec("P")
T = TypeVar("T")


class Pools:
    def __init__(self, services: Services) -> None:
        settings = database.settings(services, "server")
        # A pool that is left to reconnect by itself waits ever longer, and would come back minutes after the database.
        sizes: dict[str, Any] = {"min_size": 1, "max_size": MAX_CONNECTIONS, "reconnect_timeout": 1, "open": False}
        self._quick: AsyncConnectionPool[psycopg.AsyncConnection[TupleRow]] = AsyncConnectionPool(
            kwargs=settings, configure=_configure_quick, timeout=CONNECTION_WAIT_S, **sizes
        )
        self._threaded = ConnectionPool(
            connection_class=database.Connection,
            kwargs=settings,
            configure=_configure,
            check=ConnectionPool.check_connection,
            timeout=CONNECTION_WAIT_S,
            **sizes,
        )

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        with self._threaded:
            async with self._quick:
                yield

    async def row(self, query: str, params: Any) -> TupleRow | None:
        """For a statement that may run twice."""
        try:
            with database.translated():
                try:
                    return await self._row(query, params)
                except PoolTimeout:
                    raise
                except psycopg.OperationalError:
                    await self._quick.check()  # after a restart of the database, every idle connection is dead
                    return await self._row(query, params)
        except TimeoutError:
            raise Outage(f"PostgreSQL gave no reply in {CONNECTION_WAIT_S} s.") from None

    async def _row(self, query: str, params: Any) -> TupleRow | None:
        connection = await self._quick.getconn()
        try:
            async with asyncio.timeout(CONNECTION_WAIT_S):
                cursor = await connection.execute(query, params)
                return await cursor.fetchone()
        finally:
            await self._quick.putconn(connection)

    async def call(
        self, work: Callable[Concatenate[database.Connection, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `work` in a thread, with a connection before its other arguments."""

        def connected() -> T:
            with database.translated(), self._threaded.connection() as connection:
                return work(connection, *args, **kwargs)

        return await in_thread(connected)


async def in_thread(work: Callable[..., T], *args: object) -> T:
    """The server can stop without waiting for it."""
    return await anyio.to_thread.run_sync(work, *args, abandon_on_cancel=True)


async def _configure_quick(connection: psycopg.AsyncConnection[TupleRow]) -> None:
    await connection.execute(database.session_settings(connection.info))
    if await (await connection.execute(database.is_own_session(connection.info))).fetchone() == (True,):
        connection.prepare_threshold = 0


def _configure(connection: database.Connection) -> None:
    connection.reply_timeout_s = REPLY_TIMEOUT_S
    connection.execute(database.session_settings(connection.info))
