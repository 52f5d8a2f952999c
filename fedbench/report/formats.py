"""A report as Markdown, HTML, CSV or JSON. Each format escapes the user's labels."""

import csv
import html
import io
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from fedbench.metrics.catalog import ACCURACY, ATTACK_SUCCESS, BUILT_IN, LOGGED
from fedbench.report.answer import answer, setting
from fedbench.report.columns import rounding_step
from fedbench.report.document import ALL, Part, document, each_remark_once
from fedbench.report.leaderboards import Leaderboard, Report
from fedbench.report.notes import notes_on, study_notes
from fedbench.report.table import Table
from fedbench.report.tables.claims import claims
from fedbench.report.tables.reported import reported_values
from fedbench.statistics.cell_result import CellResult
from fedbench.statistics.samples import score_interval
from fedbench.store.records import CLOCK_COLUMNS

# Markdown.


def markdown(report: Report, parts: Sequence[Part]) -> str:
    blocks = [f"# {_markdown_text(report.sweep_record.question or report.name)}"]
    for part in each_remark_once(parts, "Bold"):
        if part.title:
            blocks.append(f"## {_markdown_text(part.title)}")
        blocks.append(_markdown_text(part.setting))
        blocks += [f"**{_markdown_text(alarm)}**" for alarm in part.alarms]
        lines = []
        for conclusion in part.answer:
            details = _markdown_text(" ".join(conclusion.details))
            lines.append(f"- **{_markdown_text(conclusion.lead)}** {details}".strip())
        blocks.append("\n".join(lines))
        blocks += map(_markdown_text, part.warnings)
        for table in part.tables:
            blocks += _markdown_table(table, "###" if part.title else "##")
        blocks.append("\n".join(f"- {_markdown_text(note)}" for note in part.notes))
    return "\n\n".join(filter(None, blocks)) + "\n"


def whole_markdown(report: Report) -> str:
    return markdown(report, document(report, [ALL]))


def _markdown_table(table: Table, heading: str) -> list[str]:
    header, *rows = table.texts(_markdown_text, "**{}**".format)
    rule = ["---" if table.is_text(index) else "---:" for index in range(len(header))]
    body = "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
    notes = _markdown_text(" ".join(table.notes))
    return [f"{heading} {_markdown_text(table.title)}", body, notes]


def _markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", " ".join(text.split()))


# HTML, for a notebook.


def as_html(parts: Sequence[Part]) -> str:
    blocks = []
    for part in each_remark_once(parts, "Bold"):
        blocks += [_element("h4", part.title), _element("p", part.setting)]
        blocks += [f"<p>{_element('b', alarm)}</p>" for alarm in part.alarms]
        for conclusion in part.answer:
            details = html.escape(" ".join(conclusion.details))
            blocks.append(f"<p>{_element('b', conclusion.lead)} {details}</p>")
        blocks += [_element("p", warning) for warning in part.warnings]
        for table in part.tables:
            blocks += [_html_table(table), _element("small", " ".join(table.notes))]
        if part.notes:
            blocks.append(f"<ul>{''.join(_element('li', note) for note in part.notes)}</ul>")
    # These classes stop a notebook from reading a label's dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(blocks)}</div>'


def _html_table(table: Table) -> str:
    header, *rows = table.texts(html.escape, "<b>{}</b>".format)
    lines = [f"<tr><th>{'</th><th>'.join(header)}</th></tr>"]
    lines += [f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in rows]
    return f"<table>{_element('caption', table.title)}{''.join(lines)}</table>"


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{html.escape(text)}</{tag}>" if text else ""


# CSV and JSON have a record for each entry, with full labels and exact numbers.


def as_csv(report: Report) -> str:
    records = list(_records(report))
    if not records:
        return ""
    return csv_text([list(records[0]), *(record.values() for record in records)])


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(_csv_value, row) for row in rows)
    return buffer.getvalue()


def _csv_value(value: object) -> object:
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + value  # The quote stops a spreadsheet from running it as a formula.
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, float) and math.isnan(value):
        return ""
    return value


def as_json(report: Report) -> str:
    verdicts = []
    for table in claims(report):
        for claim, verdict, leads in table.rows:
            verdicts.append({"claim": claim.text, "verdict": verdict.text, "leads": leads.text})
    return json_text(
        {
            "name": report.name,
            "metric": report.metric.name,
            "target": report.target,
            "entries": list(_records(report)),
            "notes": study_notes(report),
            "tables": list(map(_in_words, report.boards)),
            "claims": verdicts,
        }
    )


