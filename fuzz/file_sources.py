"""Fuzz the file sources: any file is either refused with a message, or gives events that the ledger accepts.

    pip install -e '.[dev,fuzz]'
    python fuzz/file_sources.py CORPUS_FOLDER -max_total_time=600

An input's first byte picks the format, its second the source's settings, and the rest is the file. For a workbook, the
rest is the XML of its sheet, since damage to a zip archive rarely gets past its checksums.
"""

import io
import sys
import tempfile
import zipfile
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path
from unittest.mock import patch

import atheris
import msgspec
import polars as pl
import xlsxwriter

from schemas.decoding import Decoder
from schemas.rules import Rules, Terms
from schemas.source import Dialect, Source

with atheris.instrument_imports(include=["pipeline.sources"]):
    from pipeline.sources import delimited, guessing, keys_file, loading, records, tables
    from pipeline.sources.files import File
    from pipeline.sources.refusals import Refused

SHEET = "xl/worksheets/sheet1.xml"
SUFFIXES = [".csv", ".csv", ".csv", ".jsonl", ".xlsx", ".parquet"]
RULES = Rules("fuzz", date(1990, 1, 1), "Europe/Berlin", 2, 1, Terms(0, None), {})
COLUMNS = {"item": "item", "location": "location", "valid_time": "at", "qty": "qty"}
SETTINGS = [
    {"columns": COLUMNS},
    {"columns": COLUMNS | {"txn_id": ["id", "rev"]}, "skip_if_empty": ["qty"]},
    {"columns": COLUMNS | {"txn_id": "id", "revision": "rev", "kind": "kind"}, "mode": "append"},
    {"columns": COLUMNS, "sign": {"column": "kind", "values": {"NEW": -1, "AMEND": 1, "CANCEL": 0}}},
    {"columns": COLUMNS, "date_format": "%d.%m.%Y %H:%M", "decimal_mark": ",", "encoding": "cp1252"},
]
SOURCES = [msgspec.convert({"name": "s", "path": "-", "mode": "snapshot"} | each, Source) for each in SETTINGS]
KEYS = bytes([0, len(SOURCES)]) + b"item;location;opening;threshold\n0017;A;1,5;\nB;A;;-2\n"
ROWS = [
    ["id", "rev", "kind", "item", "location", "at", "qty"],
    ["1", "1", "NEW", "0017", "A", "2026-03-29 02:30:00", "1.5"],
    ["2", "1", "NEW", "17", "A", "25.10.2026 02:30", "(1,234.50)"],
    ["2", "2", "AMEND", "Bolt, 5\"", "A", "Jan 5, 2026 3:04 PM", "1e2"],
    ["3", "1", "CANCEL", "Öl", "B", "2026-01-02T03:04:05.678+01:00", "7-"],
    ["4", "1", "NEW", "x", "B", "13/1/26", "0"],
]  # fmt: skip


def workbook() -> dict[str, bytes]:
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"default_date_format": "yyyy-mm-dd"}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([*ROWS, [5, 1, "NEW", 17, True, datetime(2026, 1, 5, 9), 0.25]]):  # noqa: DTZ001
            sheet.write_row(number, 0, row)
    with zipfile.ZipFile(buffer) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


WORKBOOK = workbook()
FOLDER = tempfile.TemporaryDirectory()


def seeds() -> list[bytes]:
    table, parquet = pl.DataFrame(ROWS[1:], ROWS[0], orient="row"), io.BytesIO()
    table.write_parquet(parquet, compression="uncompressed")
    texts = [table.write_csv(), "Title\n\n" + table.write_csv(separator=";"), table.write_csv(quote_style="always")]
    files = [*(text.encode() for text in [*texts, table.write_ndjson()]), WORKBOOK[SHEET], parquet.getvalue()]
    whole = [bytes([kind, choice]) + file for kind, file in enumerate(files) for choice in range(len(SOURCES) + 2)]
    # In a file of one row, a mutation is likelier to land in a cell than to break the table.
    single = [table[number].write_csv().encode() for number in range(len(table))]
    return [*whole, *(bytes([0, choice]) + file for choice, file in enumerate(single)), KEYS]


def events(source: Source, path: Path) -> list[tuple[bytes, bytes]] | None:
    try:
        batches = records.by_partition(loading.rehearse(RULES, source, path), RULES)
        return sorted((record["value"], record["key"]) for _, batch in batches for record in batch)
    except Refused:
        return None


def check(data: bytes) -> None:
    if len(data) < 2:
        return
    path = Path(FOLDER.name, "file" + SUFFIXES[data[0] % len(SUFFIXES)])
    if path.suffix == ".xlsx":
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in (WORKBOOK | {SHEET: data[2:]}).items():
                archive.writestr(name, content)
    else:
        path.write_bytes(data[2:])

    choice = data[1] % (len(SOURCES) + 2)
    if choice >= len(SOURCES):
        with suppress(Refused):
            if choice == len(SOURCES):
                keys_file.read(path, RULES.scale)
            else:
                guessing.guess(File(path, Dialect()), Dialect(), date(2026, 12, 31))
        return
    found = events(SOURCES[choice], path)
    for value, key in found or ():
        if list(Decoder(RULES).values([value])[0].keys) != [key.decode()]:
            raise AssertionError(f"{value!r} has the record key {key!r}")
    if path.suffix == ".csv" and found:
        # So small a file is otherwise read by the csv module alone, and never by Polars.
        with patch.object(tables, "HEAD_ROWS", 2), patch.object(delimited, "CHUNK_CHARACTERS", 64):
            in_chunks = events(SOURCES[choice], path)
        if in_chunks not in (found, None):
            raise AssertionError(f"the two readers disagree: {found} and {in_chunks}")


if __name__ == "__main__":
    corpus = Path(sys.argv[1])
    if not corpus.is_file():
        corpus.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds()):
            (corpus / f"seed-{number}").write_bytes(seed)
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
