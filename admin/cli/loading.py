"""`amendsctl load`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from admin.cli import options
from admin.cli.output import emit

if TYPE_CHECKING:
    from schemas.manifest import Manifest


@click.command("load")
@click.argument("files", nargs=-1, type=click.Path(dir_okay=False, allow_dash=True, path_type=Path))
@options.manifest()
@options.option("source", metavar="NAME", help="Load this source's file, or the one FILE in its place.")
@options.option("allow-shrink", is_flag=True, help="With --source: accept a snapshot that is empty or cancels much.")
@options.option("cancel-all", is_flag=True, help="With --source: read no file, and cancel all of its movements.")
@options.option("keep-bad", is_flag=True, help="Without --source: send bad lines too, to be kept as rejects.")
@options.option("dry-run", is_flag=True, help="Check and count, but send nothing.")
@options.timeout()
@options.output_format()
def load_command(
    files: tuple[Path, ...],
    manifest_path: Path,
    source: str | None,
    allow_shrink: bool,
    cancel_all: bool,
    keep_bad: bool,
    dry_run: bool,
    timeout_s: float | None,
    output_format: str | None,
) -> None:
    """Load a source's export, or events from JSON Lines files: all or nothing.

    With --source, the file is compared with what was loaded before, and only the difference is sent.

    Without it, each line of the FILES is an event, and `-` is standard input.

    Everything is checked before anything is sent. Loading again is harmless.
    """
    from pipeline.plumbing.patience import Patience
    from schemas.manifest import Manifest

    if source is None:
        if allow_shrink or cancel_all:
            raise click.UsageError("--allow-shrink and --cancel-all need --source.")
        if not files:
            raise click.UsageError(
                "Name a source with --source, a file of events, or - for standard input. `amendsctl refresh` loads "
                "every source and publishes."
            )
        from admin.operations.loading.event_files import load_events

        manifest = Manifest.read(manifest_path)
        loaded = load_events(
            options.services(), manifest, list(files), keep_bad=keep_bad, dry_run=dry_run, timeout_s=timeout_s
        )
        emit(loaded, output_format)
        return

    if keep_bad:
        raise click.UsageError("--keep-bad is for files of events. A source's file loads whole or not at all.")
    if cancel_all and files:
        raise click.UsageError("--cancel-all takes no file.")
    if len(files) > 1 or Path("-") in files:
        raise click.UsageError("--source takes one file at a time, and not standard input.")
    from admin.operations.loading.sources import load_source
    from admin.operations.meters import meter

    manifest = Manifest.read(manifest_path)
    note_undeployed(manifest, manifest_path)
    with meter("Loading"):
        report = load_source(
            options.services(),
            manifest,
            source,
            *files,
            dry_run=dry_run,
            allow_shrink=allow_shrink,
            cancel_all=cancel_all,
            allow_older=True,
            patience=Patience(timeout_s),
        )
    emit(report, output_format)


def note_undeployed(manifest: "Manifest", manifest_path: Path) -> None:
    """Editing a definition changes nothing by itself, which is easy to forget."""
    from admin.operations import definitions, deployments
    from pipeline.plumbing import namespaces

    with options.connected() as connection:
        namespaces.require(connection, manifest)
        _, active = deployments.active(connection, manifest.rules.ledger)
    if path := definitions.undeployed(manifest_path.parent, manifest.rules, active):
        click.echo(f"Note: the settings in {path} aren't the active ones. `amendsctl deploy` activates them.", err=True)
