"""Several runs' scores against epochs, training time or the severity of a corruption."""

from pathlib import Path
from typing import Any

import numpy as np

from ..metrics import SCORE_LABELS
from .figure import create_figure, create_palette

EPOCH_COLUMN, MINUTES_COLUMN, _SCORE_COLUMN = range(3)  # of a summary's curves


def format_dataset_name(summary: dict[str, Any]) -> str:
    return (
        summary.get("data_title", summary["dataset"])
        + " (generated data)" * summary["generated_data"]
    )


def plot_comparison(
    path: Path, summaries: list[dict[str, Any]], x_column: int, has_pdf: bool = False
) -> None:
    with create_figure(path, 9, 5, has_pdf) as figure:
        axes, lines, palette = figure.subplots(), [], create_palette(len(summaries), for_lines=True)
        for index, summary in enumerate(summaries):
            length, colour = min(map(len, summary["curves"])), palette[index]
            curves = np.array([curve[:length] for curve in summary["curves"]])
            x, y = curves[..., x_column].mean(0), curves[..., _SCORE_COLUMN]
            lines += axes.plot(x, y.mean(0), marker=".os^"[index // 7 % 4], color=colour)
            axes.fill_between(x, y.min(0), y.max(0), color=colour, alpha=0.15, linewidth=0)
        axes.xaxis.get_major_locator().set_params(integer=x_column == EPOCH_COLUMN)
        splits = " or ".join(sorted({summary["curve_split"] for summary in summaries}))
        has_many_seeds = any(len(summary["seeds"]) > 1 for summary in summaries)
        method = "mean and range over runs" if has_many_seeds else "one seed"
        axes.set(
            title=f"{format_dataset_name(summaries[0])}: {method}",
            xlabel="epoch" if x_column == EPOCH_COLUMN else "minutes of training",
            ylabel=f"{splits} {SCORE_LABELS[summaries[0]['score']]} (%)",
        )
        axes.grid(alpha=0.3)
        figure.legend(lines, [summary["name"] for summary in summaries], loc="outside right upper")


def plot_corruptions(path: Path, results: list[dict[str, Any]]) -> None:
    """A panel for each kind. Severity 0 is the plain test set."""
    score, palette = results[0]["score"], create_palette(len(results), for_lines=True)
    with create_figure(path, 12, 6, has_pdf=True) as figure:
        *panels, legend_axes = figure.subplots(2, 4, sharey=True).flat
        for axes, kind in zip(panels, results[0]["corruptions"]["scores"], strict=True):
            lines = [
                axes.plot(
                    [r["test"][r["score"]], *r["corruptions"]["scores"][kind]], "o-", color=colour
                )[0]
                for r, colour in zip(results, palette, strict=True)
            ]
            axes.set(title=kind.replace("_", " "), xlabel="severity", xticks=range(6))
            axes.grid(alpha=0.3)
        legend_axes.set_axis_off()
        legend_axes.legend(lines, [result["name"] for result in results], loc="center")
        figure.supylabel(f"{SCORE_LABELS[score]} (%)")
        figure.suptitle(
            f"{format_dataset_name(results[0])}, with generated ModelNet-C-style corruptions"
        )
