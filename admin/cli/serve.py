"""`amendsctl serve`, and the options that name listeners."""

import sys
from collections.abc import Callable
from pathlib import Path

import click

from admin.cli import options
from pipeline.plumbing.listeners import Address, url


def address(name: str, help: str) -> Callable[[options.F], options.F]:
    """Passes an Address, or None unless the user chose one."""
    return options.option(name, type=Address.parse, metavar="HOST:PORT", help=help)


def listeners(command: options.F) -> options.F:
    """Passes `listen` and `admin_listen`."""
    public = address("listen", "For the read API. Default: 127.0.0.1:8080.")
    admin = address("admin-listen", "For the console, reloads, the posture and metrics. Default: 127.0.0.1:8081.")
    return public(admin(command))


def check_serving(serve: bool, listen: Address | None, admin_listen: Address | None) -> None:
    if (listen or admin_listen) and not serve:
        raise click.UsageError("--listen and --admin-listen need --serve.")


@click.command("serve")
@options.manifest(multiple=True)
@listeners
def serve_command(manifest_paths: tuple[Path, ...], listen: Address | None, admin_listen: Address | None) -> None:
    """Serve the read API and the console, and refresh on schedule, until stopped.

    Requests need a token: `amendsctl token create --scope read --scope console` makes one for both. Port 0 takes any
    free one, and the log says which.
    """
    from admin.serving.server import Listeners, serve

    services, sockets = options.services(), Listeners.bind(listen, admin_listen)
    if sys.stderr.isatty():
        click.echo(
            f"Console   {url(sockets.admin)}/\nRead API  {url(sockets.public)}/openapi.json lists its routes\n"
            "Token     amendsctl token create --scope read --scope console\n",
            err=True,
        )
    serve(services, manifest_paths, sockets)
