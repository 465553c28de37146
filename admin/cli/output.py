"""Results on standard output: tables for people, one JSON document for programs."""

import sys
from collections.abc import Callable
from typing import Any, Protocol

import click
import msgspec

from schemas.text import printable

Document = dict[str, Any]


class Verdict(Protocol):
    @property
    def status(self) -> str: ...
    @property
    def accepted(self) -> bool: ...
    @property
    def problems(self) -> list[str]: ...


def emit(
    result: object, output_format: str | None, summary: Callable[[Document], Document] = dict, missing: str = ""
) -> None:
    """Print a result: anything that msgspec encodes as a JSON object.

    People get its `summary`, without nulls and empty lists unless `missing` gives a word for null.
    """
    document = msgspec.json.encode(result, enc_hook=str)
    if wants_table(output_format):
        from admin.cli.terminal import show

        show(summary(msgspec.json.decode(document)), missing)
    else:
        sys.stdout.buffer.write(msgspec.json.format(document) + b"\n")
    sys.stdout.flush()


def wants_table(output_format: str | None) -> bool:
    return output_format == "table" or (output_format is None and sys.stdout.isatty())


def fail_unless_accepted(report: Verdict) -> None:
    if not report.accepted:
        click.echo(f"{report.status}: {printable(' '.join(report.problems))}", err=True)
        sys.exit(1)
