"""The decoder is shared with the verifier, so its answers are pinned here with literal values."""

from datetime import date

import pytest

from schemas.decoding import Decoder
from schemas.quantity import to_text
from schemas.records import Records, Witness
from schemas.rules import Rules, Terms
from tests.support.events import cancel, event, line

KEY = b"PART\tDEPOT"


def judge(value, key=KEY, partition=0, **settings):
    """The event, or the reason for rejecting it."""
    usual = {"timezone": "UTC", "scale": 2, "partitions": 1, "defaults": Terms(0, None), "keys": {}}
    decoder = Decoder(Rules("stock", date(2026, 1, 1), **usual | settings))
    events, rejects = decoder.records(Records(partition, [7], [1234], [key], [value and line(value)], 8))
    return next(iter(events)) if events else rejects[0].reason


def with_qty(text):
    return line(event("T", 1, "QTY")).replace(b'"QTY"', text.encode())


@pytest.mark.parametrize(
    ("qty", "verdict"),
    [
        ("-30", -3000),
        ("0.1", 10),
        ('"90.750"', 9075),
        ("1e2", 10000),
        ("1250e-3", 125),
        ("-0", 0),
        ("1e-0000000000002", 1),
        ("9999999999999999.99", 999999999999999999),
        ("10000000000000000", "QUANTITY"),
        ("-10000000000000000", "QUANTITY"),
        ("0.001", "QUANTITY"),
        ("1e999999", "QUANTITY"),
        ('"NaN"', "MALFORMED"),
        ('"1,5"', "MALFORMED"),
        ('" 1"', "MALFORMED"),
        ("true", "MALFORMED"),
        ("null", "MALFORMED"),
    ],
)
def test_quantities_are_exact_or_rejected(qty, verdict):
    found = judge(with_qty(qty))
    assert getattr(found, "qty", found) == verdict


@pytest.mark.parametrize(
    ("timezone", "valid_time", "verdict"),
    [
        ("UTC", "2026-01-01T23:59:59.9999999Z", date(2026, 1, 1)),
        ("UTC", "2026-01-01T23:30:00-01:00", date(2026, 1, 2)),
        ("UTC", "2026-06-30T23:59:60Z", date(2026, 6, 30)),
        ("UTC", "2026-01-01t00:00:00z", date(2026, 1, 1)),
        ("Europe/Berlin", "2025-12-31T23:00:00Z", date(2026, 1, 1)),
        ("Europe/Berlin", "2026-03-29T21:59:59Z", date(2026, 3, 29)),
        ("Europe/Berlin", "2026-03-29T22:00:00Z", date(2026, 3, 30)),
        ("Europe/Berlin", "9999-12-31T23:30:00Z", "MALFORMED"),
        ("America/New_York", "2026-01-01T04:59:59Z", "BEFORE_ORIGIN"),
        ("UTC", "2026-01-01T12:00:00", "MALFORMED"),
        ("UTC", "2026-01-01T12:00:00+0100", "MALFORMED"),
        ("UTC", "2026-02-30T12:00:00Z", "MALFORMED"),
        ("UTC", "2028-02-29 12:00:00.5-00:00", date(2028, 2, 29)),
        ("UTC", "2100-02-29T12:00:00Z", "MALFORMED"),
        ("UTC", "2026-13-01T12:00:00Z", "MALFORMED"),
        ("UTC", "2027-00-01T12:00:00Z", "MALFORMED"),
        ("UTC", "2026-01-00T12:00:00Z", "MALFORMED"),
        ("UTC", "0000-12-31T23:00:00-02:00", "MALFORMED"),
        ("UTC", "2026-01-01T24:00:00Z", "MALFORMED"),
        ("UTC", "2026-01-01T12:60:00Z", "MALFORMED"),
        ("UTC", "2026-01-01T12:00:61Z", "MALFORMED"),
        ("UTC", "2026-01-02T12:00:00+24:00", "MALFORMED"),
        ("UTC", "2026-01-02T12:00:00+01:60", "MALFORMED"),
        ("UTC", "2026-01-01T12:00:00Z\n", "MALFORMED"),
        ("UTC", "2026-01-0\u0661T12:00:00Z", "MALFORMED"),
        ("UTC", "2026-01-01", "MALFORMED"),
    ],
)
def test_days_end_in_the_ledgers_time_zone(timezone, valid_time, verdict):
    found = judge(event("T", 1, 1, valid_time=valid_time), timezone=timezone)
    assert getattr(found, "day", found) == verdict


def test_an_event_keeps_its_instant_to_the_microsecond_and_its_place():
    found = judge(event("T", 1, 1, valid_time="2026-01-01T01:00:00.1234569+01:00", colour="red"))
    assert (found.key, found.instant_us, found.offset, found.arrived_ms) == ("PART\tDEPOT", 1767225600123456, 7, 1234)


@pytest.mark.parametrize("valid_time", ["2026-01-01T05:45:00.25+05:45", "2025-12-31T20:30:00.250-03:30"])
def test_short_fractions_and_the_minutes_of_an_offset_count(valid_time):
    assert judge(event("T", 1, 1, valid_time=valid_time)).instant_us == 1767225600250000


def test_a_cancel_ignores_its_quantity_and_time():
    found = judge(cancel("T", 2) | {"qty": "many", "valid_time": 5})
    assert (found.revision, found.instant_us, found.day, found.qty) == (2, None, None, None)


@pytest.mark.parametrize(
    "value",
    [
        None,
        b"",
        b"[]",
        line(event("T", 1, 1, note="NOTE")).replace(b"NOTE", b"\xff"),
        event("T", 1, 1, note="x" * 65_536),
        line(event("T", 1, 1, note="NOTE")).replace(b'"NOTE"', b"[" * 300 + b"]" * 300),
        event("", 1, 1),
        event("T" * 201, 1, 1),
        event("T\x00", 1, 1),
        event("T\ud800", 1, 1),
        event("T", 1, 1, item="A\tB"),
        event("T", 1, 1, revision=0),
        event("T", 1, 1, revision=2**63),
        event("T", 1, 1, revision="1"),
        event("T", 1, 1, kind="new"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_what_is_no_event_is_malformed(value):
    assert judge(value) == "MALFORMED"


def test_the_first_reason_that_applies_is_given():
    listed = {"defaults": None, "keys": {"PART\tDEPOT": Terms(0, None)}, "partitions": 4}
    assert judge(event("T", "2025-01-01", 0.001, item="X"), b"", **listed) == "QUANTITY"
    assert judge(event("T", "2025-01-01", 1, item="X"), b"", **listed) == "BEFORE_ORIGIN"
    assert judge(event("T", 1, 1, item="X"), b"", **listed) == "UNKNOWN_KEY"
    assert judge(event("T", 1, 1), b"", **listed) == "KEY_MISMATCH"
    verdicts = [judge(event("T", 1, 1), KEY, partition, **listed) for partition in range(4)]
    assert verdicts.count("MISROUTED") == 3


def test_closes_have_exactly_the_ledgers_places():
    assert [to_text(-5, 2), to_text(0, 3), to_text(12345, 2), to_text(-7, 0)] == ["-0.05", "0.000", "123.45", "-7"]


def test_the_witness_does_not_depend_on_batching_but_on_order():
    assert Witness().after([1, 2, 3]) == Witness().after([1]).after([]).after([2, 3]) != Witness().after([2, 1, 3])
