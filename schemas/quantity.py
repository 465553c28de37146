"""Exact quantities: decimal text to whole smallest units, and back. No float is involved."""

import re

LIMIT_DIGITS = 18
LIMIT_UNITS: int = 10**LIMIT_DIGITS

_JSON_NUMBER = re.compile(r"(-?)(0|[1-9][0-9]*)(?:\.([0-9]+))?(?:[eE]([+-]?)([0-9]+))?")


class NotANumber(ValueError):
    pass


class Unrepresentable(ValueError):
    """A number that the ledger's scale can't hold exactly."""


def to_units(text: str, scale: int) -> int:
    match = _JSON_NUMBER.fullmatch(text)
    if not match:
        raise NotANumber("is not a number")
    sign, whole, fraction, exponent_sign, exponent = match.groups("")
    if not exponent and len(fraction) <= scale <= LIMIT_DIGITS - len(whole):
        return int(sign + whole + fraction.ljust(scale, "0"))
    digits = (whole + fraction).rstrip("0")
    if not digits:
        return 0
    # Nine digits of an exponent are as far out of range as all of them, and 1e999999 is never built.
    zeros = scale + len(whole) - len(digits) + int(exponent_sign + "0" + exponent.lstrip("0")[:9])
    digits = digits.lstrip("0")
    if zeros < 0:
        raise Unrepresentable(f"has more decimal places than the ledger's scale of {scale}")
    if len(digits) + zeros > LIMIT_DIGITS:
        raise Unrepresentable("is 10^18 smallest units or more")
    return int(sign + digits + "0" * zeros)


def to_text(units: int, scale: int) -> str:
    """With exactly `scale` decimal places."""
    if not scale:
        return str(units)
    digits = str(abs(units)).zfill(scale + 1)
    return f"{'-' if units < 0 else ''}{digits[:-scale]}.{digits[-scale:]}"
