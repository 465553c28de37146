"""Reading a ledger's TOML definition into its rules and its deployment."""

import difflib
import re
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from pathlib import Path

import msgspec

from schemas.definition import Definition, KeyTerms
from schemas.deployment import Deployment
from schemas.errors import AmendsError
from schemas.instants import zone
from schemas.quantity import to_units
from schemas.rules import NAME_ADVICE, Rules, Terms, join_key
from schemas.text import CONTROL, printable

_units = lru_cache(4096)(to_units)


def read(path: Path) -> tuple[Rules, Deployment]:
    try:
        definition, folder = _parse(path), path.resolve().parent
        return _rules(definition, folder), _deployment(definition, folder)
    except FileNotFoundError as error:
        raise AmendsError(f"There is no file {error.filename}.") from None
    except UnicodeError:
        raise AmendsError(f"{path} is not UTF-8 text. Save it with the encoding UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise AmendsError(f"{path} is not valid TOML: {error}.") from None
    except InvalidOperation:
        raise AmendsError(f"{path} holds a number whose exponent is out of range.") from None
    except ValueError as error:
        raise AmendsError(f"{path}: {printable(_in_plain_words(str(error)))}.") from None


def undeployed(folder: Path, rules: Rules, deployment: Deployment) -> Path | None:
    """The ledger's last edited definition in the folder, if it says something else. A keys_file isn't read for that."""
    for path in sorted(filter(Path.is_file, folder.glob("*.toml")), key=lambda path: -path.stat().st_mtime_ns):
        with suppress(OSError, ValueError, InvalidOperation):  # some other file, or one that `deploy` will refuse
            if (definition := _parse(path)).ledger != rules.ledger:
                continue
            if _deployment(definition, path.resolve().parent) != deployment:
                return path
            return path if definition.keys_file is None and _rules(definition, folder) != rules else None
    return None


def _parse(path: Path) -> Definition:
    return msgspec.convert(tomllib.loads(path.read_text(encoding="utf-8-sig"), parse_float=Decimal), Definition)


def _deployment(definition: Definition, folder: Path) -> Deployment:
    return Deployment(
        sources=tuple(source.anchored(folder) for source in definition.sources),
        publish=definition.publish,
        reports=definition.reports,
        checks=definition.checks,
    )


def _rules(definition: Definition, folder: Path) -> Rules:
    zone(definition.timezone)
    scale, keys = definition.scale, list(definition.keys)
    if definition.keys_file is not None:
        from pipeline.sources import keys_file

        keys += keys_file.read(folder / definition.keys_file, scale)
    if not keys and definition.defaults is None:
        raise ValueError("there are no keys and no [defaults] table, so every event would be rejected")
    defaults = definition.defaults
    return Rules(
        ledger=definition.ledger,
        origin=definition.origin,
        timezone=definition.timezone,
        scale=scale,
        partitions=definition.partitions,
        defaults=_terms(defaults.opening, defaults.threshold, scale, "[defaults]") if defaults else None,
        keys=_listed(keys, scale),
    )


def _listed(keys: Iterable[KeyTerms], scale: int) -> dict[str, Terms]:
    listed = {}
    for key in keys:
        name, joined = f"the key {key.item} at {key.location}", join_key(key.item, key.location)
        if CONTROL.search(name):
            raise ValueError(f"{name} holds a control character")
        if joined in listed:
            raise ValueError(f"{name} is listed twice")
        listed[joined] = _terms(key.opening, key.threshold, scale, name)
    return {joined: listed[joined] for joined in sorted(listed)}


def _terms(opening: Decimal, threshold: Decimal | None, scale: int, owner: str) -> Terms:
    try:
        return Terms(_units(str(opening), scale), None if threshold is None else _units(str(threshold), scale))
    except ValueError as error:
        raise ValueError(f"the opening or threshold of {owner} {error}") from None


def _in_plain_words(message: str) -> str:
    if unknown := re.match(r"Object contains unknown field `(.*?)`", message):
        message = message.replace("Object contains unknown field", "unknown setting")
        if unknown[1] in Definition.__struct_fields__:
            message += "; move it above the first [table]"
        elif nearest := difflib.get_close_matches(unknown[1].lower(), _setting_names() - {unknown[1]}, n=1):
            message += f"; the nearest is `{nearest[0]}`"
    elif re.match(r"Expected `str( \| null)?`, got `(int|decimal|bool|date)`", message):
        message += "; put it in quotes"
    elif table := re.match(r"Expected `array`, got `object` - at `\$\.(\w+)`", message):
        message += f"; write [[{table[1]}]], with two brackets"
    message = re.sub(r"Expected `str` matching regex '\^\[a-z0-9\]\S*'", f"a name takes {NAME_ADVICE}", message)
    message = message.replace("Object missing required field", "missing setting")
    return re.sub(r" - at `\$\.?(.*?)`", r" (at \1)", message)


def _setting_names() -> set[str]:
    tables = msgspec.json.schema(Definition)["$defs"].values()
    return {name for table in tables for name in table.get("properties", ())}
