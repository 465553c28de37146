import json
import re
import shutil
from contextlib import chdir
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest
from click.testing import CliRunner

from admin.cli.main import main
from admin.operations import definitions
from schemas.source import Columns, Constant, SignByType

EXAMPLES = Path(__file__).parents[2] / "examples"


def init(folder, content, *options, code=0):
    (folder / "Export 2026-02-01.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    with chdir(folder):
        result = CliRunner().invoke(main, ["init", "Export 2026-02-01.csv", *options], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.stderr if code else json.loads(result.stdout)


def test_a_bare_export_becomes_verified_balances(ledgers):
    ledger = ledgers.prepare()
    shutil.copytree(EXAMPLES, ledger.folder / "examples")
    ledger.ctl("init", "examples/movements.csv", "--ledger", ledger.name)
    ledger.ctl("create", "ledger.toml")
    assert ledger.json("load", "--source", "movements")["new"] == 8
    report = ledger.json("load", "--source", "movements", "examples/movements-corrected.csv")
    assert [report[name] for name in ("new", "amended", "cancelled", "unchanged")] == [1, 1, 1, 6]
    ledger.drain()
    assert ledger.json("verify")["status"] == "PASS"
    assert [close for _, close, _ in ledger.balances("BOLT-M8", "MAIN")] == [500, 420, 170, 470]
    assert ledger.balances("OIL-5W30", "MAIN")[-1][1] == Decimal("78.25")


def test_guesses_are_marked_and_an_id_that_repeats_is_not_taken(tmp_path):
    content = 'Order #;Due date;Booking date;Type;"SKU ""x""\\";Unit price;Qty\n'
    content += (
        "7;01.03.2026;30.12.2025;Sale;A;1,5;2,25\n7;01.03.2026;02.01.2026;Receipt;A;1,5;3\n8;;03.01.2026;Fee;;9;1\n"
    )
    assert init(tmp_path, content)["loads"]
    rules, deployment = definitions.read(tmp_path / "ledger.toml")
    (source,) = deployment.sources
    assert (rules.origin, rules.scale) == (date(2025, 1, 1), 2)
    assert source.columns == Columns(item='SKU "x"\\', location=Constant("MAIN"), valid_time="Booking date", qty="Qty")
    assert (source.name, source.date_format, source.decimal_mark) == ("export", "%d.%m.%Y", ",")
    lines = (tmp_path / "ledger.toml").read_text().splitlines()
    for setting in ("origin", "timezone", "scale", "mode", "skip_if_empty", "item", "location", "valid_time", "qty"):
        assert ["# GUESS" in line for line in lines if line.startswith(f"{setting} =")] == [True]
    assert '# sign = { column = "Type", values = { "Sale" = -1, "Receipt" = 1, "Fee" = 1 } }' in lines


def test_what_the_sample_leaves_open_is_left_to_the_user(tmp_path):
    content = "item;date;qty\nA;01/02/2026;1,234\n"
    report = init(tmp_path, content)
    assert not report["loads"]
    assert "Set date_format" in report["problem"]
    assert (tmp_path / "ledger.toml").read_text().count("CHOOSE ONE") == 4
    assert init(tmp_path, content, "-o", "b.toml", "--date-format", "%d/%m/%Y", "--decimal-mark", ",")["loads"]


def test_a_column_of_a_few_words_is_offered_as_the_sign_whatever_it_is_called(tmp_path):
    report = init(tmp_path, "item,date,qty,Flow\n" + "A,2026-01-01,1,move\nB,2026-01-02,2,out\n" * 2)
    assert '# sign = { column = "Flow", values = { "move" = 1, "out" = -1 } }' in (tmp_path / "ledger.toml").read_text()
    assert "every row adds, whatever Flow says" in report["next"][1]


@pytest.mark.parametrize(("issued", "sign"), [("2", SignByType("Art", {"Eingang": 1, "Ausgang": -1})), ("-2", 1)])
def test_types_that_say_in_or_out_give_the_sign_unless_the_quantities_have_one(tmp_path, issued, sign):
    init(tmp_path, f"Artikel;Datum;Art;Menge\nA;2026-01-01;Eingang;5\nA;2026-01-02;Ausgang;{issued}\n")
    assert definitions.read(tmp_path / "ledger.toml")[1].sources[0].sign == sign


def test_dates_with_dots_are_taken_as_day_first_and_marked(tmp_path):
    assert init(tmp_path, "item;date;qty\nA;01.02.2026;1\n")["loads"]
    assert re.search(r'(?m)^date_format = "%d.%m.%Y" +# GUESS', (tmp_path / "ledger.toml").read_text())


@pytest.mark.parametrize(("header", "ids"), [("Nr", (7, 3, 9)), ("Key", (1, 2, 3)), ("Ext", ("07", "03", "09"))])
def test_an_id_is_never_offered_as_the_quantity(tmp_path, header, ids):
    rows = (f"{number},2026-01-01,4711,Main,{qty}\n" for number, qty in zip(ids, (5, 8, 2), strict=True))
    guesses = init(tmp_path, f"{header},When,SKU,Where,How many\n" + "".join(rows))["guesses"]
    assert (guesses["item"], guesses["location"]) == ("SKU", "Where")
    assert re.search(r'(?m)^qty = "How many" +# GUESS$', (tmp_path / "ledger.toml").read_text())


def test_commas_in_a_description_are_not_taken_for_the_delimiter(tmp_path):
    content = "item;date;qty\nBolt, hex, zinc, flat, big;2026-01-01;1\nNut;2026-01-02;1,5\n"
    assert init(tmp_path, content)["loads"]


def test_init_overwrites_nothing_and_writes_nothing_that_is_invalid(tmp_path):
    content = "item,date,qty\nÖl,2026-01-01,1\n"
    assert "Set encoding" in init(tmp_path, content.encode("cp1252"), code=1)
    assert "holds dates" in init(tmp_path, "item,qty\nA,1\n", code=1)
    assert "other than ids" in init(tmp_path, "id,date,qty\n17,2026-01-01,12 kg\n", code=1)
    assert "no rows" in init(tmp_path, "", code=1)
    assert "is not a time zone" in init(tmp_path, content, "--timezone", "Berlin", code=1)
    assert init(tmp_path, content.encode("cp1252"), "--encoding", "cp1252")["loads"]
    assert "exists already" in init(tmp_path, content, code=1)
