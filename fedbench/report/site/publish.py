"""The steps that turn output folders into a site."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from fedbench.report.formats import FORMATS
from fedbench.report.grouping import judged_by
from fedbench.report.leaderboards import Report, report_on
from fedbench.report.plots.charts import charts
from fedbench.report.plots.style import render
from fedbench.report.site import page
from fedbench.report.site.disclosure import printout, read_choices
from fedbench.report.site.merging import merge
from fedbench.report.site.privacy import Privacy
from fedbench.report.site.writing import write_site
from fedbench.store.folders import SWEEP_FILE, OutputFolder
from fedbench.store.records import SweepRecord
from fedbench.store.runs import StoredRun
from fedbench.utils.disk import is_full
from fedbench.utils.errors import InputError
from fedbench.utils.text import slug

EXTENSIONS = {"markdown": "md", "csv": "csv", "json": "json", "latex": "tex"}


def publish(
    paths: Sequence[Path],
    site: Path,
    target: float | None,
    name: str | None,
    metric: str | None = None,
    rule: str | None = None,
    disclose: str = "",
) -> list[str]:
    """Write the site, and return the lines that say what it discloses.

    The whole site is built in memory first, so that bad input changes no file.
    """
    disclosed = read_choices(disclose)
    folders = [OutputFolder(path) for path in paths]
    records = [judged_by(folder, target, metric, rule) for folder in folders]
    for key, values in (
        ("target", {each.target for each in records}),
        ("metric", {each.metric.name for each in records}),
        ("rule", {each.rule for each in records}),
    ):
        if len(values) > 1:
            raise InputError(
                f"the folders have the {key}s {sorted(values)}; choose one", f"--{key}"
            )
    name = name or " + ".join(dict.fromkeys(each.name for each in records))
    privacy = Privacy(disclosed, records)
    runs, left_out, unreadable = merge(folders, privacy.protect)
    privacy.protect_together(runs)
    claims = [privacy.claim(claim) for record in records for claim in record.claims]
    sweep_record = records[0].model_copy(
        update={
            "name": name.encode(errors="replace").decode(),
            "plugged_metrics": list(dict.fromkeys(m for r in records for m in r.plugged_metrics)),
            "claims": list({c.model_dump_json(): c for c in claims}.values()),
            "left_out": left_out,
            "unreadable": unreadable,
        }
    )
    report, files = report_on(sweep_record, runs), dict(_records(sweep_record, runs))
    tables = {f"leaderboard.{EXTENSIONS[kind]}": write(report) for kind, write in FORMATS.items()}
    figures = _add_figures(report, files)
    texts = tables | {"index.html": page.page(report, figures, list(tables)), ".nojekyll": ""}
    for cell in (cell for section in report.sections for cell in section.cells):
        if cell.record.spec:
            texts[page.spec_file(cell)] = page.spec_of(cell)
    files |= {name: text.encode() for name, text in texts.items()}
    files |= {name: (page.ASSETS / name).read_bytes() for name in ("site.css", "site.js")}
    try:
        write_site(site, files)
    except OSError as error:
        if is_full(error):
            raise
        raise InputError(
            f"cannot write to {site} ({error.strerror}); choose another", "--site"
        ) from None
    return list(printout(sweep_record, runs, disclosed))


def _records(sweep_record: SweepRecord, runs: Sequence[StoredRun]) -> Iterator[tuple[str, bytes]]:
    """Yield the records in an output folder's layout, so that a site can be read like one."""
    yield SWEEP_FILE, sweep_record.model_dump_json().encode()
    for run in runs:
        yield f"runs/{run.record.run_id}/run.json", run.record.model_dump_json().encode()
        yield f"runs/{run.record.run_id}/state.json", run.state.model_dump_json().encode()


def _add_figures(report: Report, files: dict[str, bytes]) -> list[dict[str, str]]:
    captions: list[dict[str, str]] = []
    for number, section in enumerate(report.sections, 1):
        labels = section.cells[0].record.labels
        captions.append({})
        for chart in charts(report, section):
            stem = f"figures/{slug(f'{number} {labels.dataset} {labels.partition}')}-{chart.name}"
            files |= {f"{stem}.{kind}": content for kind, content in render(chart.draw).items()}
            files[f"{stem}-dark.svg"] = render(chart.draw, dark=True)["svg"]
            captions[-1][stem] = chart.caption
    return captions
