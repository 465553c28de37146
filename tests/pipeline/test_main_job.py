"""Events in, corrected balances and exact restatements out."""

import json
import os
import random
import subprocess
import sys
from datetime import date, timedelta

import polars as pl
import pytest

from tests.support.events import AFTER, BEFORE, CORRECTION, STORY, cancel, event, line


@pytest.fixture(scope="module")
def live(module_ledgers):
    """A running pipeline. Each test uses items of its own."""
    ledger = module_ledgers.create()
    ledger.start("run", "--workers", 1)
    return ledger


def step(ledger, *events):
    """Load, and return the restatements that consumers get."""
    seen = len(ledger.messages())
    ledger.load(*events)
    ledger.await_view()
    return [message for message in ledger.messages()[seen:] if message["type"] == "restatement"]


def test_a_correction_restates_exactly_what_changed(live):
    step(live, *STORY)
    assert live.balances() == BEFORE
    (restatement,) = step(live, CORRECTION)
    assert live.balances() == AFTER
    assert restatement == {
        "format": 1,
        "type": "restatement",
        "namespace": live.name,
        "version": restatement["version"],
        "item": "PART",
        "location": "DEPOT",
        "status": "READY",
        "scale": 0,
        "closes": {"2026-01-01": 70, "2026-01-02": 50, "2026-01-03": 100},
        "alerts": {"2026-01-01": False, "2026-01-02": True},
    }
    assert step(live, CORRECTION, *STORY) == []
    messages, progress = live.messages(), live.progress()
    assert [message["version"] for message in messages] == list(range(1, len(messages) + 1))
    assert (messages[-1]["source_frontier"], messages[-1]["source_records"]) == (progress.frontier, progress.records)
    assert live.json("inspect")["outbox_messages"] == 0


def test_a_day_that_loses_its_last_movement_is_withdrawn_with_its_alert(live):
    step(live, event("A", 5, -50, item="GONE"))
    (restatement,) = step(live, cancel("A", 2, item="GONE"))
    assert (restatement["closes"], restatement["alerts"]) == ({"2026-01-05": None}, {"2026-01-05": False})
    assert live.balances("GONE") == []


def test_a_conflict_hides_the_numbers_until_a_higher_revision_settles_it(live):
    step(live, event("A", 1, -5, item="FOUGHT"))
    (blocked,) = step(live, event("A", 1, -6, item="FOUGHT"), event("B", 2, -50, item="FOUGHT"))
    assert (blocked["status"], blocked["reason"], blocked["closes"]) == ("BLOCKED", "CONFLICT", {})
    assert live.balances("FOUGHT") == [(None, None, None)]
    assert live.json("inspect")["blocked"] == [{"item": "FOUGHT", "location": "DEPOT", "reason": "CONFLICT"}]
    (ready,) = step(live, event("A", 1, -5, revision=2, item="FOUGHT"))
    assert (ready["status"], ready["closes"]) == ("READY", {"2026-01-02": 45})
    assert live.balances("FOUGHT") == [("2026-01-01", 95, False), ("2026-01-02", 45, True)]


def test_an_overflow_blocks_the_key_until_it_is_corrected(live):
    (blocked,) = step(live, *(event(f"T{n}", 1, 10**18 - 1, item="VAST") for n in range(10)))
    assert blocked["reason"] == "OVERFLOW"
    step(live, cancel("T0", 2, item="VAST"))
    assert live.balances("VAST") == [("2026-01-01", 9 * (10**18 - 1) + 100, False)]


def test_a_correction_far_back_restates_only_the_days_from_there_on(live):
    days = [str(date(2026, 1, 1) + timedelta(n)) for n in range(400)]
    step(live, *(event(day, day, 1, item="OLD") for day in days))
    (restatement,) = step(live, event(days[150], days[150], 3, revision=2, item="OLD"))
    assert list(restatement["closes"]) == days[150:]
    assert [close for _, close, _ in live.balances("OLD")] == [101 + n + 2 * (n >= 150) for n in range(400)]


def test_aborted_records_do_not_count_and_a_log_that_ends_in_a_marker_drains(live):
    producer = live.broker.producer(1_000_000, {"transactional.id": live.name})
    producer.init_transactions(30)
    for txn_id, finish in [("KEPT", producer.commit_transaction), ("UNDONE", producer.abort_transaction)]:
        producer.begin_transaction()
        producer.produce(live.manifest.source.name, line(event(txn_id, 1, -1, item="TXN")), b"TXN\tDEPOT")
        producer.flush(30)
        finish(30)
    live.await_view()
    assert live.balances("TXN") == [("2026-01-01", 99, False)]
    assert live.json("inspect")["lag"] == 0


