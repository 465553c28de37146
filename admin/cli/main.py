"""The `amendsctl` entry point: which module holds each command, and how failures end."""

import os
import signal
from contextlib import suppress
from importlib import import_module
from typing import Any

import click

from schemas.errors import AmendsError

# Section of the help text -> command -> module of admin.cli. `export` is the function `export_command`.
COMMANDS = {
    "Start": {"demo": "demo", "local": "local", "init": "init", "create": "namespaces", "load": "loading"},
    "Run": {"run": "daemons", "worker": "daemons", "relay": "daemons", "view": "daemons", "inspect": "namespaces"},
    "Read": {"export": "export", "balance": "balance", "explain": "balance"},
    "Check": {"verify": "verify", "rejects": "rejects", "drill": "drill"},
    "Publish": {
        **dict.fromkeys(["publish", "refresh", "assets", "diff", "rollback", "unpublish", "grant"], "publishing"),
        "deploy": "deploy",
    },
    "Repair": {"replay": "repair", "rebuild": "repair", "drop": "repair", "migrate": "namespaces"},
    "Recover": {"backup": "recovery", "restore": "recovery"},
    "Serve": {"serve": "serve", "token": "token"},
}

# What people try first, because other tools call it that.
_INSTEAD = {
    "status": "`inspect` for the pipeline, `assets` for what is published, or `local status` for the local stack",
    **dict.fromkeys(["up", "start"], "`local up` for PostgreSQL and Kafka, or `run` for the pipeline"),
    **dict.fromkeys(["down", "stop"], "`local down`. Ctrl-C or SIGTERM ends `run` and `serve`"),
    **dict.fromkeys(["history", "log"], "`assets LEDGER`"),
    **dict.fromkeys(["list", "ls"], "`assets`"),
    "import": "`init` for a new export, then `load` or `refresh`",
    "help": "`amendsctl --help`, or `amendsctl COMMAND --help`",
}


class Amendsctl(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for section in COMMANDS.values() for name in section]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for section in COMMANDS.values():
            if cmd_name in section:
                command: click.Command = getattr(import_module(f"admin.cli.{section[cmd_name]}"), f"{cmd_name}_command")
                return command
        if cmd_name in _INSTEAD:
            ctx.fail(f"No such command {cmd_name!r}. Use {_INSTEAD[cmd_name]}.")
        return None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in COMMANDS.items():
            commands = {name: self.get_command(ctx, name) for name in names}
            with formatter.section(title):
                formatter.write_dl([(f"{name:9}", c.get_short_help_str(90)) for name, c in commands.items() if c])

    def invoke(self, ctx: click.Context) -> Any:
        # As with Ctrl-C, half-written files are then removed and reports written. Only a main thread may ask for it.
        with suppress(ValueError):
            signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when a reader such as `head` has seen enough
        except (AmendsError, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=Amendsctl, context_settings={"help_option_names": ["-h", "-help", "--help"], "max_content_width": 110})
@click.version_option(None, "--version", "-version", package_name="amends", prog_name="amendsctl")
def main() -> None:
    """Keep daily balances and low-stock alerts right under corrections, and prove it from the log.

    \b
    From an export to served balances:
      amendsctl local up
      amendsctl init FILE
      amendsctl create ledger.toml
      amendsctl refresh
      amendsctl serve

    AMENDS_DATABASE_URL and AMENDS_BROKERS name the services, and AMENDS_KAFKA_CONFIG a file of librdkafka
    properties. With none of them set, commands use the local stack under AMENDS_HOME.

    Every long option takes one dash or two.
    """
    # NumPy would start a thread for each core, for linear algebra that nothing here uses, and before a fork.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
