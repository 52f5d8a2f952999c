"""The light and dark plot styles. A plot is rendered to the same bytes every time."""

import io
import textwrap
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

# Colour-blind readers can tell these colours (by Okabe and Ito) apart. Each has a marker too.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#888888")
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
_NO_DATES: dict[str, dict[str, Any]] = {
    "svg": {"Date": None},
    "pdf": {"CreationDate": None},
    "png": {},
}


class StyledFigure(Figure):
    """It keeps our style when a user saves it, and shows itself in a notebook."""

    is_dark = False

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with _style(dark=self.is_dark):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        self.savefig(file := io.BytesIO(), format="png", dpi=110)
        return file.getvalue()


def drawn(draw: Callable[[Figure], None], *, dark: bool = False) -> Figure:
    with _style(dark=dark):
        draw(figure := StyledFigure(layout="constrained"))
    figure.is_dark = dark
    return figure


def render(draw: Callable[[Figure], None], *, dark: bool = False) -> dict[str, bytes]:
    """Return the plot's bytes by file extension. A dark plot is only an SVG, for the site."""
    figure, files = drawn(draw, dark=dark), {}
    for kind in ["svg"] if dark else _NO_DATES:
        figure.savefig(file := io.BytesIO(), format=kind, dpi=150, metadata=_NO_DATES[kind])
        # The layout takes most of the time, so it is computed only once.
        figure.set_layout_engine("none")
        files[kind] = file.getvalue()
    return files


@contextmanager
def _style(*, dark: bool) -> Iterator[None]:
    ink, paper = ("#e6e6e6", "#15181c") if dark else ("#1a1a1a", "#ffffff")
    inked = ("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color")
    settings: Any = dict.fromkeys(inked, ink) | {
        "figure.facecolor": paper,
        "axes.facecolor": paper,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "font.size": 9,
        "legend.frameon": False,
        "text.parse_math": False,  # A $ in a label must not start a formula.
        "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
        "svg.hashsalt": "fedbench",
    }
    # The user's matplotlibrc is ignored, and so are warnings about glyphs that the font lacks.
    with mpl.rc_context(), warnings.catch_warnings(action="ignore"):
        mpl.rcdefaults()
        mpl.rcParams.update(settings)
        yield


def wrapped(label: str, width: int = 24) -> str:
    return textwrap.fill(label, width, max_lines=4, placeholder="…")
