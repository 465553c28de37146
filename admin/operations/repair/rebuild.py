"""Folding the whole source again into a fresh namespace. Nothing here writes to the original."""

import time
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Literal

from admin.operations import deployments, history
from admin.operations.meters import say
from admin.operations.repair import building, survey
from admin.operations.repair.rebuild_rules import RuleChange
from pipeline.plumbing import artifacts, database, migrations, namespaces, topics
from pipeline.plumbing.broker import Broker
from pipeline.plumbing.database import Connection
from pipeline.plumbing.guard import Guard, hold
from pipeline.plumbing.patience import STALL_S, Patience
from pipeline.plumbing.services import Services
from schemas.errors import AmendsError
from schemas.manifest import Manifest
from schemas.operations import RebuildReport
from schemas.rules import Rules
from schemas.verification import ONLY_PASS, Acceptance
from verifier.boundary import await_no_transaction

Mode = Literal["dry-run", "quiesce", "live"]


def rebuild(
    services: Services,
    manifest: Manifest,
    namespace: str,
    output_topic: str,
    *,
    mode: Mode = "dry-run",
    rules: Rules | None = None,
    acceptance: Acceptance = ONLY_PASS,
    timeout_s: float | None = None,
) -> RebuildReport:
    """A refusal, a failure and Ctrl-C all end in a report. Whatever was made by then stays."""
    rules = rules or manifest.rules
    report = RebuildReport(
        status="RUNNING",
        original=manifest.namespace,
        namespace=namespace,
        source_topic=manifest.source.name,
        output_topic=output_topic,
        rules_digest=rules.digest,
        rules_changed=rules.digest != manifest.rules_digest,
    )
    folder = None if mode == "dry-run" else artifacts.fresh_folder("rebuild", "run")
    if folder:
        report.artifacts = str(folder)
        artifacts.keep(folder / "report.json", report)
        say(f"Artifacts: {folder}")
    try:
        with ExitStack() as held:
            run = _Run(services, manifest, rules, report, timeout_s)
            run.validate()
            if mode == "quiesce":
                run.hold_guard(held)
            run.scan()
            if folder:
                run.judge(run.create(folder / "manifest.json"), acceptance)
            else:
                report.status, report.accepted = "DRY_RUN", True
                report.notes.append("Nothing was created. Add --execute, with --quiesce or --live, to rebuild.")
    except (AmendsError, OSError) as error:
        report.status, report.accepted, report.problems = survey.failure(error), False, [str(error)]
    except KeyboardInterrupt:
        report.status, report.accepted, report.problems = "INTERRUPTED", False, ["The rebuild was interrupted."]
    if folder:
        if (made := folder / "manifest.json").exists():
            report.manifest = str(made)
            if report.status == "REBUILT":
                report.notes.append(
                    "Its daemons have stopped, and readers are still on the original. To switch, put the new manifest "
                    "in place of the old one, which `run` follows, and run `amendsctl publish --cutover`."
                )
            else:
                report.problems.append(
                    "What it made is left for inspection. Try again under other names, or after "
                    f"`amendsctl drop -manifest {made} --execute`."
                )
        artifacts.keep(folder / "report.json", report)
    return report


class _Run:
    """The steps of a rebuild, in order. Each connects for itself, since the ones between may take hours."""

    def __init__(
        self, services: Services, manifest: Manifest, rules: Rules, report: RebuildReport, timeout_s: float | None
    ) -> None:
        self._services, self._original, self._rules, self._report = services, manifest, rules, report
        self._deadline = None if timeout_s is None else time.monotonic() + timeout_s
        self._patience = Patience(timeout_s)
        self._change = RuleChange(manifest.rules, rules)
        self._broker = Broker(services)
        self._survey = survey.Survey(self._broker, manifest, self._patience)
        self._guard: Guard | None = None

    def validate(self) -> None:
        report, original = self._report, self._original
        with self._connect() as connection:
            namespaces.find(connection, original)
            self._survey.check_whole()
            building.check_destination(
                connection, self._broker, report.namespace, report.source_topic, report.output_topic
            )
            if not (migrations.is_installed(connection) and deployments.active(connection, original.rules.ledger)[0]):
                report.notes.append(
                    f"This database has no deployment of {original.rules.ledger}, and a manifest holds none. "
                    "`amendsctl deploy DEFINITION` brings back the sources, reports and checks."
                )

    def hold_guard(self, held: ExitStack) -> None:
        source, partitions = self._original.source, self._rules.partitions
        self._guard = held.enter_context(hold(self._services, self._broker, source, partitions, self._patience))
        await_no_transaction(self._broker, self._original, self._patience)

    def scan(self) -> None:
        report = self._report
        # The frontiers before the ends, or a running original would seem to have read past the end of the log.
        marks = self._marks(self._original)
        report.boundary = self._survey.stable_ends()
        self._read_to(report.boundary, marks)
        report.records = sum(witness.records for witness in self._survey.witnesses)
        report.witness = "MATCHED" if marks else "NONE"
        if not marks:
            report.notes.append(
                f"There was no witness: this database has no namespace {report.original}. The source is the "
                "manifest's topic and starts at offset 0, but nothing shows that it holds all that it once held."
            )

    def create(self, manifest_path: Path) -> Manifest:
        def put_on_record(connection: Connection, manifest: Manifest) -> None:
            history.record(connection, self._rules.ledger, "rebuild", self._report.original, manifest.namespace)

        if self._guard:
            self._guard.check()
        with self._connect() as connection:
            destination = self._report.namespace, self._original.source, self._report.output_topic, self._rules
            try:
                return building.create(connection, self._broker, *destination, manifest_path, put_on_record)
            except KeyboardInterrupt:
                if not manifest_path.exists():
                    self._report.notes.append(
                        f"The topic {self._report.output_topic} may have been made. List the cluster's topics to see."
                    )
                raise

    def judge(self, manifest: Manifest, acceptance: Acceptance) -> None:
        report = self._report
        left_s = None if self._deadline is None else round(max(self._deadline - time.monotonic(), 0), 1)
        verification = report.verification = building.fold_and_verify(
            self._services, manifest, acceptance=acceptance, timeout_s=left_s, guard=self._guard
        )
        if verification.status == "ERROR" or verification.status == "INCOMPLETE" or verification.status == "DRIFT":
            report.status, report.problems = verification.status, list(verification.problems)
            return
        if self._guard:
            ends = topics.ends(self._broker, report.source_topic, self._rules.partitions)
            if not report.boundary == verification.boundary == ends:
                report.status = "INCOMPLETE"
                report.problems = [
                    f"Under --quiesce the end of {report.source_topic} moved from {report.boundary} to {ends}, so a "
                    "producer ignores the source guard. Stop it, or rebuild with --live."
                ]
                return
        # What arrived meanwhile must pass the same checks, and the workers must have read what the scan has read.
        marks = self._marks(manifest)
        self._read_to([frontier for frontier, _ in marks.values()], marks)
        report.status, report.accepted, report.problems = "REBUILT", verification.accepted, list(verification.problems)

    def _connect(self) -> AbstractContextManager[Connection]:
        return database.connect(self._services, "rebuild", STALL_S)

    def _marks(self, manifest: Manifest) -> dict[int, survey.Mark]:
        with self._connect() as connection:
            namespace = namespaces.find(connection, manifest)
            return survey.marks(namespaces.progress(connection, namespace)) if namespace else {}

    def _read_to(self, stops: list[int], marks: dict[int, survey.Mark]) -> None:
        self._change.check(self._survey.read(dict(enumerate(stops)), marks))
