"""From records to events, or to the first reason for rejecting each.

The loader, the worker and the verifier all read records through this module, so only tests with literal values can
catch a mistake in it.
"""

import re
import struct
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate, filterfalse, repeat
from typing import Any

import msgspec
import numpy as np
from confluent_kafka import murmur2

from schemas import rfc3339
from schemas.columns import CANCELLED, Codes, Events, Mask, Numbers, numbers, starts
from schemas.event import MAX_RECORD_BYTES, Reject, RejectReason, StockKey, WireEvent
from schemas.instants import DAY_US, FIRST_DAY, LAST_DAY, Calendar, days_since_epoch, to_date
from schemas.quantity import LIMIT_UNITS, NotANumber, Unrepresentable, to_units
from schemas.records import Records
from schemas.rules import Rules, split_key
from schemas.text import CONTROL, printable

# Without a bound of our own, the verdict on a deeply nested record would depend on the caller's stack.
MAX_DEPTH = 256
_SHORT_BYTES = 2 * MAX_DEPTH  # too few to open and close more brackets than that

_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]|\\.)*+"?|([\[{])|([\]}])', re.DOTALL)
_decode_json = msgspec.json.Decoder(WireEvent, float_hook=str).decode

_NO_TIME = "2000-01-01T00:00:00Z"  # fills the column where a record has none


class _Faults(dict[int, tuple[RejectReason, str]]):
    """The first rule that each record breaks, by its index. So the rules are judged in the order of their reasons."""

    def note(self, index: int, reason: RejectReason, detail: str) -> None:
        self.setdefault(index, (reason, detail))


