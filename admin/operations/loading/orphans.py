"""Keeping a deployment from cutting a source off from the movements that it has loaded."""

import msgspec

from pipeline.plumbing import database, namespaces, reading, topics
from pipeline.plumbing.guard import Guard
from pipeline.plumbing.patience import Patience
from pipeline.sources import history, movements, records, tables
from pipeline.sources.spool import buckets
from schemas.deployment import Deployment
from schemas.errors import AmendsError
from schemas.manifest import Manifest
from schemas.source import Constant, Source


def check_deployment(
    connection: database.Connection,
    guard: Guard,
    manifest: Manifest,
    old: Deployment,
    new: Deployment,
    patience: Patience,
) -> None:
    """Refuses to cut a source off from its active movements. Keep the guard until `new` is active."""
    successors = {source.name: source for source in new.sources}
    for source in old.sources or _forgotten(guard, new, patience):
        if not (change := _lost_identity(source, successors.get(source.name))):
            continue
        if count := _active_movements(connection, guard, manifest, source, patience):
            if not old.sources:
                raise AmendsError(
                    f"The source topic holds {count:,} active movements of a source named {source.name}, which this "
                    "deployment lacks. They would stay in the balances, out of reach. Deploy a definition with it."
                )
            raise AmendsError(
                f"The source {source.name} has {count:,} active movements, and this deployment would {change}. "
                "They would stay in the balances, out of its reach. Leave that as it is, or cancel them first with "
                f"`amendsctl load --source {source.name} --cancel-all`."
            )


def _forgotten(guard: Guard, new: Deployment, patience: Patience) -> list[Source]:
    """Stand-ins for the sources that only the topic knows of, as after a rebuild into an empty database."""
    if not new.sources:
        return []
    spans = dict(enumerate(map(range, topics.ends(guard.broker, guard.source.name, guard.partitions))))
    names = set().union(*map(records.source_names, reading.scan(guard.broker, guard.source.name, spans, patience)))
    names -= {source.name for source in new.sources}
    return [msgspec.structs.replace(new.sources[0], name=name) for name in sorted(names)]


def _lost_identity(source: Source, successor: Source | None) -> str | None:
    if successor is None:
        return "rename or remove it"
    if successor.mode != source.mode:
        return "change its mode"
    before, after = source.columns, successor.columns
    if list(map(tables.plain, before.id_headers)) != list(map(tables.plain, after.id_headers)):
        return "change the way its ids are made (columns.txn_id)"
    # Only a whole snapshot cancels what it loaded under the old keys.
    for role in ("item", "location") if source.mode == "append" or successor.window else ():
        was, becomes = getattr(before, role), getattr(after, role)
        if was != becomes and Constant in (type(was), type(becomes)):
            return f"move its rows to other keys (columns.{role})"
    return None


def _active_movements(
    connection: database.Connection, guard: Guard, manifest: Manifest, source: Source, patience: Patience
) -> int:
    loaded = history.History(connection, guard, namespaces.require(connection, manifest).id, source)
    with loaded.read(manifest.rules, patience):
        shares = buckets([(loaded.events, movements.EVENT)], movements.MOVEMENT)
        return sum(movements.latest(events).drop_nulls("qty").n_unique(movements.MOVEMENT) for (events,) in shares)
