"""The correction story as a person reads it on a terminal."""

import shlex
from datetime import date

import msgspec
from rich import box
from rich.console import Console
from rich.markup import escape
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from admin.demo.story import Step, Story
from admin.operations.reading.balance import Day


def narrate(story: Story, first_commands: list[str]) -> None:
    """`first_commands` are what it takes to reach the demo's services again."""
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(
        f"\n{story.item} at {story.location} opens at {story.opening}.\n"
        f"A day has an alert when its close falls below {story.threshold}."
    )
    earlier: list[Day] = []
    for number, step in enumerate(story.steps, 1):
        console.print(f"\n{number}. {step.title}\n", style="bold")
        console.print(Padding(_step(step, earlier), (0, 0, 0, 3), expand=False))
        earlier = step.balances
    manifest = f"-manifest {shlex.quote(story.manifest)}"
    console.print(f"\nThe ledger {story.namespace} is yours to try things on:\n", style="bold")
    for command in [
        *first_commands,
        f"amendsctl explain {manifest} {story.item} {story.location} {earlier[0].day}",
        f"amendsctl replay {manifest} -partition 0 -from-offset 0 -until-offset 4",
    ]:
        console.print(f"   {command}", soft_wrap=True)
    console.print("\n`amendsctl demo --serve` opens the console on a busier one.")


def _step(step: Step, earlier: list[Day]) -> Table:
    grid = Table.grid(Column(style="cyan", no_wrap=True), Column(overflow="fold"), padding=(1, 2))
    events = [
        f"{event['valid_time'][:10]}  {event['qty']:+4}  {event['txn_id']}, revision {event['revision']}"
        for event in step.events
    ]
    facts = [
        f'"{name}": {msgspec.json.format(msgspec.json.encode(message[name]), indent=0).decode()}'
        for message in step.restatements
        for name in ("closes", "alerts")
    ]
    report = step.verification
    verdict = Text(report.status, style="bold green" if report.accepted else "bold red")
    proof = f"recalculated from the log up to offset {report.boundary[0]}" if report.boundary else ""
    grid.add_row("Loaded", "\n".join(events))
    grid.add_row("View", _closes(step.balances, {row.day: row for row in earlier}))
    grid.add_row("Consumers", "\n".join(facts))
    grid.add_row("Verifier", Text.assemble(verdict, "  ", " ".join(report.problems) or proof))
    return grid


def _closes(days: list[Day], earlier: dict[date, Day]) -> Table:
    table = Table("day", Column("close", justify="right"), "", "alert", box=box.SIMPLE_HEAD, show_edge=False)
    table.pad_edge = False
    for row in days:
        was = earlier.get(row.day, row)
        alert = Text("LOW STOCK", style="bold yellow") if row.alert else Text("withdrawn" * was.alert, style="dim")
        table.add_row(str(row.day), row.close, Text(f"was {was.close}" * (was.close != row.close), style="dim"), alert)
    return table


def invite(ledger: str, manifest: str, console: str, api: str, token: str) -> None:
    alerts = f"{api}/v1/ledgers/{ledger}/alerts?limit=3"
    lines = [
        f"\nThe ledger [bold]{ledger}[/] is up, and corrections are flowing. Ctrl-C stops it all.\n",
        f"   [cyan]Console [/]  [bold]{console}[/]",
        f"   [cyan]Token   [/]  {token}",
        f"   [cyan]Read API[/]  curl -H 'Authorization: Bearer TOKEN' '{escape(alerts)}'",
        f"   [cyan]Manifest[/]  {escape(manifest)}\n",
    ]
    Console(emoji=False, highlight=False).print("\n".join(lines), soft_wrap=True)
