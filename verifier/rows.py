"""Business rows as they are stored, in the view or in a copy of it, and their digest.

The digest is the SHA-256 of these lines in UTF-8, with → for a TAB and quantities in smallest units:

    scale→0
    DEMO-PART→DEPOT-A→2026-01-01→{"2026-01-01": 70, "2026-01-02": 50}→{"2026-01-02": true}
    OTHER-PART→DEPOT-A→BLOCKED→CONFLICT

After the scale comes a line for each READY key and calendar quarter with a close, then one for each blocked key.
Both are sorted by code point.
"""

import hashlib
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Any

import msgspec
from psycopg import sql

from pipeline.plumbing.database import Connection, queries
from schemas.rules import split_key

_SQL = {name: sql.SQL(text) for name, text in queries(__file__).items()}
_ROWS_PER_FETCH = 10_000


class Rows(msgspec.Struct, frozen=True):
    """Two queries without parameters."""

    blocks: sql.Composable  # item, location, quarter, closes, alerts
    blocked: sql.Composable  # item, location, reason


class Digest:
    def __init__(self, scale: int) -> None:
        self._hash = hashlib.sha256(f"scale\t{scale}\n".encode())

    def add_lines(self, text: str) -> None:
        self._hash.update(text.encode())

    def finish(self, blocked: Iterable[tuple[str, str]]) -> str:
        for key, reason in blocked:
            self.add_lines(f"{key}\tBLOCKED\t{reason}\n")
        return self._hash.hexdigest()


def live(namespace_id: int) -> Rows:
    return Rows(*(_SQL[name].format(namespace_id=namespace_id) for name in ("live_blocks", "live_blocked")))


def digest(connection: Connection, rows: Rows, scale: int) -> str:
    """Of what is stored, with no look at the source."""
    result = Digest(scale)
    for page in lines(connection, rows):
        result.add_lines("".join(page))
    return result.finish(blocked(connection, rows))


def lines(connection: Connection, rows: Rows, low: str | None = None, high: str | None = None) -> Iterator[list[str]]:
    """The lines of READY keys from `low` up to, but without, `high`, page by page."""
    bounds: list[sql.Composable] = [sql.SQL("true")]
    if low is not None:
        bounds.append(sql.SQL("(b.item, b.location) >= ({}, {})").format(*split_key(low)))
    if high is not None:
        bounds.append(sql.SQL("(b.item, b.location) < ({}, {})").format(*split_key(high)))
    query = _SQL["lines"].format(blocks=rows.blocks, blocked=rows.blocked, within=sql.SQL(" and ").join(bounds))
    for page in pages(connection, query):
        yield list(map(itemgetter(0), page))


def blocked(connection: Connection, rows: Rows) -> list[tuple[str, str]]:
    """Keys and reasons, sorted."""
    return connection.execute(_SQL["blocked"].format(blocked=rows.blocked)).fetchall()


def pages(connection: Connection, query: str | sql.Composed, params: Any = None) -> Iterator[list[Any]]:
    with connection.transaction(), connection.cursor("verifier") as cursor:
        cursor.execute(query, params)
        while page := cursor.fetchmany(_ROWS_PER_FETCH):
            yield page
