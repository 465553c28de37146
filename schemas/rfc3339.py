"""Reading RFC 3339 times, many at once. Digits below the microsecond are cut off."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from schemas.columns import Codes, Mask, Numbers
from schemas.instants import DAY_US, MINUTE_US, SECOND_US

# A text's shape is what is left once every digit is a 0. A feed has very few.
_TO_SHAPE = bytes.maketrans(b"123456789", b"000000000")
_SHAPE = re.compile(rb"0000-00-00[Tt ]00:00:00(?:\.(?P<fraction>0+))?(?:[Zz]|(?P<sign>[+-])00:00)\n")
_USUAL_LENGTH = 40  # a longer shape, repeated for each text, could take far more memory than the texts do
_NOT_RFC_3339 = "is not an RFC 3339 time with an offset, such as 2026-01-01T12:00:00Z"


def parse(texts: Sequence[str]) -> tuple[Numbers, dict[int, str]]:
    """Microseconds since 1970, and by their index what is wrong with the texts that give none."""
    instants_us = np.zeros(len(texts), np.int64)
    faults: dict[int, str] = {}
    for shape, rows, lines in _by_shape(texts):
        if match := _SHAPE.fullmatch(shape):
            instants_us[rows], off_the_clock, off_the_calendar = _read(match, lines)
            faults |= dict.fromkeys(rows[off_the_clock].tolist(), _NOT_RFC_3339)
            faults |= dict.fromkeys(rows[off_the_calendar].tolist(), "is not a day of the calendar")
        else:
            faults |= dict.fromkeys(rows.tolist(), _NOT_RFC_3339)
    instants_us[list(faults)] = 0
    return instants_us, faults


def parse_one(text: str) -> int:
    instants_us, faults = parse([text])
    if faults:
        raise ValueError(faults[0])
    return int(instants_us[0])


def _by_shape(texts: Sequence[str]) -> Iterator[tuple[bytes, Numbers, bytes]]:
    """Each shape, the rows that have it, and their texts as lines."""
    lines = _lines(texts)
    shape = _lines(texts[:1]).translate(_TO_SHAPE)
    if len(shape) <= _USUAL_LENGTH and _SHAPE.fullmatch(shape) and lines.translate(_TO_SHAPE) == shape * len(texts):
        yield shape, np.arange(len(texts)), lines
        return
    each = [text.encode("ascii", "replace") + b"\n" for text in texts]
    shapes = Codes()
    codes = shapes.of([line.translate(_TO_SHAPE) for line in each])
    groups = np.split(codes.argsort(), np.bincount(codes).cumsum())[:-1]
    for shape, rows in zip(shapes, groups, strict=True):
        yield shape, rows, b"".join([each[row] for row in rows.tolist()])


def _lines(texts: Sequence[str]) -> bytes:
    return "\n".join([*texts, ""]).encode("ascii", "replace")


def _read(shape: re.Match[bytes], lines: bytes) -> tuple[Numbers, Mask, Mask]:
    digits = np.frombuffer(lines, np.uint8).reshape(-1, shape.end()).T - np.uint8(ord("0"))

    def number(start: int, length: int) -> Numbers:
        value: Numbers = digits[start].astype(np.int64)
        for digit in digits[start + 1 : start + length]:
            value = value * 10 + digit
        return value

    year, month, day = number(0, 4), number(5, 2), number(8, 2)
    hour, minute, second = number(11, 2), number(14, 2), number(17, 2)
    months = ((year - 1970) * 12 + month - 1).view("datetime64[M]")
    first_day, next_first = (start.astype("datetime64[D]").view(np.int64) for start in (months, months + 1))
    off_the_calendar = (year < 1) | (month < 1) | (month > 12) | (day < 1) | (day > next_first - first_day)
    off_the_clock = (hour > 23) | (minute > 59) | (second > 60)

    within_minute_us = second * SECOND_US
    if shape["fraction"]:
        places = min(len(shape["fraction"]), 6)
        within_minute_us += number(shape.start("fraction"), places) * 10 ** (6 - places)
    minutes = hour * 60 + minute
    if sign := shape["sign"]:
        hours_ahead, minutes_ahead = number(shape.end("sign"), 2), number(shape.end("sign") + 3, 2)
        off_the_clock |= (hours_ahead > 23) | (minutes_ahead > 59)
        minutes -= (hours_ahead * 60 + minutes_ahead) * int(sign + b"1")
    within_minute_us = np.minimum(within_minute_us, MINUTE_US - 1)  # a leap second stays in its day
    return (first_day + day - 1) * DAY_US + minutes * MINUTE_US + within_minute_us, off_the_clock, off_the_calendar
