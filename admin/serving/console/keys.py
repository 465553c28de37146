"""What the console says about keys: finding one, and why its numbers are what they are."""

from datetime import date
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from admin.operations.reading import balance, explanation
from admin.operations.reading.balance import Closes, Day
from admin.publishing import generations
from admin.serving import reads
from admin.serving.console import chart
from admin.serving.models import KeyPart, Query
from pipeline.plumbing import database, namespaces
from pipeline.plumbing.database import Connection
from schemas.manifest import Manifest
from schemas.quantity import to_text
from schemas.rules import join_key

KEYS_PER_PAGE = 50
MAX_LISTED = 50
SPANS = 30, 90, 365, 5000

_SQL = database.queries(__file__)


class Search(Query, frozen=True, kw_only=True):
    q: KeyPart | None = None
    after_item: KeyPart | None = None
    after_location: KeyPart | None = None


class Choice(Query, frozen=True, kw_only=True):
    item: KeyPart
    location: KeyPart
    day: date | None = None
    offset: Annotated[int, Meta(ge=0, le=2**62)] | None = None  # of the event to compare before and after
    span: Annotated[int, Meta(ge=1, le=SPANS[-1])] | None = None


class Found(msgspec.Struct, frozen=True):
    item: str
    location: str
    blocked: str | None
    day: str | None
    close: str | None
    threshold: str | None
    low: bool


def search(connection: Connection, manifest: Manifest, query: Search) -> dict[str, Any]:
    rules = manifest.rules
    params: dict[str, object] = {
        "text": (query.q or "").strip(),
        "after_item": query.after_item or "",
        "after_location": query.after_location or "",
        "limit": KEYS_PER_PAGE + 1,
    }
    with database.snapshot(connection):
        params["namespace"] = namespaces.require(connection, manifest).id
        connection.execute(reads.SQL["in_index_order"])
        rows = connection.execute(_SQL["search"], params).fetchall()
    found = []
    for item, location, blocked, day, close in rows[:KEYS_PER_PAGE]:
        opening, threshold = rules.terms(join_key(item, location))
        close = opening if close is None and not blocked else close
        texts = (None if units is None else to_text(units, rules.scale) for units in (close, threshold))
        low = close is not None and threshold is not None and close < threshold
        found.append(Found(item, location, blocked, day, next(texts), next(texts), low))
    return {"query": query, "found": found, "more": len(rows) > KEYS_PER_PAGE}


def story(connection: Connection, manifest: Manifest, choice: Choice) -> dict[str, Any]:
    """Without a chosen event it compares around the key's latest correction."""
    key = connection, manifest, choice.item, choice.location
    reads.opening(manifest.rules, choice.item, choice.location)  # refuses a key that the ledger doesn't have
    corrections = explanation.corrections(*key)
    offset = corrections[0].offset if choice.offset is None and corrections else choice.offset
    series, changed = {"now": balance.closes(*key)}, []
    if offset is not None:
        before, after = (balance.closes(*key, before_offset=offset + extra) for extra in (0, 1))
        series |= {"before": before} if after == series["now"] else {"before": before, "after": after}
        changed = _changed(before, after)
    days = series["now"].days
    day = choice.day or (changed[0][0] if changed else days[-1].day if days else manifest.rules.origin)
    return {
        "choice": choice,
        "offset": offset,
        "series": series,
        "chart": chart.draw(series, day, choice.span or SPANS[1]) if series["now"].status == "READY" else None,
        "spans": SPANS,
        "corrections": corrections,
        "changed": changed,
        "explained": explanation.explain(*key, day, MAX_LISTED),
        "published": _published(connection, manifest.rules.ledger, choice, day),
        "most": MAX_LISTED,
    }


def _changed(before: Closes, after: Closes) -> list[tuple[date, Day | None, Day | None]]:
    old, new = ({row.day: row for row in closes.days} for closes in (before, after))
    return [(day, old.get(day), new.get(day)) for day in sorted(old | new) if old.get(day) != new.get(day)]


def _published(connection: Connection, ledger: str, choice: Choice, day: date) -> tuple[int, str] | None:
    """The number of `latest`, and its close of that day."""
    with database.snapshot(connection):
        latest = generations.standing(connection, ledger).latest
        if latest is None or latest.corrupt:
            return None
        params = {"generation": latest.id, "item": choice.item, "location": choice.location, **reads.through(day)}
        (close,) = connection.one(_SQL["published"].format(last_close=reads.SQL["last_close"]), params)
        rules = reads.rules_of(connection, latest)
    if terms := rules.keys.get(join_key(choice.item, choice.location), rules.defaults):
        return latest.number, to_text(terms.opening if close is None else int(close), latest.scale)
    return None
