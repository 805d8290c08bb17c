"""Figures of predictions: a grid of classified clouds."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..geometry.axes import convert_up_axis
from ..tasks.classification import Prediction
from .figure import create_figure


def plot_predictions(path: Path, predictions: Sequence[Prediction]) -> None:
    """Each cloud as the model received it: sampled, centred and upright."""
    column_count = math.ceil(math.sqrt(len(predictions)))
    row_count = math.ceil(len(predictions) / column_count)
    side = 2.4 if column_count > 2 else 4
    with create_figure(path, side * column_count, (side + 0.3) * row_count) as figure:
        for index, prediction in enumerate(predictions, 1):
            pos = np.asarray(prediction.points)[:, :3]
            x, up, z = convert_up_axis(pos, prediction.up_axis or "y", "y").T
            radius = np.linalg.norm(pos, axis=1).max()
            axes = figure.add_subplot(row_count, column_count, index, projection="3d")
            axes.scatter(x, -z, up, c=up, s=3, cmap="viridis", linewidths=0)
            axes.set(**dict.fromkeys(("xlim", "ylim", "zlim"), (-radius, radius)))
            axes.set_box_aspect((1, 1, 1), zoom=1.6)
            axes.set_axis_off()
            label, probability = prediction.label, prediction.probability
            name = Path(prediction.file or "").name[-28:]
            axes.set_title(f"{name}\n{label} {probability:.0%}", fontsize=10)
