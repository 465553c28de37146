"""More rows than memory should hold, given back in pieces that each have all rows of a range of one column."""

import tempfile
from itertools import pairwise
from typing import IO, Any

import polars as pl

MAX_ROWS_IN_MEMORY = 750_000
ROWS_PER_PIECE = 300_000
_SAMPLES_PER_PIECE = 256
_ROW_GROUPS_PER_PIECE = 32

Range = tuple[Any, Any]  # from the first value up to, but without, the second; None leaves an end open
EVERYTHING: Range = (None, None)


class Spill:
    def __init__(self, schema: pl.Schema, column: str) -> None:
        self._column = column
        self._held = [pl.DataFrame(schema=schema)]
        self._runs: list[IO[bytes]] = []
        self._samples: list[pl.Series] = []

    def close(self) -> None:
        for run in self._runs:
            run.close()

    def add(self, rows: pl.DataFrame) -> None:
        self._held.append(rows)
        if sum(map(len, self._held)) > MAX_ROWS_IN_MEMORY:
            self._write_run()

    def ranges(self) -> list[Range]:
        """In ascending order. They are cut where the rows lie, so one busy key doesn't make one huge piece."""
        if not self._runs:
            return [EVERYTHING]
        if any(map(len, self._held)):
            self._write_run()
        samples_per_piece = ROWS_PER_PIECE // _rows_per_sample()
        cuts = pl.concat(self._samples).sort().gather_every(samples_per_piece, samples_per_piece)
        return list(pairwise([None, *cuts.unique(maintain_order=True), None]))

    def read(self, span: Range) -> pl.DataFrame:
        """The rows of one of `ranges`, in no particular order."""
        if not self._runs:
            self._held = [pl.concat(self._held, rechunk=True)]
            return self._held[0]
        low, high = span
        for run in self._runs:
            run.seek(0)
        rows = pl.scan_parquet(self._runs)
        if low is not None:
            rows = rows.filter(pl.col(self._column) >= low)
        if high is not None:
            rows = rows.filter(pl.col(self._column) < high)
        return rows.collect().rechunk()

    def _write_run(self) -> None:
        run = pl.concat(self._held).sort(self._column)
        self._held = [run.clear()]
        # Without a name, so that it goes with the process, however that ends.
        self._runs.append(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        run.write_parquet(self._runs[-1], compression="lz4", row_group_size=ROWS_PER_PIECE // _ROW_GROUPS_PER_PIECE + 1)
        # Through a list: a gathered column of text would keep all of the run's text in memory.
        samples = run[self._column].gather_every(_rows_per_sample())
        self._samples.append(pl.Series(samples.to_list(), dtype=samples.dtype))


def _rows_per_sample() -> int:
    return ROWS_PER_PIECE // _SAMPLES_PER_PIECE + 1
