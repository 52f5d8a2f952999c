"""The pages, figures and downloads of one study's site, from its published records."""

import json
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from fedbench.metrics.catalog import ATTACK_SUCCESS, BUILT_IN, Metric
from fedbench.report import formats
from fedbench.report.answer import answer
from fedbench.report.document import ALL
from fedbench.report.latex import latex
from fedbench.report.leaderboards import Report, report_on
from fedbench.report.names import Names
from fedbench.report.notes import notes_on, study_notes
from fedbench.report.plots.files import SiteFigure, site_figures
from fedbench.report.site import markup
from fedbench.report.site.cell_page import CellPage
from fedbench.report.site.script_data import script_data
from fedbench.report.site.view import BoardView, without_notes
from fedbench.report.table import Table
from fedbench.report.tables import presets, scenarios
from fedbench.spec.yaml_text import parse_yaml
from fedbench.statistics.grouping import by_metric, logged_metrics, setting_name
from fedbench.store.records import SweepRecord
from fedbench.store.runs import StoredRun
from fedbench.utils.background import in_background
from fedbench.utils.text import common_noun, count, listed, slug
from fedbench.version import __version__

ASSETS = Path(__file__).with_name("assets")
STATIC_FILES = ("site.css", "shared.js", "target.js", "leaderboard.js", "cell.js")


class MetricPage(NamedTuple):
    file: str
    report: Report
    views: list[BoardView]
    script_data: dict[str, Any]

    @property
    def board_names(self) -> list[str]:
        """A menu cuts a long name short, so the scenario comes first."""
        boards = self.report.boards
        names = [board.data for board in boards]
        if self.report.has_scenarios:
            names = [board.record.labels.scenario for board in boards]
            settings = [setting_name(board.record, with_scenario=False) for board in boards]
            if len(set(settings)) > 1:
                names = list(map("{}: {}".format, names, settings))
        uses = Counter(names)
        pairs = zip(names, boards, strict=True)
        return [name if uses[name] == 1 else board.title for name, board in pairs]


class StudySite:
    def __init__(self, sweep_record: SweepRecord, runs: Sequence[StoredRun]) -> None:
        self.report = report_on(sweep_record, runs)
        self._runs = runs

    def files(self, *, has_index: bool) -> dict[str, bytes]:
        with in_background(partial(site_figures, self.report)) as drawn_figures:
            downloads = {
                "leaderboard.md": formats.whole_markdown(self.report),
                "leaderboard.csv": formats.as_csv(self.report),
                "leaderboard.json": formats.as_json(self.report),
                "leaderboard.tex": latex(self.report, [ALL]),
            }
            pages = self._metric_pages()
            texts = downloads | self._cell_files(pages)
            figures = drawn_figures()
        texts |= self._leaderboard_files(pages, figures, list(downloads), has_index)

        files = {name: text.encode() for name, text in texts.items()}
        for figure in figures:
            files |= figure.files
        for name in STATIC_FILES:
            files[name] = (ASSETS / name).read_bytes()
        return files

    def _metric_pages(self) -> list[MetricPage]:
        """The study's own metric comes first. Each of the others has a target of its own."""
        reports = {"index.html": self.report}
        for number, metric in enumerate(self._other_metrics(), 1):
            sweep_record = by_metric(self.report.sweep_record, metric)
            file = f"metric-{number}-{slug(metric.name)}.html"
            reports[file] = report_on(sweep_record, self._runs)
        pages = []
        for file, report in reports.items():
            views = list(map(BoardView, report.boards))
            pages.append(MetricPage(file, report, views, script_data(file, report, views)))
        return pages

    def _other_metrics(self) -> list[Metric]:
        """Return those that every finished run has, and the values that some of them logged."""
        cells = self.report.cells
        done = [run for cell in cells for run in cell.done]
        if not done:
            return []
        plugged = self.report.sweep_record.plugged_metrics
        metrics = {}
        for metric in (*BUILT_IN.values(), *plugged):
            if not any(math.isnan(run.score(metric)) for run in done):
                metrics[metric.column] = metric
        for metric in (ATTACK_SUCCESS, *logged_metrics(done, plugged)):
            if any(cell.by(metric).is_ranked for cell in cells):
                metrics[metric.column] = metric
        metrics.pop(self.report.metric.column, None)
        return list(metrics.values())

    def _leaderboard_files(
        self,
        pages: Sequence[MetricPage],
        figures: Sequence[SiteFigure],
        downloads: Sequence[str],
        has_index: bool,
    ) -> dict[str, str]:
        figures_by_title: dict[str, list[SiteFigure]] = {}
        for figure in figures:
            figures_by_title.setdefault(figure.board_title, []).append(figure)
        # A claim is about its own metric, so every page has the same table of them.
        for_all_pages = presets.study_tables(self.report, ["claims", "descriptions"])
        terms = _terms(pages[0].views)

        files = {}
        for page in pages:
            tables = presets.study_tables(page.report, ["scenarios", "unseen-client", "summary"])
            files[page.file] = _render(
                "leaderboard.html",
                study=self.report,
                page=page,
                pages=pages,
                study_notes=study_notes(page.report),
                across_scenarios=list(scenarios.findings(page.report)),
                study_tables=_not_said_yet([*tables, *for_all_pages], page.views),
                figures=figures_by_title,
                downloads=downloads,
                has_index=has_index,
                terms=terms,
                data=page.script_data,
            )
        return files

    def _cell_files(self, pages: Sequence[MetricPage]) -> dict[str, str]:
        files = {}
        for index, board in enumerate(self.report.boards):
            views = {page.file: page.views[index] for page in pages}
            for cell in board.cells:
                page = CellPage(cell, views)
                files[f"cells/{cell.key}.html"] = _render(
                    "cell.html", study=self.report, page=page, board_index=index
                )
                if page.spec:
                    files[f"specs/{page.spec_name}"] = page.spec
        return files


def index_files(title: str, reports: Mapping[str, Report]) -> dict[str, bytes]:
    """Each key of `reports` is a folder of the site."""
    page = _render(
        "studies.html", title=title, reports=reports, answer=answer, notes_on=notes_on, Names=Names
    )
    return {"index.html": page.encode(), "site.css": (ASSETS / "site.css").read_bytes()}


def _not_said_yet(tables: Sequence[Table], views: Sequence[BoardView]) -> list[Table]:
    """These tables follow every view, so they keep a note that one of the views lacks."""
    said = set.intersection(*(view.said for view in views)) if views else set()
    return [without_notes(table, said) for table in tables if not table.is_blank]


def _terms(views: Sequence[BoardView]) -> dict[str, str]:
    """Return the general terms, and those others that the page uses."""
    glossary = parse_yaml((ASSETS / "terms.yaml").read_text("utf-8"))
    texts = [view.board.title for view in views]
    texts += [note.text for view in views for note in view.notes]
    text = " ".join(texts)
    terms = {}
    for term, meaning in glossary["where used"].items():
        if re.search(rf"(?i)\b{term}\b", text):
            terms[term] = meaning
    noun = common_noun(view.board.record.noun for view in views)
    for term, meaning in glossary["always"].items():
        terms[term] = meaning.format(noun=noun)
    return terms


def _render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ASSETS),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals |= {"version": __version__, "markup": markup}
    environment.filters |= {
        "counted": count,
        "listed": listed,
        "slug": slug,
        "indented": lambda value: json.dumps(value, indent=2, ensure_ascii=False),
    }
    environment.policies["json.dumps_kwargs"] = {
        "ensure_ascii": False,
        "allow_nan": False,
        "separators": (",", ":"),
    }
    return environment
