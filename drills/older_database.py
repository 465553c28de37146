"""Restore the database from an older dump: the worker stops before it reuses a version, and a rebuild recovers.

It runs on servers of its own.
"""

from pathlib import Path

from drills import story
from drills.drill import Drill
from drills.ledger import Ledger
from drills.servers import Servers
from drills.stops import expect_stop
from pipeline.plumbing import topics


def run(drill: Drill) -> None:
    servers = Servers(drill)
    ledger, dump = Ledger(drill, servers.start(), clear_up=False), servers.home / "older.dump"
    ledger.create(story.DEFINITION)
    ledger.load(story.MOVEMENTS)
    ledger.drain()
    servers.run_client("pg_dump", ledger.services, "--format=custom", f"--file={dump}")

    # Two commits. From the dump, a worker would fold both loads into one, with other content under the same versions.
    for events in [story.event("ISSUE-001", 1, -40, revision=2)], [story.event("ISSUE-001", 1, -30, revision=3)]:
        ledger.load(events)
        ledger.drain()
    servers.run_client("pg_restore", ledger.services, "--clean", "--single-transaction", str(dump))
    output = ledger.broker, ledger.manifest.output.name, 1
    published, (restored,) = topics.ends(*output), ledger.progress()
    drill.check(
        "the output topic is ahead of the restored database",
        published[0] > restored.version,
        [published, restored.version],
    )

    expect_stop(drill, ledger.start("worker"), "a worker stops, and names the way out", "is older than", "rebuild")
    expect_stop(drill, ledger.start("run", "--until-drained"), "so does `run`", "older", "rebuild")
    drill.expect("no version was given out again", ledger.progress()[0].version, restored.version)
    drill.expect("nothing more was published", topics.ends(*output), published)
    status = ledger.run("verify", "--timeout", "1s", code=1).json()["status"]
    drill.check("the verifier doesn't pass it", status in {"ERROR", "INCOMPLETE"}, status)

    name = f"{ledger.name}-rebuilt"
    report = ledger.run(
        "rebuild", "--new-namespace", name, "--output-topic", f"{name}-output", "--execute", "--quiesce"
    )
    story.check_ending(ledger.beside(Path(report.json()["manifest"])))
