"""One load of a source, from its file to its commit."""

from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path

import polars as pl

from pipeline import loader
from pipeline.plumbing.database import Connection
from pipeline.plumbing.guard import Guard
from pipeline.plumbing.patience import Patience
from pipeline.sources import records
from pipeline.sources.changes import Changes
from pipeline.sources.files import File
from pipeline.sources.history import History
from pipeline.sources.refusals import Refused
from pipeline.sources.rows import Rows
from pipeline.sources.spool import Spool
from schemas.instants import zone
from schemas.rules import Rules
from schemas.source import Source, SourceReport
from schemas.text import printable


def load(
    connection: Connection,
    guard: Guard,
    namespace_id: int,
    rules: Rules,
    source: Source,
    path: Path | None,
    patience: Patience,
    *,
    dry_run: bool,
    allow_shrink: bool,
    check: Callable[[SourceReport], None] | None,
) -> SourceReport:
    """No path cancels all of the source's movements. `check` may still refuse what a dry run would report.

    The file is read under the guard too, or of two loads the one that read the older file could commit last.
    """
    history = History(connection, guard, namespace_id, source)
    reader = _reader(source, rules)
    try:
        with Spool() as rows, Spool() as outgoing:
            if file := File(path, source) if path else None:
                with file.standing_still():
                    reader.read(file.batches(source.headers), rows)
            with history.read(rules, patience):
                changes = Changes(source, rules.scale, outgoing)
                if file:
                    changes.compare(rows, history.events, allow_shrink=allow_shrink)
                    rows.clear()
                else:
                    changes.cancel_all(history.events)
                report = _report(source, file, reader, changes)
                if check:
                    check(report)
                if not dry_run:
                    guard.check()
                    if outgoing.rows:
                        loader.send(guard, records.by_partition(outgoing, rules), patience, records.queue)
                    history.remember(outgoing, patience)
                    report.status, report.sent = "LOADED" if outgoing.rows else "UNCHANGED", outgoing.rows
    except Refused as refusal:
        raise Refused(f"{printable(str(path))} was refused, and nothing was sent. {refusal}") from None
    return report


def rehearse(rules: Rules, source: Source, path: Path) -> Iterator[pl.DataFrame]:
    """The events of a source's first load, found without any service."""
    with Spool() as rows, Spool() as outgoing:
        file = File(path, source)
        with file.standing_still():
            _reader(source, rules).read(file.batches(source.headers), rows)
        Changes(source, rules.scale, outgoing).compare(rows, Spool(), allow_shrink=False)
        yield from outgoing


def _report(source: Source, file: File | None, reader: Rows, changes: Changes) -> SourceReport:
    return SourceReport(
        status="DRY_RUN",
        source=source.name,
        mode=source.mode,
        file=str(file.path).encode(errors="backslashreplace").decode() if file else None,
        modified_at=file.modified_at if file else None,
        rows=reader.count,
        new=changes.new,
        amended=changes.amended,
        cancelled=changes.cancelled,
        unchanged=changes.unchanged,
        skipped=reader.skipped,
        sent=0,
        notes=reader.notes() + changes.notes(),
    )


def _reader(source: Source, rules: Rules) -> Rows:
    return Rows(source, rules, datetime.now(zone(rules.timezone)).date())
