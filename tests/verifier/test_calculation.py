"""The arithmetic against the rules spelt out plainly."""

import random
from collections import defaultdict
from contextlib import closing
from datetime import date

import polars as pl
import pytest

from schemas.decoding import Decoder
from schemas.records import Records
from schemas.rules import Rules, Terms
from tests.support.events import cancel, event, line
from verifier import spill
from verifier.calculation import Calculation


def plainly(events, ruling):
    """Closes and alerts, blocked keys, and conflicts."""
    movements = defaultdict(lambda: defaultdict(dict))
    for found in events:
        movements[found.key, found.txn_id][found.revision].setdefault((found.instant_us, found.qty), found)
    days, blocked, conflicts = defaultdict(dict), {}, []
    for (key, _), revisions in movements.items():
        for revision, variants in revisions.items():
            first, *others = variants.values()
            if others:
                conflicts.append((others[0].offset, revision < max(revisions)))
            if revision == max(revisions) and others:
                blocked[key] = "CONFLICT"
            elif revision == max(revisions) and first.day:
                days[key][first.day] = days[key].get(first.day, 0) + first.qty
    rows = []
    for key in sorted(days):
        close, threshold = ruling.terms(key)
        for day in sorted(days[key]):
            previous, close = close, close + days[key][day]
            rows.append((key, day, close, threshold is not None and previous >= threshold > close))
            if not -(2**63) <= close < 2**63:
                blocked.setdefault(key, "OVERFLOW")
    return [row for row in rows if row[0] not in blocked], sorted(blocked.items()), sorted(conflicts)


def random_events(rng):
    for _ in range(1500):
        item, txn_id, revision = f"K{rng.randrange(60)}", f"T{rng.randrange(8)}", rng.randint(1, 3)
        content = random.Random(f"{item}{txn_id}{revision}{rng.random() < 0.03 and rng.random()}")
        day = content.choice([1, 2, 3, 4, "1969-12-31", "2026-04-01"])
        qty = content.choice([-41, -40, -1, 0, 1, 40])
        yield cancel(txn_id, revision, item) if content.random() < 0.2 else event(txn_id, day, qty, revision, item)
    for item, last in [("FITS", 2**63 - 1), ("OVER", 2**63), ("FITS-BELOW", -(2**63)), ("UNDER", -(2**63) - 1)]:
        step = last // 10
        yield from (event(f"T{n}", 1, step, item=item) for n in range(10))
        yield event("REST", 1, last - 10 * step - 100, item=item)
        yield event("BACK", 2, -step, item=item)
    for n in range(20):  # only the close counts, not the way there
        yield event(f"T{n}", 1, (10**18 - 1) * (1 if n < 10 else -1), item="SWINGS")
    for txn_id in ("plumless", "buckeroo"):  # one CRC-32, so one slot
        yield event(txn_id, 1, len(txn_id) - ord(txn_id[0]), item="COLLIDES")


@pytest.mark.parametrize("seed", range(6))
def test_the_calculation_follows_the_rules_in_memory_and_in_pieces(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(spill, "MAX_ROWS_IN_MEMORY", 100)
        monkeypatch.setattr(spill, "ROWS_PER_PIECE", 150)
        monkeypatch.setattr("verifier.calculation.BATCH_RECORDS", 1)
    listed = {"K1\tDEPOT": Terms(60, 60), "K2\tDEPOT": Terms(0, None)} if seed > 2 else {}
    ruling = Rules("test", date(1890, 1, 1), "UTC", 0, 1, Terms(100, 60), listed)
    events = list(random_events(random.Random(seed)))
    offsets = list(range(len(events)))
    keys = ["{item}\t{location}".format(**value["stock_key"]).encode() for value in events]
    records = Records(0, offsets, offsets, keys, list(map(line, events)), len(events))

    with closing(Calculation(ruling)) as calculation:
        calculation.read(records.part(start, start + 600, 0) for start in range(0, len(events), 600))
        calculation.resolve()
        calculation.close_days()
        pieces = [balances.days.rows() for _, balances in calculation.balances()]

    found = [row for piece in pieces for row in piece], calculation.blocked.rows()
    assert (*found, calculation.conflicts["offset", "settled"].rows()) == plainly(
        Decoder(ruling).records(records)[0], ruling
    )
    assert {key for key, reason in found[1] if reason == "OVERFLOW"} == {"OVER\tDEPOT", "UNDER\tDEPOT"}
    assert (len(pieces) > 1) == bool(seed % 2)


def test_spilled_rows_are_in_no_file_that_could_outlive_a_killed_process(monkeypatch, tmp_path):
    monkeypatch.setattr(spill, "MAX_ROWS_IN_MEMORY", 1)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    rows = pl.DataFrame({"n": [1, 2, 3]})
    with closing(spill.Spill(rows.schema, "n")) as spilled:
        spilled.add(rows)
        assert spilled.read((2, None))["n"].to_list() == [2, 3]  # only rows on disk are read by range
        assert list(tmp_path.iterdir()) == []
