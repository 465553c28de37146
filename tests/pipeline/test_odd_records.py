"""The decoder judges whole columns, so one odd record must not change the verdict on another."""

import json
import random
import tracemalloc
from datetime import date

import pytest
from confluent_kafka import murmur2

from pipeline.worker.batch import Batch
from schemas.decoding import Decoder
from schemas.records import Records
from schemas.rules import Rules, Terms
from tests.support.events import event, line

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
def test_the_verdict_on_a_record_does_not_depend_on_its_neighbours(seed):
    rng = random.Random(seed)
    decoder = Decoder(rules(scale=seed % 3, timezone="Europe/Berlin", listed=seed == 3))
    keys, values = zip(*odd_records(rng, LAYOUTS, 600), strict=True)
    offsets = list(range(len(keys)))
    records = Records(murmur2(b"A\tB", 2), offsets, offsets, list(keys), [v and bytes(v) for v in values], len(keys))
    events, rejects = decoder.records(records)
    assert min(len(events), len(rejects)) > 100
    for size in 1, 3:
        parts = [decoder.records(records.part(start, start + size, 0)) for start in offsets[::size]]
        assert [event for found, _ in parts for event in found] == list(events)
        assert [reject for _, found in parts for reject in found] == rejects


def test_brackets_that_never_close_get_one_detail_whatever_comes_after():
    decoder, value = Decoder(rules()), b'{"note":' + b"[" * 400
    assert decoder.values([value])[1][0] == decoder.values([value, b""])[1][0]


@pytest.mark.parametrize("member", ["qty", "valid_time"])
def test_arrays_in_place_of_a_member_do_not_pile_up_in_memory(member):
    decoder, values = Decoder(rules()), [line(event("T", 1, 1) | {member: [[]] * 2_000})] * 100
    tracemalloc.start()
    try:
        _, rejects = decoder.values(values)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert [reject.reason for reject in rejects] == ["MALFORMED"] * 100
    assert peak_bytes < sum(map(len, values))


def test_each_half_of_a_batch_has_its_own_records_and_keys():
    offsets, batch = [3, 4, 6, 7, 9], Batch(0)
    keys = [b"A\tDEPOT", None, None, b"B\tDEPOT", b"C\tDEPOT"]
    values = [key and line(event("T", 1, 1, item=key[:1].decode())) for key in keys]
    batch.add(Records(0, offsets, offsets, keys, values, 11), Decoder(rules(partitions=1)))
    assert [
        (
            half.frontier,
            list(half.keys),
            [(e.offset, e.key[0]) for e in half.events()],
            [r.offset for r in half.rejects],
        )
        for half in batch.halves()
    ] == [(6, ["A\tDEPOT"], [(3, "A")], [4]), (11, ["B\tDEPOT", "C\tDEPOT"], [(7, "B"), (9, "C")], [6])]
