"""Where a movement's evidence sits in its index: a hash of the key, then one of txn_id.

Different movements may share a slot, so every reader compares the texts as well.
"""

from typing import TYPE_CHECKING, TypeVar
from zlib import crc32

if TYPE_CHECKING:
    from schemas.columns import Numbers

Hash = TypeVar("Hash", int, "Numbers")


def slot(key: str, txn_id: str) -> int:
    return slot_of_crcs(crc32(key.encode()), crc32(txn_id.encode()))


def slot_of_crcs(key_crc: Hash, txn_crc: Hash) -> Hash:
    return (key_crc & 0x7FFFFFFF) << 32 | txn_crc


def key_slots(key: str) -> tuple[int, int]:
    """The first and the last slot that a key's movements can have."""
    first = slot(key, "")
    return first, first | 0xFFFFFFFF
