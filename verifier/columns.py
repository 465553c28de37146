"""The decoder's columns as a frame."""

import polars as pl

from pipeline.plumbing.slots import slot_of_crcs
from schemas.columns import CANCELLED, Events

EVENTS = pl.Schema(
    {
        "partition": pl.Int32,
        "offset": pl.Int64,
        "arrived_ms": pl.Int64,
        "key": pl.String,
        "txn_id": pl.String,
        "revision": pl.Int64,
        "instant_us": pl.Int64,
        "day": pl.Date,
        "qty": pl.Int64,
        "slot": pl.Int64,
    }
)


def to_frame(partition: int, events: Events) -> pl.DataFrame:
    columns = {
        "offset": events.offset,
        "arrived_ms": events.arrived_ms,
        "key": pl.Series(list(events.keys), dtype=pl.String).gather(events.key),
        "txn_id": pl.Series(events.txn_id.tolist(), dtype=pl.Binary),
        "revision": events.revision,
        "instant_us": events.instant_us,
        "day": events.day,
        "qty": events.qty,
        "slot": slot_of_crcs(events.key_crc(), events.txn_crc),
    }
    content = pl.when(pl.col("instant_us") != CANCELLED).then(pl.col("instant_us", "day", "qty"))
    return pl.DataFrame(columns).with_columns(content, partition=partition).select(EVENTS.names()).cast(EVENTS)
