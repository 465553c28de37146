"""Guessing from a sample which columns make a movement. Only `init` guesses, and it marks each guess."""

import re
from contextlib import suppress
from datetime import date
from decimal import Decimal
from itertools import combinations

import msgspec
import polars as pl

from pipeline.sources import tables
from pipeline.sources.files import File
from pipeline.sources.quantities import Quantities, json_number
from pipeline.sources.refusals import Refused, quoted
from pipeline.sources.rows import NOT_AVAILABLE
from pipeline.sources.times import Times
from schemas.instants import to_datetime
from schemas.source import Dialect

MAX_SCALE = 9
_SAMPLE_ROWS = 2_000
_FITTING_SHARE = 0.8
_MAX_TYPES = 20
_MAX_UNNAMED_TYPES = 6
_FIRST_DAY, _LAST_DAY = date(1970, 1, 1), date(2068, 12, 31)

# What headers are usually called, likeliest first. Each pattern is searched for in the header's words.
_HINTS = {
    "valid_time": [r"valid|effective|posting|booking|buchung", r"date|datum|data|fecha", r"time|day|tag|when"],
    "qty": [
        r"^(net|signed) |delta|change",
        r"qty|quant|menge|volume|units|aantal|cantidad|anzahl|pieces|stück|dos[ie]",
        r"amount|betrag|bedrag|montant|importe?\b|count\b",
    ],
    "item": [
        r"item|sku|stock code|product|produ[ki]t|arti[ck]|part\b|material|isin|\bean\b|gtin|upc",
        r"symbol|ticker|asset|code|name|^what$",
    ],
    "location": [
        r"location|warehouse|\bwh\b|site|store|depot|lager|plant|branch|\bbin\b|magazzino|almac[eé]n|entrep[oô]t",
        r"area|region|country|account|portfolio|portefeuille|^where$",
    ],
    "txn_id": [
        r"^id$|txn|(transaction|movement|entry) (id|no|number)|uuid",
        r"invoice|document|\bdoc\b|beleg|\border\b|receipt|voucher|\bref",
        r"\bid\b|\bline\b|\bpos|\bno\b|\bnr\b|^#$",
    ],
    "type": [r"\btype?\b|kind|direction|(^| |s)(art|typ)\b|vorgang|reason|action|operation|^transaction$|^movement$"],
}
_UNLIKELY = {
    "valid_time": r"due|expir|updated|modified|created|export|print|birth",
    "qty": r"price|preis|pri[xj]|precio|prezzo|cost|balance|\bid\b|\bno\b|\bnr\b|code|line|year|rate|on hand",
    "item": r"name|description|group|category|type",
}

# Row types that say by themselves which way stock moves. A return or a transfer doesn't.
_DIRECTIONS = {
    1: "in|inbound|incoming|receipts?|received|purchases?|goods in|(waren)?eingang|zugang|einkauf|entrée|entrada",
    -1: "out|outbound|outgoing|issues?|issued|sales?|sold|goods out|(waren)?ausgang|abgang|verkauf|sortie|salida",
}


class Guess(msgspec.Struct, kw_only=True):
    item: str | None
    location: str | None
    valid_time: str
    qty: str
    txn_id: list[str] = []
    rivals: dict[str, list[str]] = {}  # other columns that could have filled a role
    first_year: int = 0
    scale: int = 0
    date_formats: list[str] = []  # several where the file can't settle it, with day-first before the others
    decimal_marks: list[str] = []
    empty_rows: dict[str, int] = {}  # by role
    type_column: str | None = None
    signs: dict[str, int | None] = {}  # by the type column's values; None where the word doesn't say
    has_negatives: bool = False

    @property
    def signed_by_type(self) -> bool:
        """Whether the types alone say which rows add and which take away."""
        return not self.has_negatives and set(self.signs.values()) == {1, -1}


