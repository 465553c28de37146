"""Durations as people write them in definitions and on the command line."""

import re

_UNIT_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}


def seconds(text: str) -> float:
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(ms|s|m|h|d)\s*", text)
    if not match:
        raise ValueError(f"{text!r} is not a duration; write a number and a unit, such as 30s, 5m, 26h or 3d")
    return float(match[1]) * _UNIT_S[match[2]]


def check_settings(**settings: str | None) -> None:
    """Raises, with its name, unless each setting is left out or is a duration above 0."""
    for name, text in settings.items():
        try:
            if text is not None and not seconds(text):
                raise ValueError("it must be longer than 0")
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
