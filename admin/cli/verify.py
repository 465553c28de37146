"""`amendsctl verify`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from admin.cli import options, summaries
from admin.cli.output import emit, fail_unless_accepted

if TYPE_CHECKING:
    from schemas.verification import Acceptance


@click.command()
@options.manifest()
@options.option("quiesce", is_flag=True, help="Hold the source guard, and require that the source doesn't move.")
@options.acceptance
@options.timeout()
@options.output_format("junit", "markdown")
def verify_command(
    manifest_path: Path, quiesce: bool, acceptance: "Acceptance", timeout_s: float | None, output_format: str | None
) -> None:
    """Check the view against a calculation of its own from the source topic's history.

    It writes nothing, and runs while everything else keeps running. It waits for the view to catch up, so after a load
    it needs `run`. The status is the first that applies of ERROR, INCOMPLETE, DRIFT, BLOCKED, PASS_WITH_EXCLUSIONS and
    PASS. Only PASS exits 0, unless an option accepts exclusions.
    """
    from admin.operations.meters import meter
    from pipeline.plumbing.patience import Patience
    from schemas.manifest import Manifest
    from verifier import formats
    from verifier.verification import verify

    manifest = Manifest.read(manifest_path)
    report = verify(
        options.services(), manifest, acceptance=acceptance, patience=Patience(timeout_s), quiesce=quiesce, meter=meter
    )
    if render := {"junit": formats.junit, "markdown": formats.markdown}.get(output_format or ""):
        sys.stdout.buffer.write(render(report).encode())
    else:
        emit(report, output_format, summaries.exclusions)
    fail_unless_accepted(report)
