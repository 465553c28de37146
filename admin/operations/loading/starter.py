"""Writing a first definition from a sample file."""

import json
import os
import re
import shlex
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from admin.operations import definitions
from pipeline.sources import loading
from pipeline.sources.files import File
from pipeline.sources.guessing import Guess, guess
from pipeline.sources.refusals import Refused
from schemas.errors import AmendsError
from schemas.files import check_folder
from schemas.source import Dialect
from schemas.text import CONTROL, printable

_MAX_RIVALS = 4


class Started(msgspec.Struct):
    definition: str
    ledger: str
    source: str
    guesses: dict[str, str]
    loads: bool  # whether the sample loads under the definition as it was written
    problem: str | None
    next: list[str]


def init(sample: Path, path: Path, dialect: Dialect, ledger: str, name: str | None, timezone: str | None) -> Started:
    """Overwrites nothing."""
    check_folder(path.absolute())
    if path.exists():
        raise AmendsError(f"{path} exists already. Name another file with --output.")
    try:
        found = guess(File(sample, dialect), dialect, datetime.now(UTC).date())
    except Refused as refusal:
        unset = re.search(r"Set (encoding|sheet)", str(refusal))
        advice = f" For `init`, that is --{unset[1]}." if unset else ""
        raise Refused(f"No definition could be made from {printable(str(sample))}. {refusal}{advice}") from None

    name = name or _name(sample)
    relative = os.path.relpath(sample.absolute(), path.resolve().parent)
    if relative.startswith(f"{os.pardir}{os.sep}" * 2):
        relative = str(sample.absolute())
    text = "\n".join([*_rules(found, ledger, timezone), "", *_source(found, dialect, name, relative), ""])
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, path.name)
        draft.write_text(text, encoding="utf-8", errors="replace")
        try:
            rules, deployment = definitions.read(draft)
        except AmendsError as error:
            raise AmendsError(str(error).removeprefix(f"{draft}: ")) from None
    with path.open("x", encoding="utf-8", errors="replace") as file:
        file.write(text)

    try:
        next(loading.rehearse(rules, deployment.sources[0], sample), None)
        problem = None
    except Refused as refusal:
        problem = str(refusal)
    guesses = {
        **{role: getattr(found, role) or "a constant" for role in ("item", "location", "valid_time", "qty")},
        "txn_id": ", ".join(found.txn_id) or "none",
        "sign": f"by {found.type_column}" if found.signed_by_type else "as written",
    }
    steps = [f"check the lines marked GUESS in {path}, and set a threshold if you want alerts"]
    if found.type_column and not (found.signed_by_type or found.has_negatives):
        steps.append(f"set sign: no quantity is negative, so every row adds, whatever {found.type_column} says")
    if problem:
        steps.append("mend the problem above, in that file or in the export")
    steps += [f"amendsctl create {shlex.quote(str(path))}", "amendsctl refresh"]
    return Started(str(path), ledger, name, guesses, problem is None, problem, steps)


def _name(sample: Path) -> str:
    """Without the date that a nightly export often has in its name."""
    stem = re.sub(r"[0-9]{4}[-_]?[0-9]{2}[-_]?[0-9]{2}.*", "", sample.stem.lower())
    return re.sub(r"[^a-z0-9_]+", "-", stem)[:30].strip("-_") or "export"


def _rules(found: Guess, ledger: str, timezone: str | None) -> list[str]:
    return [
        "# Written by `amendsctl init`. Check each line marked GUESS before `amendsctl create`.",
        "",
        "# Rules. Once the ledger exists, changing them takes a rebuild.",
        _line("ledger", ledger),
        _comment(f"origin = {found.first_year}-01-01", "GUESS: from the earliest row. Earlier days are refused"),
        _line("timezone", timezone or "UTC", f"{'' if timezone else 'GUESS: '}where days end, such as Europe/Berlin"),
        _line("scale", found.scale, "GUESS: the most decimal places in the sample. Nothing is ever rounded"),
        "",
        _comment("[defaults]", "for every item at every location; [[keys]] or keys_file set their own"),
        _line("opening", 0, "GUESS: the balance just before the origin"),
        _comment("# threshold = 10", "alert on the day that a balance falls below this"),
    ]


