"""Many events, column by column. A Python object and a few calls for each would cost more than all else together."""

import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from zlib_ng.zlib_ng import crc32

from schemas.event import Event
from schemas.instants import days_since_epoch, to_date

Numbers = NDArray[np.int64]
Mask = NDArray[np.bool_]

CANCELLED = -(2**62)  # in place of an instant. A CANCEL's day and quantity are 0.


class Codes(defaultdict[Any, int]):
    """Numbers texts from 0, in the order in which they are first looked up."""

    def __init__(self) -> None:
        super().__init__(count().__next__)

    def of(self, texts: Sequence[Any]) -> Numbers:
        return numbers([self[text] for text in texts])


class Events(msgspec.Struct):
    """Iterating gives each as an Event. Columns can be joined or compared only if they share their `keys`."""

    keys: Codes
    key: Numbers  # its number in `keys`
    txn_id: NDArray[np.object_]  # in UTF-8
    txn_crc: Numbers
    revision: Numbers
    instant_us: Numbers
    day: Numbers  # since 1970
    qty: Numbers
    offset: Numbers
    arrived_ms: Numbers

    @classmethod
    def build(cls, keys: Codes, key: Sequence[str], txn_id: Sequence[str], *rest: Numbers) -> "Events":
        encoded = list(map(str.encode, txn_id))
        ids = np.fromiter(encoded, object, len(encoded))
        return cls(keys, keys.of(key), ids, numbers(list(map(crc32, encoded))), *rest)

    @classmethod
    def of(cls, keys: Codes, events: Sequence[Event]) -> "Events":
        rows = [
            (e.revision, CANCELLED, 0, 0, e.offset, e.arrived_ms)
            if e.day is None
            else (e.revision, e.instant_us, days_since_epoch(e.day), e.qty, e.offset, e.arrived_ms)
            for e in events
        ]
        rest = np.array(rows, np.int64).reshape(-1, 6).T
        return cls.build(keys, [e.key for e in events], [e.txn_id for e in events], *rest)

    @classmethod
    def joined(cls, parts: Sequence["Events"]) -> "Events":
        columns = zip(*(part._columns() for part in parts), strict=True)
        return cls(parts[0].keys, *map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.key)

    def __getitem__(self, rows: Numbers | Mask | slice) -> "Events":
        return Events(self.keys, *map(itemgetter(rows), self._columns()))

    def __iter__(self) -> Iterator[Event]:
        keys = list(self.keys)
        for key, txn_id, _, revision, instant_us, day, qty, *place in zip(
            *(column.tolist() for column in self._columns()), strict=True
        ):
            if instant_us == CANCELLED:
                yield Event(keys[key], txn_id.decode(), revision, None, None, None, *place)
            else:
                yield Event(keys[key], txn_id.decode(), revision, instant_us, to_date(day), qty, *place)

    def with_own_keys(self) -> "Events":
        """Without the keys that only other events have."""
        texts, own = list(self.keys), Codes()
        return msgspec.structs.replace(self, keys=own, key=own.of([texts[code] for code in self.key.tolist()]))

    def key_crc(self) -> Numbers:
        return numbers(list(map(crc32, map(str.encode, self.keys))))[self.key]

    def _columns(self) -> tuple[Any, ...]:
        return msgspec.structs.astuple(self)[1:]


def numbers(values: Sequence[int]) -> Numbers:
    return np.frombuffer(struct.pack(f"{len(values)}q", *values), np.int64)  # in half the time of np.array


def starts(*columns: Numbers) -> Mask:
    """Where a run of equal rows begins."""
    found = np.zeros(len(columns[0]), np.bool_)
    found[:1] = True
    for column in columns:
        found[1:] |= column[1:] != column[:-1]
    return found
