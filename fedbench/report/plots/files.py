"""A report's plots under the names of their files."""

import warnings
from collections.abc import Collection, Iterator
from pathlib import Path

from fedbench.report.leaderboards import Report, Section
from fedbench.report.plots.charts import Chart, charts
from fedbench.report.plots.style import render
from fedbench.utils.disk import write_atomically
from fedbench.utils.text import slug


def named_charts(report: Report) -> Iterator[tuple[Section, str, Chart]]:
    """Yield each chart with its section and its file's stem."""
    for number, section in enumerate(report.sections, 1):
        labels = section.cells[0].record.labels
        for chart in charts(report, section):
            stem = slug(f"{number} {labels.dataset} {labels.partition}")
            yield section, f"{stem}-{chart.name}", chart


def write_figures(report: Report, names: Collection[str], folder: Path) -> None:
    every = list(named_charts(report))
    for name in names:
        if not (found := [(stem, chart) for _, stem, chart in every if chart.is_called(name)]):
            warnings.warn(f"figures: these runs have no figure {name!r}", stacklevel=1)
        for stem, chart in found:
            for kind, content in render(chart.draw).items():
                write_atomically(folder / f"leaderboard-{stem}.{kind}", content, flush=False)
