"""Making topics, and checking that they are still the ones that a manifest names."""

import re

import msgspec
import tenacity
from confluent_kafka import IsolationLevel, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, OffsetSpec, ResourceType
from confluent_kafka.cimpl import NewTopic

from pipeline.plumbing.broker import REQUEST_TIMEOUT_S, Broker, translated
from pipeline.plumbing.failover import through_leader_changes
from pipeline.plumbing.patience import Patience
from pipeline.plumbing.services import KAFKA_CONFIG
from schemas.errors import AmendsError, HistoryLost, Outage, OutcomeUnknown
from schemas.manifest import Topic

_USUAL_MESSAGE_BYTES = 1_000_000
_MOST_MESSAGE_BYTES = 1_000_000_000  # that librdkafka sends
_SLOW_CHANGE = {"operation_timeout": 2.5 * REQUEST_TIMEOUT_S, "request_timeout": 3 * REQUEST_TIMEOUT_S}
_NO_ID = "A" * 22
_NAME = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}")


class Description(msgspec.Struct, frozen=True):
    topic: Topic
    partitions: int
    replicas: int


class Settings(msgspec.Struct, frozen=True):
    compacts: bool
    expires: bool  # by age or by size
    stamps_on_append: bool  # the broker replaces the records' timestamps
    max_message_bytes: int


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise AmendsError(f"{name!r} can't name a topic. Use 1 to 249 letters, digits, dots, - and _.")


@through_leader_changes
def describe(broker: Broker, name: str) -> Description | None:
    """None if there is no such topic."""
    with translated():
        futures = broker.admin.describe_topics(TopicCollection([name]), request_timeout=REQUEST_TIMEOUT_S)
        try:
            found = broker.result(futures[name])
        except KafkaException as error:
            if error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                return None
            if error.args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                raise AmendsError(
                    f"The broker refused: authorization failed for the topic {name}. Give the login in {KAFKA_CONFIG} "
                    "its ACLs on that topic."
                ) from error
            raise
    topic_id = str(found.topic_id)
    return Description(
        Topic(name, None if topic_id == _NO_ID else topic_id), len(found.partitions), len(found.partitions[0].replicas)
    )


# Just after a topic is made, or a broker has started, some brokers haven't heard of it yet.
_describe_known = tenacity.retry(
    retry=tenacity.retry_if_result(lambda found: found is None),
    wait=tenacity.wait_fixed(0.2),
    stop=tenacity.stop_after_delay(1.5),
    retry_error_callback=lambda _: None,
)(describe)


@through_leader_changes
def settings(broker: Broker, name: str) -> Settings:
    resource = ConfigResource(ResourceType.TOPIC, name)
    with translated():
        entries = broker.result(broker.admin.describe_configs([resource], request_timeout=REQUEST_TIMEOUT_S)[resource])
    values = {key: entry.value for key, entry in entries.items() if entry.value is not None}
    return Settings(
        compacts="compact" in values.get("cleanup.policy", ""),
        expires=any(int(values.get(key, -1)) >= 0 for key in ("retention.ms", "retention.bytes")),
        stamps_on_append=values.get("message.timestamp.type") == "LogAppendTime",
        max_message_bytes=min(int(values.get("max.message.bytes", _USUAL_MESSAGE_BYTES)), _MOST_MESSAGE_BYTES),
    )


