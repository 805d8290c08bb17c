"""Redraw docs/results/baselines.png: accuracy against training time and against latency."""

import json
from pathlib import Path

import numpy as np
from matplotlib.ticker import NullFormatter

from pointmda_plugin.experiments.statistics import CONFIDENCE, compute_binomial_interval
from pointmda_plugin.plotting.figure import create_figure, create_palette

RESULTS_DIRECTORY = Path(__file__).resolve().parents[1] / "docs/results"


def main() -> None:
    summaries, speeds = (
        json.loads((RESULTS_DIRECTORY / f"{name}.json").read_text("utf-8"))
        for name in ("baselines", "baselines-speed")
    )
    palette = create_palette(len(summaries), for_lines=True)
    with create_figure(RESULTS_DIRECTORY / "baselines.png", 10, 4) as figure:
        left, right = figure.subplots(1, 2)
        for summary, speed, colour in zip(summaries, speeds["models"], palette, strict=True):
            marker = "s" if summary["name"].endswith("-da") else "o"
            _, minutes, scores = np.transpose(summary["curves"][0])
            left.plot(minutes, scores, marker=marker, ms=4, color=colour, label=summary["name"])
            count, latency = summary["scored_count"], 1000 / speed["latency"]["clouds_per_second"]
            interval = compute_binomial_interval(count - len(summary["misclassified"]), count)
            errors = abs(np.array(interval)[:, None] - scores[-1])
            right.errorbar(latency, scores[-1], errors, marker=marker, color=colour, capsize=3)
        left.set(xscale="log", xlabel="minutes of training, one core", ylabel="test OA (%)")
        left.xaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
        left.set_xticks([1, 2, 5, 10, 20, 50])
        right.set(xlabel="milliseconds to classify one cloud, two cores")
        right.set(xlim=0, ylabel=f"final test OA (%), with its {CONFIDENCE:.0%} CI")
        for axes in (left, right):
            axes.grid(alpha=0.3)
        figure.legend(loc="outside right upper")
        figure.suptitle("All of ModelNet40, with one recipe and one seed")


if __name__ == "__main__":
    main()