def _source(found: Guess, dialect: Dialect, name: str, path: str) -> list[str]:
    lines = [
        "# A source may change later, with `amendsctl deploy`.",
        "[[sources]]",
        _line("name", name),
        _line("path", path, "a relative path starts at this file's folder"),
        _line("mode", "snapshot", 'GUESS: each export is the whole truth. "append" is for a log that only grows'),
        _comment("# window = true", "if each export holds only recent rows"),
        _comment('# refresh = "mtime"', "for `amendsctl serve`: reload when the file has changed"),
    ]
    lines += [
        _line(setting, getattr(dialect, setting))
        for setting in ("encoding", "delimiter", "sheet")
        if getattr(dialect, setting) != getattr(Dialect(), setting)
    ]
    for setting, options in (("date_format", found.date_formats), ("decimal_mark", found.decimal_marks)):
        if len(options) > 1 and options[0].startswith("%d."):
            lines.append(_line(setting, options[0], "GUESS: dates with dots are written day first"))
        elif len(options) > 1:
            lines += [_line(f"# {setting}", option, "CHOOSE ONE: the sample fits either") for option in options]
        elif options:
            lines.append(_line(setting, options[0], "as in the sample"))
    if found.empty_rows:
        counts = " and ".join(f"{count:,} without {role}" for role, count in found.empty_rows.items())
        lines.append(_line("skip_if_empty", list(found.empty_rows), f"GUESS: such rows are no movements ({counts})"))
    lines += _sign(found)

    lines += ["", "[sources.columns]"]
    if found.txn_id:
        ids = found.txn_id[0] if len(found.txn_id) == 1 else found.txn_id
        lines.append(_line("txn_id", ids, "GUESS: unique in the sample. A row must keep it in every export"))
    else:
        lines.append(_comment('# txn_id = "..."', "GUESS: no id, so rows of one key and instant are summed"))
    for role, constant in (("item", "ALL"), ("location", "MAIN"), ("valid_time", None), ("qty", None)):
        if header := getattr(found, role):
            rivals = ", ".join(map(_toml, found.rivals[role][:_MAX_RIVALS]))
            lines.append(_line(role, header, f"GUESS; or {rivals}" if rivals else "GUESS"))
        else:
            lines.append(_comment(f'{role} = {{ value = "{constant}" }}', "GUESS: no column looks like one"))
    return lines


def _sign(found: Guess) -> list[str]:
    if found.type_column:
        signs = dict.fromkeys(found.signs, 1) if found.has_negatives else found.signs
        values = ", ".join(f"{_toml(value)} = {sign or 1}" for value, sign in signs.items())
        setting = f"sign = {{ column = {_toml(found.type_column)}, values = {{ {values} }} }}"
        if found.signed_by_type:
            return ["# GUESS: no quantity is negative, so the type decides: 1 adds, -1 takes away, 0 skips.", setting]
        seen = "" if found.has_negatives else " None is negative."
        return [
            f"# GUESS: quantities count as written.{seen} If the type decides, give each 1, -1, or 0 to skip its rows:",
            f"# {setting}",
        ]
    return [_comment("# sign = -1", "GUESS: quantities add to the balance as written. -1 is for a list of sales")]


def _line(setting: str, value: object, comment: str = "") -> str:
    return _comment(f"{setting} = {_toml(value)}", comment)


def _comment(line: str, comment: str) -> str:
    return f"{line:34} # {comment}" if comment else line


def _toml(value: object) -> str:
    """JSON's spelling of texts, whole numbers and lists is TOML's too, once every control character is escaped."""
    return CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", json.dumps(value, ensure_ascii=False))
