"""`bhgen report`: one HTML page for a finished run."""

from pathlib import Path
from typing import Annotated

import typer

from bhgen_cli.io.output import Staging
from bhgen_cli.io.provenance import RunFiles
from bhgen_cli.report.page import write_report


def command(
    prefix: Annotated[Path, typer.Argument(help="The run's --out.", metavar="PREFIX")],
    out: Annotated[
        Path | None,
        typer.Option(
            help="A .html file, or a prefix. Default: PREFIX.report.html.", metavar="FILE"
        ),
    ] = None,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print only warnings and errors.")] = False,
) -> None:
    """Make one HTML page, which works offline, of a run's findings, warnings and plots.

    Example: bhgen report study.result
    """
    run = RunFiles.read(prefix)
    files = {suffix: run.path(suffix) for suffix in run.record["outputs"]}
    page = out if out and out.suffix == ".html" else Path(f"{out or run.prefix}.report.html")
    staging = Staging()
    try:
        write_report(staging.temporary(page), run.record, files)
        staging.commit()
    finally:
        staging.discard()
    if not quiet:
        print(f"Wrote:\n  {page}")
