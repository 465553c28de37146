"""Deployments: contracts, sources and `refresh`."""

import json
import os
from datetime import date

import psycopg
import pytest
from msgspec.structs import astuple, replace

from admin.operations import definitions, report_views
from admin.publishing import diff
from schemas.errors import AmendsError
from schemas.rules import Rules, Terms
from tests.publishing.published import LAST, LAST_COLUMNS, check, report
from tests.support.ledger import DEFAULTS

NARROW = report(sql=f"select item, close from ({LAST}) last", columns={"item": "text", "close": "numeric"})
SOURCE = """
[[sources]]
name = "erp"
path = "movements.csv"
mode = "snapshot"
max_unchanged = "1d"
columns = { txn_id = "id", item = "item", location = { value = "DEPOT" }, valid_time = "day", qty = "qty" }
"""


def read_report(ledger):
    with psycopg.connect(ledger.services.database_url) as reader:
        return reader.execute(f"select * from amends.{ledger.name}__last").fetchall()


def test_changed_columns_are_refused_when_strict_and_else_quarantine_latest_until_they_match_again(stock):
    earlier = json.loads(stock.deploy(report()).stdout)["deployment"]
    with pytest.raises(psycopg.Error, match="not been published yet"):
        read_report(stock)
    latest, rows = stock.publish()["generation"], read_report(stock)
    asset = f"{stock.name}/last"

    for change in (NARROW, "[publish]\nstrict = false\n" + NARROW, ""):
        assert f"--allow-contract-change {asset}" in stock.deploy(change, code=1).stderr
    stock.deploy(NARROW, "--allow-contract-change", f"{stock.name}/balances", code=1)
    assert (stock.details()["deployment"], read_report(stock)) == (earlier, rows)

    assert json.loads(stock.deploy(NARROW, "--allow-contract-change", asset).stdout)["quarantined"] == [asset]
    states = stock.details()["assets"]
    assert [(state["generation"], state["quarantined"]) for state in states] == [(latest, False), (latest, True)]
    with pytest.raises(psycopg.Error, match="quarantined"):
        read_report(stock)
    assert "--quarantined" in stock.ctl("export", asset, code=1).stderr
    assert list(stock.exported("last", "--quarantined")[0]) == list(LAST_COLUMNS)
    assert stock.served("PART")

    assert stock.json("deploy", stock.name, "--to", earlier)["quarantined"] == []
    assert (stock.latest(), read_report(stock)) == (latest, rows)


def test_a_new_generation_ends_a_quarantine_and_the_old_one_is_at_odds_with_the_deployment(stock):
    loose = "[publish]\nstrict = false\n"
    earlier = json.loads(stock.deploy(loose + report()).stdout)["deployment"]
    old = stock.publish()["generation"]
    stock.deploy(loose + NARROW)
    new = stock.publish()["generation"]
    assert ("PART", 80, new) in read_report(stock)
    assert f"deploy {stock.name} --to {earlier}" in stock.ctl("rollback", stock.name, code=1).stderr
    stock.ctl("deploy", stock.name, "--to", earlier)
    assert stock.json("rollback", stock.name)["generation"] == old
    assert {row[-1] for row in read_report(stock)} == {old}


def test_a_changed_query_computes_nothing_and_leaves_its_report_stale(stock):
    stock.deploy(report())
    stock.publish()
    rows = read_report(stock)
    assert json.loads(stock.deploy(report()).stdout)["status"] == "unchanged"
    stock.deploy(report(sql=f"{LAST} limit 0", columns=LAST_COLUMNS | {"close": "DECIMAL"}))
    assert [state["status"] for state in stock.details()["assets"]] == ["current", "stale"]
    assert read_report(stock) == rows
    assert (stock.publish()["status"], read_report(stock)) == ("published", [])


def test_a_view_that_users_have_built_on_is_not_dropped(stock):
    stock.deploy(report())
    stock.sql(f"create view public.mine as select * from amends.{stock.name}__last")
    assert "mine depends on" in stock.deploy(NARROW, code=1).stderr
    stock.sql("drop view public.mine")


def test_changed_rules_and_unknown_deployments_are_refused(stock):
    message = stock.ctl("deploy", stock.define(DEFAULTS.replace("60", "61")), code=1).stderr
    assert "(defaults)" in message
    assert "--rebuild" in message
    assert "no deployment 999" in stock.ctl("deploy", stock.name, "--to", 999, code=1).stderr


