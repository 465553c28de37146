"""`amendsctl demo`."""

import os
import signal
import sys
from pathlib import Path

import click

from admin.cli import options
from admin.cli.output import emit, wants_table
from admin.cli.serve import check_serving, listeners
from pipeline.plumbing.listeners import Address, url


@click.command("demo")
@options.option(
    "serve", is_flag=True, help="Open the console on a busier ledger, with corrections flowing, until Ctrl-C."
)
@listeners
@options.timeout()
@options.output_format()
def demo_command(
    serve: bool,
    listen: Address | None,
    admin_listen: Address | None,
    timeout_s: float | None,
    output_format: str | None,
) -> None:
    """Show a correction, end to end, on the local stack.

    Each run makes a ledger of its own under AMENDS_HOME, whatever services the environment names. Without --serve it
    writes pipeline.json if there is none. It stops whatever it had to start.
    """
    check_serving(serve, listen, admin_listen)
    signal.signal(signal.SIGHUP, signal.default_int_handler)  # or the servers would be left running
    if serve:
        _serve(listen, admin_listen, timeout_s, output_format)
    else:
        _tell(timeout_s, output_format)


def _tell(timeout_s: float | None, output_format: str | None) -> None:
    from admin.demo.narration import narrate
    from admin.demo.story import tell
    from admin.local import stack
    from admin.local.home import Home
    from pipeline.plumbing.services import DATABASE_URL

    home = Home.from_environment()
    first_commands = [] if stack.status(home).up else ["amendsctl local up"]
    with stack.running(home) as services:
        story = tell(services, home.path / "demos", Path("pipeline.json"), timeout_s)
    if os.environ.get(DATABASE_URL, services.database_url) != services.database_url:
        first_commands.append('eval "$(amendsctl local env)"')
    if wants_table(output_format):
        narrate(story, first_commands)
    else:
        emit(story, output_format)
    sys.exit(not all(step.verification.accepted for step in story.steps))


def _serve(
    listen: Address | None, admin_listen: Address | None, timeout_s: float | None, output_format: str | None
) -> None:
    from admin.demo.depot import Depot
    from admin.demo.narration import invite
    from admin.local import stack
    from admin.local.home import Home
    from admin.serving import server

    home, sockets = Home.from_environment(), server.Listeners.bind(listen, admin_listen)
    with stack.running(home) as services:
        click.echo("Making a ledger of generated keys", err=True)
        depot = Depot(services, home.path / "demos")
        with depot.working(timeout_s) as token:
            opening = {
                "ledger": depot.manifest.rules.ledger,
                "manifest": str(depot.manifest_path),
                "console": f"{url(sockets.admin)}/",
                "api": url(sockets.public),
                "token": token.token,
            }
            if wants_table(output_format):
                invite(**opening)
            else:
                emit(opening, output_format)
            server.Server(services, [depot.manifest_path]).run(sockets, quiet=wants_table(output_format))
