"""A comparison's report: its table in three formats, its method and its plots."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..files import write_text
from ..plotting.comparisons import (
    EPOCH_COLUMN,
    MINUTES_COLUMN,
    format_dataset_name,
    plot_comparison,
)
from ..tasks import TASKS
from .score_table import build_score_table
from .summaries import Entry, group_folds, summarize_entries
from .tables import escape_markdown, format_csv_table, format_latex_table, format_markdown_table

REPORT_FILE = "report.md"


class ReportOptions(NamedTuple):
    columns: Sequence[str] = ()  # keys of the columns to show, in order; by default all
    labels: Sequence[str] = ()  # replace the rows' names
    is_ranked: bool = False  # sort the rows by their validation scores, if they have any


def _describe_differences(entries: Sequence[Entry]) -> str:
    keys = dict.fromkeys(
        k for entry in entries for k in entry.settings if not k.startswith("model.")
    )
    rows = [[key, *(str(entry.settings.get(key)) for entry in entries)] for key in keys]
    if differing := [row for row in rows if len(set(row[1:])) > 1]:
        header = ["Key", *(entry.spec.name for entry in entries)]
        return "The cfgs differ outside the model:\n\n" + format_markdown_table(
            [header, *differing]
        )
    return "The cfgs have the same data and recipe, and differ only in the model.\n"


def write_report(
    directory: Path,
    entries: Sequence[Entry],
    seeds: Sequence[int],
    minutes: float | None,
    options: ReportOptions,
) -> None:
    groups = group_folds(entries)
    names = options.labels or list(groups)
    summaries = [
        summarize_entries(n, g, seeds) for n, g in zip(names, groups.values(), strict=True)
    ]
    table = build_score_table(summaries, options.is_ranked).select_columns(options.columns)
    sections = ["# Comparison\n", format_markdown_table(table.format_rows())]
    if finished := [summary for summary in summaries if summary["seeds"]]:
        first, machine = finished[0], finished[0]["machine"]
        folds = f"{len({*first['folds']})} folds and " if "folds" in first else ""
        method = (
            f"Test scores in percent ({first['reported']}), as mean ± standard deviation over {folds}"
            f"seeds {', '.join(map(str, seeds))}. Differences are from {summaries[0]['name']}; the "
            f"paired interval is Student's, and the other Welch's. {first['name']} had "
            f"{first['train_shapes']} training and {first['test_shapes']} test "
            f"{TASKS[first['task']].cloud_noun} of {format_dataset_name(first)}"
            f"{' in its first fold' * bool(folds)}, on "
            f"{machine['device']} ({machine['cpu']}, {machine['threads']} threads)."
        )
        method += (
            f" Each schedule was fitted to {minutes:g} minutes of training." if minutes else ""
        )
        sections.append(escape_markdown(" ".join(method.split())) + "\n")
        plot_comparison(directory / "epochs.png", finished, EPOCH_COLUMN, has_pdf=True)
        plot_comparison(directory / "time.png", finished, MINUTES_COLUMN, has_pdf=True)
    sections.append(_describe_differences([group[0] for group in groups.values()]))
    if failures := [[e.spec.name, *failure] for e in entries for failure in e.failures.items()]:
        failure_table = format_markdown_table([["Model", "Seed", "Cause"], *failures])
        sections.append(f"These runs failed:\n\n{failure_table}")
    write_text(directory / "table.csv", format_csv_table(table.build_numeric_rows()))
    write_text(
        directory / "table.tex", format_latex_table(table.format_rows(), table.find_best_cells())
    )
    write_text(directory / "summary.json", json.dumps(summaries) + "\n")
    write_text(directory / REPORT_FILE, "\n".join(sections))
