"""`amendsctl local`: the stack under AMENDS_HOME."""

import click

from admin.cli import options
from admin.cli.output import emit

timeout = options.timeout("Wait this long for each server, such as 30s or 5m. Default: 2m.")


@click.group("local")
def local_command() -> None:
    """Run a real PostgreSQL and a real Kafka on loopback.

    Their data and passwords are kept under AMENDS_HOME. Other commands use them unless AMENDS_DATABASE_URL and
    AMENDS_BROKERS are set.
    """


@local_command.command()
@timeout
@options.output_format()
def up(timeout_s: float | None, output_format: str | None) -> None:
    """Start whichever server isn't running.

    The first run fetches what the machine lacks.
    """
    from admin.local import stack
    from admin.local.home import Home

    home = Home.from_environment()
    stack.up(home, timeout_s or stack.TIMEOUT_S)
    emit(stack.status(home), output_format)


@local_command.command()
@timeout
@options.output_format()
def down(timeout_s: float | None, output_format: str | None) -> None:
    """Stop both servers and keep their data."""
    from admin.local import stack
    from admin.local.home import Home

    home = Home.from_environment()
    stack.down(home, timeout_s or stack.TIMEOUT_S)
    emit(stack.status(home), output_format)


@local_command.command()
@options.output_format()
def status(output_format: str | None) -> None:
    """Show each server's pid, port, data folder and log."""
    from admin.local import stack
    from admin.local.home import Home

    emit(stack.status(Home.from_environment()), output_format)


@local_command.command()
def env() -> None:
    """Print `export` lines that name the stack, password included.

    Use them with: eval "$(amendsctl local env)"
    """
    import shlex

    from admin.local.home import Home

    for name, value in Home.from_environment().services().environment().items():
        click.echo(f"export {name}={shlex.quote(value)}")
