"""A ledger of a drill's own, driven through `amendsctl`. Every topic and namespace of it starts with its name."""

import copy
import secrets
from collections.abc import Iterable
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
from psycopg.rows import TupleRow

from drills import stored
from drills.drill import Drill
from drills.processes import Process
from pipeline.plumbing import database, migrations, namespaces, topics
from pipeline.plumbing.broker import REQUEST_TIMEOUT_S, Broker, translated
from pipeline.plumbing.namespaces import Progress
from pipeline.plumbing.services import Services
from schemas.manifest import Manifest

_SQL = database.queries(__file__)


class Ledger:
    def __init__(self, drill: Drill, services: Services | None = None, *, clear_up: bool = True) -> None:
        """`clear_up=False` is for servers that go with the drill."""
        self.drill = drill
        self.services = services or drill.services
        self.name = f"drill-{secrets.token_hex(5)}"
        self.folder = drill.folder / self.name
        self.folder.mkdir()
        self.manifest_path = self.folder / "pipeline.json"
        self._loads = count(1)
        if clear_up:
            drill.at_end.callback(self._clear_up)

    @property
    def manifest(self) -> Manifest:
        return Manifest.read(self.manifest_path)

    @cached_property
    def broker(self) -> Broker:
        return Broker(self.services)

    def define(self, body: str, file_name: str = "definition.toml") -> Path:
        """Write a definition: all of it but the line that names the ledger is `body`."""
        path = self.folder / file_name
        path.write_text(f'ledger = "{self.name}"\n{body}', encoding="utf-8")
        return path

    def create(self, body: str) -> None:
        self.run("create", self.define(body))

    def beside(self, manifest_path: Path | None = None, services: Services | None = None) -> "Ledger":
        """The same ledger through another namespace's manifest, or through other servers or a proxy."""
        other = copy.copy(self)
        other.manifest_path, other.services = manifest_path or self.manifest_path, services or self.services
        vars(other).pop("broker", None)
        return other

    def start(self, *arguments: object) -> Process:
        """Start `amendsctl` on this manifest and these services. Paths must be absolute."""
        environment = self.services.environment() | {"AMENDS_MANIFEST": str(self.manifest_path)}
        return self.drill.start(*arguments, environment=environment)

    def run(self, *arguments: object, code: int | None = 0) -> Process:
        """Run `amendsctl` to its end. Another exit code fails the drill."""
        return self.drill.finish(self.start(*arguments), code)

    def load(self, events: Iterable[object]) -> None:
        path = self.folder / f"events-{next(self._loads)}.jsonl"
        path.write_bytes(msgspec.json.Encoder().encode_lines(events))
        self.run("load", path)

    def drain(self) -> None:
        self.run("run", "--until-drained")

    def verify(self) -> Any:
        """Check for a strict PASS, and return the report."""
        report = self.run("verify", code=None).json()
        claim = f"the verifier says PASS of {report['namespace']}"
        self.drill.check(claim, report["status"] == "PASS", [report["status"], *report["problems"]])
        return report

    def sql(self, query: str, params: Any = None) -> list[TupleRow]:
        with database.connect(self.services, "drill") as connection:
            cursor = connection.execute(query, params)
            return cursor.fetchall() if cursor.description else []

    def progress(self) -> list[Progress]:
        with database.connect(self.services, "drill") as connection:
            return namespaces.progress(connection, namespaces.require(connection, self.manifest))

    def stored(self) -> dict[str, list[Any]]:
        with database.connect(self.services, "drill") as connection:
            return stored.rows(connection, namespaces.require(connection, self.manifest))

    def topics(self) -> list[str]:
        with translated():
            names = self.broker.admin.list_topics(timeout=REQUEST_TIMEOUT_S).topics
        return sorted(name for name in names if name.startswith(self.name))

    def manifests(self) -> dict[str, str]:
        """The manifest of each of its namespaces in the database."""
        with database.connect(self.services, "drill") as connection:
            if not migrations.is_installed(connection):
                return {}
            return dict(connection.execute(_SQL["manifests"], [self.name]).fetchall())

    def _clear_up(self) -> None:
        with self.drill.clearing(f"the namespaces of the ledger {self.name}"):
            found = self.manifests()
            for name, manifest in found.items():
                path = self.folder / f"{name}.manifest.json"
                path.write_text(manifest, encoding="utf-8")
                self.beside(path).run("drop", "--execute")
            if found:
                self.sql(_SQL["forget"], {"ledger": self.name})
        with self.drill.clearing(f"the topics {self.name}*"):
            for name in self.topics():
                topics.delete(self.broker, name)