def guess(file: File, dialect: Dialect, today: date) -> Guess:
    with file.standing_still():
        sample = next(file.batches(None), None)
        if sample is None:
            raise Refused("It has no rows to learn from. Use an export that holds some movements.")
        found = _roles(sample.gather_every(len(sample) // _SAMPLE_ROWS + 1), dialect)
        roles = [found.item, found.location, found.valid_time, found.qty, found.type_column, *found.txn_id]
        rows = pl.concat(file.batches(list(dict.fromkeys(filter(None, roles)))))

    if found.type_column:
        values = rows[tables.text_of(found.type_column)].unique(maintain_order=True)
        if len(values) > _MAX_TYPES:
            found.type_column = None
        else:
            found.signs = {value: _direction(value) for value in values}
    for role in ("item", "qty"):
        if header := getattr(found, role):
            cells = rows[tables.text_of(header)]
            # An item may well be called NA, and skipping by that would lose it.
            empty = cells == "" if role == "item" else cells.str.contains(NOT_AVAILABLE)
            if empty.any():
                found.empty_rows[role] = int(empty.sum())
                rows = rows.filter(~empty)
    found.txn_id = _unique_id(rows, found)
    _learn_times(found, tables.cells(rows, found.valid_time), dialect, today)
    _learn_quantities(found, tables.cells(rows, found.qty), dialect)
    return found


def _roles(sample: pl.DataFrame, dialect: Dialect) -> Guess:
    columns = {header: tables.cells(sample, header) for header in tables.headers_of(sample)}
    filled = {header: cells.filter(~pl.col("text").str.contains(NOT_AVAILABLE)) for header, cells in columns.items()}
    filled = {header: cells for header, cells in filled.items() if len(cells)}
    dated = _ranked("valid_time", [header for header, cells in filled.items() if _holds_dates(cells, dialect)])
    numbers = _ranked("qty", [header for header, cells in filled.items() if _holds_numbers(cells)])
    numbers = [header for header in numbers if header not in dated[:1]]
    ids_or_keys = [header for header in numbers if _identifies(header, filled[header]["text"])]
    amounts = [header for header in numbers if header not in ids_or_keys]
    qty = amounts or [header for header in ids_or_keys if _score("txn_id", header) <= 0]
    for kind, headers, advice in (
        ("dates", dated, " If one does, pass --date-format."),
        ("numbers other than ids", qty, ""),
    ):
        if not headers:
            raise Refused(
                f"None of its columns ({', '.join(map(quoted, columns))}) holds {kind}, and a movement needs a date "
                f"and a quantity.{advice}"
            )

    free = [header for header in filled if header not in (*dated, qty[0])]

    def take(role: str) -> list[str]:
        return _ranked(role, [header for header in free if _score(role, header) > 0])

    chosen: dict[str, list[str]] = {}
    for role in ("location", "item", "type"):
        chosen[role] = take(role)
        free = [header for header in free if header not in chosen[role][:1]]
    ids = take("txn_id")[:4]
    items = chosen["item"] or [header for header in free if header not in numbers + ids] or chosen["location"][1:]
    items = items or [header for header in free if header not in ids]
    # Where the header doesn't say so, a column of a few recurring words may still decide each row's sign.
    few_words = [
        header
        for header in free
        if header not in (*items[:1], *ids, *numbers)
        and 1 < filled[header]["text"].n_unique() <= min(_MAX_UNNAMED_TYPES, len(filled[header]) // 2)
    ]
    return Guess(
        item=next(iter(items), None),
        location=next(iter(chosen["location"]), None),
        valid_time=dated[0],
        qty=qty[0],
        txn_id=ids,
        rivals={
            "item": items[1:],
            "location": chosen["location"][1:],
            "valid_time": dated[1:],
            "qty": [header for header in amounts[1:] if _score("qty", header) >= 0],
        },
        type_column=next(iter(chosen["type"] or few_words), None),
    )


def _identifies(header: str, texts: pl.Series) -> bool:
    """Whether a column of numbers names or counts off its rows, by its header, its leading zeros or its steps of 1."""
    if _score("qty", header) > 0 or not texts.str.contains("^[0-9]{1,18}$").all():
        return False
    return (
        any(_score(role, header) > 0 for role in ("txn_id", "item", "location"))
        or texts.str.contains("^0[0-9]").any()
        or (len(texts) > 2 and (texts.cast(pl.Int64).diff() == 1).all())
    )


def _direction(value: str) -> int | None:
    return next((sign for sign, words in _DIRECTIONS.items() if re.fullmatch(words, value, re.IGNORECASE)), None)


def _score(role: str, header: str) -> float:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\s_.-]+", " ", header).strip().lower()
    hints = _HINTS[role]
    score = max((len(hints) - rank for rank, hint in enumerate(hints) if re.search(hint, words)), default=0)
    return score - 0.5 * bool(role in _UNLIKELY and re.search(_UNLIKELY[role], words))


def _ranked(role: str, headers: list[str]) -> list[str]:
    return sorted(headers, key=lambda header: -_score(role, header))


def _holds_dates(cells: pl.DataFrame, dialect: Dialect) -> bool:
    times = Times("UTC", _FIRST_DAY, _LAST_DAY, dialect.date_format)
    times.survey(cells)
    with suppress(Refused):
        times.settle("")
    return times.read(cells)["value"].count() >= _FITTING_SHARE * len(cells)


def _holds_numbers(cells: pl.DataFrame) -> bool:
    fitting = sum(bool(json_number(text, ".") or json_number(text, ",")) for text in cells["text"])
    return fitting >= _FITTING_SHARE * len(cells)


def _unique_id(rows: pl.DataFrame, found: Guess) -> list[str]:
    """Columns that tell all rows apart, which suggests that they are ids; failing that, the rows of each key."""
    key = [tables.text_of(header) for header in (found.item, found.location) if header]
    usable = [header for header in found.txn_id if not (rows[tables.text_of(header)] == "").any()]
    options = [list(headers) for size in (1, 2) for headers in combinations(usable, size)]
    for within in ([], key):
        for headers in options:
            if rows.n_unique(list(dict.fromkeys([*within, *map(tables.text_of, headers)]))) == len(rows):
                return headers
    return []


def _learn_times(found: Guess, cells: pl.DataFrame, dialect: Dialect, today: date) -> None:
    times = Times("UTC", _FIRST_DAY, date(today.year + 1, 12, 31), dialect.date_format)
    times.survey(cells)
    with suppress(Refused):
        times.settle("")
    found.date_formats = [dialect.date_format] if dialect.date_format else times.formats
    instants = times.read(cells).filter(pl.col("fault").is_null()).select(pl.min("value")).item()
    found.first_year = today.year if instants is None else to_datetime(instants).year


def _learn_quantities(found: Guess, cells: pl.DataFrame, dialect: Dialect) -> None:
    quantities = Quantities(MAX_SCALE, dialect.decimal_mark)
    quantities.survey(cells)
    found.decimal_marks = quantities.marks
    for mark in found.decimal_marks or ["."]:
        for text, typed in cells.select("text", "typed").unique().iter_rows():
            number = json_number(text, "." if typed else mark) or "0"
            with suppress(ArithmeticError):
                found.scale = max(found.scale, min(-int(Decimal(number).as_tuple().exponent), MAX_SCALE))
    found.has_negatives = cells["text"].str.contains(r"^[(\u2212\u2013-]|-$").any()
