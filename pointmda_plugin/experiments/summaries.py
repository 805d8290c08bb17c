"""What summary.json holds for each cfg, read from the directories of its finished runs."""

import csv
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..config import read_config
from ..files import compute_digest
from ..metrics import SCORE_LABELS
from ..training.run_directory import CONFIG_FILE, METRICS_FILE, RESULTS_FILE
from .benchmark import BenchmarkCase
from .run_specs import RunSpec

Summary = dict[str, Any]
_TEST_SET_KEYS = ("dataset.", "split_seed", "test_subset", "ignore_index", "pretrained_path")
_COPIED_KEYS = (
    "task",
    "score",
    "dataset",
    "data_title",
    "generated_data",
    "reported",
    "train_shapes",
    "machine",
)


class Entry(NamedTuple):
    """One cfg of a comparison."""

    spec: RunSpec
    settings: dict[str, Any]
    directory: Path
    failures: dict[int, str]  # by seed


def _build_curve(history: list[dict[str, str]], key: str) -> list[tuple[int, float, float]]:
    minutes = np.cumsum([float(row["seconds"]) for row in history]) / 60
    rows = zip(history, minutes, strict=True)
    return [(int(row["epoch"]), elapsed, float(row[key])) for row, elapsed in rows if row[key]]


def _describe_errors(entry: Entry, result: dict[str, Any]) -> dict[str, Any]:
    """Of a classifier's only run. Runs with equal `test_digest` were tested on the same samples."""
    settings = sorted(item for item in entry.settings.items() if item[0].startswith(_TEST_SET_KEYS))
    return {
        "misclassified": result["misclassified"],
        "scored_count": int(np.sum(result["test"]["confusion"])),
        "test_digest": compute_digest(settings),
    }


def group_folds(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """The entries of each row of the table, by its name."""
    groups: dict[str, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(entry.spec.row_name or entry.spec.name, []).append(entry)
    return groups


def summarize_entries(name: str, entries: Sequence[Entry], seeds: Sequence[int]) -> Summary:
    """Each figure as a list over the finished runs: seeds, or folds and seeds."""
    folds = {
        entry.directory / f"seed{seed}": entry.spec.fold for entry in entries for seed in seeds
    }
    directories = [directory for directory in folds if (directory / RESULTS_FILE).exists()]
    results = [json.loads((d / RESULTS_FILE).read_text("utf-8")) for d in directories]
    summary = {
        "name": name,
        "seeds": [r["seed"] for r in results],
        **({"folds": [folds[d] for d in directories]} if entries[0].spec.fold is not None else {}),
        "failures": {seed: cause for entry in entries for seed, cause in entry.failures.items()},
    }
    if not results:
        return summary
    histories = [
        [*csv.DictReader((d / METRICS_FILE).read_text().splitlines())] for d in directories
    ]
    first, split = results[0], "val" if "val" in results[0] else "test"
    overrides = {
        "device": "cpu",
        "batch_size": 2,
        "compile": False,
        "accelerate": False,
        "cuda_graphs": False,
    }
    case = BenchmarkCase(read_config(directories[0] / CONFIG_FILE, overrides), uses_real_data=False)
    rates = [[float(row["clouds_per_second"]) for row in history] for history in histories]
    return summary | {
        **{key: first[key] for key in _COPIED_KEYS},
        **case.measure_size(),
        **{
            s: {name: [r[s][name] for r in results] for name in SCORE_LABELS if name in first[s]}
            for s in {"test", split}
        },
        "test_shapes": first["test"]["shapes"],
        **(
            _describe_errors(entries[0], first)
            if "misclassified" in first and not results[1:]
            else {}
        ),
        "clouds_per_second": [float(np.median(values)) for values in rates],
        "minutes": [r["train_seconds"] / 60 for r in results],
        "curve_split": split,
        "curves": [_build_curve(history, f"{split}_{first['score']}") for history in histories],
    }
