"""Making a namespace, looking at one, and the schema that holds them."""

from pathlib import Path

import click

from admin.cli import options, summaries
from admin.cli.output import emit


@click.command("create")
@click.argument("definition", type=options.FILE)
@options.manifest("The file to write, which other commands then take.")
@options.option("namespace", metavar="NAME", help="Default: the ledger's name.")
@options.option("source-topic", metavar="NAME", help="Default: <ledger>-source.")
@options.option("output-topic", metavar="NAME", help="Default: <namespace>-output.")
@options.option("adopt", is_flag=True, help="Take topics that exist: a source that is whole, an output that is empty.")
@options.output_format()
def create_command(
    definition: Path,
    manifest_path: Path,
    namespace: str | None,
    source_topic: str | None,
    output_topic: str | None,
    adopt: bool,
    output_format: str | None,
) -> None:
    """Make the topics, the namespace and the manifest for a TOML definition.

    Nothing is overwritten. Next, `refresh` loads the definition's sources and publishes, or `load` takes events.
    """
    from admin.operations.creation import create

    emit(
        create(options.services(), definition, manifest_path, namespace, source_topic, output_topic, adopt),
        output_format,
    )


@click.command("inspect")
@options.manifest()
@options.output_format("html")
def inspect_command(manifest_path: Path, output_format: str | None) -> None:
    """Show frontiers, lag, owners and blocked keys, not verified.

    What can't be read is unknown (null in JSON), and the cause is under `problems`. `--format html` gives the
    console's overview as one file.
    """
    from admin.operations.reading.inspection import inspect
    from schemas.manifest import Manifest

    services, manifest = options.services(), Manifest.read(manifest_path)
    if output_format == "html":
        from admin.serving.condition import conditions
        from admin.serving.console.rendering import saved_overview

        click.echo(saved_overview(*conditions(services, [manifest])).encode())
    else:
        emit(inspect(services, manifest), output_format, summaries.inspection, missing="unknown")


@click.command("migrate")
@options.output_format()
def migrate_command(output_format: str | None) -> None:
    """Install the database schema, or bring it up to this version.

    In an empty database, `create` installs it too.
    """
    from pipeline.plumbing import migrations

    with options.connected() as connection:
        emit({"applied": migrations.migrate(connection)}, output_format)
