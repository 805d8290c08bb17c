"""Scores existing checkpoints: plainly, with votes, and on corrupted shapes."""

import json
import logging
from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ..data.corruptions import CORRUPTIONS, SEVERITIES, corrupt_batch
from ..errors import UserError
from ..files import write_text
from ..inference.evaluation import evaluate_model, get_vote_count
from ..metrics import SCORE_LABELS, Metric
from ..plotting.comparisons import plot_corruptions
from ..plotting.runs import plot_confusion_matrix
from ..preprocessing.inputs import Batch
from ..seeds import derive_seed
from ..tasks import Task
from ..tasks.classification import Classification
from ..training.run_directory import RESULTS_FILE, create_run_directory
from ..training.trainer import Trainer
from .statistics import compute_binomial_interval, compute_mcnemar_p_value
from .stored_runs import check_output_directory, initialize_run_world, name_runs, open_run
from .tables import Rows, format_csv_table, format_latex_table, format_markdown_table

log = logging.getLogger(__name__)

Result = dict[str, Any]


class _SampleRecorder:
    """One record for each sample. A large scene arrives in several consecutive parts."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.records: dict[int, dict[str, Any]] = {}
        self._metrics: dict[int, Metric] = {}

    def __call__(self, logits: Tensor, predicted: Tensor, inputs: Batch) -> None:
        for row, index in enumerate(inputs["index"].tolist()):
            sample = {key: values[row : row + 1] for key, values in inputs.items()}
            if index not in self._metrics:
                self._metrics = {index: self.task.create_metric(logits.device)}
            self._metrics[index].update(predicted[row : row + 1], sample)
            self.records[index] = self.task.describe_sample(
                logits[row], sample, self._metrics[index]
            )


def _prepare_corrupted(task: Task, kind: str, severity: int, batch: Batch) -> Batch:
    """A shape's corruption depends on its index alone, so every run gets the same."""
    count = task.preprocessing["num_points"]
    batch = {
        k: v[:, :count] if v.shape[:2] == batch["pos"].shape[:2] else v for k, v in batch.items()
    }
    seeds = [derive_seed(index, severity, *kind.encode()) for index in batch["index"].tolist()]
    return task.build_inputs(corrupt_batch(batch, kind, severity, seeds))


def _evaluate_run(trainer: Trainer, vote_count: int, has_corruptions: bool) -> tuple[Result, Rows]:
    task, loader, recorder = trainer.task, trainer.test_loader, _SampleRecorder(trainer.task)
    evaluate = partial(evaluate_model, trainer.engine.get_inference_model(), loader)
    result = trainer.describe_run() | {"test": evaluate(observe=recorder)}
    if vote_count := vote_count or get_vote_count(trainer.cfg):
        result["test_voted"] = evaluate(vote_count) | {"votes": vote_count}
    if has_corruptions:
        scores: dict[str, list[float]] = {kind: [] for kind in CORRUPTIONS}
        for kind, severity in product(CORRUPTIONS, SEVERITIES):
            log.info("%s at severity %d", kind, severity)
            prepare = partial(_prepare_corrupted, task, kind, severity)
            scores[kind].append(evaluate(prepare=prepare)[task.score_name])
        result["corruptions"] = {"source": "generated from the test shapes", "scores": scores}
    parts = trainer.world.gather_objects(recorder.records)
    records = sorted((index, record) for part in parts for index, record in part.items())
    files = getattr(loader.split.dataset, "files", None)
    rows = [
        [index, str(files[index]) if files else "", *record.values()] for index, record in records
    ]
    return result, [["index", "file", *records[0][1]], *rows]


def _add_corruption_errors(result: Result, first: Result) -> None:
    """mCE: for each kind, the errors over all severities relative to the first run's; their mean."""
    errors, baseline = (
        {
            kind: sum(100 - score for score in scores)
            for kind, scores in r["corruptions"]["scores"].items()
        }
        for r in (result, first)
    )
    ratios = {kind: errors[kind] / baseline[kind] for kind in errors if baseline[kind]}
    result["corruptions"] |= {
        "ce": ratios,
        "mce": float(np.mean([*ratios.values()])) if ratios else None,
    }


