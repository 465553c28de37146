"""Making a namespace: its topics, its rows and its manifest. Nothing is overwritten."""

import re
from itertools import count
from pathlib import Path

import msgspec
import psycopg

from admin.operations import definitions, deployments, history
from pipeline.plumbing import database, migrations, namespaces, topics
from pipeline.plumbing.broker import Broker
from pipeline.plumbing.database import Connection
from pipeline.plumbing.services import Services
from schemas.deployment import Deployment
from schemas.errors import AmendsError
from schemas.files import check_folder
from schemas.manifest import Manifest, Topic
from schemas.rules import NAME_ADVICE, NAME_PATTERN


class Created(msgspec.Struct):
    namespace: str
    ledger: str
    manifest: str
    source_topic: str
    output_topic: str
    partitions: int
    replicas: int | None  # of the source topic
    rules_digest: str
    deployment: int


def create(
    services: Services,
    definition: Path,
    manifest_path: Path,
    namespace: str | None = None,
    source_topic: str | None = None,
    output_topic: str | None = None,
    adopt: bool = False,
) -> Created:
    rules, deployment = definitions.read(definition)
    namespace = rules.ledger if namespace is None else namespace
    source_topic = f"{rules.ledger}-source" if source_topic is None else source_topic
    output_topic = f"{namespace}-output" if output_topic is None else output_topic
    check_names(namespace, source_topic, output_topic)
    if manifest_path.exists():
        raise AmendsError(f"{manifest_path} exists already. Name another file with --manifest.")
    check_folder(manifest_path)

    with database.connect(services) as connection:
        broker = Broker(services)
        check_free(connection, namespace, source_topic, output_topic)
        _check_deployment(connection, rules.ledger, deployment)
        source = _adoptable(broker, source_topic, rules.partitions, adopt)
        output = _adoptable(broker, output_topic, rules.partitions, adopt)
        if output and any(topics.ends(broker, output.name, rules.partitions)):
            raise AmendsError(f"The output topic {output.name} isn't empty. Name a new one with --output-topic.")

        migrations.migrate(connection)
        source = source or topics.create(broker, source_topic, rules.partitions)
        output = output or topics.create(broker, output_topic, rules.partitions)
        manifest = Manifest(1, namespace, source, output, rules.digest, rules)
        with database.transaction(connection, f"`amendsctl inspect -manifest {manifest_path}` shows if it exists."):
            register(connection, manifest)
            number, active = deployments.active(connection, rules.ledger)
            if not number or active != deployment:
                number = deployments.add(connection, rules.ledger, deployment)
                deployments.activate(connection, rules.ledger, number)
            manifest.write(manifest_path)
        found = topics.describe(broker, source.name)
    return Created(
        namespace,
        rules.ledger,
        str(manifest_path),
        source.name,
        output.name,
        rules.partitions,
        found.replicas if found else None,
        rules.digest,
        number,
    )


def check_names(namespace: str, source_topic: str, output_topic: str) -> None:
    if not re.match(NAME_PATTERN, namespace):
        raise AmendsError(f"{namespace!r} can't name a namespace. Use {NAME_ADVICE}.")
    topics.check_name(source_topic)
    topics.check_name(output_topic)
    if source_topic == output_topic:
        raise AmendsError(f"{source_topic} can't be both the source topic and the output topic.")


def check_free(connection: Connection, namespace: str, source_topic: str, output_topic: str) -> None:
    """Raises if the name is taken, or if a topic already plays a part that it can't share."""
    if namespaces.exists(connection, namespace):
        raise _taken(namespace)
    if migrations.is_installed(connection):
        query = "select name from amends.namespaces where output_topic = %s or %s in (source_topic, output_topic)"
        for (other,) in connection.execute(query, [source_topic, output_topic]):
            raise AmendsError(
                f"The namespace {other} uses {source_topic} or {output_topic}, and only source topics can be shared. "
                "Choose another topic name."
            )


def free_namespace(connection: Connection, broker: Broker, ledger: str) -> str:
    """The first of ledger-2, ledger-3 and so on. Not one that was dropped either: the history would confuse the two."""
    query = "select moved_to from amends.history where ledger = %s and what = 'create namespace'"
    used = {name for (name,) in connection.execute(query, [ledger])} if migrations.is_installed(connection) else set()
    return next(
        name
        for name in (f"{ledger[:56]}-{number}" for number in count(2))
        if not (name in used or namespaces.exists(connection, name) or topics.describe(broker, f"{name}-output"))
    )


def register(connection: Connection, manifest: Manifest) -> None:
    """Add an empty namespace and put that on record, inside the caller's transaction."""
    try:
        namespaces.register(connection, manifest)
    except psycopg.errors.UniqueViolation:
        raise _taken(manifest.namespace) from None
    history.record(connection, manifest.rules.ledger, "create namespace", moved_to=manifest.namespace)


def _taken(namespace: str) -> AmendsError:
    return AmendsError(
        f"The namespace {namespace} exists already. Choose another name, or remove it with `amendsctl drop`."
    )


def _check_deployment(connection: Connection, ledger: str, deployment: Deployment) -> None:
    """A second namespace must not slip a deployment past the checks that `deploy` makes."""
    if migrations.is_installed(connection):
        number, active = deployments.active(connection, ledger)
        (others,) = connection.one("select count(*) from amends.namespaces where ledger = %s", [ledger])
        if others and number and active != deployment:
            raise AmendsError(
                f"The ledger {ledger} exists, and the definition's sources, reports or checks differ from its active "
                f"deployment {number}. Run `amendsctl deploy` first, or give this ledger another name."
            )


def _adoptable(broker: Broker, name: str, partitions: int, adopt: bool) -> Topic | None:
    """None if the topic has yet to be made."""
    found = topics.describe(broker, name)
    if found is None:
        return None
    if not adopt:
        raise AmendsError(f"The topic {name} exists already. Pass --adopt to use it, or name another.")
    if found.partitions != partitions:
        raise AmendsError(
            f"The topic {name} has {found.partitions} partitions and the definition says {partitions}. "
            f"Set partitions = {found.partitions} in the definition."
        )
    topics.check_whole(broker, found.topic, partitions)
    if topics.settings(broker, name).expires:
        raise AmendsError(
            f"The topic {name} discards old records. Set its retention.ms and retention.bytes to -1, then adopt it."
        )
    return found.topic
