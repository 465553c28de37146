"""Bringing a ledger back from a backup, into a new namespace."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from itertools import chain, count, islice, repeat
from pathlib import Path
from typing import Any

from admin.operations import creation, history
from admin.operations.meters import meter, say
from admin.operations.repair import building, survey
from admin.publishing import generations
from admin.publishing.recovery import survivors, tables
from admin.publishing.recovery.folder import Backup
from pipeline import loader
from pipeline.plumbing import artifacts, database, guard, migrations, namespaces, reading, topics
from pipeline.plumbing.broker import Broker
from pipeline.plumbing.database import Connection
from pipeline.plumbing.patience import Patience
from pipeline.plumbing.services import Services
from schemas.errors import AmendsError
from schemas.files import check_folder
from schemas.manifest import Manifest, Topic
from schemas.records import Records
from schemas.recovery import RestoreReport
from schemas.verification import Acceptance, Report
from verifier.calculation import outcome

_RECORDS_PER_TRANSACTION = 2_000_000  # a broker ends a transaction after 15 minutes


def restore(
    services: Services,
    path: Path,
    manifest_path: Path,
    *,
    namespace: str | None = None,
    source_topic: str | None = None,
    output_topic: str | None = None,
    timeout_s: float | None = None,
) -> RestoreReport:
    backup = Backup(path, list(tables.FILES.values()))
    _check_replaceable(services, manifest_path, backup)
    with meter("Checking the backup"):
        result = outcome(backup.manifest.rules, backup.records())
    if (result.digest, result.witnesses) != (backup.record.digest, backup.record.witnesses):
        raise backup.damaged("its records don't give the recorded result")

    run = _Restore(services, backup, timeout_s)
    folder = run.make(namespace or backup.manifest.namespace, source_topic, output_topic)
    try:
        report = run.finish(folder / "manifest.json", manifest_path)
    except AmendsError as error:
        raise AmendsError(
            f"The restore didn't finish. {error} Run it again with another -new-namespace, or after "
            f"`amendsctl drop -manifest {folder / 'manifest.json'} --execute`."
        ) from error
    artifacts.keep(folder / "report.json", report)
    return report


def _check_replaceable(services: Services, manifest_path: Path, backup: Backup) -> None:
    check_folder(manifest_path)
    if manifest_path.resolve().parent == backup.path.resolve():
        raise AmendsError("--manifest names the file that restore writes. Name one outside the backup.")
    if not manifest_path.exists():
        return
    present, saved = Manifest.read(manifest_path), backup.manifest
    if present.rules.ledger != saved.rules.ledger:
        problem, advice = f"is a manifest of {present.rules.ledger}, not of {saved.rules.ledger}", ""
    elif present.source != saved.source and _exists(Broker(services), present.source):
        problem = f"names the source topic {present.source.name}, which is not the backup's and may hold later records"
        advice = "`amendsctl rebuild` recovers from that topic. "
    elif present.rules_digest != saved.rules_digest:
        problem = "has other rules than the backup, which a restore would silently undo"
        advice = "After the restore, `amendsctl deploy --rebuild` changes them again. "
    else:
        return
    raise AmendsError(
        f"Nothing was created: {manifest_path} {problem}. {advice}To restore this backup, name another file with "
        "--manifest."
    )


def _exists(broker: Broker, topic: Topic) -> bool:
    found = topics.describe(broker, topic.name)
    return found is not None and found.topic == topic


class _Restore:
    def __init__(self, services: Services, backup: Backup, timeout_s: float | None) -> None:
        self._services, self._backup, self._old, self._timeout_s = services, backup, backup.manifest, timeout_s
        self._broker, self._patience = Broker(services), Patience(timeout_s)
        self._partitions = self._old.rules.partitions

    def make(self, namespace: str, source_topic: str | None, output_topic: str | None) -> Path:
        """Up to a namespace that has yet to fold anything. Returns the folder with its manifest."""
        services, broker, old = self._services, self._broker, self._old
        creation.check_names(namespace, source_topic or old.source.name, output_topic or f"{namespace}-output")
        with database.connect(services, "restore") as connection, ExitStack() as held:
            if namespaces.exists(connection, namespace):
                raise AmendsError(f"The namespace {namespace} exists already. Name a new one with -new-namespace.")
            self._looked_at = datetime.now(UTC)
            self._survivors = survivors.find(broker, self._backup, self._marks(connection), self._patience)
            if self._survivors.tails and not self._survivors.whole:
                # A load that ended on the old topic while it is being copied would be left behind unnoticed.
                held.enter_context(guard.hold(services, broker, old.source, self._partitions, self._patience))
                self._looked_at = datetime.now(UTC)
                ends = topics.stable_ends(broker, old.source.name, self._partitions)
                self._survivors.tails = {p: range(tail.start, ends[p]) for p, tail in self._survivors.tails.items()}
            if self._survivors.whole:
                source_topic = old.source.name
            elif source_topic is None:
                source_topic = self._free_topic(connection, old.source.name)
            elif topics.describe(broker, source_topic):
                raise AmendsError(f"The topic {source_topic} exists already. Name another with --source-topic.")
            output_topic = output_topic or self._free_topic(connection, f"{namespace}-output")
            building.check_destination(connection, broker, namespace, source_topic, output_topic)

            folder = artifacts.fresh_folder("restore", "run")
            say(f"Artifacts: {folder}")
            migrations.migrate(connection)
            # First, so that readers have the last good generation while the rest goes on.
            with database.transaction(connection, f"`amendsctl assets {old.rules.ledger}` shows what is there."):
                self._notes = tables.bring_back(connection, self._backup)
            source = old.source if self._survivors.whole else self._refill(source_topic)
            building.create(connection, broker, namespace, source, output_topic, old.rules, folder / "manifest.json")
        return folder

    def finish(self, made: Path, manifest_path: Path) -> RestoreReport:
        record, manifest = self._backup.record, Manifest.read(made)
        verification = building.fold_and_verify(
            self._services, manifest, acceptance=Acceptance(acknowledged=True), timeout_s=self._timeout_s
        )
        if verification.counts is None or verification.status in ("ERROR", "INCOMPLETE", "DRIFT"):
            raise AmendsError(f"The verifier says {verification.status}: {' '.join(verification.problems)}")
        past_backup = verification.counts.records - sum(witness.records for witness in record.witnesses)
        if past_backup < 0 or (not past_backup and verification.digest != record.digest):
            raise AmendsError(f"The new namespace has the digest {verification.digest}, not {record.digest}.")

        with database.connect(self._services, "restore") as connection, database.transaction(connection):
            tables.attach(connection, self._backup, manifest)
            detail = {"taken_at": record.taken_at, "source_topic": manifest.source.name}
            history.record(connection, record.ledger, "restore", record.namespace, manifest.namespace, detail)
            latest = generations.standing(connection, record.ledger).latest
        kept = manifest.supersede(manifest_path)
        losses = self._survivors.notes
        return RestoreReport(
            accepted=verification.accepted,
            problems=verification.problems,
            ledger=record.ledger,
            namespace=manifest.namespace,
            manifest=str(manifest_path),
            old_manifest=str(kept) if kept else None,
            source_topic=manifest.source.name,
            source="reused" if self._survivors.whole else "refilled",
            output_topic=manifest.output.name,
            backup_boundary=record.boundary,
            backup_digest=record.digest,
            boundary=self._boundary(verification),
            recovered_through=record.taken_at if losses else self._looked_at,
            records=verification.counts.records,
            records_past_backup=past_backup,
            digest=verification.digest,
            latest=latest.number if latest else None,
            notes=losses + self._notes + self._next_steps(manifest, latest.namespace if latest else None),
            verification=verification,
        )

    def _free_topic(self, connection: Connection, wanted: str) -> str:
        """`wanted`, or else the first of wanted-2, wanted-3 and so on that neither service knows as taken."""
        query = "select output_topic from amends.namespaces"
        outputs = {name for (name,) in connection.execute(query)} if migrations.is_installed(connection) else set()
        names = chain([wanted], (f"{wanted}-{number}" for number in count(2)))
        return next(name for name in names if name not in outputs and not topics.describe(self._broker, name))

    def _refill(self, name: str) -> Topic:
        tails = reading.scan(self._broker, self._old.source.name, self._survivors.tails, self._patience)
        records = chain(_to_send(self._backup.records()), _to_send(tails))
        source = topics.create(self._broker, name, self._partitions, self._largest_record())
        try:
            with (
                meter(f"Filling {name}"),
                guard.hold(self._services, self._broker, source, self._partitions, self._patience) as held,
            ):
                for first in records:
                    loader.send(held, chain([first], islice(records, _RECORDS_PER_TRANSACTION)), self._patience)
        except BaseException:
            try:  # producers would take a half-filled topic of that name for the source
                topics.delete(self._broker, name)
            except AmendsError as error:
                say(f"The topic {name} is only partly filled. Have it deleted, and keep producers off it. {error}")
            raise
        return source

    def _largest_record(self) -> int:
        saved = (zip(records.keys, records.values, strict=True) for records in self._backup.records())
        largest = max((len(key or b"") + len(value or b"") for key, value in chain.from_iterable(saved)), default=0)
        if self._survivors.tails:
            return max(largest, topics.settings(self._broker, self._old.source.name).max_message_bytes)
        return largest

    def _marks(self, connection: Connection) -> dict[int, survey.Mark]:
        """What the old namespace had read, if it is still there."""
        try:
            old = namespaces.find(connection, self._old)
        except AmendsError:  # another namespace has that name now
            return {}
        return survey.marks(namespaces.progress(connection, old)) if old else {}

    def _boundary(self, verification: Report) -> list[int]:
        if self._survivors.whole:
            return verification.boundary or []
        tails = self._survivors.tails
        return [tails[p].stop if p in tails else offset for p, offset in enumerate(self._backup.record.boundary)]

    def _next_steps(self, manifest: Manifest, latest_from: str | None) -> list[str]:
        steps = []
        if manifest.source.name != self._old.source.name:
            steps.append(f"Point your own producers at the new source topic, {manifest.source.name}.")
        steps.append(f"Consumers start again from offset 0 of {manifest.output.name}: its versions count from 1.")
        publish = "publish" if latest_from in (None, manifest.namespace) else "publish --cutover"
        return [*steps, f"Start `amendsctl run`. `amendsctl {publish}` brings readers up to date."]


def _to_send(source: Iterable[Records]) -> Iterator[tuple[Any, ...]]:
    """With no delivery callbacks, and with the time at which each first arrived."""
    for r in source:
        yield from zip(r.values, r.keys, repeat(r.partition), repeat(None), repeat(None), r.arrived_ms, strict=False)
