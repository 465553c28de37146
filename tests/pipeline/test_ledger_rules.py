"""The pure rules, against a plain recomputation and against literal values."""

import json
import random
from collections import defaultdict
from datetime import date, timedelta

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.ledger import balances
from pipeline.ledger.balances import KeyState
from pipeline.ledger.messages import Messages
from pipeline.ledger.revisions import sift
from schemas.columns import Codes, Events
from schemas.errors import AmendsError
from schemas.event import Event

ORIGIN = date(2026, 1, 1)
OPENING, THRESHOLD = 100, 60
HUGE = 10**18 - 1


def event(txn_id, revision, day, qty, key="K\tL"):
    when = None if day is None else ORIGIN + timedelta(day)
    return Event(key, txn_id, revision, day, when, None if day is None else qty, 0, 0)


def sifting(known, events):
    keys = Codes()
    return sift(Events.of(keys, known), Events.of(keys, events))


class Folder:
    """One key, driven as a worker drives it, with a consumer of what it restates."""

    def __init__(self):
        self.evidence, self.blocks, self.state = [], [], KeyState(OPENING, [])
        self.closes, self.alerts = {}, set()

    def commit(self, events):
        sifted = sifting(self.evidence, events)
        self.evidence += sifted.evidence
        for _, changes, conflicts in sifted.changes:
            self.state.take(changes, conflicts)
        if first := self.state.reaches_back_to():
            kept = sum(block.days[-1][0] < first for block in self.blocks)
            self.state.prepend(self.blocks[kept:])
            del self.blocks[kept:]
        restated = self.state.restate(THRESHOLD)
        self.blocks += self.state.shed()
        closes, alerts = restated or ({}, {})
        assert all(self.closes.get(day) != close for day, close in closes.items()), "restated what hadn't changed"
        assert all((day in self.alerts) != alert for day, alert in alerts.items()), "restated what hadn't changed"
        self.closes = {day: close for day, close in (self.closes | closes).items() if close is not None}
        self.alerts ^= alerts.keys()
        return restated

    def result(self):
        return self.state.reason or (self.closes, self.alerts)


def recompute(events):
    nets = defaultdict(int)
    for txn_id in {e.txn_id for e in events}:
        top = max(e.revision for e in events if e.txn_id == txn_id)
        contents = {(e.day, e.qty) for e in events if (e.txn_id, e.revision) == (txn_id, top)}
        if len(contents) > 1:
            return "CONFLICT"
        ((day, qty),) = contents
        if day:
            nets[day] += qty
    closes, alerts, previous = {}, set(), OPENING
    for day in sorted(nets):
        closes[day] = previous + nets[day]
        if previous >= THRESHOLD and closes[day] < THRESHOLD:
            alerts.add(day)
        previous = closes[day]
    return (closes, alerts) if all(-(2**63) <= close < 2**63 for close in closes.values()) else "OVERFLOW"


