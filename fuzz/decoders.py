"""Fuzz the event decoder or the message decoder with atheris.

    python -m fuzz.decoders events -max_total_time=600
    python -m fuzz.decoders messages -max_total_time=600

Further options are libFuzzer's. Keep each finding as a test.
"""

import json
import re
import sys
import tempfile
from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import atheris
import msgspec

with atheris.instrument_imports(include=["schemas", "pipeline"]):
    from pipeline.view import changes
    from pipeline.view.sequence import Sequence
    from schemas.decoding import Decoder
    from schemas.event import Event
    from schemas.instants import from_datetime
    from schemas.manifest import Manifest, Topic
    from schemas.records import Records
    from schemas.rules import Rules, Terms

RULES = Rules("fuzz", date(1900, 1, 1), "Europe/Berlin", 2, 1, Terms(0, None), {})
MANIFEST = Manifest(1, "fuzz", Topic("source", None), Topic("output", None), RULES.digest, RULES)

TEMPLATE = (
    b'{"txn_id":"%s","revision":%s,"kind":"NEW","stock_key":{"item":"A","location":"B"},"valid_time":"%s","qty":%s}'
)
EVENTS = [
    b"T|1|2026-10-25T02:30:00.5+02:00|-12.50e1",
    b'T|1|1900-01-01t00:00:00z|"9999999999999999.99"',
    b'{"txn_id":"T","revision":2,"kind":"AMEND","stock_key":{"item":"A","location":"B"},'
    b'"valid_time":"2026-03-29T00:59:59.9999999Z","qty":-30.25}',
    b'{"txn_id":"\\u00e9","revision":1,"kind":"NEW","stock_key":{"item":"\\ud83d\\ude00","location":"B"},'
    b'"valid_time":"9999-12-31T23:59:60+01:00","qty":"12e-1","source_time":[{"a":null}]}',
    b'{"txn_id":"T","revision":9223372036854775807,"kind":"CANCEL","stock_key":{"item":"A","location":"B"}}',
]
MESSAGES = [
    b'{"format":1,"type":"restatement","namespace":"fuzz","version":1,"item":"A","location":"B","status":"READY",'
    b'"scale":2,"closes":{"2026-01-01":70,"2026-04-02":null},"alerts":{"2026-01-01":false,"2026-07-02":true}}\n'
    b'{"format":1,"type":"restatement","namespace":"fuzz","version":2,"item":"A","location":"B","status":"BLOCKED",'
    b'"scale":2,"closes":{},"alerts":{},"reason":"CONFLICT"}\n'
    b'{"format":1,"type":"commit","namespace":"fuzz","version":3,"source_frontier":6,"source_records":4,'
    b'"source_checksum":"9f3c01aa"}'
]
TOKENS = [
    r"\\u0000",
    r"\\ud800",
    r"\\t",
    r"\\n",
    "null",
    "NaN",
    "1e999999",
    "-0",
    "0.001",
    "0001-01-01",
    "-23:59",
    "[[",
]

_decoder = Decoder(RULES)


def events(data: bytes) -> None:
    """As a whole record, and also as the members of a well-formed one, which random bytes would rarely reach."""
    _event(data)
    if len(members := data.split(b"|")) == TEMPLATE.count(b"%s"):
        _event(TEMPLATE % tuple(members))


def _event(value: bytes) -> None:
    """A record is rejected with a reason that can be stored, or means what the standard library reads in it."""
    accepted, rejects = _decoder.values([value])
    if rejects:
        _check_storable(rejects[0].detail)
        return
    (decoded,) = accepted
    _check_storable(decoded.key + decoded.txn_id)
    if decoded != (expected := _second_opinion(value)):
        raise AssertionError(f"{decoded} is not {expected}")


def _second_opinion(value: bytes) -> Event:
    wire = json.loads(value.decode(), parse_float=str, parse_int=str)
    key = f"{wire['stock_key']['item']}\t{wire['stock_key']['location']}"
    if wire["kind"] == "CANCEL":
        return Event(key, wire["txn_id"], int(wire["revision"]), None, None, None, 0, 0)
    without_leap = re.sub(r"(?<=^.{17})60(\.\d+)?", "59.999999", wire["valid_time"].upper())
    moment = datetime.fromisoformat(without_leap)
    try:
        day = moment.astimezone(ZoneInfo(RULES.timezone)).date()
    except OverflowError:  # within hours of the calendar's end, which the conversion passes on its way through UTC
        day = date.max
    is_zero = not Decimal(re.split("[eE]", wire["qty"])[0])
    units: Any = 0 if is_zero else Fraction(wire["qty"]) * 10**RULES.scale
    return Event(key, wire["txn_id"], int(wire["revision"]), from_datetime(moment), day, units, 0, 0)


def messages(lines: bytes) -> None:
    """Lines are a partition's records. The view stops on one with a reason, or makes statements that it can send."""
    values: list[bytes | None] = [*lines.split(b"\n")]
    count = len(values)
    sequence = Sequence(MANIFEST, 0, b"")
    whole = sequence.accept(Records(0, list(range(count)), [0] * count, [None] * count, values, count))
    if sequence.violation:
        _check_storable(sequence.violation.reason)
    if whole:
        int(whole.commit.source_checksum, 16).to_bytes(4)
        if not msgspec.to_builtins(whole.commit).items() <= json.loads(whole.record or b"").items():
            raise AssertionError(f"{whole.commit} is not what {whole.record!r} says")
    for _, params in changes.statements([*(whole.restatements if whole else []), *sequence.open], {}):
        columns = [column.split("\n") if isinstance(column, str) else column for column in params.values()]
        for row in zip(*columns, strict=True):
            _check_storable("".join(filter(None, row)))


def _check_storable(text: str) -> None:
    if b"\0" in text.encode():
        raise AssertionError(f"PostgreSQL can't store {text!r}")


def main() -> None:
    target, seeds = {"events": (events, EVENTS), "messages": (messages, MESSAGES)}[sys.argv[1]]
    with tempfile.TemporaryDirectory(prefix="amends-fuzz-") as folder:
        corpus, words = Path(folder, "corpus"), Path(folder, "words")
        corpus.mkdir()
        for number, seed in enumerate(seeds):
            (corpus / str(number)).write_bytes(seed)
        words.write_text("".join(f'"{token}"\n' for token in TOKENS))
        atheris.Setup([sys.argv[0], f"-dict={words}", "-max_len=2048", *sys.argv[2:], str(corpus)], target)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
