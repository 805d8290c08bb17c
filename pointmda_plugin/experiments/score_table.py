"""A comparison's table: scores, differences from the first row, and costs."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..metrics import SCORE_LABELS
from .statistics import (
    CONFIDENCE,
    compute_binomial_interval,
    compute_difference,
    compute_mcnemar_p_value,
    compute_mean_and_std,
    compute_paired_difference,
)
from .summaries import Summary

# The title, the decimals at least, which end is best, and the value.
_COSTS: dict[str, tuple[str, int, Any, Callable[[Summary], Any]]] = {
    "params": ("M params", 3, min, lambda s: s["parameters"] / 1e6),
    "flops": ("GFLOPs", 2, min, lambda s: s["flops"] / 1e9),
    "speed": ("Training clouds/s", 1, max, lambda s: np.mean(s["clouds_per_second"])),
    "minutes": ("Training minutes", 1, min, lambda s: np.mean(s["minutes"])),
}
COLUMN_KEYS = (
    "rank",
    "seeds",
    *SCORE_LABELS,
    "val",
    "difference",
    "paired",
    "interval",
    "mcnemar",
    *_COSTS,
)


class Cell(NamedTuple):
    text: str = ""
    numbers: tuple[float | None, ...] = ()


class Column(NamedTuple):
    title: str
    cells: list[Cell]
    numeric_titles: tuple[str, ...] = ()  # of each cell's numbers, if it has several
    select_best: Any = None  # `min` or `max`


class ScoreTable(NamedTuple):
    names: list[str]
    columns: dict[str, Column]

    def select_columns(self, keys: Sequence[str]) -> "ScoreTable":
        """Those of `keys` that the table has; all if `keys` is empty."""
        return self._replace(
            columns={k: self.columns[k] for k in keys or self.columns if k in self.columns}
        )

    def format_rows(self) -> list[list[str]]:
        columns = ([c.title, *(cell.text for cell in c.cells)] for c in self.columns.values())
        return [list(row) for row in zip(["Model", *self.names], *columns, strict=True)]

    def build_numeric_rows(self) -> list[list[Any]]:
        rows: list[list[Any]] = [[name] for name in ("Model", *self.names)]
        for column in self.columns.values():
            rows[0] += (titles := column.numeric_titles or (column.title,))
            for row, cell in zip(rows[1:], column.cells, strict=True):
                row += cell.numbers or [None] * len(titles)
        return rows

    def find_best_cells(self) -> set[tuple[int, int]]:
        """The row and column indices in `format_rows`, where the values of a column differ."""
        best = set()
        for index, column in enumerate(self.columns.values(), 1):
            values = {
                row: cell.numbers[0] for row, cell in enumerate(column.cells, 1) if cell.numbers
            }
            if column.select_best and len({*values.values()}) > 1:
                best |= {
                    (r, index) for r in values if values[r] == column.select_best(values.values())
                }
        return best


def _create_score_cell(values: Sequence[float] | None) -> Cell:
    pair = compute_mean_and_std(values) if values else ()
    return Cell(" ± ".join(f"{value:.2f}" for value in pair if value is not None), pair)


def _create_cost_cell(value: float, decimals: int) -> Cell:
    """With at least two significant digits."""
    decimals = max(decimals, 1 - math.floor(math.log10(value))) if value > 0 else decimals
    return Cell(f"{value:.{decimals}f}", (float(value),))


def _create_difference_cell(difference: float, half_width: float | None, run_count: int) -> Cell:
    if half_width is None:
        interval = f"{'too few seeds' if run_count < 2 else 'no variance'} for an interval"
    else:
        low, high = difference - half_width, difference + half_width
        interval = f"{low:+.2f} to {high:+.2f}{', within the noise' * (low <= 0 <= high)}"
    return Cell(f"{difference:+.2f} ({interval})", (difference, half_width))


def _get_scores_by_run(summary: Summary, score: str) -> dict[tuple[Any, int], float]:
    runs = zip(summary.get("folds", [None] * len(summary["seeds"])), summary["seeds"], strict=True)
    return dict(zip(runs, summary.get("test", {}).get(score, ()), strict=False))


def _build_difference_columns(
    summaries: list[Summary], first: Summary, score: str
) -> dict[str, Column]:
    """Folds differ far more than seeds do, so they get only the paired interval."""
    baseline, unpaired, paired = _get_scores_by_run(first, score), [], []
    for summary in summaries:
        scores = {} if summary is first else _get_scores_by_run(summary, score)
        differences = [scores[run] - baseline[run] for run in scores if run in baseline]
        cells = [Cell(), Cell()]
        if scores and baseline and "folds" not in first:
            pair = compute_difference([*scores.values()], [*baseline.values()])
            cells[0] = _create_difference_cell(*pair, min(len(scores), len(baseline)))
        if len(differences) > ("folds" not in first):
            cells[1] = _create_difference_cell(
                *compute_paired_difference(differences), len(differences)
            )
        unpaired.append(cells[0])
        paired.append(cells[1])
    name = (
        f"{SCORE_LABELS[score]} against {'the first' if summaries[0] is first else first['name']}"
    )
    return {
        "difference": Column(f"{name} ({CONFIDENCE:.0%} CI)", unpaired, (name, "CI half-width")),
        "paired": Column(
            f"Paired difference ({CONFIDENCE:.0%} CI)",
            paired,
            ("Paired difference", "Paired CI half-width"),
        ),
    }


def _build_sample_columns(summaries: list[Summary], first: Summary) -> dict[str, Column]:
    """For classifiers with one run each: the uncertainty that comes from the test set's size."""
    intervals, p_values = [Cell()] * len(summaries), [Cell()] * len(summaries)
    for index, summary in enumerate(summaries):
        if (errors := summary.get("misclassified")) is None:
            continue
        count = summary["scored_count"]
        interval = compute_binomial_interval(count - len(errors), count)
        intervals[index] = Cell("{:.2f} to {:.2f}".format(*interval), interval)
        if summary is not first and summary["test_digest"] == first.get("test_digest"):
            p_value = compute_mcnemar_p_value(errors, first["misclassified"])
            p_values[index] = Cell(f"{p_value:.2g}", (p_value,))
    return {
        "interval": Column(f"OA, {CONFIDENCE:.0%} CI", intervals, ("OA CI low", "OA CI high")),
        "mcnemar": Column("McNemar's p", p_values),
    }


