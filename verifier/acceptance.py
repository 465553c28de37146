"""From findings to a status, and from a status to whether the caller accepts it."""

from collections.abc import Iterator, Sequence

import msgspec
import polars as pl

from schemas.verification import Acceptance, Counts, Diagnostics, ExpectedConflict, ExpectedReject, Report

_MISMATCHES_NAMED = 10


def decide(
    report: Report, counts: Counts, acceptance: Acceptance, rejects: pl.DataFrame, conflicts: pl.DataFrame
) -> None:
    """Set the status of a completed comparison. A fixture is held against all exclusions, not only the listed ones."""
    fixture = acceptance.diagnostics
    if counts.differences:
        report.status = "DRIFT"
        report.problems.append(
            f"What is stored differs from what the source gives; differences: {counts.differences}. "
            "Don't act on these balances. `amendsctl rebuild` makes a right copy from the source."
        )
    elif counts.blocked:
        report.status = "BLOCKED"
        report.problems.append(
            f"Blocked keys: {counts.blocked}. Load a higher revision of each movement that conflicts or overflows."
        )
    elif counts.rejects or counts.conflicts:
        report.status = "PASS_WITH_EXCLUSIONS"
        if not (fixture or (acceptance.acknowledged and not counts.unacknowledged)):
            report.problems.append(
                f"Rejects: {counts.rejects}; settled conflicts: {counts.conflicts}; not acknowledged: "
                f"{counts.unacknowledged}. Review them with `amendsctl rejects list`, then `amendsctl rejects "
                f"acknowledge`{'' if acceptance.acknowledged else ', and pass --accept-acknowledged'}."
            )
    else:
        report.status = "PASS"
    if fixture:
        mismatches = list(_mismatches(fixture, report, rejects, conflicts))
        report.problems += [f"The fixture {fixture.name!r} {mismatch}." for mismatch in mismatches[:_MISMATCHES_NAMED]]
        if len(mismatches) > _MISMATCHES_NAMED:
            report.problems.append(f"The fixture {fixture.name!r} has {len(mismatches)} mismatches in all.")
    report.accepted = not report.problems


def _mismatches(fixture: Diagnostics, report: Report, rejects: pl.DataFrame, conflicts: pl.DataFrame) -> Iterator[str]:
    for name in ("namespace", "rules_digest", "boundary"):
        if getattr(fixture, name) != getattr(report, name):
            yield f"expects the {name} {getattr(fixture, name)}, not {getattr(report, name)}"
    yield from _unmatched("reject", fixture.rejects, rejects)
    yield from _unmatched("conflict", fixture.conflicts, conflicts)


def _unmatched(what: str, expected: Sequence[ExpectedReject | ExpectedConflict], found: pl.DataFrame) -> Iterator[str]:
    by_position = {(row["partition"], row["offset"]): row for row in found.iter_rows(named=True)}
    for entry in expected:
        place = f"{entry.partition}:{entry.offset}"
        if (row := by_position.pop((entry.partition, entry.offset), None)) is None:
            yield f"expects a {what} at {place} that isn't there"
            continue
        for name, value in msgspec.structs.asdict(entry).items():
            if value is not None and value != row[name]:
                yield f"expects the {what} at {place} to have the {name} {value}, not {row[name]}"
    for partition, offset in by_position:
        yield f"doesn't expect the {what} at {partition}:{offset}"