def test_a_bad_record_is_kept_byte_for_byte_and_the_partition_goes_on(live):
    live.produce(live.manifest.source.name, b"\x00\xff", event("A", 1, -1, item="NEXT"), key=b"NEXT\tDEPOT")
    live.await_view()
    query = "select reason, raw_key, raw_value from amends.rejects where partition_id = any(%s)"
    assert live.sql(query, [live.namespace().partition_ids]) == [("MALFORMED", b"NEXT\tDEPOT", b"\x00\xff")]
    assert live.balances("NEXT") == [("2026-01-01", 99, False)]


@pytest.mark.parametrize("seed", [1, 2])
def test_order_repeats_batches_and_restarts_do_not_change_the_export(ledgers, seed):
    rng = random.Random(seed)
    events = []
    for number in range(400):
        item = f"I{rng.randrange(6)}"
        for revision in range(1, rng.choice([2, 2, 3, 4])):
            day = str(date(2026, 1, 1) + timedelta(rng.randrange(200)))
            amendment = event(f"T{number}", day, rng.randint(-30, 30), revision, item)
            events.append(cancel(f"T{number}", revision, item) if rng.random() < 0.1 else amendment)
    whole, pieces = ledgers.create(), ledgers.create(partitions=3)
    whole.load(*events)
    whole.drain()

    arrivals = events + rng.choices(events, k=100)
    rng.shuffle(arrivals)
    while arrivals:
        size = rng.randint(150, 400)
        pieces.load(*arrivals[:size])
        del arrivals[:size]
        pieces.run("run", "--until-drained", "--workers", rng.randint(1, 2))

    assert pieces.ctl("export").stdout == whole.ctl("export").stdout
    assert pieces.json("verify")["digest"] == whole.json("verify")["digest"]


@pytest.fixture(scope="module")
def decimal(module_ledgers):
    tables = '[defaults]\nopening = 1.5\nthreshold = 1\n[[keys]]\nitem = "IDLE"\nlocation = "DEPOT"\nopening = 7\n'
    ledger = module_ledgers.create(tables, scale=2)
    ledger.load(event("A", 2, "-0.75", item="=1+1"), event("B", "2026-07-01", 10, item='a,"b"'))
    ledger.drain()
    return ledger


def test_csv_keeps_formulas_inert_unless_verbatim(decimal):
    rows = 'item,location,day,close,alert\n{}=1+1,DEPOT,2026-01-02,0.75,true\n"a,""b""",DEPOT,2026-07-01,11.50,false\n'
    assert decimal.ctl("export").stdout == rows.format("'")
    assert decimal.ctl("export", "-verbatim").stdout == rows.format("")


def test_export_on_a_day_carries_closes_and_openings_forward(decimal):
    rows = map(json.loads, decimal.ctl("export", "--on", "2026-05-01", "--format", "jsonl").stdout.splitlines())
    assert [(row["item"], row["day"], row["close"], row["alert"]) for row in rows] == [
        ("=1+1", "2026-05-01", "0.75", False),
        ("IDLE", "2026-05-01", "7.00", False),
        ('a,"b"', "2026-05-01", "1.50", False),
    ]


def test_parquet_has_dates_and_exact_decimals(decimal):
    decimal.ctl("export", "-o", "out.parquet")
    frame = pl.read_parquet(decimal.folder / "out.parquet")
    assert frame.dtypes == [pl.String, pl.String, pl.Date, pl.Decimal(38, 2), pl.Boolean]
    assert [str(close) for close in frame["close"]] == ["0.75", "11.50"]


def test_a_failed_export_leaves_the_earlier_file(decimal):
    (decimal.folder / "kept.csv").write_text("earlier")
    assert "starts on 2026-01-01" in decimal.ctl("export", "-o", "kept.csv", "--on", "2025-01-01", code=1).stderr
    assert (decimal.folder / "kept.csv").read_text() == "earlier"


def test_a_batch_that_would_restate_too_many_days_is_committed_in_parts(ledgers):
    ledger = ledgers.create()
    events = [event(f"T{n}", 1 + n % 20, -1, item=f"K{n % 3}") for n in range(60)]
    ledger.load(*events[:30], b"{}", *events[30:], cancel("T0", 2, item="K0"), keep_bad=True)
    with_low_bound = (
        "from admin.cli.main import main; from pipeline.worker import partition;"
        "partition.MAX_DAYS_PER_COMMIT = 25; main(['run', '--until-drained', '--workers', '1'])"
    )
    environment = os.environ | ledger.services.environment()
    subprocess.run([sys.executable, "-c", with_low_bound], cwd=ledger.folder, env=environment, check=True, timeout=120)

    counted = [message["source_records"] for message in ledger.messages() if message["type"] == "commit"]
    assert len(set(counted)) > 4
    assert counted[-1] == 62
    report = ledger.json("verify", code=1)
    assert (report["status"], len(report["rejects"])) == ("PASS_WITH_EXCLUSIONS", 1)
