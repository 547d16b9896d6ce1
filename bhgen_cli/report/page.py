"""One self-contained HTML page for a run. Jinja escapes everything that goes into it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from bhgen_cli.report.plots import draw_plots
from bhgen_cli.report.tables import RunTables
from bhgen_cli.text import format_cell

_ROWS_A_LEVEL = 10
_MOST_PARAMETERS = 200


def write_report(path: Path, record: Mapping[str, Any], files: Mapping[str, Path]) -> None:
    """`record` is the run's run.json, and `files` says where each of its outputs is."""
    tables = RunTables(files)
    factors = tables.read("bf")
    if len(factors):
        factors = factors.groupby("level", sort=False).head(_ROWS_A_LEVEL)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bhgen_cli", "report"), autoescape=True, trim_blocks=True
    )
    environment.filters["cell"] = format_cell
    page = environment.get_template("page.html").render(
        run=record,
        plots=draw_plots(tables),
        factors=factors.dropna(axis=1, how="all").to_dict("list"),
        parameters=tables.read("parameters")[:_MOST_PARAMETERS]
        .dropna(axis=1, how="all")
        .to_dict("list"),
    )
    path.write_text(page, encoding="utf-8", errors="replace")
