"""The correction story: three movements, then a revision of the first."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from admin.demo.ledgers import HERE, create_numbered
from admin.operations.loading.event_files import load_events
from admin.operations.reading.balance import Day, closes
from admin.operations.running import pipelines
from pipeline.plumbing import database, reading, topics
from pipeline.plumbing.broker import Broker
from pipeline.plumbing.patience import Patience
from pipeline.plumbing.services import Services
from schemas.manifest import Manifest
from schemas.rules import split_key
from schemas.verification import Report
from verifier.verification import verify

_STEPS = {"Three movements arrive": "movements.jsonl", "The first one is corrected": "correction.jsonl"}


class Step(msgspec.Struct):
    title: str
    events: list[dict[str, Any]]
    balances: list[Day]  # from the view
    restatements: list[dict[str, Any]]  # from the output topic
    verification: Report


class Story(msgspec.Struct):
    namespace: str
    manifest: str
    item: str
    location: str
    opening: str
    threshold: str | None
    steps: list[Step]


def tell(services: Services, home: Path, copy_to: Path, timeout_s: float | None = None) -> Story:
    """The ledger's files go under `home`, and its manifest also to `copy_to` unless that is taken."""
    manifest_path = create_numbered(services, "story.toml", "demo", home)
    manifest = Manifest.read(manifest_path)
    with suppress(OSError), copy_to.open("xb") as file:
        file.write(manifest.encode())
        manifest_path = copy_to
    ((key, (opening, threshold)),) = manifest.rules.keys.items()
    steps = list(_steps(services, manifest, timeout_s))
    return Story(manifest.namespace, str(manifest_path), *split_key(key), str(opening), str(threshold), steps)


def _steps(services: Services, manifest: Manifest, timeout_s: float | None) -> Iterator[Step]:
    broker, seen = Broker(services), 0
    with pipelines.running(services, manifest, timeout_s) as patience:
        for title, name in _STEPS.items():
            load_events(services, manifest, [HERE / name], timeout_s=timeout_s)
            pipelines.await_drained(services, manifest, patience)
            events = list(map(msgspec.json.decode, (HERE / name).read_bytes().splitlines()))
            restatements = _restatements(broker, manifest, patience)
            report = verify(services, manifest, patience=patience)
            yield Step(title, events, _balances(services, manifest), restatements[seen:], report)
            seen = len(restatements)


def _balances(services: Services, manifest: Manifest) -> list[Day]:
    (key,) = manifest.rules.keys
    with database.connect(services) as connection:
        return closes(connection, manifest, *split_key(key)).days


def _restatements(broker: Broker, manifest: Manifest, patience: Patience) -> list[dict[str, Any]]:
    """Each version once, as the relay may repeat itself."""
    topic = manifest.output.name
    parts = reading.scan(broker, topic, {0: range(*topics.ends(broker, topic, 1))}, patience)
    messages = (msgspec.json.decode(value) for part in parts for value in part.values if value)
    return list({message["version"]: message for message in messages if message["type"] == "restatement"}.values())
