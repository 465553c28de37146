"""Bearer tokens, which are stored only as hashes."""

import hashlib
import secrets
from collections.abc import Sequence
from datetime import datetime

import msgspec

from admin.operations import history
from admin.publishing import generations
from pipeline.plumbing import database, migrations
from pipeline.plumbing.database import Connection
from schemas.errors import AmendsError
from schemas.text import CONTROL

PREFIX = "amends_"
MAX_LIFETIME_S = 100 * 366 * 86_400

_SQL = database.queries(__file__)


class Token(msgspec.Struct, frozen=True):
    id: str
    name: str | None
    scopes: list[str]
    ledgers: list[str] | None  # None: every ledger
    created_at: datetime
    created_by: str
    expires_at: datetime | None
    revoked_at: datetime | None


class NewToken(Token, frozen=True):
    token: str


def digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode(errors="replace")).digest()


def create(
    connection: Connection,
    scopes: Sequence[str],
    ledgers: Sequence[str] = (),
    name: str | None = None,
    lifetime_s: float | None = None,
) -> NewToken:
    """Without `ledgers` it is good for every ledger, future ones included."""
    if name is not None and (len(name) > 200 or CONTROL.search(name)):
        raise AmendsError("A token's name takes up to 200 characters, and no control characters.")
    if lifetime_s is not None and not 0 < lifetime_s <= MAX_LIFETIME_S:
        raise AmendsError("A token's lifetime must be above 0 and at most 100 years. Leave it out for no limit.")
    if not migrations.is_installed(connection):
        raise AmendsError("This database has no ledgers. Run `amendsctl create` first, or check AMENDS_DATABASE_URL.")
    for ledger in ledgers:
        generations.check_ledger(connection, ledger)
    token_id = secrets.token_hex(4)
    secret = f"{PREFIX}{token_id}_{secrets.token_hex(32)}"
    values = [token_id, digest(secret), name, sorted(set(scopes)), sorted(set(ledgers)) or None, history.who()]
    with database.transaction(connection, "`amendsctl token list` shows it; revoke it and make another."):
        connection.execute(_SQL["create"], [*values, lifetime_s])
        return NewToken(**msgspec.structs.asdict(listing(connection, token_id)[0]), token=secret)


def listing(connection: Connection, token_id: str | None = None) -> list[Token]:
    rows = connection.execute(_SQL["list"], [token_id]) if migrations.is_installed(connection) else ()
    return [Token(*row) for row in rows]


def revoke(connection: Connection, token_id: str) -> Token:
    """It stops working with the next request, console sessions included. A whole token stands for its id."""
    token_id = token_id.strip().removeprefix(PREFIX).partition("_")[0]
    if not (token_id.isascii() and listing(connection, token_id)):
        raise AmendsError("There is no token with that id. `amendsctl token list` shows them.")
    with database.transaction(connection, "`amendsctl token list` shows whether it is revoked."):
        connection.execute(_SQL["revoke"], [token_id])
        return listing(connection, token_id)[0]
