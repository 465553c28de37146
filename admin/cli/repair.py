"""`replay`, `rebuild` and `drop`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from admin.cli import options
from admin.cli.output import emit, fail_unless_accepted

if TYPE_CHECKING:
    from schemas.verification import Acceptance

_POSITION = click.IntRange(0, 2**63 - 1)


@click.command("replay")
@options.manifest()
@options.option("partition", type=click.IntRange(0), metavar="N", required=True, help="The source's partition.")
@options.option("from-offset", type=_POSITION, metavar="OFFSET", required=True, help="The first offset to check.")
@options.option("until-offset", type=_POSITION, metavar="OFFSET", required=True, help="The offset to stop before.")
@options.option("execute", is_flag=True, help="Raise the epoch if all is well, which fences the partition's worker.")
@options.option("quiesce", is_flag=True, help="Your word that workers and loaders have stopped. --execute needs it.")
@options.timeout()
@options.output_format()
def replay_command(
    manifest_path: Path,
    partition: int,
    from_offset: int,
    until_offset: int,
    execute: bool,
    quiesce: bool,
    timeout_s: float | None,
    output_format: str | None,
) -> None:
    """Check records that were already consumed against the stored state.

    It mends nothing, and without --execute it writes nothing. Neither DRY_RUN nor REPLAYED is the verifier's PASS.
    """
    from admin.operations.repair.replay import replay
    from schemas.manifest import Manifest

    if execute and not quiesce:
        raise click.UsageError("--execute needs --quiesce. Stop the workers and loaders first.")
    if from_offset >= until_offset:
        raise click.UsageError("--until-offset must be above --from-offset: the range stops before it.")
    manifest, offsets = Manifest.read(manifest_path), range(from_offset, until_offset)
    report = replay(options.services(), manifest, partition, offsets, execute=execute, timeout_s=timeout_s)
    emit(report, output_format)
    fail_unless_accepted(report)


@click.command("rebuild")
@options.manifest()
@options.option(
    "new-namespace", metavar="NAME", help="The namespace to make. Default: <ledger>-2, <ledger>-3 and so on."
)
@options.option("output-topic", metavar="NAME", help="Its output topic, also new. Default: <namespace>-output.")
@options.option(
    "definition", type=options.FILE, help="Rebuild under its rules. Its sources, reports and checks are for deploy."
)
@options.option("execute", is_flag=True, help="Rebuild. Without this, only validate and scan.")
@options.option("quiesce", is_flag=True, help="Hold loads off, and require that the source doesn't move.")
@options.option("live", is_flag=True, help="In place of --quiesce: let the pipeline and the loaders go on.")
@options.acceptance
@options.timeout()
@options.output_format()
def rebuild_command(
    manifest_path: Path,
    new_namespace: str | None,
    output_topic: str | None,
    definition: Path | None,
    execute: bool,
    quiesce: bool,
    live: bool,
    acceptance: "Acceptance",
    timeout_s: float | None,
    output_format: str | None,
) -> None:
    """Fold the whole source again into a fresh namespace, and verify that.

    It needs only the manifest and the source topic, and never writes to the original. The new manifest and the
    report are kept under artifacts/rebuild/. The exit code is that of verify.

    To rebuild and switch readers over in one step, use `deploy DEFINITION --rebuild`.
    """
    from admin.operations import creation, definitions
    from admin.operations.repair.rebuild import rebuild
    from pipeline.plumbing.broker import Broker
    from schemas.manifest import Manifest

    if quiesce and live:
        raise click.UsageError("Choose one of --quiesce and --live.")
    if execute and not (quiesce or live):
        raise click.UsageError("--execute needs --quiesce, or --live to rebuild while loads go on.")
    services, manifest = options.services(), Manifest.read(manifest_path)
    if new_namespace is None:
        with options.connected() as connection:
            new_namespace = creation.free_namespace(connection, Broker(services), manifest.rules.ledger)
    report = rebuild(
        services,
        manifest,
        new_namespace,
        f"{new_namespace}-output" if output_topic is None else output_topic,
        mode="dry-run" if not execute else "live" if live else "quiesce",
        rules=definitions.read(definition)[0] if definition else None,
        acceptance=acceptance,
        timeout_s=timeout_s,
    )
    emit(report, output_format)
    fail_unless_accepted(report)


@click.command("drop")
@options.manifest()
@options.option("execute", is_flag=True, help="Remove them. Without this, only say what would go.")
@options.timeout()
@options.output_format()
def drop_command(manifest_path: Path, execute: bool, timeout_s: float | None, output_format: str | None) -> None:
    """Remove a namespace and its output topic, never a source topic.

    It refuses a namespace that has a retained generation. The manifest stays, so `rebuild` can still use it.
    """
    from admin.operations.repair.drop import drop
    from schemas.manifest import Manifest

    emit(drop(options.services(), Manifest.read(manifest_path), execute=execute, timeout_s=timeout_s), output_format)
