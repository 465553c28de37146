"""The daemons, and `run`, which supervises them."""

import sys
from functools import partial
from pathlib import Path

import click

from admin.cli import options
from admin.cli.output import emit
from admin.cli.serve import address, check_serving, listeners
from pipeline.plumbing.listeners import Address


@click.command("run")
@options.manifest()
@options.option(
    "workers",
    type=click.IntRange(1),
    help="How many workers, and as many views. Default: one for each core, up to 4 and to the number of partitions.",
)
@options.option("until-drained", is_flag=True, help="Exit 0 once the view reflects the source's end.")
@options.option("serve", is_flag=True, help="Also do what `amendsctl serve` does.")
@listeners
@options.option("parent", type=int, hidden=True)
@options.timeout("With --until-drained: give up after this long. Default: after 30s without progress.")
@options.output_format()
def run_command(
    manifest_path: Path,
    workers: int | None,
    until_drained: bool,
    serve: bool,
    listen: Address | None,
    admin_listen: Address | None,
    parent: int | None,
    timeout_s: float | None,
    output_format: str | None,
) -> None:
    """Run the pipeline, which keeps the live view up to date, until stopped.

    It supervises workers, a relay and views, and starts a killed one again. It follows a manifest that is replaced.
    Ctrl-C or SIGTERM ends it.
    """
    import logging

    from admin.operations.running.supervisor import Supervisor

    if timeout_s is not None and not until_drained:
        raise click.UsageError("--timeout needs --until-drained.")
    if serve and until_drained:
        raise click.UsageError("--serve runs until SIGTERM, so it can't go with --until-drained.")
    check_serving(serve, listen, admin_listen)
    services, beside = options.services(), None
    if until_drained and sys.stderr.isatty():
        logging.disable(logging.INFO)  # someone is waiting for the result, not reading a log
    supervisor = Supervisor(services, manifest_path, workers, parent)
    if serve:
        from admin.serving import server

        # Bound here, so that connections wait in the queue while the server is started again.
        beside = partial(server.serve, services, [manifest_path], server.Listeners.bind(listen, admin_listen))
    supervisor.run(until_drained=until_drained, timeout_s=timeout_s, beside=beside)
    emit(
        {"namespace": supervisor.manifest.namespace, "status": "DRAINED" if until_drained else "STOPPED"}, output_format
    )


def _daemon(role: str, summary: str) -> click.Command:
    @click.command(role, help=f"{summary}\n\nAny number may run, on any hosts. Outages are retried; SIGTERM ends it.")
    @options.manifest()
    @address("metrics-listen", "Answer /metrics and /healthz here, without a token. Default: nowhere.")
    def command(manifest_path: Path, metrics_listen: Address | None) -> None:
        from admin.operations.running.supervisor import ROLES
        from pipeline.daemons.lifecycle import Daemon
        from schemas.manifest import Manifest

        daemon = Daemon(role, options.services(), Manifest.read(manifest_path))
        if metrics_listen:
            from pipeline.daemons.monitoring import monitor

            monitor(daemon, metrics_listen.bind("--metrics-listen"))
        daemon.run(ROLES[role])

    return command


worker_command = _daemon("worker", "Fold source records into state and the outbox.")
relay_command = _daemon("relay", "Publish the outbox to the output topic.")
view_command = _daemon("view", "Apply the output topic to the live balances.")