def build_score_table(summaries: list[Summary], is_ranked: bool = False) -> ScoreTable:
    """With `is_ranked` and a validation split, the rows are in order of their validation scores."""
    first, columns = summaries[0], {}
    finished = [summary for summary in summaries if summary["seeds"]]
    score, has_validation = (
        finished[0]["score"] if finished else "",
        any("val" in s for s in finished),
    )
    if is_ranked and has_validation and summaries[1:]:
        summaries = sorted(summaries, key=lambda s: -np.mean(s.get("val", {}).get(score, -1)))
        ranks = [Cell(str(rank), (rank,)) for rank in range(1, len(summaries) + 1)]
        columns["rank"] = Column("Rank on validation", ranks)
    counts = [len(summary["seeds"]) for summary in summaries]
    title = "Runs" if any("folds" in summary for summary in summaries) else "Seeds"
    columns["seeds"] = Column(title, [Cell(str(count), (count,)) for count in counts])
    if finished:
        sources = {name: ("test", name) for name in finished[0]["test"]}
        for key, (split, name) in (
            sources | ({"val": ("val", score)} if has_validation else {})
        ).items():
            title = "val " * (split == "val") + SCORE_LABELS[name]
            cells = [_create_score_cell(summary.get(split, {}).get(name)) for summary in summaries]
            columns[key] = Column(title, cells, (title, f"{title} sd"), max)
        statistics = _build_difference_columns(summaries, first, score)
        statistics |= _build_sample_columns(summaries, first)
        columns |= {key: c for key, c in statistics.items() if any(cell.text for cell in c.cells)}
        for key, (title, decimals, select_best, get_value) in _COSTS.items():
            cells = [
                _create_cost_cell(get_value(s), decimals) if s["seeds"] else Cell()
                for s in summaries
            ]
            columns[key] = Column(title, cells, (), select_best)
    return ScoreTable([summary["name"] for summary in summaries], columns)