def configure(broker: Broker, name: str, setting: str, value: object) -> None:
    entry = ConfigEntry(setting, str(value), incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource(ResourceType.TOPIC, name, incremental_configs=[entry])
    with translated():
        broker.result(broker.admin.incremental_alter_configs([resource], request_timeout=REQUEST_TIMEOUT_S)[resource])


def starts(broker: Broker, name: str, partitions: int) -> list[int]:
    return _offsets(broker, name, partitions, OffsetSpec.earliest(), IsolationLevel.READ_UNCOMMITTED)


def ends(broker: Broker, name: str, partitions: int) -> list[int]:
    """The high watermarks."""
    return _offsets(broker, name, partitions, OffsetSpec.latest(), IsolationLevel.READ_UNCOMMITTED)


def stable_ends(broker: Broker, name: str, partitions: int) -> list[int]:
    """The last stable offsets, which an open transaction holds below the high watermarks."""
    return _offsets(broker, name, partitions, OffsetSpec.latest(), IsolationLevel.READ_COMMITTED)


@through_leader_changes
def _offsets(broker: Broker, name: str, partitions: int, spec: OffsetSpec, level: IsolationLevel) -> list[int]:
    wanted = {TopicPartition(name, partition): spec for partition in range(partitions)}
    with translated():
        futures = broker.admin.list_offsets(wanted, isolation_level=level, request_timeout=REQUEST_TIMEOUT_S)
        offsets: list[int] = [broker.result(futures[partition]).offset for partition in wanted]
    if min(offsets) < 0:
        raise Outage(f"The broker doesn't know the offsets of {name} yet. Try again.")
    return offsets


def check_identity(broker: Broker, topic: Topic, partitions: int) -> None:
    """Raises HistoryLost unless the topic is the one that the manifest names."""
    found = _describe_known(broker, topic.name)
    if found is None:
        problem = "doesn't exist on this cluster"
    elif topic.id and found.topic.id and found.topic.id != topic.id:
        problem = f"has the topic id {found.topic.id}, not {topic.id}: it was deleted and made again"
    elif found.partitions != partitions:
        problem = f"has a partition count of {found.partitions}, not {partitions}, so keys map to other partitions"
    else:
        return
    raise HistoryLost(
        f"The topic {topic.name} {problem}. Check AMENDS_BROKERS. A lost source comes back with `amendsctl restore`, "
        "and a lost output with `amendsctl rebuild`."
    )


def check_whole(broker: Broker, topic: Topic, partitions: int) -> None:
    """Raises HistoryLost unless the topic is the manifest's, starts at offset 0 and doesn't compact."""
    check_identity(broker, topic, partitions)
    if settings(broker, topic.name).compacts:
        raise HistoryLost(
            f"The topic {topic.name} has cleanup.policy=compact, which discards history. Set it to delete; "
            "if records are gone already, use `amendsctl restore`."
        )
    for partition, start in enumerate(starts(broker, topic.name, partitions)):
        if start > 0:
            raise HistoryLost(
                f"Partition {partition} of {topic.name} starts at offset {start}, not 0: its head was trimmed. "
                "Use `amendsctl restore` with a backup that holds those records."
            )


def create(broker: Broker, name: str, partitions: int, largest_record_bytes: int = 0) -> Topic:
    """Make a topic that keeps everything, as durably as the cluster allows, and wait until it serves."""
    with translated():
        cluster = broker.result(broker.admin.describe_cluster(request_timeout=REQUEST_TIMEOUT_S))
    replicas = min(len(cluster.nodes), 3)
    config = {
        "cleanup.policy": "delete",
        "retention.ms": "-1",
        "retention.bytes": "-1",
        "message.timestamp.type": "CreateTime",
    }
    if largest_record_bytes > _USUAL_MESSAGE_BYTES:
        config["max.message.bytes"] = str(min(largest_record_bytes * 11 // 10, _MOST_MESSAGE_BYTES))
    if (cluster.cluster_id or "").startswith("redpanda."):
        config["write.caching"] = "false"
        replicas -= 1 - replicas % 2  # it takes only odd numbers
    else:
        config |= {"min.insync.replicas": str(replicas // 2 + 1), "unclean.leader.election.enable": "false"}
        if replicas < 3:
            config["flush.messages"] = "1"  # Kafka trusts replicas in place of fsync
    request = NewTopic(name, num_partitions=partitions, replication_factor=replicas, config=config)
    try:
        with translated():
            try:
                broker.result(broker.admin.create_topics([request], **_SLOW_CHANGE)[name])
            except KafkaException as error:
                if error.args[0].code() == KafkaError.TOPIC_ALREADY_EXISTS:
                    raise AmendsError(f"The topic {name} exists already. Choose another name.") from error
                raise
    except Outage as error:
        raise OutcomeUnknown(
            f"The outcome of creating the topic {name} is unknown; list the cluster's topics to see. {error}"
        ) from error
    patience = Patience()
    while (found := _once_serving(broker, name, partitions)) is None:
        patience.pause(None, f"the new topic {name} to have leaders", "Check the cluster's health.")
    return found.topic


def _once_serving(broker: Broker, name: str, partitions: int) -> Description | None:
    try:
        found = describe(broker, name)
        return found if found and ends(broker, name, partitions) else None
    except Outage:
        return None


def delete(broker: Broker, name: str) -> None:
    with translated():
        broker.result(broker.admin.delete_topics([name], **_SLOW_CHANGE)[name])
