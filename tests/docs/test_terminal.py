"""What people see on a terminal."""

import pytest
from click.testing import CliRunner

from admin.cli.main import main
from admin.cli.output import emit

ROW = {"txn_id": "INVOICE-2026-000123", "day": "2026-12-03", "qty": "-1200.250", "close": "105000.250"}
RESULT = {"format": 1, "digest": None, "status": "PASS", "rows": [ROW | {"arrived": "2026-12-03T08:00:00.123456Z"}]}


@pytest.mark.parametrize("width", [40, 64, 120])
def test_the_status_comes_first_and_no_number_or_date_is_broken(monkeypatch, capsys, width):
    monkeypatch.setenv("COLUMNS", str(width))
    emit(RESULT, "table")
    printed = capsys.readouterr().out
    assert printed.split()[:3] == ["status", "PASS", "rows"]
    assert {*ROW.values(), "08:00:00Z"} <= set(printed.split())
    assert max(map(len, printed.splitlines())) <= width


def test_a_path_is_printed_in_one_piece(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "40")
    emit({"manifest": (path := "/srv/artifacts/rebuild/run-20260101T000000Z/manifest.json")}, "table")
    assert path in capsys.readouterr().out


def test_a_command_of_other_tools_points_to_ours():
    result = CliRunner().invoke(main, ["status"])
    assert (result.exit_code, "Use `inspect`" in result.stderr) == (2, True)


def test_help_spells_each_option_once():
    printed = CliRunner().invoke(main, ["replay", "--help"]).stdout
    assert "--from-offset OFFSET" in printed
    assert " -from-offset" not in printed
    assert "9223372036854775807" not in printed
