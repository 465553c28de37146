"""Making one generation's rows, and judging them, inside a transaction that nobody else can see into yet."""

import tempfile
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property, partial

import msgspec

from admin.operations import report_views
from admin.publishing import diff, generations
from admin.publishing.attempts import Unjudged
from admin.publishing.sandbox import MAX_COUNTED, SAMPLE_ROWS, QueryFailed, Sandbox
from pipeline.plumbing import namespaces
from pipeline.plumbing.broker import Broker
from pipeline.plumbing.database import Connection, queries
from schemas import verification
from schemas.deployment import (
    CLOSED_DAYS_CHECK,
    PREVIOUS_BALANCES,
    REPORT_CHECK,
    VERIFIER_CHECK,
    Check,
    Deployment,
    Report,
)
from schemas.generation import BALANCES, Asset, AssetOutcome, CheckResult, Generation
from schemas.manifest import Manifest
from verifier.rows import Rows, digest, live
from verifier.verification import certify

_SQL = queries(__file__)


class Candidate:
    """What will be a generation if it is stored."""

    def __init__(self, connection: Connection, manifest: Manifest, deployment: Deployment, previous: Generation | None):
        self._connection, self._previous = connection, previous
        self.manifest, self.deployment = manifest, deployment
        self.namespace = namespaces.require(connection, manifest)
        self._progress = namespaces.progress(connection, self.namespace)
        self.boundary = [state.view_frontier for state in self._progress]
        self.id: int = connection.one(_SQL["next_id"])[0]
        self.verdict: str | None = None
        self.assets: list[Asset] = []
        self.checks: list[CheckResult] = []
        scale = manifest.rules.scale
        self._sandbox = Sandbox(connection, manifest.rules.timezone, deployment.publish.query_timeout)
        self._relations = {BALANCES: generations.balances(self.id, scale)}
        self._earlier = generations.balances(*((previous.id, previous.scale) if previous else (None, scale)))

    @property
    def digest(self) -> str:
        return self.assets[0].digest

    @property
    def unchanged_since(self) -> datetime | None:
        """None if its balances aren't those of the previous generation."""
        previous = self._previous
        same = previous and previous.digest == self.digest and not self._changed_openings
        return previous.changed_at if previous and same else None

    @property
    def failure(self) -> CheckResult | None:
        return next((check for check in self.checks if check.status == "failed"), None)

    @property
    def outcomes(self) -> dict[str, AssetOutcome]:
        outcomes: dict[str, AssetOutcome] = dict.fromkeys(self.deployment.assets, "blocked")
        outcomes |= dict.fromkeys((asset.name for asset in self.assets), "built")
        return outcomes | {self.failure.asset: "failed_by_check"} if self.failure else outcomes

    def view_gives(self, broker: Broker, expected_digest: str) -> bool:
        """Has the verifier judge the view where it is, which spares a copy that would only be thrown away."""
        report = self._certify(broker, live(self.namespace.id))
        return report.accepted and report.digest == expected_digest

    def copy_and_certify(self, broker: Broker) -> None:
        """The verdict is the first check's result."""
        connection, rows = self._connection, generations.rows(self.id)
        connection.execute(_SQL["copy"], {"id": self.id, "namespace_id": self.namespace.id})
        report = self._certify(broker, rows)
        counts = report.counts or verification.Counts()
        # The report's digest is that of the right answer, which drifted rows are not.
        stored = (report.status != "DRIFT" and report.digest) or digest(connection, rows, self.manifest.rules.scale)
        self.assets.append(Asset(BALANCES, generations.BALANCE_COLUMNS, counts.closes, stored))
        self.checks.append(_verifier_result(report))

    def _certify(self, broker: Broker, rows: Rows) -> verification.Report:
        acceptance = verification.Acceptance(acknowledged=True)
        report = certify(self._connection, broker, self.manifest, rows, self._progress, acceptance)
        if report.status in ("ERROR", "INCOMPLETE"):
            raise Unjudged(report)
        self.verdict = report.status
        return report

    def complete(self, reopen: bool) -> None:
        """Build and check each asset in turn. After one that fails, the later ones are blocked."""
        deployment = self.deployment
        for name in deployment.assets:
            if not self.failure and (report := deployment.report(name)):
                self._build(report)
            if self.failure:
                return
            if name == BALANCES:
                self._check_closed_days(reopen)
            self.checks += [self._run(check) for check in deployment.checks if check.asset == name]

    def _check_closed_days(self, reopen: bool) -> None:
        through, previous = self.deployment.publish.closed_through, self._previous
        if through is None or previous is None:
            return
        result = partial(CheckResult, CLOSED_DAYS_CHECK, BALANCES)
        counts, changes = diff.Counts(0, 0, 0), list[diff.Change]()
        if previous.digest != self.digest:
            sides = (previous.id, previous.scale), (self.id, self.manifest.rules.scale)
            counts, changes = diff.changes(self._connection, *sides, through, SAMPLE_ROWS)
        openings = self._changed_openings if self.manifest.rules.origin <= through else []
        if not (changes or openings):
            self.checks.append(result("passed"))
            return
        message = (
            f"closed days have changed, through {through}: "
            f"closes {counts.closes}, alerts {counts.alerts}, openings {len(openings)}"
        )
        if not reopen:
            message += f". See `amendsctl {'assets' if openings else 'diff'} {previous.ledger}`; "
            message += "--reopen accepts that, on record"
        sample = msgspec.to_builtins(openings[:SAMPLE_ROWS] or changes)
        self.checks.append(result("reopened" if reopen else "failed", message, sample))

    @cached_property
    def _changed_openings(self) -> list[diff.Opening]:
        """No row and no digest shows them, yet an opening is a key's balance on every day before its first close."""
        previous = self._previous
        if previous is None or previous.rules_digest == self.manifest.rules_digest:
            return []
        return diff.openings(generations.rules(self._connection, previous), self.manifest.rules)

    def _run(self, check: Check) -> CheckResult:
        objection = partial(CheckResult, check.name, check.asset, "failed" if check.severity == "block" else "warned")
        try:
            found = self._sandbox.find(check.sql, self._relations | {PREVIOUS_BALANCES: self._earlier})
        except QueryFailed as failure:  # a check that couldn't run is never a pass
            return objection(f"its query {failure}")
        if not found.rows:
            return CheckResult(check.name, check.asset, "passed")
        count = f"over {MAX_COUNTED}" if found.rows > MAX_COUNTED else found.rows
        return objection(f"it found {count} {'row' if found.rows == 1 else 'rows'}", found.sample)

    def _build(self, report: Report) -> None:
        with tempfile.TemporaryFile() as file, self._connection.cursor() as cursor:
            try:
                self._sandbox.spool(report, self._relations, self.id, file)
            except QueryFailed as failure:
                self.checks.append(CheckResult(REPORT_CHECK, report.name, "failed", f"its query {failure}"))
                return
            file.seek(0)
            with cursor.copy(_SQL["store_report"]) as copy:
                while chunk := file.read(1 << 20):
                    copy.write(chunk)
            rows = cursor.rowcount
        stored = generations.report_digest(self._connection, self.id, report.name)
        self.assets.append(Asset(report.name, report.contract, rows, stored, report.sql))
        self._relations[report.name] = report_views.stored(self.id, report.name, report.contract)


def _verifier_result(report: verification.Report) -> CheckResult:
    if report.accepted:
        return CheckResult(VERIFIER_CHECK, BALANCES, "passed", report.status)
    findings: Sequence[object] = report.differences or report.blocked
    if report.status == "PASS_WITH_EXCLUSIONS":
        findings = [
            *(reject for reject in report.rejects if not reject.acknowledged),
            *(conflict for conflict in report.conflicts if not conflict.acknowledged),
        ]
    cause = " ".join(report.problems).rstrip(".")
    sample = msgspec.to_builtins(findings[:SAMPLE_ROWS])
    return CheckResult(VERIFIER_CHECK, BALANCES, "failed", f"{report.status}. {cause}", sample)
