"""`amendsctl init`."""

from pathlib import Path

import click

from admin.cli import options
from admin.cli.output import emit


@click.command("init")
@click.argument("file", type=options.FILE)
@options.option("output", "-o", type=options.FILE, default="ledger.toml", help="Default: ledger.toml.")
@options.option("ledger", metavar="NAME", default="stock", help="Default: stock.")
@options.option("source", metavar="NAME", help="Default: from the file's name.")
@options.option("timezone", metavar="ZONE", help="Where days end, such as Europe/Berlin. Default: UTC.")
@options.option("encoding", metavar="NAME", help="Such as cp1252 or utf-16. Default: utf-8.")
@options.option("delimiter", metavar="CHARACTER", help="Default: comma, semicolon, tab or |, as the header shows.")
@options.option("sheet", metavar="NAME", help="Of a workbook that has several tables.")
@options.option("date-format", metavar="FORMAT", help="Such as %d.%m.%Y, where the file leaves it open.")
@options.option("decimal-mark", type=click.Choice([".", ","]), help="Where the file leaves it open.")
@options.output_format()
def init_command(
    file: Path,
    output: Path,
    ledger: str,
    source: str | None,
    timezone: str | None,
    output_format: str | None,
    **settings: str | None,
) -> None:
    """Write a commented definition from a sample export.

    FILE is CSV, TSV, XLSX, Parquet or flat JSON Lines. Each guess is marked in the definition. Nothing is overwritten,
    and no service is needed.
    """
    import msgspec

    from admin.operations.loading.starter import init
    from schemas.source import Dialect

    try:
        dialect = msgspec.convert({name: value for name, value in settings.items() if value is not None}, Dialect)
    except msgspec.ValidationError as error:
        raise click.UsageError(str(error)) from None
    emit(init(file, output, dialect, ledger, source, timezone), output_format)
