"""`amendsctl export`."""

import sys
from contextlib import nullcontext
from datetime import date
from pathlib import Path

import click

from admin.cli import options

FORMATS = ["csv", "jsonl", "parquet"]


@click.command("export")
@click.argument("name", required=False, metavar="[LEDGER[/ASSET]]")
@options.manifest()
@options.option("generation", metavar="ID", help="A retained generation's ID or kept name. Default: latest.")
@options.option("quarantined", is_flag=True, help="Export an asset although it is quarantined.")
@options.option("format", "file_format", type=click.Choice(FORMATS), help="Default: by the name after -o, then csv.")
@options.option("output", "-o", type=options.FILE, help="Write to this file. Default: standard output.")
@options.option("on", type=options.day, metavar="DAY", help="Each key's balance on this day, such as 2026-01-31.")
@options.option("verbatim", is_flag=True, help="In CSV, put no apostrophe before text that looks like a formula.")
def export_command(
    name: str | None,
    manifest_path: Path,
    generation: str | None,
    quarantined: bool,
    file_format: str | None,
    output: Path | None,
    on: date | None,
    verbatim: bool,
) -> None:
    """Write a ledger's published balances or a report, or else the live view.

    With a LEDGER, the rows are its latest generation's. Without one they are not verified. Blocked keys are left out
    and named on standard error, and then the exit code is 1.
    """
    from admin.operations.reading.export import export_live
    from admin.publishing.exporting import export_asset
    from schemas.files import replacing
    from schemas.manifest import Manifest
    from schemas.text import printable

    output = None if str(output) in ("-", "/dev/stdout") else output
    suffix = output.suffix.lower()[1:] if output else ""
    file_format = file_format or (suffix if suffix in FORMATS else "csv")
    if file_format == "parquet" and not output and sys.stdout.isatty():
        raise click.UsageError("Parquet is binary. Name a file with -o.")
    if name is None and (generation or quarantined):
        raise click.UsageError("--generation and --quarantined need a LEDGER. Without one, this is the live view.")
    with replacing(output) if output else nullcontext(sys.stdout.buffer) as file:
        if name is None:
            blocked = export_live(options.services(), Manifest.read(manifest_path), file, file_format, on, verbatim)
        else:
            blocked = export_asset(options.services(), name, generation, quarantined, file, file_format, on, verbatim)
    sys.stdout.flush()
    for (item, location), reason in blocked.items():
        click.echo(printable(f"Left out: {item} at {location} is BLOCKED ({reason})."), err=True)
    if blocked:
        raise click.ClickException(
            "The export is incomplete. A correction at a higher revision releases a blocked key."
        )
