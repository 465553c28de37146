"""Generations, their assets, and the attempts to publish them."""

from datetime import datetime
from typing import Literal

import msgspec

BALANCES = "balances"

Columns = list[tuple[str, str]]  # names and PostgreSQL types, in order
State = Literal["current", "none", "stale", "quarantined", "corrupt"]  # what a read of an asset meets
AttemptStatus = Literal["published", "unchanged", "held", "blocked", "failed_by_check", "failed"]
AssetOutcome = Literal["built", "unchanged", "failed_by_check", "blocked"]


class Asset(msgspec.Struct, frozen=True):
    """`balances` or a report, as a generation stores it."""

    name: str
    columns: Columns
    rows: int
    digest: str
    sql: str | None = None


class CheckResult(msgspec.Struct, frozen=True):
    name: str
    asset: str
    status: Literal["passed", "warned", "failed", "reopened"]
    message: str | None = None
    sample: list[dict[str, object]] = []
    columns: list[str] = []  # of the sample, whose order is lost where it is stored as jsonb

    def __post_init__(self) -> None:
        if self.sample and not self.columns:
            self.columns.extend(dict.fromkeys(name for row in self.sample for name in row))
        self.sample[:] = [{name: row[name] for name in self.columns if name in row} for row in self.sample]


class Generation(msgspec.Struct, frozen=True):
    """A row of amends.generations."""

    id: int
    ledger: str
    number: int
    namespace: str
    namespace_id: int | None
    rules_digest: str
    scale: int
    timezone: str
    deployment: int
    digest: str
    boundary: list[int]
    assets: list[Asset]
    checks: list[CheckResult]
    quarantine: str | None
    created_at: datetime
    changed_at: datetime
    confirmed_at: datetime
    confirmed_boundary: list[int]
    served_at: datetime | None = None
    retained: bool = True
    corrupt: bool = False
    kept_as: list[str] = []

    def asset(self, name: str) -> Asset | None:
        return next((asset for asset in self.assets if asset.name == name), None)


class Attempt(msgspec.Struct, kw_only=True):
    """One ledger's part in a publish. `held`: it was rolled back. `blocked`: another ledger of the publish failed."""

    ledger: str
    namespace: str
    status: AttemptStatus
    error_class: Literal["transient", "terminal"] | None = None
    message: str | None = None
    previous: int | None = None  # latest, before
    latest: int | None = None  # and after
    generation: int | None = None  # the one that it stored or renewed
    digest: str | None = None
    boundary: list[int] | None = None
    verification: str | None = None  # the verifier's status
    assets: dict[str, AssetOutcome] = {}
    checks: list[CheckResult] = []

    @property
    def succeeded(self) -> bool:
        return self.error_class is None
