"""`balance` and `explain`. Scripts call them in loops, so they import neither the Kafka client nor Polars."""

from datetime import date, datetime
from pathlib import Path

import click

from admin.cli import options, summaries
from admin.cli.output import emit
from schemas.errors import AmendsError

_NO_MOVEMENT = (
    "That is the opening: the view has no movement behind it. Keys are exact text, so check case and leading zeros. "
    "`amendsctl inspect` shows whether the view lags."
)


def _time(text: str) -> datetime:
    from schemas import rfc3339
    from schemas.instants import to_datetime

    try:
        return to_datetime(rfc3339.parse_one(text))
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not a time with an offset, such as 2026-01-31T18:00:00Z") from None


@click.command()
@options.manifest()
@click.argument("item")
@click.argument("location")
@options.option("on", type=options.day, metavar="DAY", help="The close of this day. Default: after every movement.")
@options.option(
    "known-at", type=_time, metavar="TIME", help="From the events that had arrived by then, as in 2026-01-31T18:00:00Z."
)
@options.output_format()
def balance_command(
    manifest_path: Path, item: str, location: str, on: date | None, known_at: datetime | None, output_format: str | None
) -> None:
    """Show a key's carried-forward close, as known now or at an earlier time.

    It reads the live view, which is not verified.
    """
    from admin.operations.reading.balance import balance
    from schemas.manifest import Manifest

    manifest = Manifest.read(manifest_path)
    with options.connected() as connection:
        result = balance(connection, manifest, item, location, on, known_at)
    emit(result, output_format)
    if not (result.carried_from or result.reason or on or known_at):
        click.echo(_NO_MOVEMENT, err=True)
    _refuse_if_blocked(result.reason)


@click.command()
@options.manifest()
@click.argument("item")
@click.argument("location")
@click.argument("day", type=options.day)
@options.limit(1000, "List this many of the latest revisions.")
@options.output_format()
def explain_command(
    manifest_path: Path, item: str, location: str, day: date, limit: int, output_format: str | None
) -> None:
    """Show how a day's close came about, and each revision that changed it.

    DAY is written as 2026-01-31. It reads the live view, which is not verified.
    """
    from admin.operations.reading.explanation import explain
    from schemas.manifest import Manifest

    manifest = Manifest.read(manifest_path)
    with options.connected() as connection:
        result = explain(connection, manifest, item, location, day, limit)
    emit(result, output_format, summaries.explanation)
    if not (result.revisions_in_all or result.reason):
        click.echo(_NO_MOVEMENT, err=True)
    _refuse_if_blocked(result.reason)


def _refuse_if_blocked(reason: str | None) -> None:
    if reason:
        raise AmendsError(
            f"The key is blocked ({reason}), so it has no close. A higher revision of the movement at fault mends that."
        )
