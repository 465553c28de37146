"""What every drill relies on. `make evidence-admin` runs the drills themselves."""

import json
import signal

import psutil
import pytest

from drills import registry, story
from drills.drill import Drill
from drills.ledger import Ledger
from pipeline.plumbing.artifacts import ARTIFACTS
from tests.support.services import eventually


@pytest.fixture(autouse=True)
def artifacts(monkeypatch, tmp_path):
    monkeypatch.setenv(ARTIFACTS, str(tmp_path / "artifacts"))
    return tmp_path / "artifacts" / "operations"


def remains(user, name):
    """What the services still hold of the drill's ledger, the append-only history aside."""
    tables = user.sql(
        "select table_name from information_schema.columns natural join information_schema.tables"
        " where (table_schema, column_name, table_type) = ('amends', 'ledger', 'BASE TABLE')"
        " and table_name <> 'history'"
    )
    found = [table for (table,) in tables if user.sql(f"select from amends.{table} where ledger = %s", [name])]
    return found + [topic for topic in user.broker.admin.list_topics(timeout=30).topics if topic.startswith(name)]


def test_every_listed_drill_has_help_and_an_unknown_one_is_wrong_usage(ledgers):
    user = ledgers.prepare()
    assert [drill["name"] for drill in user.json("drill", "--list")["drills"]] == list(registry.DRILLS)
    for name in registry.DRILLS:
        assert "--timeout" in user.ctl("drill", name, "--help").stdout
    assert "history-missing" in user.ctl("drill", "no-such", code=2).stderr
    assert "--list" in user.ctl("drill", code=2).stderr


def test_a_drill_keeps_its_evidence_and_leaves_the_users_ledger_and_services_as_they_were(
    ledger, artifacts, monkeypatch
):
    monkeypatch.setenv("AMENDS_MANIFEST", str(ledger.manifest_path))
    before = ledger.progress(), set(ledger.folder.iterdir())
    result = ledger.json("drill", "history-missing")
    assert (result["status"], result["left_behind"]) == ("PASS", [])
    assert sum(check["observed"] == "INCOMPLETE" for check in result["checks"]) == 3

    (folder,) = artifacts.iterdir()
    assert json.loads((folder / "report.json").read_text()) == result
    (manifest,) = folder.glob("drill-*/pipeline.json")
    eventually(lambda: not remains(ledger, manifest.parent.name))
    assert (ledger.progress(), set(ledger.folder.iterdir())) == before


def test_a_claim_that_does_not_hold_fails_the_drill_which_still_clears_up(ledger):
    made = {}

    def steps(drill):
        own = made["ledger"] = Ledger(drill)
        own.create(story.DEFINITION)
        made["process"] = own.start("relay")
        made["process"].send_signal(signal.SIGSTOP)
        story.check_closes(own)

    result = Drill("example", lambda: ledger.services, None, print).perform(steps)
    assert (result.status, result.checks[-1].held, result.left_behind) == ("FAIL", False, [])
    assert "70/50/100" in result.problem
    assert made["process"].returncode is not None
    eventually(lambda: not remains(ledger, made["ledger"].name))


def test_sigterm_ends_a_drill_with_its_processes_and_its_topics(ledger, artifacts):
    process = ledger.start("drill", "full-rebuild")
    eventually(lambda: list(artifacts.glob("*/003-run.log")))
    children = eventually(lambda: psutil.Process(process.pid).children(recursive=True))
    process.terminate()
    assert process.wait(60) == 1
    assert "FAIL: The drill was interrupted." in process.log()
    assert not any(child.is_running() for child in children)
    (own,) = artifacts.glob("*/drill-*")
    eventually(lambda: not remains(ledger, own.name))
