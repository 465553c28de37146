"""Loads on the real services. No worker runs until a test drains, so each load is ahead of the workers."""

import os

import pytest

from admin.operations.loading.sources import load_source
from tests.sources.exports import HEADER, Export, days, table
from tests.support.events import cancel, event
from tests.support.ledger import DEFAULTS

SNAPSHOTS = ["vanish", "reverse", "left", "left-2", "shrink", "dry", "stand-in", "stale"]


@pytest.fixture(scope="module")
def shared(module_ledgers):
    tables = [
        *map(table, SNAPSHOTS),
        table("rolling", settings="window = true\nmax_cancel_share = 0.9"),
        table("lenient", settings="max_cancel_share = 0.9"),
        table("summed", txn_id=None, settings='skip_if_empty = ["qty"]'),
        table("log", "append"),
        table("revised", "append", revision='"qty"'),
    ]
    return module_ledgers.create(DEFAULTS + "".join(tables), partitions=2)


def test_snapshots_loaded_while_the_workers_are_stopped_end_as_their_last_files(shared):
    vanish = Export(shared, "vanish")
    assert vanish.load(days([1, 2])) == {"new": 2}
    assert vanish.load(days([1])) == {"cancelled": 1, "unchanged": 1}
    assert vanish.load(days([1])) == {"unchanged": 1}
    assert (vanish.report["status"], vanish.report["sent"]) == ("UNCHANGED", 0)
    assert vanish.load(days([1, 2])) == {"new": 1, "unchanged": 1}
    assert vanish.events()[1:] == [("2", 1, "NEW", "1"), ("2", 2, "CANCEL", None), ("2", 3, "AMEND", "1")]

    reverse = Export(shared, "reverse")
    reverse.load([("a", 1, 5), ("b", 2, 1)])
    assert reverse.load([("a", 1, 7), ("b", 3, 1)]) == {"amended": 2}
    assert reverse.load([("a", 1, "5.0"), ("b", 2, 1)]) == {"amended": 2}

    # One key, the same ids, and a name that starts with the other's.
    left, other = Export(shared, "left", "both"), Export(shared, "left-2", "both")
    left.load(days([1, 2], 10))
    assert other.load(days([1, 2], 1)) == {"new": 2}
    assert left.load(days([1], 10)) == {"cancelled": 1, "unchanged": 1}

    shared.drain()
    assert vanish.closes() == {1: 101, 2: 102}
    assert reverse.closes() == {1: 105, 2: 106}
    assert left.closes() == {1: 111, 2: 112}
    assert shared.json("verify")["status"] == "PASS"


def test_an_empty_or_cut_off_export_is_refused_until_allow_shrink(shared):
    export = Export(shared, "shrink")
    export.load([(number, 1 + number % 2, 1) for number in range(50)])
    assert "It holds no movements, and would cancel 50" in export.refusal([])
    cut_off = [(number, 1 + number % 2, 1) for number in range(39)]
    message = export.refusal(cut_off)
    assert "cancel 11 of the source's 50 movements (22%), over max_cancel_share = 0.2" in message
    assert "window" in message
    assert export.load(cut_off[:20], "--allow-shrink") == {"cancelled": 30, "unchanged": 20}
    assert export.load(cut_off[:10]) == {"cancelled": 10, "unchanged": 10}
    assert export.load([], "--allow-shrink") == {"cancelled": 10}


def test_a_rolling_export_is_refused_without_window_and_keeps_history_with_it(shared):
    lenient, rolling = Export(shared, "lenient"), Export(shared, "rolling")
    lenient.load(days(range(1, 29)))
    message = lenient.refusal(days(range(12, 31)))
    assert "cancel 11 movements outside its own span of time" in message
    assert "set window = true" in message

    rolling.load(days(range(1, 29)))
    recent = [("other", 20, 1), *days([21, 23, 24, 25, 26, 27, 29]), (3, 24, 5)]
    assert rolling.load(recent) == {"new": 2, "amended": 1, "cancelled": 3, "unchanged": 6}
    assert sorted(txn for txn, _, kind, _ in rolling.events() if kind == "CANCEL") == ["20", "22", "28"]
    assert rolling.load([], "--allow-shrink") == {}


def test_a_refresh_does_not_undo_a_file_that_was_loaded_in_place_of_the_sources_own(shared):
    export = Export(shared, "stand-in")
    export.load(days([1, 2]))
    corrected = export.write(days([1, 2], 5), "corrected.csv")
    assert shared.json("load", "--source", "stand-in", corrected)["amended"] == 2
    refused = shared.ctl("refresh", "--source", "stand-in", code=1).stderr
    assert f"hasn't changed since {corrected} was loaded in its place" in refused
    assert len(export.events()) == 4
    export.write(days([1, 2, 3], 5))
    assert load_source(shared.services, shared.manifest, "stand-in").new == 1


