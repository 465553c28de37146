"""Making generations, looking at them, and going back to one."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec
from click.core import ParameterSource

from admin.cli import options, summaries
from admin.cli.loading import note_undeployed
from admin.cli.output import emit
from schemas.text import printable

if TYPE_CHECKING:
    from pipeline.plumbing.database import Connection
    from schemas.generation import Attempt

_names_the_ledger = options.manifest("Names the ledger where LEDGER is left out.")


def _ledger_at_hand(connection: "Connection", manifest_path: Path) -> str:
    """The manifest's, or without a manifest the only one."""
    from admin.publishing import generations
    from schemas.manifest import Manifest

    named = click.get_current_context().get_parameter_source("manifest_path") != ParameterSource.DEFAULT
    if named or manifest_path.exists():
        return Manifest.read(manifest_path).rules.ledger
    if len(known := generations.ledgers(connection)) != 1:
        raise click.UsageError(f"Name a ledger, or a manifest. This database has {', '.join(known) or 'none'}.")
    return known[0]


def _kept_name(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    if name is not None and (name.isdecimal() or not re.fullmatch(r"\w[\w .-]{0,62}", name)):
        raise click.BadParameter("use up to 63 letters, digits, spaces, ., - and _, and not digits alone, as IDs are.")
    return name


@click.command("publish")
@options.manifest(multiple=True)
@options.option("keep", metavar="NAME", callback=_kept_name, help="Exempt the generation from retention.")
@options.option("release", metavar="NAME", callback=_kept_name, help="End the exemption of that name.")
@options.option("reopen", is_flag=True, help="Accept a change to closed days, on record.")
@options.option("cutover", is_flag=True, help="Switch readers over to this manifest's namespace.")
@options.allow_contract_change()
@options.timeout()
@options.output_format()
def publish_command(
    manifest_paths: tuple[Path, ...], timeout_s: float | None, output_format: str | None, **choices: Any
) -> None:
    """Copy the view, have it verified and checked, and make it `latest`.

    It waits for the view to catch up, so after a load it needs `run`; `refresh` does without. Several manifests move
    together or not at all. With nothing changed, only the age is renewed.
    """
    from admin.operations.meters import meter
    from admin.publishing.attempts import cause
    from admin.publishing.publication import Request, publish
    from pipeline.plumbing.patience import Patience
    from schemas.manifest import Manifest

    manifests = [Manifest.read(path) for path in manifest_paths]
    with meter("Publishing"):
        attempts = publish(options.services(), manifests, Request(**choices), Patience(timeout_s))
    _conclude(attempts, {}, cause(attempts), output_format)


@click.command("refresh")
@options.manifest(multiple=True)
@options.option("source", "sources", multiple=True, metavar="NAME", help="Load only this source. Default: all.")
@options.option("allow-shrink", is_flag=True, help="Load a snapshot that is empty or cancels much.")
@options.timeout()
@options.output_format()
def refresh_command(
    manifest_paths: tuple[Path, ...],
    sources: tuple[str, ...],
    allow_shrink: bool,
    timeout_s: float | None,
    output_format: str | None,
) -> None:
    """Load the sources and publish: all that a cron job needs.

    It runs the pipeline meanwhile if nothing else does. A ledger that was rolled back is loaded but not published.
    It won't undo a load with an older file: `load --source NAME` does that.
    """
    from admin.operations.meters import meter
    from admin.publishing.refresh import refresh
    from schemas.manifest import Manifest

    manifests = [Manifest.read(path) for path in manifest_paths]
    for manifest, path in zip(manifests, manifest_paths, strict=True):
        note_undeployed(manifest, path)
    with meter("Refreshing"):
        done = refresh(options.services(), manifests, sources or None, allow_shrink=allow_shrink, timeout_s=timeout_s)
    counts = ("new", "amended", "cancelled", "unchanged", "skipped", "notes")
    rows = [
        {"ledger": each.ledger, "source": each.source, "status": each.status}
        | {name: getattr(each.report, name, None) for name in counts}
        | {"message": each.message}
        for each in done.sources
    ]
    _conclude(done.attempts, {"sources": rows}, done.message, output_format)


def _conclude(
    attempts: Sequence["Attempt"], more: dict[str, Any], cause: str | None, output_format: str | None
) -> None:
    """The JSON has the attempt that decided the outcome at its top, and every ledger's under `attempts`."""
    order = ("failed", "failed_by_check", "published", "unchanged", "held", "blocked")
    decisive = min(attempts, key=lambda attempt: order.index(attempt.status))
    emit(msgspec.structs.asdict(decisive) | more | {"attempts": attempts}, output_format, summaries.publication)
    for attempt in attempts:
        if attempt.status == "held":
            click.echo(attempt.message, err=True)
        for check in attempt.checks:
            if check.status == "warned":
                click.echo(f"Warning: {check.name} on {attempt.ledger}/{check.asset}: {check.message}.", err=True)
    if cause:
        raise click.ClickException("\n".join(map(printable, cause.splitlines())))


@click.command("assets")
@click.argument("name", required=False, metavar="[LEDGER[/ASSET]]")
@options.limit(20, "Entries in each list.")
@options.output_format()
def assets_command(name: str | None, limit: int, output_format: str | None) -> None:
    """Show each asset's generation, and whether it is stale or quarantined.

    With a name, also the generations, the attempts, the failed check with sample rows, and the history.
    """
    from admin.publishing import assets
    from pipeline.plumbing import database

    with options.connected() as connection, database.snapshot(connection):
        if name is None:
            found: object = {"assets": assets.overview(connection)}
        else:
            ledger, _, asset = name.partition("/")
            found = assets.details(connection, ledger, asset or None, limit)
    emit(found, output_format, summaries.assets)


@click.command("diff")
@click.argument("words", nargs=-1, metavar="[LEDGER] [FROM TO]")
@_names_the_ledger
@options.limit(1000, "Days listed; 0 is all.", least=0)
@options.output_format()
def diff_command(words: tuple[str, ...], manifest_path: Path, limit: int, output_format: str | None) -> None:
    """Show the closes and alerts that differ between two retained generations.

    FROM and TO are IDs or kept names. By default it shows what the last publish changed or, after a failed check or a
    rollback, what readers are being spared.
    """
    from admin.publishing.diff import diff
    from admin.publishing.generations import ledgers
    from pipeline.plumbing import database

    ledger, ends = (words[0], words[1:]) if len(words) % 2 else (None, words)
    with options.connected() as connection, database.snapshot(connection):
        if len(ends) > 2 or (ends and ledger is None and ends[0] in ledgers(connection)):
            raise click.UsageError("Name two generations, FROM and TO, or none.")
        first, second = ends or (None, None)
        ledger = _ledger_at_hand(connection, manifest_path) if ledger is None else ledger
        found = diff(connection, ledger, first, second, limit or None)
    emit(found, output_format)
    if len(found.differences) < found.counts.differences:
        click.echo(f"Listed {limit:,} of {found.counts.differences:,} differences. --limit 0 lists all.", err=True)


@click.command("rollback")
@click.argument("ledger", required=False)
@_names_the_ledger
@options.option("to", metavar="ID", help="A generation's ID or kept name. Default: the newest earlier good one.")
@options.timeout()
@options.output_format()
def rollback_command(
    ledger: str | None, manifest_path: Path, to: str | None, timeout_s: float | None, output_format: str | None
) -> None:
    """Point `latest` at an earlier generation, after checking its digest.

    Refreshes then leave `latest` alone until someone runs `publish`.
    """
    from admin.publishing.rollback import rollback

    with options.connected() as connection:
        ledger = _ledger_at_hand(connection, manifest_path) if ledger is None else ledger
        emit(rollback(connection, ledger, to, timeout_s), output_format)


@click.command("unpublish")
@click.argument("ledger")
@options.option("execute", is_flag=True, help="Do it. Without this, it only lists what would go.")
@options.timeout()
@options.output_format()
def unpublish_command(ledger: str, execute: bool, timeout_s: float | None, output_format: str | None) -> None:
    """Remove all of a ledger's generations, so that its namespace can be dropped.

    Kept ones go too, for good, and readers get no more rows. The history stays.
    """
    from admin.publishing.unpublish import unpublish

    with options.connected() as connection:
        emit(unpublish(connection, ledger, execute=execute, timeout_s=timeout_s), output_format)


@click.command("grant")
@click.argument("role")
@options.option("revoke", is_flag=True, help="Take the rights back.")
@options.output_format()
def grant_command(role: str, revoke: bool, output_format: str | None) -> None:
    """Let a database role read the published views, and nothing else.

    It can read the views of later reports too.
    """
    from admin.operations import report_views
    from pipeline.plumbing import database

    with options.connected() as connection, database.transaction(connection, "Run the command again."):
        views = report_views.grant(connection, role, revoke=revoke)
    emit({"role": role, "revoked" if revoke else "granted": views}, output_format)
