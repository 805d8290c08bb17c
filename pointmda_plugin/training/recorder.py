"""Writes a run's per-epoch metrics, TensorBoard events, plots and results."""

import csv
import io
import json
import logging
import time
from pathlib import Path
from typing import Any

from ..files import write_text
from ..metrics import SCORE_LABELS
from ..plotting.runs import plot_confusion_matrix, plot_training_curves
from .run_directory import CONFUSION_FILE, CURVES_FILE, METRICS_FILE, RESULTS_FILE

log = logging.getLogger(__name__)

History = list[dict[str, float]]
_LABELS = SCORE_LABELS | {"loss": "loss"}
_PLOT_INTERVAL_SECONDS = 120


def _format_scores(scores: dict[str, Any], prefix: str = "") -> str:
    names = [name for name in _LABELS if prefix + name in scores]
    return ", ".join(f"{_LABELS[name]} {scores[prefix + name]:.2f}" for name in names)


class Recorder:
    def __init__(self, directory: Path, title: str, score_name: str) -> None:
        self.directory, self.title, self.score_name = directory, title, score_name
        self._summary_writer: Any = None
        self._plot_time = time.monotonic()

    def record_epoch(self, history: History, epoch_count: int) -> None:
        row = history[-1]
        texts = {split: _format_scores(row, f"{split}_") for split in ("train", "val", "test")}
        scores = "; ".join(f"{split} {text}" for split, text in texts.items() if text)
        rate = row["clouds_per_second"]
        log.info("Epoch %d/%d: %s; %.0f clouds/s", row["epoch"], epoch_count, scores, rate)
        self._write_metrics(history)
        self._write_events(row)
        if time.monotonic() - self._plot_time > _PLOT_INTERVAL_SECONDS:
            self._plot_curves(history)

    def _write_metrics(self, history: History) -> None:
        text = io.StringIO()
        columns = list(dict.fromkeys(name for row in history for name in row))
        writer = csv.DictWriter(text, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(history)
        write_text(self.directory / METRICS_FILE, text.getvalue())

    def _write_events(self, row: dict[str, float]) -> None:
        if not str(self.directory).isprintable():  # TensorBoard requires a UTF-8 path
            return
        if self._summary_writer is None:
            from torch.utils.tensorboard import SummaryWriter  # noqa: PLC0415  # slow to import

            path = self.directory / "tensorboard"
            self._summary_writer = SummaryWriter(path, purge_step=int(row["epoch"]))
        for name in row.keys() - {"epoch"}:
            self._summary_writer.add_scalar(name, row[name], row["epoch"])
        self._summary_writer.flush()

    def _plot_curves(self, history: History, has_pdf: bool = False) -> None:
        path = self.directory / CURVES_FILE
        plot_training_curves(path, history, self.score_name, self.title, has_pdf)
        self._plot_time = time.monotonic()

    def record_results(self, results: dict[str, Any], history: History) -> None:
        if self._summary_writer:
            self._summary_writer.close()
        if history:
            self._write_metrics(history)
            self._plot_curves(history, has_pdf=True)
        scores = _format_scores(results["test"])
        if confusion := results["test"].get("confusion"):
            title = f"{self.title}\ntest {scores}"
            plot_confusion_matrix(
                self.directory / CONFUSION_FILE, confusion, results["classes"], title
            )
        # Written last, so that its presence means that the run is complete.
        write_text(self.directory / RESULTS_FILE, json.dumps(results, indent=1) + "\n")
        log.info("%s, %s: test %s", self.title, results["reported"], scores)
        if absent := results["test"].get("absent_classes"):
            log.info("The test set has no %s; mAcc is over the other classes.", ", ".join(absent))
        if voted := results.get("test_voted"):
            log.info("With %d votes: test %s", voted["votes"], _format_scores(voted))
        if best := results.get("best_on_test"):
            log.info("best_on_test (epoch %d, optimistic): %s", best["epoch"], _format_scores(best))
        log.info("Results are in %s", self.directory)
