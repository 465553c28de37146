"""The columns against the shared decoder, and the arithmetic against the rules spelt out plainly."""

import json
import random
from collections import defaultdict
from contextlib import closing
from datetime import date

import polars as pl
import pytest
from confluent_kafka import murmur2

from pipeline.plumbing.slots import slot
from schemas.decoding import Decoder
from schemas.records import Records
from schemas.rules import Rules, Terms
from tests.support.events import cancel, event, line
from verifier import columns, spill
from verifier.calculation import Calculation

TEXTS = [
    "A",
    "B",
    "é",
    "日本",
    "a b",
    " ",
    "",
    "x" * 200,
    "x" * 201,
    "é" * 200,
    "\x7f",
    "\x85",
    "\u2028",
    'q"',
    "a\tb",
    "qty",
]
DAYS = "2026-03-29 2026-10-25 2026-02-29 2024-02-29 1969-12-31 1893-03-31 1890-01-01 1889-12-31 2026-13-01 2999-12-31"
CLOCKS = "00:00:00 22:30:00 23:06:32 23:59:59.9999999 23:59:60 24:00:00 01:00:00. 12:00:00.1234567891"
NUMBERS = "0 -0 -0.0 1.5 -1.25 1.50 -0.001 0.000000001 1.0000000001 01 1. .5 +1 1e2 NaN null"
LIMITS = [sign * (10**digits - less) for digits in (9, 16, 18) for less in (0, 1) for sign in (1, -1)]
ODD = {
    "txn_id": [json.dumps(text, ensure_ascii=plain) for text in TEXTS for plain in (True, False)] + ["1", "null"],
    "revision": ["0", "-1", "01", "1.0", "1e0", '"1"', "9" * 18, str(2**63 - 1), str(2**63), "true"],
    "kind": ['"CANCEL"', '"AMEND"', '"new"', '"NEWS"', '"NEW|AMEND"', "null"],
    "valid_time": [
        f'"{day}T{clock}{offset}"'
        for day in DAYS.split()
        for clock in CLOCKS.split()
        for offset in ["Z", "z", "+01:00", "-23:59", "-00:00", "+24:00", "+0100", ""]
    ],
    "qty": [form.format(number) for number in [*NUMBERS.split(), *LIMITS] for form in ["{}", '"{}"']],
    "note": ["1", "-", "1.", "01", "null", "nul", "{}", '"\\x"', '"\x01"', '"é"', f'"{"x" * 66_000}"', '"", "qty": 7'],
}
ODD["item"] = ODD["location"] = ODD["txn_id"]
USUAL = {
    "txn_id": '"T"',
    "revision": "1",
    "kind": '"NEW"',
    "item": '"A"',
    "location": '"B"',
    "note": '"n"',
    "qty": "-3",
}
USUAL["valid_time"] = '"2026-06-01T12:00:00Z"'
KEY = '"stock_key":{"item":%(item)s,"location":%(location)s}'
HEAD = '"txn_id":%(txn_id)s,"revision":%(revision)s,"kind":%(kind)s'
TAIL = '"valid_time":%(valid_time)s,"qty":%(qty)s'
LAYOUTS = [
    f'{{{HEAD},{KEY},{TAIL},"note":%(note)s}}',
    f' {{ "é.*":[1,{{"a":%(note)s}}], {TAIL} ,\n{KEY},{HEAD} }}\r'.replace('":', '" : '),
    f'{{"note":{{"qty":5,"item":%(note)s}},{HEAD},{KEY},{TAIL}}}',
    f'{{"qty":8,{HEAD},{KEY},{TAIL},"note":["kind",%(note)s]}}',
    f'{{{HEAD},{KEY},{TAIL},"q\\u0074y":9,"note":%(note)s}}',
]


def rules(*, scale=0, timezone="UTC", partitions=2, listed=False):
    keys = {"A\tB": Terms(70 * 10**scale, None), "é\tB": Terms(59 * 10**scale, 60 * 10**scale)} if listed else {}
    return Rules(
        "test",
        date(1890, 1, 1),
        timezone,
        scale,
        partitions,
        None if listed else Terms(100 * 10**scale, 60 * 10**scale),
        keys,
    )


def odd_records(rng, layouts, count):
    usual = USUAL | {"qty": rng.choice(["-3", '"-3"'])}
    for _ in range(count):
        members = usual | {
            name: rng.choice(ODD[name]) for name in rng.sample([*ODD, "valid_time", "qty"], rng.randrange(3))
        }
        value = bytearray((rng.choice(layouts) % members).encode())
        key = "\t".join(str(json.loads(members[name])) for name in ("item", "location")).encode()
        if rng.random() < 0.1:
            value[rng.randrange(len(value))] = rng.choice(b'\x00\n "\\,0:{}')
        yield rng.choice([key] * 30 + [None, b"A\tC"]), rng.choice([bytes(value)] * 50 + [None, b"", value + b"\n}"])


@pytest.mark.parametrize("seed", range(4))
def test_the_shared_decoders_verdict_on_a_record_does_not_depend_on_its_neighbours(seed):
    rng = random.Random(seed)
    decoder = Decoder(rules(scale=seed % 3, timezone="Europe/Berlin", listed=seed == 3))
    keys, values = zip(*odd_records(rng, LAYOUTS[:2], 600), strict=True)
    offsets = list(range(len(keys)))
    records = Records(murmur2(b"A\tB", 2), offsets, offsets, list(keys), [v and bytes(v) for v in values], len(keys))
    events, rejects = decoder.records(records)
    assert min(len(events), len(rejects)) > 100
    for size in 1, 3:
        parts = [decoder.records(records.part(start, start + size, 0)) for start in offsets[::size]]
        assert [event for found, _ in parts for event in found] == list(events)
        assert [reject for _, found in parts for reject in found] == rejects


@pytest.mark.parametrize("seed", range(12))
def test_columns_give_the_shared_decoders_verdict_on_every_record(seed, monkeypatch):
    rng = random.Random(seed)
    ruling = rules(scale=[0, 2, 9][seed % 3], timezone=["UTC", "Europe/Berlin"][seed % 2], listed=seed % 4 == 3)
    keys, values = zip(*odd_records(rng, [LAYOUTS[seed % 2], rng.choice(LAYOUTS)], 3000), strict=True)
    values = [None if value is None else bytes(value) for value in values]
    if seed % 5 == 0:
        values[0] = values[0].replace(b"T", b"\xff")
    offsets = list(range(len(keys)))
    records = Records(murmur2(b"A\tB", 2), offsets, offsets, list(keys), values, len(keys))
    expected_events, expected_rejects = Decoder(ruling).records(records)
    one_by_one = []
    judge = Decoder.records
    monkeypatch.setattr(Decoder, "records", lambda self, part: one_by_one.extend(part.offsets) or judge(self, part))

    events, rejects = columns.ColumnDecoder(ruling).decode(columns.to_frame(records))

    assert [reject for _, reject in rejects] == expected_rejects
    assert events.drop("partition").sort("offset").rows() == [
        (e.offset, e.arrived_ms, e.key, e.txn_id, e.revision, e.instant_us, e.day, e.qty, slot(e.key, e.txn_id))
        for e in expected_events
    ]
    assert len(one_by_one) < len(records) * 0.9, "the columns took no part"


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
        monkeypatch.setattr("verifier.calculation.BATCH_BYTES", 1)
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