def json_text(content: dict[str, Any]) -> str:
    """Strict JSON has no infinity or NaN, so among the `entries` they become null."""
    entries = []
    for record in content["entries"]:
        entries.append({key: _json_value(value) for key, value in record.items()})
    whole = content | {"entries": entries}
    return json.dumps(whole, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def _json_value(value: object) -> object:
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _in_words(board: Leaderboard) -> dict[str, Any]:
    notes = notes_on(board)
    sentences = [note.text for note in notes if note.kind == "alarm"]
    sentences += [*map(str, answer(board)), setting(board)]
    sentences += [note.text for note in notes if note.kind == "warning"]
    others = [note.text for note in notes if note.kind not in ("alarm", "warning")]
    return {"table": board.title, "answer": list(filter(None, sentences)), "notes": others}


def _records(report: Report) -> Iterator[dict[str, Any]]:
    for board in report.boards:
        unequal = " ".join(note.text for note in notes_on(board) if note.kind == "unequal")
        for cell in board.cells:
            yield _record(report, board, cell) | {"table": board.title, "unequal": unequal}


def _record(report: Report, board: Leaderboard, cell: CellResult) -> dict[str, Any]:
    judgement = board.ranking.of(cell)
    sample_low, sample_high = score_interval(cell) or (math.nan, math.nan)
    return {
        **cell.record.labels.by_kind(with_scenario=board.names_scenario),
        "overrides": cell.record.overrides,
        "rounds": cell.record.settings.train.rounds,
        "tuning_trials": cell.tuning_trials,
        "seeds": len(cell.seeds),
        "folds": cell.folds,
        **{name: cell.statuses[name] for name in ("done", "diverged", "failed", "running")},
        "metric": report.metric.name,
        **_with_interval("score", cell),
        "score_rounded_to": rounding_step(cell),
        "sample_low": sample_low,
        "sample_high": sample_high,
        "sensitivity_at_threshold": cell.at_threshold.get("sensitivity", math.nan),
        "specificity_at_threshold": cell.at_threshold.get("specificity", math.nan),
        "verdict": judgement.verdict,
        "p_corrected": judgement.p,
        "more_seeds": judgement.more_seeds,
        "can_win": cell.can_win,
        "shares": ", ".join(cell.record.shares),
        **_with_interval("accuracy", cell.by(ACCURACY)),
        **{name: cell.mean_of(name) for name in BUILT_IN if name != ACCURACY.name},
        "positive": cell.record.positive_class,
        "epsilon": cell.mean_of(LOGGED + "epsilon"),
        "target": report.target,
        "reached": cell.reached,
        "rounds_to_target": cell.rounds_to_target,
        "parameters": cell.record.parameters,
        "parameters_sent": cell.record.parameters_sent,
        "weights": cell.weights,
        "tms": cell.tms,
        "bytes_to_target": cell.bytes_to_target,
        "bytes_up": cell.bytes_of("up"),
        "bytes_down": cell.bytes_of("down"),
        **{name: cell.measure(name) for name in cell.runs[0].measures()},
        **_of_scenario(board, cell),
        **reported_values(cell),
        "settings_id": cell.record.cell_id,
    }


def _of_scenario(board: Leaderboard, cell: CellResult) -> dict[str, Any]:
    if not board.names_scenario:
        return {}
    return {
        "seconds_to_target": cell.seconds_to_target if board.has_clock else math.nan,
        "time_verdict": board.ranking_by("time").of(cell).verdict if board.has_clock else None,
        **{column: cell.mean_of(column) for column in CLOCK_COLUMNS},
        **_with_interval(ATTACK_SUCCESS.name, cell.by(ATTACK_SUCCESS)),
    }


def _with_interval(name: str, cell: CellResult) -> dict[str, float]:
    estimate = cell.estimate
    return {
        name: estimate.mean,
        f"{name}_sd": estimate.sd,
        f"{name}_low": estimate.mean - estimate.margin,
        f"{name}_high": estimate.mean + estimate.margin,
    }


# A sweep writes these files, each in its format.
LEADERBOARD_FILES: dict[str, Callable[[Report], str]] = {
    "leaderboard.md": whole_markdown,
    "leaderboard.csv": as_csv,
}
