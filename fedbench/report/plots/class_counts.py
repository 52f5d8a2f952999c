"""The heat map of each client's number of images in each class."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

MAX_TICKS = 40


def draw_clients(
    axes: Axes, counts: ArrayLike, classes: Sequence[str], clients: Sequence[str]
) -> None:
    held = np.ma.masked_equal(counts, 0)  # Zero is blank, so that it differs from a small count.
    # Large counts get the colour that contrasts most with the background.
    colours = "viridis" if to_rgb(axes.get_facecolor())[0] < 0.5 else "viridis_r"
    image = axes.imshow(held, cmap=colours, vmin=0, aspect="auto", interpolation="nearest")
    axes.figure.colorbar(image, label="images (blank: none)", ticks=MaxNLocator(integer=True))
    axes.set(xlabel="class", ylabel="client")
    turn = 90 if max(map(len, classes)) > 2 else 0
    for axis, names, rotation in ((axes.xaxis, classes, turn), (axes.yaxis, clients, 0)):
        if len(names) <= MAX_TICKS:
            axis.set_ticks(range(len(names)), names, rotation=rotation, parse_math=False)