def test_refresh_runs_the_pipeline_and_a_bad_file_leaves_the_last_good_generation(empty_services, ledgers):
    ledger = ledgers.create(DEFAULTS + SOURCE, services=empty_services)
    file = ledger.folder / "movements.csv"
    file.write_text("id,item,day,qty\n1,PART,2026-01-01,-50\n")
    done = ledger.json("refresh")
    assert (done["status"], done["previous"], done["generation"]) == ("published", None, 1)
    assert [(source["source"], source["status"], source["new"]) for source in done["sources"]] == [("erp", "loaded", 1)]
    assert ledger.sql("select close from amends.balances") == [(50,)]

    os.utime(file, (0, 0))
    assert "max_unchanged" in ledger.json("refresh", code=1)["message"]
    file.write_text("id,item,day,amount\n1,PART,2026-01-01,-50\n")
    done = ledger.json("refresh", code=1)
    assert (done["status"], done["sources"][0]["status"], done["latest"]) == ("failed", "failed", 1)
    assert done["error_class"] == "terminal"
    assert "qty" in ledger.json("assets")["assets"][0]["cause"]
    assert "no source other" in ledger.ctl("refresh", "--source", "other", code=1).stderr

    renamed = ledger.define(DEFAULTS + SOURCE.replace('"erp"', '"other"'))
    assert "active movements" in ledger.ctl("deploy", renamed, code=1).stderr
    ledger.ctl("deploy", ledger.define(DEFAULTS + SOURCE.replace('qty = "qty"', 'qty = "amount"')))
    assert ledger.json("refresh", "--source", "erp")["sources"][0]["status"] == "unchanged"


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ('[publish]\nmax_age = "soon"', "not a duration"),
        ('[publish]\nevery = "0s"', "longer than 0"),
        ("[publish]\nretain_generations = 17", "retain_generations"),
        (report("balances"), "can't be named balances"),
        (report() + report(), "2 reports are named last"),
        (SOURCE + SOURCE, "2 sources are named erp"),
        (report(sql=" "), "blank"),
        (report(columns={}), "columns"),
        (report(columns={"n": "text); drop table x; --"}), "no type for a report's column"),
        (report(columns={"n" * 64: "text"}), "63 bytes"),
        (check("c", "select 1", asset="nothing"), "asset nothing"),
        (check("verifier", "select 1"), "built-in"),
        (check("c", "select 1", severity="fatal"), "severity"),
    ],
)
def test_a_faulty_deployment_is_refused_with_its_cause(tmp_path, tables, cause):
    path = tmp_path / "definition.toml"
    path.write_text(f'ledger = "stock"\norigin = 2026-01-01\n{DEFAULTS}{tables}')
    with pytest.raises(AmendsError, match=cause):
        definitions.read(path)


def test_no_two_reports_share_a_view():
    pairs = [("a_", "b"), ("a", "_b"), ("a__b", "c"), ("a", "b__c"), ("a" * 63, "b"), ("a" * 63, "c"), ("a", "b")]
    names = {report_views.name(*pair) for pair in pairs}
    assert len(names) == len(pairs)
    assert max(map(len, names)) == 63


def test_a_cutover_does_not_undo_a_rollback(stock):
    stock.advance()
    back = stock.json("rollback", stock.name)["generation"]
    refusal = stock.ctl("deploy", stock.define("[defaults]\nthreshold = 1\n"), "--rebuild", code=1).stderr
    assert "was rolled back" in refusal
    assert stock.latest() == back


def test_a_new_opening_changes_the_closed_days_of_a_key_that_has_not_moved(ledgers):
    closed = "[publish]\nclosed_through = 2026-01-10\n"
    ledger = ledgers.create(DEFAULTS + closed)
    ledger.ctl("publish")
    idle = '[[keys]]\nitem = "IDLE"\nlocation = "DEPOT"\nopening = 7\n'
    refusal = ledger.ctl("deploy", ledger.define(DEFAULTS + idle + closed), "--rebuild", code=1).stderr
    assert "closes 0, alerts 0, openings 1" in refusal
    details = ledger.json("assets", ledger.name)
    assert details["failed_check"]["sample"] == [
        {"item": "IDLE", "location": "DEPOT", "opening_before": "100", "opening_after": "7"}
    ]
    quarantined, latest = ledger.sql(
        "select changed_at from amends.generations where ledger = %s order by number desc", [ledger.name]
    )
    assert (details["latest"], quarantined > latest) == (1, True)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"scale": 2, "keys": {"A\tX": Terms(500, 1)}}, []),
        ({"keys": {"A\tX": Terms(5, None), "NEW\tX": Terms(0, 3)}}, []),
        ({"keys": {}}, [("A", "X", "5", "0")]),
        ({"keys": {}, "defaults": Terms(5, None)}, [(None, None, "0", "5")]),
    ],
    ids=["another scale", "a new key at 0", "a key that is gone", "the defaults"],
)
def test_openings_are_compared_by_what_readers_get(changes, expected):
    rules = Rules("stock", date(2026, 1, 1), "UTC", 0, 1, None, {"A\tX": Terms(5, None)})
    assert list(map(astuple, diff.openings(rules, replace(rules, **changes)))) == expected
