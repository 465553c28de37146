"""The decoder's columns as a frame."""

from zlib import crc32

import polars as pl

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
    keys = list(events.keys)
    key_crcs = pl.Series(list(map(crc32, map(str.encode, keys))), dtype=pl.Int64)
    columns = {
        "offset": events.offset,
        "arrived_ms": events.arrived_ms,
        "key": pl.Series(keys, dtype=pl.String).gather(events.key),
        "txn_id": pl.Series(events.txn_id.tolist(), dtype=pl.Binary),
        "revision": events.revision,
        "instant_us": events.instant_us,
        "day": events.day,
        "qty": events.qty,
        "slot": (key_crcs % 2**31 * 2**32).gather(events.key) + pl.Series(events.txn_crc),
    }
    content = pl.when(pl.col("instant_us") != CANCELLED).then(pl.col("instant_us", "day", "qty"))
    return pl.DataFrame(columns).with_columns(content, partition=partition).select(EVENTS.names()).cast(EVENTS)
