"""What the bands of Detail Activation contribute, by stage."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..geometry.arrays import Array
from ..geometry.axes import convert_up_axis, project_obliquely
from ..metrics import SCORE_LABELS
from .figure import create_figure, create_palette


def plot_band_measures(path: Path, result: Mapping[str, Any]) -> None:
    label, stages = SCORE_LABELS[result["score"]], result["stages"]
    names = {
        "weight_norm": "norm of the band's weights",
        "score_without": f"{label} without the band (%)",
    }
    with create_figure(path, 11, 4.2, has_pdf=True) as figure:
        for axes, (key, name) in zip(figure.subplots(1, 2), names.items(), strict=True):
            for stage, colour in zip(
                stages, create_palette(len(stages), for_lines=True), strict=True
            ):
                axes.plot(
                    [band[key] for band in stage["bands"]], "o-", color=colour, label=stage["name"]
                )
            axes.set(xlabel="band, from low to high frequency", ylabel=name)
            axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
            axes.grid(alpha=0.3)
        axes.axhline(
            result["score_with_all_bands"], color="grey", linestyle="--", label="all bands"
        )
        figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
        figure.suptitle(result["title"])


def plot_band_responses(
    path: Path, pos: Array, up_axis: str, responses: Mapping[str, Sequence[Array]], title: str
) -> None:
    """A row for each stage and a column for each band. Each panel has its own colour scale."""
    u, v, nearness = project_obliquely(convert_up_axis(pos - pos.mean(0), up_axis, "z"))
    order, column_count = nearness.argsort(), max(map(len, responses.values()))
    side = 2.8 if column_count < 5 else 1.8
    height = side * np.clip(np.ptp(v) / max(np.ptp(u), 1e-30), 0.5, 1.3) + 0.2
    with create_figure(
        path, side * column_count + 1.6, height * len(responses) + 0.7, has_pdf=True
    ) as figure:
        grid = figure.subplots(len(responses), column_count, squeeze=False)
        for axes in grid.flat:
            axes.set_axis_off()
        for row, (name, bands) in zip(grid, responses.items(), strict=True):
            for band, (axes, values) in enumerate(zip(row, bands, strict=False)):
                colours = np.interp(values, np.percentile(values, [2, 98]), [0, 1])[order]
                size = np.clip(side**2 * 2000 / len(pos), 0.5, 20)
                points = axes.scatter(
                    u[order], v[order], size, colours, cmap="viridis", lw=0, rasterized=True
                )
                axes.set_aspect("equal")
                axes.set_title(f"{name}, band {band}: {values.mean():.0%}", fontsize=10)
        bar = figure.colorbar(
            points, ax=grid, shrink=0.6, label="change in the features without the band"
        )
        bar.set_ticks([0, 1], labels=["least", "most"])
        figure.suptitle(title)
