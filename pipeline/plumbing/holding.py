"""Holding advisory locks for as long as this process lives and moves."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psycopg

from pipeline.plumbing import database
from pipeline.plumbing.services import Services

HEARTBEAT_S = 1


@contextmanager
def transaction(services: Services, role: str) -> Iterator[database.Connection]:
    """For locks of the transaction, not of the session: those hold behind a pooler, and a frozen holder loses them."""
    with database.connect(services, role, database.DAEMON_REPLY_TIMEOUT_S) as connection:
        connection.execute("begin isolation level read committed, read only")
        connection.execute(database.frozen_after(database.FROZEN_HOLDER_TIMEOUT))
        released = threading.Event()
        heartbeat = threading.Thread(target=_keep_alive, args=(connection, released), daemon=True)
        heartbeat.start()
        try:
            yield connection
        finally:
            released.set()
            heartbeat.join()


def _keep_alive(connection: database.Connection, released: threading.Event) -> None:
    with suppress(psycopg.Error):  # the holder's own next statement fails too
        while not released.wait(HEARTBEAT_S):
            connection.execute("select")
