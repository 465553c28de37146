import json
from datetime import date

import msgspec
import pytest

from pipeline.sources import delimited, loading, records, tables
from pipeline.sources.refusals import Refused
from schemas.decoding import Decoder
from schemas.rules import Rules, Terms
from schemas.source import Source

COLUMNS = {"txn_id": "id", "item": "item", "location": {"value": "DEPOT"}, "valid_time": "at", "qty": "qty"}
RULES = Rules("stock", date(2020, 1, 1), "UTC", 3, 1, Terms(0, None), {})


class Files:
    """Reads files as a source's first load would, without any service."""

    def __init__(self, folder):
        self.folder = folder

    def events(self, content, name="export.csv", rules=None, columns=None, **settings):
        """`content` is text, bytes, or None for a file that is there already."""
        path = self.folder / name
        if content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        document = {"name": "erp", "path": name, "mode": "snapshot", "columns": COLUMNS | (columns or {}), **settings}
        rules = msgspec.structs.replace(RULES, **(rules or {}))
        batches = records.by_partition(loading.rehearse(rules, msgspec.convert(document, Source), path), rules)
        sent = [(record["value"], record["key"]) for _, batch in batches for record in batch]
        accepted, _ = Decoder(rules).values([value for value, _ in sent])
        assert [event.key.encode() for event in accepted] == [key for _, key in sent]
        return [json.loads(value) for value, _ in sent]

    def read(self, content, *arguments, **settings):
        """(id, item, time, qty), sorted."""
        return sorted(
            (event["txn_id"], event["stock_key"]["item"], event["valid_time"], event["qty"])
            for event in self.events(content, *arguments, **settings)
        )

    def refusal(self, content, *arguments, **settings):
        with pytest.raises(Refused) as refused:
            self.events(content, *arguments, **settings)
        return str(refused.value)


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


@pytest.fixture
def small_chunks(monkeypatch):
    """So that a few lines meet both CSV readers, and the seams between their chunks."""
    monkeypatch.setattr(tables, "HEAD_ROWS", 1)
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", 30)
