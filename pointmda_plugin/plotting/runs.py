"""A run's training curves and confusion matrix."""

from pathlib import Path

import numpy as np

from ..metrics import SCORE_LABELS
from .figure import create_figure

_MAX_LABELLED_CLASSES, _MAX_COUNTED_CLASSES = 100, 50


def plot_training_curves(
    path: Path, history: list[dict[str, float]], score_name: str, title: str, has_pdf: bool
) -> None:
    labels = {"loss": "loss", score_name: f"{SCORE_LABELS[score_name]} (%)"}
    with create_figure(path, 10, 4, has_pdf) as figure:
        figure.suptitle(title)
        for axes, (metric, name) in zip(figure.subplots(1, 2), labels.items(), strict=True):
            for colour, split in enumerate(("train", "val", "test")):
                key = f"{split}_{metric}"
                if points := [(row["epoch"], row[key]) for row in history if key in row]:
                    axes.plot(*zip(*points, strict=True), f"C{colour}.-", label=split)
            axes.set(xlabel="epoch", ylabel=name)
            axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
            axes.grid(alpha=0.3)
            axes.legend()


def plot_confusion_matrix(
    path: Path, counts: list[list[int]], classes: list[str], title: str, has_pdf: bool = False
) -> None:
    """Cells are coloured by their share of the true class, and show counts where those fit."""
    matrix = np.array(counts)
    side = min(14, max(6, 3 + 0.2 * len(classes)))
    with create_figure(path, side + 1, side, has_pdf) as figure:
        axes = figure.subplots()
        percentages = 100 * matrix / np.maximum(1, matrix.sum(1, keepdims=True))
        image = axes.imshow(percentages, cmap="Blues", vmin=0, vmax=100)
        figure.colorbar(image, shrink=0.7, label="% of the true class")
        axes.set(title=title, xlabel="predicted", ylabel="true")
        if len(classes) <= _MAX_LABELLED_CLASSES:
            axes.set_xticks(range(len(classes)), classes, rotation=90)
            axes.set_yticks(range(len(classes)), classes)
        size = np.clip(62 * side / len(classes) / max(3, len(str(matrix.max()))), 4, 10)
        for row, column in np.argwhere(matrix) if len(classes) <= _MAX_COUNTED_CLASSES else ():
            colour = "white" if percentages[row, column] > 55 else "black"
            style = {"ha": "center", "va": "center", "size": size, "in_layout": False}
            axes.text(column, row, str(matrix[row, column]), color=colour, **style)
