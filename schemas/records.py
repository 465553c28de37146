"""Records as read from a topic, and the witness that shows later whether they are still the same."""

import struct
from collections.abc import Sequence
from typing import Any

import msgspec
from zlib_ng.zlib_ng import crc32


class Records(msgspec.Struct):
    """Consecutive committed records of one partition, column by column. There may be none."""

    partition: int
    offsets: list[int]
    arrived_ms: list[int]
    keys: list[bytes | None]
    values: list[bytes | None]
    frontier: int  # the next offset to read, past any transaction markers

    def __len__(self) -> int:
        return len(self.offsets)

    def part(self, start: int, stop: int, frontier: int) -> "Records":
        cut = slice(start, stop)
        return Records(
            self.partition, self.offsets[cut], self.arrived_ms[cut], self.keys[cut], self.values[cut], frontier
        )

    def fingerprints(self) -> list[int]:
        """The CRC-32 of each record's key followed by its value."""
        keys, values = (_filled(self.keys), _filled(self.values))
        return list(map(crc32, values, map(crc32, keys)))


class Witness(msgspec.Struct, frozen=True):
    """The count of a partition's records, and the CRC-32 of their fingerprints as little-endian 32-bit words.

    Offsets play no part, so a faithful copy of the records on another topic has the same witness.
    """

    records: int = 0
    checksum: int = 0

    def after(self, fingerprints: Sequence[int]) -> "Witness":
        words = struct.pack(f"<{len(fingerprints)}I", *fingerprints)
        return Witness(self.records + len(fingerprints), crc32(words, self.checksum))


def _filled(column: list[Any]) -> list[bytes]:
    return column if all(column) else [part or b"" for part in column]
