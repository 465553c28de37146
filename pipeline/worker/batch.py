"""Decoded records of one partition that wait to be committed."""

import time
from array import array
from itertools import islice

import msgspec

from schemas.columns import Codes, Events
from schemas.decoding import Decoder
from schemas.event import Reject
from schemas.records import Records

# About the memory that each takes during a commit, besides its text.
_RECORD_BYTES = 250
_KEY_BYTES = 900
_REJECT_BYTES = 300
_KEY_COPIES = 3


class Batch(msgspec.Struct):
    frontier: int
    keys: Codes = msgspec.field(default_factory=Codes)
    offsets: "array[int]" = msgspec.field(default_factory=lambda: array("q"))
    fingerprints: "array[int]" = msgspec.field(default_factory=lambda: array("L"))
    parts: list[Events] = []
    rejects: list[Reject] = []
    weight_bytes: int = 0
    started_at: float = msgspec.field(default_factory=time.monotonic)

    def add(self, records: Records, decoder: Decoder) -> None:
        known_keys = len(self.keys)
        events, rejects = decoder.records(records, self.keys)
        self.frontier = records.frontier
        self.offsets.fromlist(records.offsets)
        self.fingerprints.fromlist(records.fingerprints())
        self.parts.append(events)
        self.rejects += rejects
        new_keys = list(islice(reversed(self.keys), len(self.keys) - known_keys))
        self.weight_bytes += (
            len(records) * _RECORD_BYTES
            + sum(map(len, events.txn_id.tolist()))
            + len(new_keys) * _KEY_BYTES
            + len("".join(new_keys).encode()) * _KEY_COPIES
            + sum(_REJECT_BYTES + len(reject.raw_key or b"") + len(reject.raw_value or b"") for reject in rejects)
        )

    def events(self) -> Events:
        if len(self.parts) > 1:
            self.parts = [Events.joined(self.parts)]
        return self.parts[0]

    def halves(self) -> tuple["Batch", "Batch"]:
        cut = len(self.offsets) // 2
        return self._part(slice(cut), self.offsets[cut]), self._part(slice(cut, None), self.frontier)

    def _part(self, records: slice, frontier: int) -> "Batch":
        """A commit reads the state of each of its batch's keys, so a part has only its own."""
        offsets, events = self.offsets[records], self.events()
        events = events[(offsets[0] <= events.offset) & (events.offset < frontier)].with_own_keys()
        rejects = [reject for reject in self.rejects if offsets[0] <= reject.offset < frontier]
        return Batch(frontier, events.keys, offsets, self.fingerprints[records], [events], rejects)