EVENTS = st.builds(
    event,
    st.integers(0, 25).map(str),
    st.integers(1, 12),
    st.integers(0, 20) | st.integers(0, 20) | st.none(),
    st.sampled_from([-41, -40, -1, 0, 1, 40, 5 * HUGE]),
)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(EVENTS, min_size=8, max_size=40), st.randoms(use_true_random=False))
def test_order_repeats_and_batch_sizes_do_not_change_the_result(events, rng):
    arrivals = events + rng.choices(events, k=len(events) // 2)
    rng.shuffle(arrivals)
    arrivals = [event(e.txn_id, e.revision, e.instant_us, e.qty) for e in arrivals]
    with pytest.MonkeyPatch.context() as patch:  # small blocks, so that short histories have several
        for name, value in {"MAX_RECENT_DAYS": 3, "KEPT_RECENT_DAYS": 1, "MAX_BLOCK_DAYS": 2}.items():
            patch.setattr(balances, name, value)
        folder, done = Folder(), 0
        while done < len(arrivals):
            size = rng.randint(1, 8)
            folder.commit(arrivals[done : done + size])
            done += size
            assert folder.result() == recompute(arrivals[:done])


def test_keys_that_share_a_batch_and_their_ids_are_sifted_as_each_is_alone():
    rng, keys, known = random.Random(1), ["A\tL", "B\tL", "C\tL", "D\tL"], []
    for step in range(100):
        ids, days = [f"T{step // 5}", "plumless", "buckeroo"], [0, -30_000, None]
        events = [
            event(rng.choice(ids), step // 3 + rng.randint(1, 2), rng.choice(days), rng.randrange(2), key)
            for key in rng.choices(keys, k=rng.randrange(12))
        ]
        together = sifting(known, events)
        for key in keys:
            alone = sifting(*([e for e in some if e.key == key] for some in (known, events)))
            assert [changes for changes in together.changes if changes[0] == key] == alone.changes
            assert [e for e in together.evidence if e.key == key] == list(alone.evidence)
            assert [e for e in together.conflicts if e.key == key] == list(alone.conflicts)
        known += together.evidence


def test_contents_that_differ_only_in_the_time_of_day_conflict():
    folder, first = Folder(), event("a", 1, 0, 1)
    folder.commit([first, msgspec.structs.replace(first, instant_us=1)])
    assert folder.result() == "CONFLICT"


def test_a_close_at_the_threshold_raises_no_alert_and_the_next_one_below_does():
    closes, alerts = Folder().commit([event("a", 1, 0, -40), event("b", 1, 1, -1)])
    assert closes == {date(2026, 1, 1): 60, date(2026, 1, 2): 59}
    assert alerts == {date(2026, 1, 2): True}


def test_a_repeat_and_a_stale_revision_restate_nothing():
    folder = Folder()
    folder.commit([event("a", 2, 0, -5)])
    assert folder.commit([event("a", 2, 0, -5), event("a", 1, 3, -90)]) is None


def test_a_conflict_is_recorded_once_at_its_first_differing_record():
    first, second, third = event("a", 1, 0, 1), event("a", 1, 0, 2), event("a", 1, None, None)
    sifted = sifting([], [first, event("a", 1, 0, 1), second, third])
    assert (list(sifted.evidence), list(sifted.conflicts)) == ([first, second, third], [second])
    again = sifting([first, second], [second])
    assert (list(again.evidence), list(again.conflicts), again.changes) == ([], [], [])


def test_a_days_sum_beyond_64_bits_does_not_wrap_around():
    folder = Folder()
    folder.commit([event(str(number), 1, 0, HUGE) for number in range(10)])
    assert folder.result() == "OVERFLOW"


def test_movements_whose_ids_share_a_checksum_stay_apart():
    closes, _ = Folder().commit([event("plumless", 1, 0, -1), event("buckeroo", 2, 0, -2)])
    assert closes == {ORIGIN: 97}


def test_a_large_restatement_is_split_into_numbered_parts_that_add_up():
    closes = {ORIGIN + timedelta(n): n for n in range(500)}
    messages = Messages("stock", 0, 6, 1200)
    messages.restatement("K\tL", None, closes, {ORIGIN: True})
    encoded = messages.take()
    parts = [json.loads(message) for message in encoded]
    assert max(map(len, encoded)) <= 1000
    assert [part["version"] for part in parts] == list(range(7, 7 + len(parts)))
    assert [item for part in parts for item in part["closes"].items()] == [(str(d), n) for d, n in closes.items()]
    assert [part["alerts"] for part in parts if part["alerts"]] == [{"2026-01-01": True}]


def test_a_restatement_that_cannot_fit_names_the_topics_limit():
    with pytest.raises(AmendsError, match=r"max\.message\.bytes"):
        Messages("stock", 0, 0, 300).restatement("K" * 200 + "\tL", None, {ORIGIN: 1}, {})
