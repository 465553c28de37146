"""Reading published generations. Nothing here looks at a source file, the broker or the live view."""

from datetime import date
from typing import Any

import msgspec

from admin.publishing import generations
from admin.publishing.generations import Standing
from admin.serving.models import Balance, BalanceQuery
from admin.serving.problems import Problem
from pipeline.plumbing import database
from pipeline.plumbing.database import Connection
from schemas import duration
from schemas.generation import BALANCES, Generation
from schemas.quantity import to_text
from schemas.rules import Rules, join_key

SQL = database.queries(__file__)
BALANCE = SQL["balance"].format(last_close=SQL["last_close"])

_MAX_RULES_KEPT = 32
_rules: dict[str, Rules] = {}


def rules_of(connection: Connection, generation: Generation) -> Rules:
    """They may list a million keys, so they are read once."""
    if (rules := _rules.get(generation.rules_digest)) is None:
        if len(_rules) >= _MAX_RULES_KEPT:
            _rules.clear()
        rules = generations.rules(connection, generation)
        _ = rules.listed  # here, off the event loop
        _rules[generation.rules_digest] = rules
    return rules


def readable(standing: Standing, asset: str, max_age: str | None) -> Generation:
    """Fails closed. A request's `max_age` can only tighten the ledger's."""
    latest, state, name = standing.latest, standing.state(asset), f"{standing.ledger}/{asset}"
    if latest is None or state == "none":
        raise Problem("generation.none", f"{name} has not been published yet.")
    if state in ("corrupt", "quarantined"):
        raise Problem(f"generation.{state}", f"{name} is withheld: {standing.quarantine(asset)}.")
    limit = standing.deployment.publish.max_age if state == "stale" else max_age
    if limit and (standing.age_s or 0) > duration.seconds(f"{limit}s" if limit[-1].isdecimal() else limit):
        raise Problem(
            "generation.stale",
            f"Generation {latest.number} of {standing.ledger} was last confirmed {standing.age_s:.1f} s ago, and "
            f"max_age is {limit}.",
        )
    return latest


def provenance(generation: Generation, age_s: float | None) -> dict[str, Any]:
    """The members of an Answer."""
    return {
        "ledger": generation.ledger,
        "generation": generation.number,
        "digest": generation.digest,
        "age_s": round(max(age_s or 0, 0), 3),
        "confirmed_at": generation.confirmed_at,
        "changed_at": generation.changed_at,
    }


class Head(msgspec.Struct, frozen=True):
    """What a look-up needs of `latest` and the deployment. It holds for as long as their `stamp` stays the same."""

    stamp: tuple[Any, ...]
    standing: Standing
    rules: Rules | None

    @property
    def statement(self) -> str:
        """Prepared anew for each generation: a plan that suited a small table would scan the large one."""
        return f"{BALANCE} -- {self.stamp[0]}"

    def balance(self, query: BalanceQuery, confirmed_at: Any, age_s: float, *found: Any) -> Balance:
        latest = self.standing.latest and msgspec.structs.replace(self.standing.latest, confirmed_at=confirmed_at)
        latest = readable(msgspec.structs.replace(self.standing, latest=latest, age_s=age_s), BALANCES, query.max_age)
        day, close, alert = found
        if close is None:
            close = opening(self.rules, query.item, query.location)
        alert = bool(alert) and (query.on is None or query.on.isoformat() == day)
        return Balance(
            **provenance(latest, age_s),
            item=query.item,
            location=query.location,
            on=query.on,
            close=to_text(int(close), latest.scale),
            carried_from=day,
            alert=alert,
        )


def opening(rules: Rules | None, item: str, location: str) -> int:
    terms = rules and rules.keys.get(join_key(item, location), rules.defaults)
    if not terms:
        raise Problem("key.unknown", "The ledger has no such key. Check the case, spaces and leading zeros.")
    return terms.opening


def head(connection: Connection, ledger: str) -> Head:
    with database.snapshot(connection):
        standing = generations.standing(connection, ledger)
        latest, deployment = standing.latest, standing.deployment_number or None
        if latest is None:
            return Head((None, None, None, deployment), standing, None)
        return Head((latest.id, latest.digest, latest.corrupt, deployment), standing, rules_of(connection, latest))


def through(day: date | None) -> dict[str, object]:
    """The parameters of `last_close`."""
    return {"last": day or date.max, "last_text": (day or date.max).isoformat()}
