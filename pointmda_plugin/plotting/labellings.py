"""The figure of a cloud with labelled points."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from ..geometry.arrays import Array
from ..geometry.axes import convert_up_axis, project_obliquely
from ..tasks.point_labelling import Labelling
from .figure import create_figure, create_palette

_MAX_POINT_COUNT = 400_000
_MAX_LEGEND_ENTRIES = 20
_PANEL_PIXELS = 520
_CEILING_GRID_SIZE, _CEILING_THICKNESS = 24, 0.1
_WRONG, _RIGHT, _UNSCORED = (0.8, 0, 0), (0.72, 0.72, 0.72), (0.93, 0.93, 0.93)


def _find_ceiling(pos: Array, bounds: Array) -> Array:
    """The top layer, if it hides a floor nearly everywhere. Nothing is scanned under a roof."""
    relative = (pos - bounds[0]) / np.maximum(bounds[1] - bounds[0], 1e-30)
    size = _CEILING_GRID_SIZE
    cells = (relative[:, :2].clip(0, 0.999) * size).astype(int) @ [size, 1]
    is_top = relative[:, 2] > 1 - _CEILING_THICKNESS
    covered = np.intersect1d(cells[is_top], cells[relative[:, 2] < _CEILING_THICKNESS])
    return is_top & (len(covered) > 0.5 * len(np.unique(cells)) and is_top.mean() > 0.1)


def _render_indices(u: Array, v: Array, nearness: Array) -> Array:
    """An image with the index of the nearest point in each pixel, or -1."""
    low, high = np.percentile([u, v], [0.1, 99.9], 1)
    pixels = (np.c_[u, v] - low) * (_PANEL_PIXELS / max((high - low).max(), 1e-30))
    size = np.clip(round(1.5 * _PANEL_PIXELS / math.sqrt(len(u))), 1, 7)
    order = nearness.argsort()
    order = order[((pixels[order] > -1) & (pixels[order] <= _PANEL_PIXELS + 1)).all(1)]
    columns, rows = pixels[order].astype(int).T
    ranks = np.full((rows.max() + size, columns.max() + size), -1)
    for row, column in np.ndindex(size, size):
        np.maximum.at(ranks, (rows + row, columns + column), np.arange(len(order)))
    return np.r_[order, -1][ranks]


def _build_panels(
    labelling: Labelling, indices: Array, z: Array, palette: Array
) -> dict[str, Array]:
    from matplotlib import colormaps  # noqa: PLC0415

    values, predicted = list(labelling.names), labelling.labels[indices]
    heights = np.interp(z, np.percentile(z, [0.5, 99.5]), [0, 1])
    panels = {
        "input, by height": colormaps["cividis"](heights)[:, :3],
        "predicted": palette[np.searchsorted(values, predicted)],
    }
    if labelling.truth is not None:
        truth = labelling.truth[indices][:, None]
        panels["truth"] = np.where(
            truth < 0, _UNSCORED, palette[np.searchsorted(values, truth[:, 0])]
        )
        errors = np.where(truth == predicted[:, None], _RIGHT, _WRONG)
        panels["errors, in red"] = np.where(truth < 0, _UNSCORED, errors)
    return panels


def plot_labelling(path: Path, labelling: Labelling, up_axis: str, title: str) -> None:
    """A top and an oblique view of the input and its labels, and of any true labels and errors."""
    from matplotlib.patches import Patch  # noqa: PLC0415

    indices = np.arange(
        0, len(labelling.labels), math.ceil(len(labelling.labels) / _MAX_POINT_COUNT)
    )
    indices = indices[labelling.labels[indices] >= 0]
    pos = convert_up_axis(labelling.rows.pos[indices], up_axis, "z")
    pos = pos - np.median(pos, 0)
    pos *= labelling.axis_scales
    if (
        not labelling.category
        and (is_top := _find_ceiling(pos, np.percentile(pos, [0.5, 99.5], 0))).any()
    ):
        indices, pos, title = indices[~is_top], pos[~is_top], f"{title}, without its ceiling"
    (x, y, z), palette = pos.T, create_palette(len(labelling.names))
    views = [_render_indices(x, y, z), _render_indices(*project_obliquely(pos))]
    panels = _build_panels(labelling, indices, z, palette)
    ratios = [np.clip(view.shape[0] / view.shape[1], 0.3, 1.2) for view in views]
    side = 5 if len(panels) == 2 else 3.6
    with create_figure(path, side * len(panels) + 2.6, side * sum(ratios) + 0.8) as figure:
        grid: Any = figure.subplots(2, len(panels), height_ratios=ratios)
        for column, (name, colours) in zip(grid.T, panels.items(), strict=True):
            column[0].set_title(name)
            for axes, view in zip(column, views, strict=True):
                axes.imshow(np.vstack([colours, np.ones(3)])[view], origin="lower")
                axes.set_axis_off()
        counts = list(labelling.counts.items())[:_MAX_LEGEND_ENTRIES]
        names = list(labelling.names.values())
        handles = [Patch(color=palette[names.index(name)]) for name, _ in counts]
        labels = [f" {name[:30]} ({count:,})" for name, count in counts]
        figure.legend(handles, labels, loc="outside right center")
        score = f"mIoU {labelling.scores['miou']:.1f}" if labelling.scores else None
        figure.suptitle(": ".join(filter(None, [title, labelling.category, score])))
