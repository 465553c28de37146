"""`rejects list`, `show` and `acknowledge`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import click

from admin.cli import options, summaries
from admin.cli.output import emit
from schemas.event import RejectReason

if TYPE_CHECKING:
    from pipeline.plumbing.database import Connection
    from schemas.manifest import Manifest
    from verifier.known import Span


def _span(text: str) -> "Span":
    from admin.operations.rejects import parse_span

    return parse_span(text)


@contextmanager
def _opened(manifest_path: Path) -> Iterator[tuple["Connection", "Manifest"]]:
    from schemas.manifest import Manifest

    manifest = Manifest.read(manifest_path)
    with options.connected() as connection:
        yield connection, manifest


@click.group()
def rejects_command() -> None:
    """Review the records that were set aside, and the conflicts."""


@rejects_command.command("list")
@options.manifest()
@click.argument("spans", metavar="[PARTITION:OFFSET[-OFFSET]]...", type=_span, nargs=-1)
@options.option("reason", type=click.Choice([*get_args(RejectReason), "CONFLICT"]), help="Only those with this reason.")
@options.option("unacknowledged", is_flag=True, help="Only those that nobody has acknowledged.")
@options.limit(1000, "List this many. The counts are always in full.", least=0)
@options.output_format()
def list_command(
    manifest_path: Path,
    spans: tuple["Span", ...],
    reason: str | None,
    unacknowledged: bool,
    limit: int,
    output_format: str | None,
) -> None:
    """List rejects and conflicts: all, or those at the offsets given, such as 0:17-20."""
    from admin.operations.rejects import listing

    with _opened(manifest_path) as ledger:
        found = listing(*ledger, spans, reason=reason, unacknowledged=unacknowledged, limit=limit)
    emit(found, output_format, summaries.exclusions)


@rejects_command.command("show")
@options.manifest()
@click.argument("span", metavar="PARTITION:OFFSET", type=_span)
@options.output_format()
def show_command(manifest_path: Path, span: "Span", output_format: str | None) -> None:
    """Show a reject byte for byte, or the events of a conflict."""
    from admin.operations.rejects import show

    if span.partition is None or span.first != span.last:
        raise click.UsageError("Name one record, such as 0:17. `rejects list` takes ranges.")
    with _opened(manifest_path) as ledger:
        emit(show(*ledger, span.partition, span.first), output_format, summaries.exclusion)


@rejects_command.command("acknowledge")
@options.manifest()
@click.argument("spans", metavar="PARTITION:OFFSET[-OFFSET]...", type=_span, nargs=-1, required=True)
@options.option("note", required=True, help="What the review found. It is kept in the ledger's history.")
@options.output_format()
def acknowledge_command(manifest_path: Path, spans: tuple["Span", ...], note: str, output_format: str | None) -> None:
    """Record that someone reviewed exactly these records. It releases nothing.

    A range includes both ends. What is recorded is each record's content and reason, so it outlives a rebuild or a
    restore.
    """
    from admin.operations.rejects import acknowledge

    with _opened(manifest_path) as ledger:
        emit(acknowledge(*ledger, spans, note), output_format)
