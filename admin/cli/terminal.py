"""A JSON result as people read it: the status first, then facts, then tables. No number or date is broken."""

import re
import textwrap
from collections.abc import Iterator
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from schemas.text import printable

_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d)T(\d\d:\d\d:\d\d)(?:\.\d+)?(Z|[+-]\d\d:\d\d)")
_GAP = 2
_BREAKABLE = 24  # a longer word, such as a digest, may be broken


def show(document: dict[str, Any], missing: str) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    facts, tables = {}, {}
    for name, value in sorted(_flatten(document), key=lambda fact: fact[0] != "status"):
        if isinstance(value, list) and value and all(isinstance(row, dict) for row in value):
            tables[name] = value
        elif name != "format" and (missing or value not in (None, [], {})):
            facts[name] = _cell(value, missing or "-")
    _print_facts(console, facts)
    for number, (name, rows) in enumerate(tables.items()):
        names = list(dict.fromkeys(column for row in rows for column in row))
        columns = {_label(column): [_cell(row.get(column), missing or "-") for row in rows] for column in names}
        console.print(f"\n{name}" if facts or number else name, style="bold")
        _print_rows(console, columns)


def _print_facts(console: Console, facts: dict[str, str]) -> None:
    """A path or a digest runs past the edge, so that it can be copied in one piece."""
    indent = max(map(cell_len, facts), default=0) + _GAP
    wrapper = textwrap.TextWrapper(max(console.width - indent, 1), break_long_words=False, break_on_hyphens=False)
    for name, text in facts.items():
        lines = [part for line in text.split("\n") for part in wrapper.wrap(line)]
        label = name + " " * (indent - cell_len(name))
        console.print(Text.assemble((label, "bold"), f"\n{' ' * indent}".join(lines)), soft_wrap=True)


def _print_rows(console: Console, columns: dict[str, list[str]]) -> None:
    """One table or, where its words can't stand side by side, each row by itself."""
    needed = {
        name: min(max(map(cell_len, " ".join([name, *cells]).split()), default=1), _BREAKABLE)
        for name, cells in columns.items()
    }
    spare = console.width - sum(needed.values()) - _GAP * (len(columns) - 1)
    if spare < 0:
        for row in zip(*columns.values(), strict=True):
            _print_facts(console, dict(zip(columns, row, strict=True)))
            console.print()
        return
    lacking = {name: max(map(cell_len, "\n".join(cells).split("\n"))) - needed[name] for name, cells in columns.items()}
    for name in sorted(lacking, key=lacking.__getitem__):  # as many columns as can be go on one line
        more = min(max(lacking[name], 0), spare)
        needed[name] += more
        spare -= more
    headers = [Column(name, overflow="fold", width=needed[name]) for name in columns]
    table = Table(*headers, box=box.SIMPLE_HEAD, padding=(0, _GAP - 1, 0, 0), show_edge=False, pad_edge=False)
    for row in zip(*columns.values(), strict=True):
        table.add_row(*row)
    console.print(table)


def _flatten(document: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in document.items():
        if name == "verification" and isinstance(value, dict):  # `verify` shows the whole report
            yield prefix + name, value["status"]
        elif isinstance(value, dict) and value:
            yield from _flatten(value, prefix if name == "counts" else f"{prefix}{_label(name)} ")
        else:
            yield prefix + _label(name), value


def _label(name: str) -> str:
    return printable(name.replace("_", " "))


def _cell(value: object, missing: str = "-") -> str:
    match value:
        case None:
            return missing
        case bool():
            return "yes" if value else "no"
        case list():
            cells = list(map(_cell, value))
            return ("\n" if any(" " in cell for cell in cells) else ", ").join(cells) or "none"
        case dict():
            return ", ".join(f"{printable(name)}: {_cell(member)}" for name, member in value.items()) or "none"
        case str() if moment := _TIMESTAMP.fullmatch(value):
            return moment.expand(r"\1 \2\3")
    return printable(str(value))
