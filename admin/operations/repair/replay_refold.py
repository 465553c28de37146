"""Folding keys again from all of their evidence. Where that differs from their state, it calls for a new message."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date
from itertools import zip_longest
from operator import attrgetter
from typing import NamedTuple

import msgspec

from admin.operations.meters import meter
from pipeline.ledger.balances import Block, Day, KeyState
from pipeline.ledger.revisions import sift
from pipeline.plumbing.database import Connection, queries
from pipeline.plumbing.slots import key_slots
from pipeline.worker.store import Store
from schemas.columns import Codes, Events
from schemas.event import Event
from schemas.quantity import to_text
from schemas.rules import Rules
from schemas.verification import DifferenceKind

ROWS_PER_STEP = 20_000

_SQL = queries(__file__)
_decode_block = msgspec.json.Decoder(Block).decode


class Finding(NamedTuple):
    kind: DifferenceKind
    key: str | None
    expected: str | None
    observed: str | None
    day: date | None = None
    offset: int | None = None


class Refold:
    """It holds the days of a few keys at a time, and never all of a key's evidence."""

    def __init__(self, connection: Connection, partition_id: int, rules: Rules, keys: set[str]) -> None:
        self._connection, self._id, self._rules, self._keys = connection, partition_id, rules, keys

    def findings(self) -> Iterator[Finding]:
        waiting = sorted(((key_slots(key), key) for key in self._keys), reverse=True)
        folds: dict[str, KeyState] = {}
        with meter("Refolding the keys", len(waiting)) as show:
            for events, past_slot in self._evidence(sorted({slots for slots, _ in waiting})):
                # Other keys may share the slots.
                own = Events.of(Codes(), sorted((e for e in events if e.key in self._keys), key=attrgetter("offset")))
                for key, changes, conflicts in sift(own[:0], own).changes:
                    folds.setdefault(key, self._fresh(key)).take(changes, conflicts)
                complete = {}
                while waiting and waiting[-1][0][1] < past_slot:
                    _, key = waiting.pop()
                    complete[key] = folds.pop(key) if key in folds else self._fresh(key)
                try:
                    yield from self._compare(complete)
                except msgspec.MsgspecError as error:
                    yield Finding("status", None, "a key's state", f"something that can't be read: {error}")
                show(len(self._keys) - len(waiting))

    def _evidence(self, slots: list[tuple[int, int]]) -> Iterator[tuple[list[Event], int]]:
        """Whole movements, each time with the slot below which all evidence has now been given."""
        for start in range(0, len(slots), ROWS_PER_STEP):
            firsts, lasts = map(list, zip(*slots[start : start + ROWS_PER_STEP], strict=True))
            with self._connection.cursor("evidence", binary=True) as cursor:
                cursor.execute(_SQL["evidence"], {"id": self._id, "firsts": firsts, "lasts": lasts})
                rows = cursor.fetchmany(ROWS_PER_STEP)
                while more := cursor.fetchmany(ROWS_PER_STEP):
                    past_slot = more[0][0]
                    yield [Event(*row[1:]) for row in rows if row[0] < past_slot], past_slot
                    rows = [row for row in rows if row[0] == past_slot] + more
                yield [Event(*row[1:]) for row in rows], lasts[-1] + 1

    def _fresh(self, key: str) -> KeyState:
        return KeyState(self._rules.terms(key).opening, [])

    def _compare(self, folds: dict[str, KeyState]) -> Iterator[Finding]:
        states, blocks = Store(self._connection, self._id).states(folds), defaultdict(list)
        for key, block in self._connection.execute(_SQL["blocks"], {"id": self._id, "keys": "\n".join(folds)}):
            blocks[key].append(_decode_block(block))
        for key, fold in folds.items():
            fold.restate(self._rules.terms(key).threshold)
            expected, observed = _status(fold), _status(states[key]) if key in states else None
            if expected != observed:
                yield Finding("status", key, expected, observed)
            # A blocked key's numbers depend on how its events were batched.
            elif fold.reason is None and (finding := self._first_difference(key, fold, [*blocks[key], states[key]])):
                yield finding

    def _first_difference(self, key: str, fold: KeyState, blocks: list[Block]) -> Finding | None:
        stored = [day for block in blocks for day in block.days]
        for expected, observed in zip_longest(fold.days, stored) if stored != fold.days else ():
            if expected != observed:
                day = min(row[0] for row in (expected, observed) if row)
                return Finding("close", key, self._text(expected, day), self._text(observed, day), day)
        opening = fold.opening
        for block in blocks:
            if block.opening != opening:
                texts = [f"an opening of {to_text(units, self._rules.scale)}" for units in (opening, block.opening)]
                return Finding("close", key, texts[0], texts[1], block.days[0][0] if block.days else None)
            opening = block.days[-1][2] if block.days else opening
        return None

    def _text(self, row: Day | None, day: date) -> str | None:
        return f"{to_text(row[2], self._rules.scale)} from {row[1]} movement(s)" if row and row[0] == day else None


def _status(state: KeyState) -> str:
    if state.reason:
        return f"BLOCKED ({state.reason})"
    return "READY, with changes that were never published" if state.pending or state.conflicts else "READY"
