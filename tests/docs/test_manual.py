"""The manual's walk-throughs run as written, and all of its commands and links exist."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from admin.cli.main import main
from admin.operations import definitions

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("bench/*.md"), *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language):
    return re.findall(rf"^ *```{language}\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE)


def walk_through(ledger, page):
    """Run the page's shell blocks on the tests' own services, with the ledger's name made unique."""

    def renamed(text):
        return re.sub(r"\b(stock|shop)\b", ledger.name, text)

    (ledger.folder / "examples").mkdir()
    for example in filter(Path.is_file, (ROOT / "examples").iterdir()):
        (ledger.folder / "examples" / renamed(example.name)).write_text(renamed(example.read_text()))
    (ledger.folder / ".venv").symlink_to(sys.prefix)
    script = re.sub(r"(?m)^(make |.*amendsctl local ).*$", "", renamed("".join(blocks(page, "sh"))))
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    environment = os.environ | ledger.services.environment() | path
    done = subprocess.run(["sh", "-ec", script], cwd=ledger.folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_readme_takes_an_export_to_a_generation_and_back(ledgers):
    ledger = ledgers.prepare()
    printed = walk_through(ledger, ROOT / "README.md")
    assert '"status": "PASS"' in printed
    assert re.search(r'"new": 1,\s+"amended": 1,\s+"cancelled": 1,', printed)
    assert printed.endswith(first := ledger.ctl("export", ledger.name, "--generation", 1).stdout)
    manifest = "-manifest", f"{ledger.name}.json"
    assert first != ledger.ctl("export", *manifest).stdout

    assert ledger.json("diff", *manifest, 1, 2) == ledger.json("diff", ledger.name)
    assert "Name two generations" in ledger.ctl("diff", ledger.name, 1, code=2).stderr
    assert ledger.json("rebuild", *manifest)["namespace"] == f"{ledger.name}-2"
    explained = ledger.ctl("explain", *manifest, "BOLT-M8", "NORTH", "2026-01-31", "--format", "table").stdout
    assert re.search(r" 2 +- +cancelled ", explained)
    assert "unchanged" in ledger.ctl("refresh", *manifest, "--format", "table").stdout
    assert "partitions" in ledger.ctl("inspect", *manifest, "--format", "table").stdout
    assert "rollback" in ledger.ctl("assets", ledger.name, "--format", "table").stdout


def test_the_example_producer_and_consumer_print_what_their_page_shows(ledgers):
    page = ROOT / "docs" / "producing-and-consuming.md"
    assert walk_through(ledgers.prepare(), page).endswith(blocks(page, "text")[0])


def test_the_example_definition_is_the_one_on_its_page():
    assert blocks(ROOT / "docs" / "definition.md", "toml") == [(ROOT / "examples" / "stock.toml").read_text()]
    assert definitions.read(ROOT / "examples" / "stock.toml")[0].terms("DEMO-PART\tDEPOT-A") == (100, 60)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_links_exist(page):
    text = page.read_text()
    for line in re.findall(r"(?m)(?:^ *|`)amendsctl ([a-z][^`\n#|;>]*)", text):
        words, command = shlex.split(line.rstrip("\\ ")), main
        while isinstance(command, click.Group) and words and re.match("[a-z]", words[0]):
            command = command.get_command(click.Context(command), words.pop(0))
            assert command, line
        known = {"--help", *(name for parameter in command.params for name in parameter.opts)}
        assert {word.strip("[]") for word in words if re.match(r"\[?--?[a-z]", word)} <= known, line

    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text())
            assert anchor in {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings}, anchor


def test_every_page_and_every_command_is_listed():
    readme, commands = (ROOT / "README.md").read_text(), (ROOT / "docs" / "commands.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []
    assert [name for name in main.list_commands(None) if f"`{name}`" not in commands] == []