class Decoder:
    """Each step judges a whole column, and looks at single records only when some are out of the ordinary."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._calendar = Calendar(rules.timezone)

    def records(self, records: Records, keys: Codes | None = None) -> tuple[Events, list[Reject]]:
        return self._judge(records, Codes() if keys is None else keys, placed=True)

    def values(self, values: Sequence[bytes | None]) -> tuple[Events, list[Reject]]:
        """Judge values alone, whatever their keys and partitions. The offset of each is its index."""
        count = len(values)
        records = Records(0, list(range(count)), [0] * count, [None] * count, list(values), count)
        return self._judge(records, Codes(), placed=False)

    def _judge(self, records: Records, codes: Codes, placed: bool) -> tuple[Events, list[Reject]]:
        faults = _Faults()
        wires = _wire_events(records.values, faults)
        keys = [f"{wire.stock_key.item}\t{wire.stock_key.location}" for wire in wires]
        txn_ids = [wire.txn_id for wire in wires]
        key_lines = "\n".join(keys).encode()
        separators = 2 * len(keys) - 1  # a TAB in each key, and a line end between two
        if _controls(key_lines + "".join(txn_ids).encode()) > separators:
            _check_characters(wires, faults)

        active = np.ones(len(wires), np.bool_)
        for index in [index for index, wire in enumerate(wires) if wire.kind == "CANCEL"]:
            active[index], wires[index].valid_time, wires[index].qty = False, _NO_TIME, 0
        instants_us = _instants([wire.valid_time for wire in wires], faults)
        days = self._days(instants_us, faults)
        units = self._units([wire.qty for wire in wires], faults)
        origin = self._rules.origin
        for index in _where(active & (days < days_since_epoch(origin)), faults):
            detail = f"valid_time falls on {to_date(int(days[index]))}, before the origin {origin}"
            faults.note(index, "BEFORE_ORIGIN", detail)
        self._check_listed(keys, faults)
        if placed:
            self._check_places(records, keys, key_lines, faults)

        columns = [
            numbers([wire.revision for wire in wires]),
            np.where(active, instants_us, CANCELLED),
            days * active,
            units,
            numbers(records.offsets),
            numbers(records.arrived_ms),
        ]
        if faults:
            keys, txn_ids = ([text for i, text in enumerate(texts) if i not in faults] for texts in (keys, txn_ids))
            columns = [np.delete(column, list(faults)) for column in columns]
        return Events.build(codes, keys, txn_ids, *columns), _rejects(records, faults)

    def _days(self, instants_us: Numbers, faults: _Faults) -> Numbers:
        utc_days = instants_us // DAY_US
        distinct = np.sort(utc_days)
        distinct = distinct[starts(distinct)]
        steady, places = list(map(self._calendar.steady_offset_us, distinct.tolist())), distinct.searchsorted(utc_days)
        offsets_us = numbers([offset_us or 0 for offset_us in steady])[places]
        if None in steady:
            unsteady = np.array([offset_us is None for offset_us in steady])[places]
            offsets_us[unsteady] = list(map(self._calendar.offset_us, instants_us[unsteady].tolist()))
        days = (instants_us + offsets_us) // DAY_US
        for index in _where((days < FIRST_DAY) | (days > LAST_DAY), faults):
            faults.note(index, "MALFORMED", "valid_time falls on a day outside the years 1 to 9999")
        return days

    def _units(self, quantities: list[Any], faults: _Faults) -> Numbers:
        scale = self._rules.scale
        unit: int = 10**scale
        limit = LIMIT_UNITS // unit

        def exactly(index: int) -> int:
            try:
                if type(quantities[index]) in (str, int):
                    return to_units(str(quantities[index]), scale)
                faults.note(index, "MALFORMED", "qty is missing or is not a number")
            except NotANumber as error:
                faults.note(index, "MALFORMED", f"qty {error}")
            except Unrepresentable as error:
                faults.note(index, "QUANTITY", f"qty {error}")
            return 0

        with suppress(struct.error):
            if (
                set(map(type, quantities)) == {int}
                and -limit < (whole := numbers(quantities)).min() <= whole.max() < limit
            ):
                return whole * unit
        return numbers(list(map(exactly, range(len(quantities)))))

    def _check_listed(self, keys: list[str], faults: _Faults) -> None:
        listed = self._rules.keys
        if self._rules.defaults is None and not all(map(listed.__contains__, keys)):
            for index, key in enumerate(keys):
                if key not in listed:
                    name = " at ".join(split_key(key))
                    faults.note(index, "UNKNOWN_KEY", f"stock_key {name} isn't listed, and there are no defaults")

    def _check_places(self, records: Records, keys: list[str], key_lines: bytes, faults: _Faults) -> None:
        right_keys: list[Any] = records.keys
        if faults or not all(right_keys) or b"\n".join(right_keys) != key_lines:
            right_keys = list(map(str.encode, keys))
            for index, (right_key, key) in enumerate(zip(right_keys, records.keys, strict=True)):
                if key != right_key:
                    detail = "the record's key is not the event's item, a TAB and its location"
                    faults.note(index, "KEY_MISMATCH", detail)
        homes = list(map(murmur2, right_keys, repeat(self._rules.partitions)))
        if homes.count(records.partition) < len(homes):
            for index in _where(numbers(homes) != records.partition, faults):
                detail = f"the record's key belongs in partition {homes[index]}; partition by murmur2"
                faults.note(index, "MISROUTED", detail)


def _wire_events(values: list[Any], faults: _Faults) -> list[WireEvent]:
    plain = all(values) and max(map(len, values), default=0) <= _SHORT_BYTES and _are_utf_8(values)
    wires: list[WireEvent] = []
    results = map(_decode_json if plain else _decode_checked, values)
    while len(wires) < len(values):
        try:
            wires.extend(results)  # keeps what came before a failure
        except (ValueError, msgspec.MsgspecError) as error:
            faults.note(len(wires), "MALFORMED", str(error))
            wires.append(WireEvent("-", 1, "CANCEL", StockKey("-", "-")))  # holds its place in the later steps
    return wires


def _are_utf_8(values: list[bytes]) -> bool:
    beyond_ascii = list(filterfalse(bytes.isascii, values))
    try:
        b"\n".join(beyond_ascii).decode()
    except UnicodeError:
        return False
    return True


def _decode_checked(value: bytes | None) -> WireEvent:
    if not value:
        raise ValueError("the record is empty")
    if len(value) > MAX_RECORD_BYTES:
        raise ValueError("the record is over 64 KiB")
    if len(value) > _SHORT_BYTES and value.count(b"[") + value.count(b"{") > MAX_DEPTH:
        steps = (len(opens) - len(closes) for opens, closes in _STRING_OR_BRACKET.findall(value))
        if max(accumulate(steps)) > MAX_DEPTH:
            raise ValueError(f"the record is nested more than {MAX_DEPTH} deep")
    wire = _decode_json(value.decode())  # msgspec doesn't look into the bytes of members that it skips
    # Arrays and objects take over twenty times their bytes, and all events of a read are in memory at once.
    if type(wire.valid_time) is not str:
        wire.valid_time = None
    if type(wire.qty) not in (str, int):
        wire.qty = None
    return wire


def _controls(text: bytes) -> int:
    """At least the number of its control characters. In UTF-8, those above ASCII start with C2."""
    octets = np.frombuffer(text, np.uint8)
    return int(np.count_nonzero((octets < 0x20) | (octets == 0x7F) | (octets == 0xC2)))


def _check_characters(wires: list[WireEvent], faults: _Faults) -> None:
    for index, wire in enumerate(wires):
        for name, text in ("txn_id", wire.txn_id), ("item", wire.stock_key.item), ("location", wire.stock_key.location):
            if CONTROL.search(text):
                faults.note(index, "MALFORMED", f"{name} holds a control character")


def _instants(texts: list[Any], faults: _Faults) -> Numbers:
    if set(map(type, texts)) != {str}:
        for index, text in enumerate(texts):
            if type(text) is not str:
                faults.note(index, "MALFORMED", "valid_time is missing or is not a string")
                texts[index] = _NO_TIME
    instants_us, problems = rfc3339.parse(texts)
    for index, problem in problems.items():
        faults.note(index, "MALFORMED", f"valid_time {problem}")
    return instants_us


def _where(broken: Mask, faults: _Faults) -> list[int]:
    return [index for index in broken.nonzero()[0].tolist() if index not in faults]


def _rejects(records: Records, faults: _Faults) -> list[Reject]:
    return [
        Reject(
            records.offsets[index],
            records.arrived_ms[index],
            reason,
            printable(detail)[:500],
            records.keys[index],
            records.values[index],
        )
        for index, (reason, detail) in sorted(faults.items())
    ]
