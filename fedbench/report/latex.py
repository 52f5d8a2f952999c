"""A report as LaTeX booktabs tables that fit on a page."""

import re
from collections.abc import Iterator

from fedbench.report.leaderboards import Report
from fedbench.report.table import Table

MAX_ROWS, MAX_WAITING = 30, 10  # LaTeX fails when too many floats wait for a page.
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi - pi rho varsigma "
    "sigma tau upsilon phi chi psi omega"
)
_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {chr(0x3B1 + at): rf"$\{name}$" for at, name in enumerate(_GREEK.split()) if name != "-"}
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
_SHRINK_IF_WIDE = (
    r"\providecommand{\resizebox}[3]{#3}% graphicx has the real one",
    r"\ifdim\wd0>\linewidth\resizebox{\linewidth}{!}{\usebox0}\else\usebox0\fi",
)


def latex(report: Report) -> str:
    tables = [
        part
        for section in report.sections
        for table in section.tables
        for part in _tables(table, [f"{section.title}."], [*section.answer, *section.notes])
    ]
    tables += [part for table in report.tables for part in _tables(table, [], [])]
    pages = (tables[at : at + MAX_WAITING] for at in range(0, len(tables), MAX_WAITING))
    return "\n\n\\clearpage\n\n".join(map("\n\n".join, pages)) + "\n"


def _tables(table: Table, about: list[str], section_notes: list[str]) -> Iterator[str]:
    """Yield the table in page-sized parts, with all notes, since a paper may use it alone."""
    title = table.title if table.title.endswith("?") else f"{table.title}."
    header, *rows = (
        " & ".join(row) + r" \\" for row in table.texts(_text, r"\textbf{{{}}}".format)
    )
    for start in range(0, len(rows), MAX_ROWS):
        notes = ["Continued."] if start else [table.note, *section_notes]
        caption = _text(" ".join([title, *about, *notes]))
        yield "\n".join(
            [
                r"\begin{table}",
                r"\centering",
                rf"\caption[]{{{caption}}}",
                rf"\sbox0{{\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
                *(r"\toprule", header, r"\midrule", *rows[start : start + MAX_ROWS]),
                *(r"\bottomrule", r"\end{tabular}}", *_SHRINK_IF_WIDE),
                r"\end{table}",
            ]
        )


def _text(text: str) -> str:
    escaped = " ".join(text.split()).translate(_ESCAPES)
    # LaTeX would join a pair such as -- into one sign.
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)
