"""Loading a ledger's file sources."""

from datetime import UTC, datetime
from pathlib import Path

import psycopg

from admin.operations import deployments
from admin.operations.loading.recency import Recency
from pipeline.plumbing import database, guard, namespaces, topics
from pipeline.plumbing.broker import Broker
from pipeline.plumbing.patience import Patience
from pipeline.plumbing.services import Services
from pipeline.sources import loading
from schemas import duration
from schemas.deployment import Deployment
from schemas.errors import AmendsError
from schemas.manifest import Manifest
from schemas.source import Source, SourceReport
from schemas.text import printable


def _find(deployment: Deployment, name: str) -> Source:
    for source in deployment.sources:
        if source.name == name:
            return source
    names = ", ".join(source.name for source in deployment.sources) or "none"
    raise AmendsError(
        f"The ledger's active deployment has no source {printable(name)}; it has {names}. "
        "Activate a definition that lists it with `amendsctl deploy DEFINITION`."
    )


def load_source(
    services: Services,
    manifest: Manifest,
    name: str,
    path: Path | None = None,
    *,
    dry_run: bool = False,
    allow_shrink: bool = False,
    allow_older: bool = False,
    cancel_all: bool = False,
    patience: Patience | None = None,
) -> SourceReport:
    """Load the source's own file, or `path` in its place, which is taken however old it is."""
    patience, broker, rules = patience or Patience(), Broker(services), manifest.rules
    with database.connect(services) as connection:
        namespace = namespaces.require(connection, manifest)
        topics.check_identity(broker, manifest.source, rules.partitions)
        with guard.hold(services, broker, manifest.source, rules.partitions, patience) as held:
            # Read under the guard, which `deploy` holds too, so that no load goes by settings that were replaced.
            source = _find(deployments.active(connection, rules.ledger)[1], name)
            snapshot = source.mode == "snapshot"  # an append file undoes nothing
            recency = Recency(connection, rules.ledger, source, path)
            report = loading.load(
                connection,
                held,
                namespace.id,
                rules,
                source,
                None if cancel_all else path or source.file(),
                patience,
                dry_run=dry_run,
                allow_shrink=allow_shrink,
                check=recency.check if snapshot and not (allow_older or path) else None,
            )
            if snapshot and not dry_run:
                report.notes += recency.notes(report)
                try:
                    recency.record(report)
                except psycopg.Error:
                    report.notes.append("The load counts, but the database was away, so the history lacks it.")
    return report


def check_moving(source: Source, modified_at: datetime) -> None:
    """Fails a refresh whose file has stood still for `max_unchanged`."""
    age_s = (datetime.now(UTC) - modified_at).total_seconds()
    if source.max_unchanged is not None and age_s > duration.seconds(source.max_unchanged):
        raise AmendsError(
            f"The file of the source {source.name} hasn't changed since {modified_at:%Y-%m-%d %H:%M:%S} UTC, longer "
            f"than max_unchanged = {source.max_unchanged}. Check the job that exports it."
        )
