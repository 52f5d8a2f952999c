"""The site's index.html, and the spec and command that train each cell again."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from fedbench.metrics.catalog import Metric
from fedbench.report import cell_text
from fedbench.report.cell_result import CellResult
from fedbench.report.leaderboards import Report
from fedbench.report.site.withholding import has_withheld_options
from fedbench.spec.yaml_text import write_yaml
from fedbench.store.runs import StoredRun
from fedbench.version import __version__

ASSETS = Path(__file__).with_name("assets")


def page(report: Report, figures: Sequence[Mapping[str, str]], downloads: Sequence[str]) -> str:
    """Render index.html. For each section, `figures` maps a plot's file stem to its caption."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ASSETS),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"order": _order, "yaml": write_yaml, "command": command}
    cells = [cell for section in report.sections for cell in section.cells]
    return environment.get_template("index.html").render(
        report=report,
        figures=figures,
        downloads=downloads,
        goal=f"{100 * report.target:g}",
        version=__version__,
        spec_file=spec_file,
        has_withheld_options=has_withheld_options,
        environments=_environments,
        cells={cell.key: _for_script(cell) for cell in cells},
    )


def spec_file(cell: CellResult) -> str:
    return f"specs/{cell.key}.yaml"


def spec_of(cell: CellResult) -> str:
    seeds = [run.seed for run in cell.runs]
    return write_yaml(
        (cell.record.spec or {})
        | {"seeds": seeds, "metric": cell.metric.name, "target": cell.target}
    )


def command(cell: CellResult) -> str:
    """Return the command that trains the cell again. No user's label is in it, for safety."""
    state = cell.runs[0].state
    words = ["fedbench sweep", spec_file(cell), "--out rerun"]
    if state.environments:
        device = "cuda" if state.environments[-1].get("device") == "cuda" else "cpu"
        paths = [path for path in state.fast_paths if path.replace("-", "").isalpha()]
        words += [f"--device {device}", f"--fast {','.join(paths) or 'none'}"]
    if cell.record.files:
        words.append('--set "root=$PWD"')
    return " ".join(words)


def _order(value: float) -> str:
    """Write a sort key that JavaScript can parse, including Infinity and NaN."""
    return json.dumps(float(value))


def _environments(cell: CellResult) -> list[dict[str, str]]:
    every = (each for run in cell.runs for each in run.state.environments)
    return list({json.dumps(each): each for each in every}.values())


def _for_script(cell: CellResult) -> dict[str, Any]:
    return {
        "parameters": cell.record.message_size,
        "canWin": cell.can_win,
        "mishaps": list(cell_text.failures(cell)),
        "isRecorded": not (cell.ended and math.isnan(cell.rounds_to_target)),
        "records": [_records(run, cell.metric) for run in cell.runs if run.state.is_final],
    }


def _records(run: StoredRun, metric: Metric) -> list[tuple[float, float]]:
    """Return each round that set a new best score. These give the rounds to any target."""
    rounds, highest = run.state.curve.get("round", []), run.best_so_far(metric)
    return [
        (rounds[at], float(highest[at]))
        for at in np.flatnonzero(np.diff(highest, prepend=-math.inf) > 0)
    ]
