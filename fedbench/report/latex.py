"""A report as LaTeX booktabs tables that fit on a page of one column or two."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache

from fedbench.report.answer import shared_label
from fedbench.report.document import legend, parts_with, read_table_names
from fedbench.report.leaderboards import Leaderboard, Report
from fedbench.report.notes import notes_on
from fedbench.report.table import Table
from fedbench.report.tables.presets import WITH_TARGET
from fedbench.statistics.defaults import target_chosen
from fedbench.utils.hashing import digest
from fedbench.utils.text import slug

MAX_ROWS = 30
MAX_WAITING = 10  # LaTeX fails when too many floats wait for a page.
MAX_CHARACTERS_IN_A_COLUMN = 55  # A wider table spans both columns of a paper.
MAX_LABEL_PART = 40
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi - pi rho varsigma "
    "sigma tau upsilon phi chi psi omega"
)
_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {
        chr(0x3B1 + index): rf"$\{name}$"
        for index, name in enumerate(_GREEK.split())
        if name != "-"
    }
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "≥": r"$\geq$",
        "≤": r"$\leq$",
        "±": r"$\pm$",
        "×": r"$\times$",
        "†": r"$\dagger$",
        "∞": r"$\infty$",
    }
)
# With these, a table also compiles without booktabs and graphicx.
_WITHOUT_PACKAGES = (
    "".join(rf"\providecommand{{\{rule}rule}}{{\hline}}" for rule in ("top", "mid", "bottom"))
    + r"\providecommand{\resizebox}[3]{#3}"
)
_SHRINK_IF_WIDE = r"\ifdim\wd0>\linewidth\resizebox{\linewidth}{!}{\usebox0}\else\usebox0\fi"


def latex(report: Report, table_names: Iterable[str] = ()) -> str:
    """A table may end up on any page, so each has all the notes that a reader needs."""
    cautions_on = cache(_cautions)
    uses: Counter[str] = Counter()
    floats: list[str] = []
    for part in parts_with(report, read_table_names(table_names)):
        board = part.board
        for table in part.tables:
            label = _label(report, board, table)
            uses[label] += 1
            if uses[label] > 1:
                label += f"-{uses[label]}"
            notes = [*legend(table, "Bold"), *table.notes]
            has_costs = table.name in WITH_TARGET
            shown = [board] if board else table.boards
            notes += _cautions_of_all({other: cautions_on(other, has_costs) for other in shown})
            floats += _floats(table, _caption(table, board), f"tab:{label}", " ".join(notes))
    pages = [floats[start : start + MAX_WAITING] for start in range(0, len(floats), MAX_WAITING)]
    return "\n\n\\clearpage\n\n".join(map("\n\n".join, pages)) + "\n"


def _cautions(board: Leaderboard, has_costs: bool) -> list[str]:
    texts = [note.text for note in notes_on(board) if note.kind != "method"]
    if has_costs:
        return texts
    on_target = set(target_chosen(board.sweep_record, board.whole.cells))
    return [text for text in texts if text not in on_target]


def _cautions_of_all(cautions: dict[Leaderboard, list[str]]) -> Iterator[str]:
    uses = Counter(text for texts in cautions.values() for text in dict.fromkeys(texts))
    yield from (text for text in uses if uses[text] == len(cautions))
    for board, texts in cautions.items():
        own = [text for text in texts if uses[text] < len(cautions)]
        if own:
            yield f"{board.data}: {' '.join(own)}"


def _label(report: Report, board: Leaderboard | None, table: Table) -> str:
    """The same table has the same label, whichever others are printed with it."""
    words = [report.name]
    if board:
        words += [board.record.labels.dataset, board.record.labels.partition]
        if board.record.labels.has_scenario:
            words.append(board.record.labels.scenario)
        if board.has_namesake:
            words.append(digest(board.title)[:4])
    elif not report.is_whole:  # Another selection of settings gives another table.
        words.append(digest([other.title for other in report.boards])[:4])
    words += [table.name, report.selection, *report.sweep_record.asked_for]
    return "-".join(filter(None, map(_label_part, words)))


def _label_part(text: str) -> str:
    """If letters are lost, a digest stands for them."""
    part = slug(text)
    if len(part) > MAX_LABEL_PART or not text.isascii():
        return f"{part[:MAX_LABEL_PART]}-{digest(text)[:4]}".strip("-")
    return part


def _caption(table: Table, board: Leaderboard | None) -> str:
    title = table.title if table.title.endswith("?") else f"{table.title}."
    if not board:
        return title
    shared = shared_label(board)
    return f"{title} {board.title}. {shared}".strip()


def _floats(table: Table, caption: str, label: str, notes: str) -> Iterator[str]:
    """Yield the table in page-sized parts, with its notes below each."""
    lines = [" & ".join(row) + r" \\" for row in table.texts(_text, r"\textbf{{{}}}".format)]
    header, *rows = lines
    columns = list(zip(*table.texts(str, str), strict=True))
    is_wide = sum(max(map(len, column)) + 2 for column in columns) > MAX_CHARACTERS_IN_A_COLUMN
    kind = "table*" if is_wide else "table"
    alignment = "".join("l" if table.is_text(index) else "r" for index in range(len(columns)))
    for start in range(0, len(rows), MAX_ROWS):
        lines = [rf"\begin{{{kind}}}", r"\centering" + _WITHOUT_PACKAGES]
        if start:
            lines.append(rf"\caption[]{{{_text(caption)} Continued.}}")
        else:
            lines += [rf"\caption[]{{{_text(caption)}}}", rf"\label{{{label}}}"]
        lines += [rf"\sbox0{{\begin{{tabular}}{{{alignment}}}", r"\toprule", header, r"\midrule"]
        lines += rows[start : start + MAX_ROWS]
        lines += [r"\bottomrule", r"\end{tabular}}", _SHRINK_IF_WIDE]
        if notes:
            lines.append(rf"\par\smallskip{{\footnotesize\raggedright {_text(notes)}\par}}")
        lines.append(rf"\end{{{kind}}}")
        yield "\n".join(lines)


def _text(text: str) -> str:
    escaped = " ".join(text.split()).translate(_ESCAPES)
    # LaTeX would join a pair such as -- into one sign.
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)