def test_a_refresh_refuses_an_older_export_that_lacks_movements_and_a_load_by_hand_takes_it(shared):
    export = Export(shared, "stale")
    export.load(days([1, 2, 3]))
    os.utime(export.write(days([1, 2])), (2e8, 2e8))
    assert "lacks 1 of that one's movements" in shared.ctl("refresh", "--source", "stale", code=1).stderr
    assert shared.json("load", "--source", "stale")["cancelled"] == 1
    os.utime(export.write(days([1, 2], 7)), (1e8, 1e8))
    mended = load_source(shared.services, shared.manifest, "stale")
    assert (mended.amended, "before the file last loaded" in mended.notes[0]) == (2, True)


def test_only_the_last_edited_definition_is_compared_with_what_is_active(shared):
    def noted():
        return shared.ctl("load", "--source", "dry", "--dry-run", "--cancel-all").stderr

    edited = shared.folder / "edited.toml"
    edited.write_text((shared.folder / "definition.toml").read_text().replace("threshold = 60", "threshold = 5"))
    assert "the settings in edited.toml aren't the active ones" in noted()
    os.utime(edited, (0, 0))
    assert noted() == ""


def test_a_dry_run_and_a_bad_cell_send_nothing(shared):
    export = Export(shared, "dry")
    assert export.load(days([1, 2]), "--dry-run") == {"new": 2}
    assert (export.report["status"], export.report["sent"]) == ("DRY_RUN", 0)
    assert 'line 3, column "qty": "1.5" has more decimal places' in export.refusal([(1, 1, 1), (2, 2, 1.5)])
    assert export.events() == []


def test_rows_without_ids_amend_their_sum(shared):
    export = Export(shared, "summed")
    assert export.load([(0, 1, 2), (0, 1, 3), (0, 2, "NA")]) == {"new": 1, "skipped": 1}
    assert export.load([(0, 1, 5)]) == {"unchanged": 1}
    assert export.load([(0, 1, 5), (0, 1, 5)]) == {"amended": 1}
    assert export.events()[-1] == ("@2026-01-01T00:00:00Z", 2, "AMEND", "10")


def test_an_append_file_adds_what_is_new_and_refuses_an_edited_row(shared):
    log = Export(shared, "log")
    assert log.load(days([1, 2])) == {"new": 2}
    assert log.load(days([2, 3, 3])) == {"new": 1, "unchanged": 2}
    message = log.refusal([*days([1, 4]), (2, 2, 9)])
    assert 'line 4, column "id": the id "2" of "log" at "DEPOT" says 9 at 2026-01-02T00:00:00+00:00, but was' in message
    assert 'mode = "snapshot"' in message
    assert "differs from the row of that id in line 2" in log.refusal([(4, 4, 1), (4, 4, 2)])
    assert log.load([], "--cancel-all") == {"cancelled": 3}
    assert log.load(days([1])) == {"unchanged": 1}
    assert "doesn't bring them back" in log.report["notes"][0]


def test_an_append_file_with_revisions_sends_each_once_in_any_order(shared):
    revised = Export(shared, "revised")
    assert revised.load([("a", 1, 3), ("a", 1, 1)]) == {"new": 1, "amended": 1}
    assert revised.load([("a", 1, 1), ("a", 1, 2), ("a", 1, 3), ("b", 1, 1)]) == {
        "new": 1,
        "amended": 1,
        "unchanged": 2,
    }
    assert sorted(sent[:2] for sent in revised.events()) == [("a", 1), ("a", 2), ("a", 3), ("b", 1)]


def test_a_snapshot_overrules_what_other_producers_did_to_its_movements(ledgers):
    ledger = ledgers.create(DEFAULTS + table("erp"))
    export = Export(ledger, "erp", "PART")
    export.load(days([1, 2, 3]))
    strangers = [event("erp:1", 1, 9), cancel("erp:2", 7), event("erp:4", 4, 4), event("till:1", 5, 50)]
    ledger.produce(ledger.manifest.source.name, *strangers)
    assert export.load(days([1, 2, 3])) == {"new": 1, "amended": 1, "cancelled": 1, "unchanged": 1}
    assert export.events()[-3:] == [("1", 2, "AMEND", "1"), ("2", 8, "AMEND", "1"), ("4", 2, "CANCEL", None)]


def test_the_report_notes_clock_changes_and_accents_that_look_alike(ledgers):
    ledger = ledgers.create(DEFAULTS + table("erp"), timezone="Europe/Berlin")
    rows = ["1,K\u00f6ln,2026-03-29 12:00,1", "2,Ko\u0308ln,2026-03-29 02:30,1", "3,A,2026-10-25 02:30,1"]
    (ledger.folder / "erp.csv").write_bytes((HEADER + "\n".join(rows)).encode())
    clocks, accents = ledger.json("load", "--source", "erp", "--dry-run")["notes"]
    assert "a clock change skips or repeats: 2, from line 3" in clocks
    assert "(Unicode NFD): 1, from line 3" in accents


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["--source", "nope"], 1, "has no source nope"),
        (["--source", "dry", "absent.csv"], 1, "No such file"),
        (["--source", "dry", "a.csv", "b.csv"], 2, "one file at a time"),
        (["--source", "dry", "--keep-bad"], 2, "whole or not at all"),
        (["events.jsonl", "--allow-shrink"], 2, "need --source"),
    ],
)
def test_wrong_use_is_explained(shared, arguments, code, words):
    assert words in shared.ctl("load", *arguments, code=code).stderr
