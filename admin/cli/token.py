"""`amendsctl token`: who may use the server."""

import click

from admin.cli import options
from admin.cli.output import emit, wants_table
from schemas import duration


@click.group("token")
def token_command() -> None:
    """Make, list and revoke the server's bearer tokens."""


@token_command.command()
@options.option(
    "scope",
    "scopes",
    type=click.Choice(["read", "reload", "posture", "console"]),
    multiple=True,
    required=True,
    help="What it may do. No scope implies another; repeat the option for several.",
)
@options.option(
    "ledger",
    "ledgers",
    multiple=True,
    metavar="NAME",
    help="Only for this ledger; may be repeated. Default: every ledger.",
)
@options.option("name", help="Who or what it is for.")
@options.option(
    "expires-in", "lifetime_s", type=duration.seconds, metavar="DURATION", help="Such as 12h or 90d. Default: never."
)
@options.output_format()
def create(
    scopes: tuple[str, ...],
    ledgers: tuple[str, ...],
    name: str | None,
    lifetime_s: float | None,
    output_format: str | None,
) -> None:
    """Make a token and show it, this once. Only its hash is stored."""
    import msgspec

    from admin.serving import tokens

    with options.connected() as connection:
        made = tokens.create(connection, scopes, ledgers, name, lifetime_s)
    if wants_table(output_format):
        # On a line of its own, since a table would fold it.
        facts = msgspec.structs.asdict(made) | {"ledgers": made.ledgers or "all"}
        del facts["token"], facts["revoked_at"]
        emit(facts, output_format)
        click.echo(f"\nThe token, which won't be shown again:\n\n{made.token}")
    else:
        emit(made, output_format)


@token_command.command("list")
@options.output_format()
def list_(output_format: str | None) -> None:
    """Show every token, without its secret. One that names no ledgers is good for all."""
    from admin.serving import tokens

    with options.connected() as connection:
        emit({"tokens": tokens.listing(connection)}, output_format)


@token_command.command()
@click.argument("token_id", metavar="ID")
@options.output_format()
def revoke(token_id: str, output_format: str | None) -> None:
    """End a token at once, on every server and in every browser."""
    from admin.serving import tokens

    with options.connected() as connection:
        emit(tokens.revoke(connection, token_id), output_format)
