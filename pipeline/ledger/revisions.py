"""Which revision of each movement holds, and what a batch of events changes about that."""

from collections.abc import Iterator
from datetime import date

import msgspec
import numpy as np

from schemas.columns import CANCELLED, Codes, Events, Mask, Numbers, starts
from schemas.instants import FIRST_DAY, to_date

DayChanges = dict[date, tuple[int, int]]  # to the number of active movements, and to their sum


class Sifted(msgspec.Struct):
    evidence: Events  # each revision and content that is new, at its first offset
    conflicts: Events  # the first record that differs from an earlier one of its revision
    changes: list[tuple[str, DayChanges, int]]  # each key with new evidence: to its days and its unsettled conflicts


def sift(known: Events, events: Events) -> Sifted:
    """`known` is the evidence of every movement that `events` touch. Both are in the order of their offsets."""
    both, first_new = Events.joined([known, events]) if len(known) else events, len(known)
    is_evidence = np.arange(len(both)) >= first_new
    weight = is_evidence.astype(np.int64)  # 1 if it comes to hold, -1 if it ceases to
    disputes = np.zeros(len(both), np.int64)  # likewise, for an unsettled conflict
    conflicts = np.empty(0, np.int64)

    # An event that is alone in its movement holds. Most are.
    if len(rows := _with_rivals(both)):
        is_evidence[rows] = weight[rows] = 0
        revisions = _Revisions(both, rows)
        is_evidence[revisions.rows] = revisions.rows >= first_new
        conflicts = np.sort(revisions.second_contents())
        now, before = np.ones(len(revisions.rows), np.bool_), revisions.rows < first_new
        for sign, among in (1, now), (-1, before):
            holders, disputed = revisions.holders(among)
            weight[holders] += sign
            disputes[holders[disputed]] += sign

    evidence = both if is_evidence.all() else both[is_evidence]
    changes = list(_changes(both, np.bincount(evidence.key).nonzero()[0], weight, disputes))
    return Sifted(evidence, both[conflicts[conflicts >= first_new]], changes)


class _Revisions:
    """Each distinct revision and content at its first row, sorted by movement, revision and row."""

    def __init__(self, events: Events, rows: Numbers) -> None:
        movement = events.key[rows] << 32 | Codes().of(events.txn_id[rows].tolist())
        revision = events.revision[rows]
        identity = movement, revision, events.instant_us[rows], events.qty[rows]
        order = np.lexsort(identity[::-1])
        distinct = order[starts(*(column[order] for column in identity))]
        distinct = distinct[np.lexsort((distinct, revision[distinct], movement[distinct]))]
        self.rows, self._movement, self._revision = rows[distinct], movement[distinct], revision[distinct]

    def second_contents(self) -> Numbers:
        firsts = starts(self._movement, self._revision)
        return self.rows[1:][firsts[:-1] & ~firsts[1:]]

    def holders(self, among: Mask) -> tuple[Numbers, Mask]:
        """The row that holds for each movement, and whether its revision has other contents too.

        Within a disputed revision the first content holds. Nobody sees that: the key is blocked until it is settled.
        """
        movement = self._movement[among]
        (firsts,) = starts(movement, self._revision[among]).nonzero()
        contents = np.diff(firsts, append=len(movement))
        highest = starts(movement[firsts][::-1])[::-1]
        return self.rows[among][firsts[highest]], contents[highest] > 1


def _with_rivals(events: Events) -> Numbers:
    """The rows that may share their movement with another, in order."""
    hashes = events.key << 32 | events.txn_crc
    order = hashes.argsort()
    shared = ~starts(hashes[order])
    shared[:-1] |= shared[1:]
    return np.sort(order[shared])


def _changes(
    events: Events, keys: Numbers, weight: Numbers, disputes: Numbers
) -> Iterator[tuple[str, DayChanges, int]]:
    (rows,) = (weight * (events.instant_us != CANCELLED)).nonzero()
    key_and_day = events.key[rows] << 32 | events.day[rows] - FIRST_DAY
    order = key_and_day.argsort()
    rows, (firsts,) = rows[order], starts(key_and_day[order]).nonzero()
    counts = np.add.reduceat(weight[rows], firsts).tolist()
    nets = np.add.reduceat((events.qty[rows] * weight[rows]).astype(object), firsts).tolist()  # may pass 64 bits
    days = list(map(to_date, events.day[rows[firsts]].tolist()))
    changes = list(zip(counts, nets, strict=True))

    texts = list(events.keys)
    bounds = (events.key[rows[firsts]].searchsorted(keys, side).tolist() for side in ("left", "right"))
    unsettled = np.bincount(events.key, disputes).astype(np.int64)[keys].tolist()
    for key, start, stop, conflicts in zip(keys.tolist(), *bounds, unsettled, strict=True):
        yield texts[key], dict(zip(days[start:stop], changes[start:stop])), conflicts  # noqa: B905