def _add_sample_statistics(result: Result, samples: Rows, first_samples: Rows) -> None:
    """For a classifier, OA's interval, and a paired test against the first run on the same samples."""
    is_right, is_first_right = (
        np.array([row[2] == row[3] for row in rows[1:] if row[2] is not None])
        for rows in (samples, first_samples)
    )
    result["test"]["oa_interval"] = compute_binomial_interval(int(is_right.sum()), len(is_right))
    if samples is not first_samples and [r[:3] for r in samples] == [r[:3] for r in first_samples]:
        errors = (np.flatnonzero(~values) for values in (is_right, is_first_right))
        result["test"]["p_value_against_first"] = compute_mcnemar_p_value(*errors)


def _write_run_files(directory: Path, result: Result, samples: Rows, class_rows: Rows) -> None:
    write_text(directory / "predictions.csv", format_csv_table(samples))
    write_text(directory / "per_class.csv", format_csv_table(class_rows))
    cells = [
        [f"{c:.2f}" if isinstance(c, float) else "" if c is None else c for c in r]
        for r in class_rows
    ]
    write_text(directory / "per_class.md", format_markdown_table(cells))
    write_text(directory / "per_class.tex", format_latex_table(cells))
    if confusion := result["test"].get("confusion"):
        classes, title = result["classes"], result["title"]
        rows = [
            ["true \\ predicted", *classes],
            *([c, *r] for c, r in zip(classes, confusion, strict=True)),
        ]
        write_text(directory / "confusion.csv", format_csv_table(rows))
        plot_confusion_matrix(directory / "confusion.png", confusion, classes, title, has_pdf=True)
    write_text(directory / RESULTS_FILE, json.dumps(result, indent=1) + "\n")


def build_summary_rows(results: Sequence[Result]) -> Rows:
    records = []
    for result in results:
        test, score = result["test"], result["score"]
        record = {
            label: f"{test[name]:.2f}" for name, label in SCORE_LABELS.items() if name in test
        }
        if "oa_interval" in test:
            record["OA, 95% CI"] = "{:.2f} to {:.2f}".format(*test["oa_interval"])
        if "p_value_against_first" in test:
            record["p against the first"] = f"{test['p_value_against_first']:.2g}"
        if voted := result.get("test_voted"):
            record[f"{SCORE_LABELS[score]} with {voted['votes']} votes"] = f"{voted[score]:.2f}"
        if corruptions := result.get("corruptions"):
            mean = np.mean([*corruptions["scores"].values()])
            record[f"{SCORE_LABELS[score]} on generated corruptions"] = f"{mean:.2f}"
            record["mCE"] = "" if corruptions["mce"] is None else f"{corruptions['mce']:.3f}"
        records.append({"Run": result["name"]} | record)
    header = [*dict.fromkeys(key for record in records for key in record)]
    return [header, *([record.get(key, "") for key in header] for record in records)]


def evaluate_runs(
    paths: Sequence[str],
    overrides: Sequence[str],
    vote_count: int,
    has_corruptions: bool,
    output_directory: Path | None,
) -> tuple[Path | None, list[Result]]:
    """Score each run and write the files. Only the main process gets their directory."""
    outputs = []
    with initialize_run_world(overrides) as world:
        check_output_directory(output_directory, "evaluate")
        for name, path in name_runs(paths).items():
            with open_run(path, overrides, world) as trainer:
                if has_corruptions and not trainer.task.has_objects:
                    raise UserError(
                        f"--corruptions applies to single objects, and {path} is for {trainer.task.name}."
                    )
                if vote_count and not trainer.task.allows_votes:
                    raise UserError(
                        f"--votes does not apply to {path}, which is for {trainer.task.name}."
                    )
                result, samples = _evaluate_run(trainer, vote_count, has_corruptions)
            result = {"name": name, "checkpoint": path, "command": "evaluate"} | result
            outputs.append((result, samples, trainer.task.build_class_rows(result["test"])))
        if not world.is_main_process:
            return None, []
    root, results = (
        output_directory or create_run_directory(Path("runs"), "evaluate"),
        [o[0] for o in outputs],
    )
    for result, samples, class_rows in outputs:
        if has_corruptions:
            _add_corruption_errors(result, results[0])
        if result["task"] == results[0]["task"] == Classification.name:
            _add_sample_statistics(result, samples, outputs[0][1])
        _write_run_files(root / result["name"] if paths[1:] else root, result, samples, class_rows)
    if has_corruptions:
        plot_corruptions(root / "corruptions.png", results)
    write_text(root / "table.tex", format_latex_table(build_summary_rows(results)))
    if paths[1:]:
        write_text(
            root / RESULTS_FILE,
            json.dumps({"command": "evaluate", "runs": results}, indent=1) + "\n",
        )
    return root, results
