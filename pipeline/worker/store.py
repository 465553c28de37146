"""One partition's evidence, state and outbox in PostgreSQL. Everything here runs in the caller's transaction."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date
from itertools import starmap
from operator import attrgetter

import msgspec
import numpy as np
from psycopg.rows import TupleRow

from pipeline.ledger.balances import Block, KeyState
from pipeline.plumbing import outbox
from pipeline.plumbing.database import Connection, queries
from pipeline.plumbing.slots import slot
from pipeline.worker import evidence
from schemas.columns import Events
from schemas.event import Event, Reject

SQL = queries(__file__)
MAX_MESSAGES_PER_ROW = 5_000

_PLACE = {"partition_id": "int4", "source_offset": "int8"}
_CONFLICT = {"slot": "int8", **_PLACE, "key": "text", "txn_id": "text", "revision": "int8"}
_REJECT = {**_PLACE, "arrived_ms": "int8", "reason": "text", "detail": "text", "raw_key": "bytea", "raw_value": "bytea"}
_STATE = {"partition_id": "int4", "key": "text", "state": "text"}
_BLOCK = {"partition_id": "int4", "key": "text", "last_day": "date", "block": "text"}

_encoder = msgspec.json.Encoder()
_decode_state = msgspec.json.Decoder(KeyState).decode
_decode_block = msgspec.json.Decoder(Block).decode


class Store:
    def __init__(self, connection: Connection, partition_id: int) -> None:
        self._connection = connection
        self._id = partition_id

    def states(self, keys: Iterable[str]) -> dict[str, KeyState]:
        """A key has a state from its first evidence on."""
        rows = self._rows("states", keys="\n".join(sorted(keys)))
        return {key: _decode_state(state) for key, state in rows}

    def evidence(self, events: Events) -> list[Event]:
        """All of it for the movements of `events`, and for any others that share their slots, by offset."""
        if not events:
            return []
        slots = _encoder.encode(np.sort(evidence.slots(events)).tolist())
        rows = self._rows("evidence", slots=f"{{{slots[1:-1].decode()}}}")
        return sorted(starmap(Event, rows), key=attrgetter("offset"))

    def take_blocks(self, first_days: dict[str, date]) -> dict[str, list[Block]]:
        """Remove and return each key's blocks that end on its given day or later, in order."""
        blocks = defaultdict(list)
        if first_days:
            days = "\n".join(map(date.isoformat, first_days.values()))
            for key, block in self._rows("take_blocks", keys="\n".join(first_days), days=days):
                blocks[key].append(_decode_block(block))
        return {key: sorted(found, key=attrgetter("earlier_days")) for key, found in blocks.items()}

    def add_evidence(self, events: Events) -> None:
        if events:
            with self._connection.cursor().copy(evidence.COPY) as copy:
                for data in evidence.copy_data(self._id, events):
                    copy.write(data)

    def add_conflicts(self, events: Events) -> None:
        rows = [(slot(e.key, e.txn_id), self._id, e.offset, e.key, e.txn_id, e.revision) for e in events]
        self._append("conflicts", _CONFLICT, rows)

    def add_rejects(self, rejects: list[Reject]) -> None:
        self._append("rejects", _REJECT, [(self._id, *msgspec.structs.astuple(reject)) for reject in rejects])

    def add_states(self, states: dict[str, KeyState]) -> None:
        rows = [(self._id, key, _encoder.encode(state).decode()) for key, state in states.items()]
        self._append("key_states", _STATE, rows)

    def update_states(self, states: dict[str, KeyState]) -> None:
        if states:
            lines = _encoder.encode_lines(states.values())[:-1].decode()
            self._connection.execute(SQL["update_states"], {"id": self._id, "keys": "\n".join(states), "states": lines})

    def add_blocks(self, blocks: list[tuple[str, Block]]) -> None:
        rows = [(self._id, key, block.days[-1][0], _encoder.encode(block).decode()) for key, block in blocks]
        self._append("key_blocks", _BLOCK, rows)

    def add_to_outbox(self, messages: list[bytes], last_version: int) -> None:
        for start in range(0, len(messages), MAX_MESSAGES_PER_ROW):
            row = messages[start : start + MAX_MESSAGES_PER_ROW]
            first = last_version - len(messages) + start + 1
            params = {"id": self._id, "first": first, "last": first + len(row) - 1, "messages": outbox.pack(row)}
            self._connection.execute(SQL["add_to_outbox"], params)

    def _rows(self, name: str, **params: object) -> list[TupleRow]:
        return self._connection.execute(SQL[name], {"id": self._id, **params}, binary=True).fetchall()

    def _append(self, table: str, columns: dict[str, str], rows: Sequence[Sequence[object]]) -> None:
        if rows:
            self._connection.append(table, columns, rows)
