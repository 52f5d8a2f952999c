"""Documents and tables for a terminal, or as plain text for a log."""

from collections.abc import Iterable, Sequence
from textwrap import fill
from typing import NamedTuple

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from fedbench.report.document import NOTES, Part, each_remark_once
from fedbench.report.table import UNDECIDED
from fedbench.report.table import Table as ReportTable

UNWRAPPED_WIDTH = 1000
PAGE_WIDTH = 120  # Longer lines are hard to read.
MAX_ROWS = 100
GAP = 2  # This many spaces part two columns.
TAG_WIDTH = 10  # A tag wraps below its heading at this.
HEADING_WIDTH = 20
# Before a table is split, its names and its other texts may be wrapped to these.
NAME_WIDTH = 28
TEXT_WIDTH = 16
BEST = "*"  # A log has no bold.


def make_console() -> Console:
    """Return a console that prints text unchanged, so that square brackets are not markup."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = UNWRAPPED_WIDTH
    return console


def print_table(
    console: Console,
    title: str,
    header: Sequence[str],
    rows: Iterable[Sequence[str | Text]],
    *,
    numeric: bool = False,
) -> None:
    # Long cells wrap, because a number that was cut short would still look right.
    columns = [Column(Text(name), overflow="fold") for name in header]
    if numeric:
        for column in columns[1:]:
            column.justify = "right"
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    console.print()
    console.print(title, style="bold")
    console.print(table)


def print_document(console: Console, parts: Sequence[Part], question: str = "") -> None:
    width = console.width if console.is_terminal else PAGE_WIDTH
    page = _Page(console, width)
    if question:
        page.gap()
        page.say(question, "bold")
    for part in each_remark_once(parts, BEST):
        if part.title:
            page.gap()
            page.say(part.title, "bold underline")
        page.say(part.setting, "dim")
        for alarm in part.alarms:
            page.say(alarm, "bold red")
        if part.answer:
            page.gap()
        for conclusion in part.answer:
            page.say(conclusion.lead, "bold")
            page.say(" ".join(conclusion.details), prefix="  ")
        for warning in part.warnings:
            page.say(warning, "yellow", prefix="! ")
        for table in part.tables:
            page.gap()
            page.draw(table)
        if part.notes and part.title != NOTES:
            page.gap()
        for note in part.notes:
            page.say(note, prefix="- ")
    console.print(Text("\n").join(page.lines), soft_wrap=True)


class _Page:
    """Lines of text that are no wider than the terminal."""

    def __init__(self, console: Console, width: int) -> None:
        self._console = console
        self._width = width
        self.lines: list[Text] = []

    def gap(self) -> None:
        self.lines.append(Text())

    def say(self, text: str, style: str = "", prefix: str = "") -> None:
        if not text:
            return
        for line in self._wrapped(Text(text, style), min(self._width, PAGE_WIDTH) - len(prefix)):
            self.lines.append(Text(prefix) + line)
            prefix = " " * len(prefix)

    def draw(self, table: ReportTable) -> None:
        """A table that is too wide comes in pieces, each with the first column."""
        self.say(table.title, "bold")
        columns = [_column(table, index) for index in range(len(table.header))]
        for number, piece in enumerate(_pieces(columns, self._width)):
            if number:
                self.gap()
            widths = _widths(piece, self._width)
            for row in range(len(piece[0].texts)):
                self._add_row(piece, widths, row)
                if row == 0:
                    self.lines.append(Text("─" * (sum(widths) + GAP * (len(widths) - 1)), "dim"))
        if len(table.rows) > MAX_ROWS:
            self.say(f"... and {len(table.rows) - MAX_ROWS:,} more rows; Markdown has them all.")
        self.say(" ".join(table.notes), "dim")

    def _add_row(self, columns: Sequence["_TextColumn"], widths: Sequence[int], row: int) -> None:
        boxes = []
        for column, width in zip(columns, widths, strict=True):
            boxes.append(self._wrapped(column.texts[row], width - column.margin_in(row)))
        height = max(map(len, boxes))
        lines = [Text() for _ in range(height)]
        for column, width, texts in zip(columns, widths, boxes, strict=True):
            blanks = [Text()] * (height - len(texts))
            # A heading stands on the rule, with its tag above it.
            padded = blanks + texts if row == 0 else texts + blanks
            for line, text in zip(lines, padded, strict=True):
                room = width - text.cell_len
                left = 0 if column.is_text else room - column.margin_in(row)
                line.append(" " * left).append_text(text).append(" " * (room - left + GAP))
        for line in lines:
            line.rstrip()
        self.lines += lines

    def _wrapped(self, text: Text, width: int) -> list[Text]:
        if text.cell_len <= width and "\n" not in text.plain:
            return [text]
        lines = list(text.wrap(self._console, max(width, 1), overflow="fold"))
        for line in lines:
            line.rstrip()
        return lines


class _TextColumn(NamedTuple):
    texts: list[Text]  # The heading comes first.
    is_text: bool
    marked_rows: set[int]
    wraps_to: int  # Its heading may be wrapped to this width, and so may its cells of text.

    def margin_in(self, row: int) -> int:
        """A number without a mark leaves room for one, so that the digits stay in line."""
        return int(bool(self.marked_rows) and row not in self.marked_rows)

    @property
    def widest(self) -> int:
        return max(map(self._width_of, range(len(self.texts))))

    @property
    def narrowest(self) -> int:
        wrapped = min(self.widest, self.wraps_to)
        if self.is_text:
            return wrapped
        return max([wrapped, *map(self._width_of, range(1, len(self.texts)))])

    def _width_of(self, row: int) -> int:
        return max(map(cell_len, self.texts[row].plain.split("\n"))) + self.margin_in(row)


def _column(table: ReportTable, index: int) -> _TextColumn:
    name = table.header[index]
    widest = max((cell_len(row[index].text) for row in table.rows), default=0)
    heading = Text(_folded(name, max(widest, HEADING_WIDTH)), "bold")
    if table.tags.get(name):
        heading = Text.assemble((_folded(table.tags[name], TAG_WIDTH), "yellow"), "\n", heading)
    texts = [heading]
    marked_rows = set()
    for row in table.rows[:MAX_ROWS]:
        cell = row[index]
        text = Text(cell.text, style="bold green" if cell.is_best else "")
        if cell.tag:
            text.append(f" ({cell.tag})", "yellow")
        if cell.is_best or cell.is_undecided:
            text.append(BEST if cell.is_best else UNDECIDED)
            marked_rows.add(len(texts))
        texts.append(text)
    wraps_to = TEXT_WIDTH if index else NAME_WIDTH
    return _TextColumn(texts, table.is_text(index), marked_rows, wraps_to)


def _folded(text: str, width: int) -> str:
    return fill(text, width, break_long_words=False, break_on_hyphens=False)


def _pieces(columns: Sequence[_TextColumn], width: int) -> list[list[_TextColumn]]:
    pieces = [[columns[0]]]
    used = columns[0].narrowest
    for column in columns[1:]:
        if len(pieces[-1]) > 1 and used + GAP + column.narrowest > width:
            pieces.append([columns[0]])
            used = columns[0].narrowest
        pieces[-1].append(column)
        used += GAP + column.narrowest
    return pieces


def _widths(columns: Sequence[_TextColumn], width: int) -> list[int]:
    """Take the excess from the widest columns of text. A number is never wrapped."""
    widths = [column.widest for column in columns]
    least = [column.narrowest for column in columns]
    for _ in range(sum(widths) + GAP * (len(widths) - 1) - width):
        wrappable = [index for index in range(len(widths)) if widths[index] > least[index]]
        if not wrappable:
            break
        widths[max(wrappable, key=widths.__getitem__)] -= 1
    return widths
