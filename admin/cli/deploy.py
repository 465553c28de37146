"""`amendsctl deploy`."""

from pathlib import Path

import click

from admin.cli import options, summaries
from admin.cli.output import emit


@click.command("deploy")
@click.argument("what", metavar="DEFINITION|LEDGER")
@options.option(
    "to", "number", type=click.IntRange(1, 10**9), metavar="N", help="With a LEDGER: activate its earlier deployment N."
)
@options.allow_contract_change()
@options.option("rebuild", is_flag=True, help="For changed rules: rebuild live, cut over and replace the manifest.")
@options.manifest()
@options.option(
    "new-namespace", "namespace", metavar="NAME", help="With --rebuild. Default: <ledger>-2, <ledger>-3 and so on."
)
@options.option("output-topic", metavar="NAME", help="With --rebuild. Default: <namespace>-output.")
@options.option("reopen", is_flag=True, help="With --rebuild: accept a change to closed days, on record.")
@options.timeout()
@options.output_format()
def deploy_command(
    what: str,
    number: int | None,
    allowed: tuple[str, ...],
    rebuild: bool,
    manifest_path: Path,
    namespace: str | None,
    output_topic: str | None,
    reopen: bool,
    timeout_s: float | None,
    output_format: str | None,
) -> None:
    """Activate a definition's sources, reports and checks, or earlier ones.

    An edit to the TOML file takes effect only through this. It computes nothing: reports follow at the next publish.
    Changed rules, such as a threshold or an opening, need --rebuild.
    """
    from admin.publishing import deploy
    from pipeline.plumbing.patience import Patience

    if rebuild and number:
        raise click.UsageError("--rebuild takes a definition, and --to a ledger. To undo a cutover, use `rollback`.")
    if not rebuild and (namespace or output_topic or reopen):
        raise click.UsageError("--new-namespace, --output-topic and --reopen need --rebuild.")
    if not (number or Path(what).suffix or Path(what).exists()):
        raise click.UsageError(f"There is no file {what}. Name a definition, or a ledger together with --to N.")
    if number:
        done = deploy.redeploy(options.services(), what, number, manifest_path, allowed, Patience(timeout_s))
    elif rebuild:
        done = deploy.deploy_by_rebuild(
            options.services(),
            Path(what),
            manifest_path,
            namespace=namespace,
            output_topic=output_topic,
            allowed=allowed,
            reopen=reopen,
            timeout_s=timeout_s,
        )
    else:
        done = deploy.deploy(options.services(), Path(what), manifest_path, allowed, Patience(timeout_s))
    emit(done, output_format, summaries.deployment)
