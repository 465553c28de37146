"""The closes, alerts and openings that differ between two generations."""

from datetime import date

import msgspec

from admin.publishing import generations
from pipeline.plumbing.database import Connection, queries
from schemas.errors import AmendsError
from schemas.generation import Generation
from schemas.quantity import to_text
from schemas.rules import Rules, split_key
from schemas.verification import BlockedKey

_SQL = queries(__file__)


class Change(msgspec.Struct, frozen=True):
    """A close is None on a day without a row."""

    item: str
    location: str
    day: str
    close_before: str | None
    close_after: str | None
    alert_before: bool
    alert_after: bool


class Opening(msgspec.Struct, frozen=True):
    """Without a key, it is that of the defaults."""

    item: str | None
    location: str | None
    opening_before: str
    opening_after: str


class Counts(msgspec.Struct, frozen=True):
    """In full, where the list stops at its limit."""

    differences: int
    closes: int
    alerts: int


class Diff(msgspec.Struct, frozen=True, rename={"first": "from", "second": "to"}):
    ledger: str
    first: int
    second: int
    counts: Counts
    differences: list[Change]
    blocked: list[BlockedKey]  # not compared


def diff(
    connection: Connection,
    ledger: str,
    first: int | str | None = None,
    second: int | str | None = None,
    limit: int | None = 1000,
) -> Diff:
    """Inside the caller's snapshot. Without names: from latest to a newer one, else from the one before to latest."""
    generations.check_ledger(connection, ledger)
    if first is None or second is None:
        before, after = _last_change(connection, ledger)
    else:
        before, after = (
            generations.check_retained(connection, generations.named(connection, ledger, name))
            for name in (first, second)
        )
    for side in before, after:
        if side.corrupt:
            raise AmendsError(
                f"Generation {side.number} of {ledger} is corrupt: its rows don't match its digest, so they aren't "
                f"what was published. `amendsctl export {ledger} --generation {side.number} --quarantined` shows them."
            )
    counts, found = changes(connection, (before.id, before.scale), (after.id, after.scale), date.max, limit)
    blocked = connection.execute(_SQL["blocked"], {"before": before.id, "after": after.id, "limit": limit})
    return Diff(ledger, before.number, after.number, counts, found, [BlockedKey(*row) for row in blocked])


def changes(
    connection: Connection, before: tuple[int, int], after: tuple[int, int], through: date, limit: int | None
) -> tuple[Counts, list[Change]]:
    """Each side is a generation's internal id and its scale."""
    names = ("before", "scale_before", "after", "scale_after", "through", "through_text", "limit")
    values = (*before, *after, through, through.isoformat(), limit)
    rows = connection.execute(_SQL["changes"], dict(zip(names, values, strict=True))).fetchall()
    return Counts(*rows[0][:3]), [Change(*row[3:]) for row in rows if row[3] is not None]


def openings(before: Rules, after: Rules) -> list[Opening]:
    """Those that differ. A key that the rules don't know has nothing in stock."""
    found = []
    for key in ["", *sorted(before.keys.keys() | after.keys.keys())]:  # no key is "", so it gets the defaults
        old, new = (terms.opening if (terms := side.keys.get(key, side.defaults)) else 0 for side in (before, after))
        if old * 10**after.scale != new * 10**before.scale:
            item, location = split_key(key) if key else (None, None)
            found.append(Opening(item, location, to_text(old, before.scale), to_text(new, after.scale)))
    return found


def _last_change(connection: Connection, ledger: str) -> tuple[Generation, Generation]:
    latest = generations.require_latest(generations.standing(connection, ledger))
    others = [each for each in generations.retained(connection, ledger) if each.id != latest.id and not each.corrupt]
    for other in others:
        if other.number > latest.number and not (other.quarantine and other.created_at < latest.confirmed_at):
            return latest, other
    if good := [other for other in others if not other.quarantine]:
        return max(good, key=lambda other: other.served_at or other.created_at), latest
    raise AmendsError(
        f"Generation {latest.number} is the only good one of {ledger} that is retained, so there is nothing to compare "
        "it with. retain_generations in [publish] says how many stay."
    )
