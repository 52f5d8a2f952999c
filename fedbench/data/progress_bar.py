"""A progress bar for downloading and decoding."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import rich.progress
from rich.console import Console


@contextmanager
def progress(title: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar. If `title` is empty, nothing is shown."""
    console = Console(stderr=True, markup=False, highlight=False)
    if title:
        console.print(title, soft_wrap=True)
    if not (title and console.is_interactive):
        yield lambda _: None
        return
    with rich.progress.Progress(console=console, transient=True) as bar:
        yield partial(bar.advance, bar.add_task("", total=total))
