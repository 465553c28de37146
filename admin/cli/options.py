"""Options that commands share. Every long option takes one dash or two."""

import copy
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from schemas import duration

if TYPE_CHECKING:
    from pipeline.plumbing.database import Connection
    from pipeline.plumbing.services import Services

F = TypeVar("F", bound=Callable[..., Any])

FILE = click.Path(dir_okay=False, path_type=Path)


class _Option(click.Option):
    """Its help shows the spelling with two dashes alone, and no bounds."""

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        shown = copy.copy(self)
        shown.opts = [name for name in self.opts if f"-{name}" not in self.opts]
        if isinstance(self.type, click.IntRange):
            shown.type, shown.metavar = click.INT, self.metavar or "N"
        return click.Option.get_help_record(shown, ctx)


def option(name: str, *declarations: str, **settings: Any) -> Callable[[F], F]:
    """`option("dry-run")` declares both `--dry-run` and `-dry-run`."""
    return click.option(f"--{name}", f"-{name}", *declarations, cls=_Option, **settings)


def manifest(meaning: str = "The file that `create` wrote.", *, multiple: bool = False) -> Callable[[F], F]:
    """Passes `manifest_path`, or `manifest_paths` where the option may be repeated."""
    return option(
        "manifest",
        "manifest_paths" if multiple else "manifest_path",
        type=FILE,
        multiple=multiple,
        envvar="AMENDS_MANIFEST",
        default=["pipeline.json"] if multiple else "pipeline.json",
        help=f"{meaning}{' May be repeated.' * multiple} Default: $AMENDS_MANIFEST, then pipeline.json.",
    )


def output_format(*extra: str) -> Callable[[F], F]:
    """Passes `output_format`, which is None unless the user chose one."""
    return option(
        "format",
        "output_format",
        type=click.Choice(["table", "json", *extra]),
        help="Default: a table on a terminal, JSON otherwise.",
    )


def timeout(
    meaning: str = "Give up after this long, such as 30s or 5m. Default: after 30s without progress.",
) -> Callable[[F], F]:
    """Passes `timeout_s`, which is None unless the user chose one."""
    return option("timeout", "timeout_s", type=duration.seconds, metavar="DURATION", help=meaning)


def limit(default: int, meaning: str, *, least: int = 1) -> Callable[[F], F]:
    return option("limit", type=click.IntRange(least, 10**9), default=default, help=f"{meaning} Default: {default}.")


def allow_contract_change() -> Callable[[F], F]:
    """Passes `allowed`."""
    return option(
        "allow-contract-change",
        "allowed",
        multiple=True,
        metavar="LEDGER/ASSET",
        help="Let a strict ledger change this asset's columns, or the scale or time zone of balances.",
    )


def acceptance(command: Callable[..., None]) -> Callable[..., None]:
    """Passes `acceptance`: which of the verifier's results exit 0."""

    @option(
        "accept-acknowledged", is_flag=True, help="Exit 0 on PASS_WITH_EXCLUSIONS if every exclusion is acknowledged."
    )
    @option(
        "expected-diagnostics",
        type=FILE,
        help="Exit 0 only if the boundary, the rejects and the conflicts are exactly those of this JSON fixture.",
    )
    @functools.wraps(command)
    def with_acceptance(
        *arguments: Any, accept_acknowledged: bool, expected_diagnostics: Path | None, **rest: Any
    ) -> None:
        from schemas.verification import Acceptance, Diagnostics

        fixture = Diagnostics.read(expected_diagnostics) if expected_diagnostics else None
        command(*arguments, acceptance=Acceptance(accept_acknowledged, fixture), **rest)

    return with_acceptance


def day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a day such as 2026-01-31") from None


def services() -> "Services":
    """The services that the environment names, or else the local stack."""
    from pipeline.plumbing.services import Services

    def local_stack() -> Services:
        from admin.local.home import Home

        return Home.from_environment().services()

    return Services.from_environment(local_stack)


@contextmanager
def connected() -> Iterator["Connection"]:
    from pipeline.plumbing import database

    with database.connect(services()) as connection:
        yield connection
