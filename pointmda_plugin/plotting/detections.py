"""A frame from above, with its boxes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..geometry.arrays import Array
from ..geometry.boxes import compute_corners
from ..tasks.detection import Box
from .figure import create_figure, create_palette

_MAX_POINT_COUNT, _MAX_CAPTION_COUNT = 100_000, 60


def plot_boxes(
    path: Path, pos: Array, boxes: Sequence[Box], classes: list[str], title: str
) -> None:
    """A line from each box's centre shows its heading. Darker points are higher."""
    pos = pos[:: 1 + len(pos) // _MAX_POINT_COUNT]
    pos, palette = pos[pos[:, 2].argsort()], create_palette(len(classes), for_lines=True)
    with create_figure(path, 8, 7.5) as figure:
        axes, shades = figure.subplots(), np.linspace(0.3, 1, len(pos))
        size = np.clip(10_000 / max(1, len(pos)), 0.5, 4)
        axes.scatter(*pos.T[:2], size, shades, cmap="Greys", vmin=0, lw=0, rasterized=True)
        for rank, box in enumerate(boxes):
            corners, colour = compute_corners(box.to_array()), palette[classes.index(box.label)]
            front = (corners[0] + corners[3]) / 2
            axes.plot(*np.array([box.center[:2], front, *corners, front]).T, color=colour, lw=1.3)
            if rank < _MAX_CAPTION_COUNT:
                caption = f"{box.label[:20]} {box.score:.2f}"
                axes.text(
                    box.center[0],
                    corners[:, 1].max(),
                    caption,
                    color=colour,
                    size=8,
                    ha="center",
                    va="bottom",
                )
        axes.set(title=title, xlabel="x", ylabel="y", aspect="equal")
