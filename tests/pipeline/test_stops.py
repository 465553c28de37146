"""What the daemons refuse to go on from, and what they mend by themselves."""

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions

from pipeline.plumbing import outbox, topics
from pipeline.plumbing.broker import translated
from tests.support.events import AFTER, BEFORE, CORRECTION, STORY
from tests.support.services import eventually


@pytest.fixture
def drained(ledger):
    ledger.load(*STORY)
    ledger.drain()
    return ledger


def trim(ledger, topic, offset):
    for future in ledger.broker.admin.delete_records([TopicPartition(topic, 0, offset)]).values():
        future.result(30)


def stop_message(ledger, *command):
    log = ledger.run(*command or ("run", "--until-drained", "--workers", 1), code=1)
    assert "Traceback" not in log
    return log


@pytest.mark.parametrize(
    ("forge", "cause"),
    [
        (lambda sent: b"not json", "it is not a message"),
        (lambda sent: sent[0] | {"namespace": "other", "version": 3}, "a message of the namespace other"),
        (lambda sent: sent[0] | {"closes": {"2026-01-01": 1}}, "version 1 came again with other content"),
        (lambda sent: sent[0] | {"version": 9}, "the outbox can't fill the gap"),
        (lambda sent: sent[-1] | {"version": len(sent) + 1}, "beyond the workers'"),
    ],
    ids=["garbage", "foreign", "altered", "gap", "ahead"],
)
def test_the_view_stops_its_partition_and_keeps_the_record(drained, forge, cause):
    drained.produce(drained.manifest.output.name, forge(drained.messages()))
    drained.start("view")
    assert cause in eventually(lambda: drained.progress().view_stop_reason)
    query = "select stop_record from amends.view_partitions where partition_id = any(%s)"
    assert drained.sql(query, [drained.namespace().partition_ids]) == [
        (drained.records(drained.manifest.output.name)[-1],)
    ]
    assert drained.balances() == BEFORE
    assert cause in stop_message(drained)


def test_the_view_ignores_repeats_and_has_a_gap_filled_from_the_outbox(drained):
    output = drained.manifest.output.name
    drained.load(CORRECTION)
    worker = drained.start("worker")
    eventually(lambda: drained.progress().frontier == 6)
    worker.terminate()
    # As if the relay had sent everything, and the broker had kept only the commit's last message.
    version = drained.progress().version
    query = "update amends.relay_partitions set sent_version = %s where partition_id = any(%s)"
    drained.sql(query, [version, drained.namespace().partition_ids])
    rows = drained.sql(
        "select messages from amends.outbox where partition_id = any(%s) order by last_version",
        [drained.namespace().partition_ids],
    )
    drained.produce(output, *drained.records(output), outbox.unpack(rows[-1][0])[-1])
    drained.drain()
    assert drained.balances() == AFTER


def test_a_source_that_was_made_again_stops_the_worker(drained):
    source = drained.manifest.source.name
    topics.delete(drained.broker, source)
    eventually(lambda: topics.describe(drained.broker, source) is None)
    topics.create(drained.broker, source, 1)
    drained.produce(source, *STORY, *STORY)
    assert "deleted and made again" in stop_message(drained, "worker")
    assert drained.progress().records == 3


def test_added_partitions_stop_the_worker(drained):
    source = drained.manifest.source.name
    drained.broker.admin.create_partitions([NewPartitions(source, 2)])[source].result(30)
    eventually(lambda: topics.describe(drained.broker, source).partitions == 2)
    assert "partition count of 2, not 1" in stop_message(drained, "worker")


def test_a_trimmed_source_stops_the_worker_only_once_unread_records_are_gone(drained):
    trim(drained, drained.manifest.source.name, 4)
    drained.load(CORRECTION)
    drained.drain()
    assert drained.balances() == AFTER
    drained.load(CORRECTION)
    trim(drained, drained.manifest.source.name, 7)
    assert "its frontier 6 is outside" in stop_message(drained, "worker")


def test_a_last_record_that_is_not_the_one_consumed_stops_the_worker(drained):
    query = "update amends.partitions set last_fingerprint = last_fingerprint + 1 where id = any(%s)"
    drained.sql(query, [drained.namespace().partition_ids])
    assert "no longer holds what was read before offset 4" in stop_message(drained)


def test_lost_output_that_was_applied_stops_the_view(drained):
    trim(drained, drained.manifest.output.name, 1)
    assert "already applied is lost" in stop_message(drained, "view")


def test_lost_output_that_was_not_applied_is_sent_again(ledger):
    ledger.load(*STORY)
    ledger.start("worker")
    ledger.start("relay")
    eventually(lambda: (progress := ledger.progress()).frontier == 4 and progress.sent_version == progress.version)
    trim(ledger, ledger.manifest.output.name, ledger.progress().version)
    ledger.start("view")
    ledger.await_view()
    assert ledger.balances() == BEFORE


def test_an_edited_manifest_stops_the_daemons(ledger):
    ledger.manifest_path.write_text(ledger.manifest_path.read_text().replace(" 60\n", " 61\n"))
    assert "rules digest" in stop_message(ledger, "worker")


@pytest.mark.parametrize(("cause", "seen"), [(KeyboardInterrupt, KeyboardInterrupt), (ValueError, SystemError)])
def test_ctrl_c_inside_the_kafka_client_is_still_ctrl_c(cause, seen):
    with pytest.raises(seen), translated():
        raise SystemError("list_offsets returned a result with an exception set") from cause()
