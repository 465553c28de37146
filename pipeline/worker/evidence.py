"""Evidence rows in the binary format of PostgreSQL's COPY. There is one for nearly every event."""

import struct
from collections.abc import Iterator
from datetime import date

import numpy as np

from pipeline.plumbing.slots import slot_of_crcs
from schemas.columns import CANCELLED, Events, Numbers, numbers
from schemas.instants import days_since_epoch

COPY = """
    copy amends.evidence (slot, source_offset, arrived_ms, revision, instant_us, qty, day, txn_id, partition_id, key)
    from stdin (format binary)
"""

_HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
_TRAILER = b"\xff\xff"
_FIELDS = 10
_DAY_ZERO = days_since_epoch(date(2000, 1, 1))
_ROWS_PER_WRITE = 4_000

# A row is its number of fields, and then each field's length and bytes. A null has the length -1.
# A head runs up to the length of txn_id.
_HEAD = np.dtype(
    [
        ("fields", ">i2"),
        ("bigints", [("length", ">i4"), ("value", ">i8")], 6),
        ("day", ">i4", 2),
        ("txn_id_length", ">i4"),
    ]
)
_CONTENT = slice(2 + 4 * 12, _HEAD.itemsize - 4)  # instant_us, qty and day
_NO_CONTENT = struct.pack(">iii", -1, -1, -1)
_tail = struct.Struct(">ii i").pack


def slots(events: Events) -> Numbers:
    return slot_of_crcs(events.key_crc(), events.txn_crc)


def copy_data(partition_id: int, events: Events) -> Iterator[bytes]:
    """In the index's order, so that PostgreSQL visits each of its pages once. That halves its work."""
    tails = np.array([_tail(4, partition_id, len(key)) + key for key in map(str.encode, events.keys)], object)
    all_slots = slots(events)
    order = all_slots.argsort()
    yield _HEADER
    for start in range(0, len(events), _ROWS_PER_WRITE):
        rows = order[start : start + _ROWS_PER_WRITE]
        part = events[rows]
        txn_ids = part.txn_id.tolist()
        pieces = txn_ids * 3
        pieces[0::3], pieces[1::3] = _heads(part, all_slots[rows], numbers(list(map(len, txn_ids)))), txn_ids
        pieces[2::3] = tails[part.key].tolist()
        yield b"".join(pieces)
    yield _TRAILER


def _heads(events: Events, its_slots: Numbers, txn_id_lengths: Numbers) -> list[bytes]:
    packed = np.empty(len(events), _HEAD)
    packed["fields"], packed["txn_id_length"] = _FIELDS, txn_id_lengths
    bigints = its_slots, events.offset, events.arrived_ms, events.revision, events.instant_us, events.qty
    packed["bigints"]["length"], packed["bigints"]["value"] = 8, np.transpose(bigints)
    packed["day"][:, 0], packed["day"][:, 1] = 4, events.day - _DAY_ZERO
    heads: list[bytes] = packed.view(f"V{_HEAD.itemsize}").tolist()
    for row in (events.instant_us == CANCELLED).nonzero()[0].tolist():
        heads[row] = heads[row][: _CONTENT.start] + _NO_CONTENT + heads[row][_CONTENT.stop :]
    return heads
