"""The verifier's own result, from records alone. Its memory is bounded by pieces, not by the length of the log."""

import gc
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager

import msgspec
import polars as pl

from schemas.columns import Events
from schemas.decoding import Decoder
from schemas.event import Reject
from schemas.exclusions import reject_content
from schemas.records import Records, Witness
from schemas.rules import Rules
from schemas.verification import MAX_LISTED, Counts
from verifier import arithmetic
from verifier.columns import EVENTS, to_frame
from verifier.rows import Digest
from verifier.spill import Range, Spill

REJECTS = pl.Schema(
    {"partition": pl.Int32, "offset": pl.Int64, "arrived_ms": pl.Int64, "reason": pl.String, "content": pl.String}
)
BATCH_RECORDS = 50_000


class Outcome(msgspec.Struct, frozen=True):
    digest: str
    witnesses: list[Witness]  # by partition
    counts: Counts


def outcome(rules: Rules, records: Iterable[Records]) -> Outcome:
    """What the records give under the rules. Each partition's come in order, from its start."""
    with closing(Calculation(rules)) as calculation:
        calculation.read(records)
        calculation.resolve()
        return Outcome(calculation.close_days(), calculation.witnesses, calculation.counts)


@contextmanager
def _rare_collections() -> Iterator[None]:
    """By default, the garbage collector walks every message that is read, which makes the scan half as slow again."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


class Calculation:
    """Call `read` (once or more), `resolve` and `close_days`, in that order."""

    rejects: pl.DataFrame
    conflicts: pl.DataFrame
    blocked: pl.DataFrame

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.counts = Counts()
        self.witnesses = [Witness()] * rules.partitions
        self.details: dict[tuple[int, int], str] = {}  # of the rejects that a report may list
        self.events = Spill(EVENTS, "slot")
        self._totals = Spill(arithmetic.TOTALS, "key")
        self._decoder = Decoder(rules)
        self._rejects = [pl.DataFrame(schema=REJECTS)]
        self._rejects_seen: Counter[int] = Counter()

    def close(self) -> None:
        self.events.close()
        self._totals.close()

    def read(self, source: Iterable[Records]) -> None:
        """Fills in `witnesses`, `events`, `rejects` and `details`."""
        waiting: dict[int, list[Events]] = defaultdict(list)  # by partition
        gathered = 0
        with _rare_collections():
            for records in filter(None, source):
                number, parts = records.partition, waiting[records.partition]
                self.witnesses[number] = self.witnesses[number].after(records.fingerprints())
                events, rejects = self._decoder.records(records, parts[0].keys if parts else None)
                parts.append(events)
                self._add_rejects(number, rejects)
                gathered += len(records)
                if gathered >= BATCH_RECORDS:
                    self._add_events(waiting)
                    gathered = 0
            self._add_events(waiting)
        self.rejects = pl.concat(self._rejects).sort("partition", "offset")
        self._rejects = [self.rejects]
        self.counts.records = sum(witness.records for witness in self.witnesses)
        self.counts.rejects = len(self.rejects)

    def resolve(self, on_evidence: Callable[[Range, pl.DataFrame], None] = lambda *_: None) -> None:
        """Fills in `conflicts`, and hands over the evidence for each range of slots."""
        conflicts = []
        for span in self.events.ranges():
            resolved = arithmetic.resolve(self.events.read(span), self.rules.scale)
            conflicts.append(resolved.conflicts)
            self._totals.add(resolved.totals)
            on_evidence(span, resolved.evidence)
        self.conflicts = pl.concat(conflicts).sort("partition", "offset")
        self.counts.conflicts = len(self.conflicts)

    def close_days(self) -> str:
        """Fills in `blocked`, and returns the digest."""
        digest = Digest(self.rules.scale)
        blocked = [self._in_conflict().to_frame().with_columns(reason=pl.lit("CONFLICT"))]
        for _, (days, overflowing) in self.balances():
            digest.add_lines(arithmetic.lines(days).str.join().item())
            blocked.append(overflowing.to_frame().with_columns(reason=pl.lit("OVERFLOW")))
            self.counts.keys += days["key"].rle().len()
            self.counts.closes += len(days)
            self.counts.alerts += int(days["alert"].sum())
        self.blocked = pl.concat(blocked).sort("key")
        self.counts.blocked = len(self.blocked)
        return digest.finish(self.blocked.iter_rows())

    def balances(self) -> Iterator[tuple[Range, arithmetic.Balances]]:
        """By range of keys, in ascending order."""
        in_conflict = self._in_conflict()
        for span in self._totals.ranges():
            yield span, arithmetic.balances(self._totals.read(span), self.rules, in_conflict)

    def _in_conflict(self) -> pl.Series:
        return self.conflicts.filter(~pl.col("settled"))["key"].unique()

    def _add_events(self, waiting: dict[int, list[Events]]) -> None:
        if waiting:
            self.events.add(pl.concat(to_frame(number, Events.joined(parts)) for number, parts in waiting.items()))
            waiting.clear()

    def _add_rejects(self, partition: int, rejects: list[Reject]) -> None:
        rows = []
        for reject in rejects:
            content = reject_content(reject.raw_key, reject.raw_value)
            rows.append((partition, reject.offset, reject.arrived_ms, reject.reason, content))
            self._rejects_seen[partition] += 1
            if self._rejects_seen[partition] <= MAX_LISTED:
                self.details[partition, reject.offset] = reject.detail
        if rows:
            self._rejects.append(pl.DataFrame(rows, REJECTS, orient="row"))
