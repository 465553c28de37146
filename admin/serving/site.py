"""What one server serves: its ledgers, and its ways to the services."""

from collections.abc import Sequence
from pathlib import Path

from admin.serving.access import Grant
from admin.serving.condition import Condition, conditions
from admin.serving.pools import Pools
from admin.serving.problems import Problem
from pipeline.plumbing import logs
from pipeline.plumbing.failover import HurriedBroker
from pipeline.plumbing.services import Services
from schemas.errors import AmendsError
from schemas.manifest import Manifest


class Ledger:
    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        self.manifest = Manifest.read(path)
        self.manifest.check_rules()
        self.name = self.manifest.rules.ledger
        self._stamp: object = None

    def follow(self) -> None:
        """Take up a manifest that was replaced, as by a cutover."""
        if (stamp := file_stamp(self._path)) == self._stamp:
            return
        self._stamp = stamp
        try:
            manifest = Manifest.read(self._path)
            manifest.check_rules()
            if manifest.rules.ledger != self.name:
                raise AmendsError(f"{self._path} now names the ledger {manifest.rules.ledger}. Restart to serve that.")
        except (AmendsError, OSError) as error:
            logs.warning("manifest_ignored", ledger=self.name, cause=str(error))
            return
        if manifest != self.manifest:
            logs.info("manifest_replaced", ledger=self.name, new_namespace=manifest.namespace)
            self.manifest = manifest


class Site:
    def __init__(self, services: Services, manifest_paths: Sequence[Path]) -> None:
        self.services = services
        self.pools = Pools(services)
        self.ledgers: dict[str, Ledger] = {}
        for ledger in map(Ledger, manifest_paths):
            if self.ledgers.setdefault(ledger.name, ledger) is not ledger:
                raise AmendsError(
                    f"Two manifests name the ledger {ledger.name}. Keep the one that `latest` comes from."
                )
        self._broker = HurriedBroker(services)

    def ledger(self, grant: Grant, name: str) -> Ledger:
        grant.require(name)  # first, so that a token learns nothing of other ledgers
        if name not in self.ledgers:
            names = ", ".join(filter(grant.covers, self.ledgers))
            raise Problem("ledger.unknown", f"This server has no such ledger. It has: {names or 'none of yours'}.")
        return self.ledgers[name]

    def visible(self, grant: Grant) -> list[Ledger]:
        if ledgers := [ledger for name, ledger in self.ledgers.items() if grant.covers(name)]:
            return ledgers
        raise Problem("auth.ledger", "This token is for none of this server's ledgers.")

    def conditions(self, ledgers: Sequence[Ledger]) -> list[Condition]:
        return conditions(self.services, [ledger.manifest for ledger in ledgers], self._broker)


def file_stamp(path: Path) -> tuple[int, ...] | None:
    """Changes with the file, also when a copy puts the old time of modification back."""
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
