"""`backup` and `restore`."""

from pathlib import Path

import click

from admin.cli import options
from admin.cli.output import emit

_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command("backup")
@click.argument("folder", metavar="DIR", type=_FOLDER)
@options.manifest()
@options.timeout()
@options.output_format()
def backup_command(folder: Path, manifest_path: Path, timeout_s: float | None, output_format: str | None) -> None:
    """Save the source's records and the ledger's generations in a new folder.

    The pipeline keeps running. A backup is as sensitive as the source, so only its owner can read it.
    """
    from admin.publishing.recovery.backup import back_up
    from schemas.manifest import Manifest

    emit(back_up(options.services(), Manifest.read(manifest_path), folder, timeout_s), output_format)


@click.command("restore")
@click.argument("folder", metavar="DIR", type=_FOLDER)
@options.manifest("The file to write.")
@options.option("new-namespace", metavar="NAME", help="Needed if the backup's namespace still exists, such as stock-2.")
@options.option("source-topic", metavar="NAME", help="If a new one is needed. Default: the old name, or the next free.")
@options.option("output-topic", metavar="NAME", help="Default: <namespace>-output, or the next free name.")
@options.timeout()
@options.output_format()
def restore_command(
    folder: Path,
    manifest_path: Path,
    new_namespace: str | None,
    source_topic: str | None,
    output_topic: str | None,
    timeout_s: float | None,
    output_format: str | None,
) -> None:
    """Bring a ledger back from a backup, into a new namespace.

    It recovers past the backup as far as the source topic survives, and verifies the result. It writes the new
    manifest to --manifest, and keeps an older one beside it.
    """
    from admin.publishing.recovery.restore import restore

    report = restore(
        options.services(),
        folder,
        manifest_path,
        namespace=new_namespace,
        source_topic=source_topic,
        output_topic=output_topic,
        timeout_s=timeout_s,
    )
    emit(report, output_format)
    if not report.accepted:
        raise click.ClickException(
            f"Restored, but the verifier says {report.verification.status}. `amendsctl verify` gives the next step."
        )
