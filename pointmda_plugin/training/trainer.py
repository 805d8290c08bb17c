"""A run in progress: its data, its engine, and the epochs between checkpoints."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from .. import ops
from ..checkpoints.migrations import FORMAT_VERSION, Checkpoint
from ..checkpoints.paths import BEST_CHECKPOINT, LAST_CHECKPOINT
from ..checkpoints.storage import save_checkpoint
from ..checkpoints.transfer import transfer_weights
from ..checkpoints.weights import load_weights
from ..config import Config
from ..config.loading import serialize_config
from ..config.request import ConfigRequest
from ..console import create_progress_bar
from ..data.base import PointDataset
from ..data.batches import BatchLoader
from ..data.manifest import check_files_are_unchanged, check_splits_are_disjoint
from ..data.splits import (
    Split,
    add_inferred_config,
    build_vote_transform,
    load_evaluation_split,
    load_training_splits,
)
from ..distributed import World
from ..errors import DivergenceError, UserError
from ..hardware import DTYPES, describe_machine
from ..inference.evaluation import evaluate_model, get_vote_count
from ..layers import DetailActivation
from ..metrics import SCORE_LABELS
from ..preprocessing.inputs import Batch
from ..seeds import seed_everything
from ..tasks import Task, create_task
from ..tasks.base import find_task_type
from ..tasks.classification import Classification
from .engine import Engine
from .git import get_git_commit
from .loop import train_epoch
from .optimization import Schedule
from .preflight import check_derived_values, check_model_and_loss, check_transform
from .provenance import build_manifest, load_data_history
from .recorder import History, Recorder
from .titles import get_data_title, get_model_title

log = logging.getLogger(__name__)

Callback = Callable[[dict[str, float]], object]


def _create_task(cfg: Config, split: Split, trained: Mapping[str, Any]) -> Task:
    """`trained` is the `preprocessing` of weights that are tested or resumed: their input is fixed."""
    info, point_count = split.info, len(split.dataset[0]["pos"])
    if trained and info.channel_count and not cfg.feature_keys:
        info = replace(info, input_keys=tuple(trained["input_keys"]))
    task = create_task(cfg, info, point_count)
    if not trained:
        return task
    kept = {key: trained[key] for key in trained.keys() & {"drop_outliers"}}
    kept["num_points"] = max(task.preprocessing["num_points"], trained["num_points"])
    return type(task)(task.cfg, task.classes, task.preprocessing | kept)


def _compute_class_weights(cfg: Config, train: Split) -> list[float]:
    """PointNeXt's weights: 1 / (frequency + 0.02), scaled to a mean of 1."""
    if not isinstance(train.dataset, PointDataset) or cfg.criterion_args.get("weight"):
        raise UserError(
            "cls_weighed_loss needs a data set of the plugin, and no criterion_args.weight."
        )
    counts = train.dataset.count_labels(train.indices)
    weights = 1 / (counts / counts.sum() + 0.02)
    return (weights / weights.mean()).tolist()


class Trainer:
    """Constructing one validates the data, the model and the checkpoint, and writes nothing.

    `checkpoint` has the weights to test or fine-tune or, with `is_resumed`, this run's own state.
    """

    def __init__(
        self,
        cfg: Config,
        request: ConfigRequest,
        world: World,
        checkpoint: Checkpoint | None = None,
        is_resumed: bool = False,
    ) -> None:
        seed_everything(cfg.seed)
        data_history = load_data_history(checkpoint, cfg)
        if is_resumed and not data_history.is_complete:
            raise UserError("The data's files have changed since the run began. Use mode=finetune.")
        test = load_evaluation_split(cfg, data_history)
        cfg, self.info, self.world = add_inferred_config(cfg, test.info), test.info, world
        train, val = (None, None) if cfg.mode == "test" else load_training_splits(cfg, data_history)
        splits = [split for split in (test, train, val) if split]
        files = sorted({file for split in splits for file in split.info.files})
        if is_resumed and data_history.files:
            check_files_are_unchanged(data_history.files, files)
        check_splits_are_disjoint(files)
        data_history.check_no_leak(files)
        self.manifest = build_manifest(files, data_history)
        for split in splits:
            check_transform(cfg, split)

        is_restored = is_resumed or cfg.mode == "test"
        task_type = find_task_type(cfg)
        task_type.check_config(cfg, self.info)
        self.task = _create_task(
            cfg, test, (checkpoint or {}).get("preprocessing", {}) if is_restored else {}
        )
        sizes = task_type.get_model_sizes(cfg, self.info) | {"num_classes": len(self.info.classes)}
        check_derived_values(request, sizes, is_fixed=not self.info.channel_count)
        self.cfg = cfg = self.task.cfg
        self.cfg_source = (
            checkpoint.get("cfg_source") if checkpoint and is_resumed else request.describe_source()
        )
        seed_everything(cfg.seed)
        weights = _compute_class_weights(cfg, train) if train and cfg.cls_weighed_loss else None
        self.engine = Engine(self.task, world, weights)
        self.history: History = []
        self.git_commit = get_git_commit()
        self.best: dict[str, Any] | None = None
        self.test_loader = BatchLoader(test, cfg, world, training=False)
        if train:
            self.train_loader = BatchLoader(train, cfg, world, training=True)
            self.val_loader = val and BatchLoader(val, cfg, world, training=False)
            self.schedule = Schedule(cfg, self.engine.optimizer)
        if checkpoint and is_restored:
            self._restore(checkpoint, is_resumed)
        elif checkpoint:
            transfer_weights(
                self.engine.model, cfg, checkpoint, self.task.classes, self.task.preprocessing
            )
        check_model_and_loss(self.engine, test)
        if get_vote_count(cfg):
            build_vote_transform(cfg)

    def _restore(self, checkpoint: Checkpoint, is_resumed: bool) -> None:
        if checkpoint.get("classes", self.task.classes) != self.task.classes:
            raise UserError("The checkpoint was trained on other classes. Use mode=finetune.")
        load_weights(self.engine.model, checkpoint["model"])
        if is_resumed:
            self.history, self.best = checkpoint["history"], checkpoint["best"]
            for row in self.history:
                self.schedule.record_loss(row["train_loss"])
            layers = (m for m in self.engine.model.modules() if isinstance(m, DetailActivation))
            self.schedule.min_ramp = max((layer.progress.item() for layer in layers), default=0)
            self.engine.load_training_state(checkpoint)

    @property
    def title(self) -> str:
        suffix = " (generated data)" if self.info.is_generated else ""
        return f"{get_model_title(self.cfg)} on {get_data_title(self.cfg)}{suffix}"

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.engine.model.parameters())

    def log_setup(self) -> None:
        cfg, device = self.cfg, self.world.device
        log.info("%s: %.3f M parameters, seed %d", self.title, self.parameter_count / 1e6, cfg.seed)
        log.info("%d x %s, %s", self.world.size, device, self.engine.precision)
        if (count := self.task.preprocessing["num_points"]) < (cfg.num_points or 0):
            log.warning(
                "num_points is %d, but the test clouds have only %d.", cfg.num_points, count
            )
        log.info(
            "Back ends: %s",
            ", ".join(
                f"{k} {v}"
                for k, v in ops.get_backends(device, DTYPES[self.engine.precision]).items()
            ),
        )

    def _copy_weights(self) -> dict[str, Any]:
        return {
            k: v.to("cpu", copy=True) for k, v in self.engine.evaluated_model.state_dict().items()
        }

    def save(self, path: Path, epoch: int, **content: Any) -> None:
        """Write a checkpoint, by default of the current weights."""
        metadata = {
            "cfg": serialize_config(self.cfg),
            "classes": self.task.classes,
            "preprocessing": self.task.preprocessing,
            "manifest": self.manifest,
            **({"cfg_source": self.cfg_source} if self.cfg_source else {}),
        }
        save_checkpoint(
            path, {**metadata, "epoch": epoch, "model": self._copy_weights(), **content}
        )

    def _save_best(self, directory: Path) -> None:
        if self.best and self.world.is_main_process:
            self.save(directory / BEST_CHECKPOINT, self.best["epoch"], model=self.best["model"])

    def _save_epoch(self, directory: Path, epoch: int) -> None:
        state = self.engine.get_training_state()
        self.save(directory / LAST_CHECKPOINT, epoch, history=self.history, best=self.best, **state)
        if self.cfg.save_freq > 0 and epoch % self.cfg.save_freq == 0:
            self.save(directory / f"epoch-{epoch}.pth", epoch)
        if self.best and self.best["epoch"] == epoch:
            self._save_best(directory)

    def _run_epoch(self, epoch: int, bar: Any) -> None:
        row = {"epoch": epoch} | train_epoch(
            self.engine, self.schedule, self.train_loader, epoch, bar
        )
        self.schedule.record_loss(row["train_loss"])
        if epoch % self.cfg.val_freq == 0 or epoch == self.cfg.epochs:
            # With a validation split, the test set is evaluated once, at the end.
            split, name = "val" if self.val_loader else "test", self.task.score_name
            loader = self.val_loader or self.test_loader
            scores = evaluate_model(
                self.engine.get_inference_model(), loader, criterion=self.engine.criterion
            )
            row |= {
                f"{split}_{key}": scores[key] for key in (*SCORE_LABELS, "loss") if key in scores
            }
            if self.val_loader and (not self.best or scores[name] > self.best["scores"][name]):
                self.best = {"epoch": epoch, "scores": scores, "model": self._copy_weights()}
        self.history.append(row)

    def fit(self, directory: Path, recorder: Recorder, callbacks: Sequence[Callback] = ()) -> None:
        world, epoch_count = self.world, self.cfg.epochs
        loaders = (self.train_loader, self.val_loader, self.test_loader)
        sizes = [loader.split.cloud_count if loader else 0 for loader in loaders]
        log.info("%d training, %d validation and %d test %s", *sizes, self.task.cloud_noun)
        epoch_size = self.train_loader.step_count * self.train_loader.batch_size * world.size
        options = {"initial": len(self.history) * epoch_size, "smoothing": 0.01}
        with create_progress_bar(epoch_count * epoch_size, world.is_main_process, **options) as bar:
            for epoch in range(len(self.history) + 1, epoch_count + 1):
                bar.set_description(f"epoch {epoch}/{epoch_count}")
                try:
                    self._run_epoch(epoch, bar)
                except DivergenceError as error:
                    kept = f" {directory / LAST_CHECKPOINT} keeps epoch {epoch - 1}." * (epoch > 1)
                    raise UserError(f"{error}{kept} Try a lower lr, or precision=fp32.") from error
                is_stopped = False
                if world.is_main_process:
                    self._save_epoch(directory, epoch)
                    recorder.record_epoch(self.history, epoch_count)
                    answers = [callback(dict(self.history[-1])) for callback in callbacks]
                    is_stopped = any(a is True or a is np.True_ for a in answers)
                if callbacks and world.broadcast_object(is_stopped):
                    log.info("A callback stopped the run after epoch %d.", epoch)
                    break
        self._save_best(directory)

    def compute_results(self) -> dict[str, Any]:
        """Test the weights that the run reports: the last, or the best on validation."""
        results: dict[str, Any] = {"reported": "last epoch" if self.history else "given weights"}
        if self.best:
            self.engine.evaluated_model.load_state_dict(self.best["model"])
            results = {"reported": "best on validation", "val": self.best["scores"]}
        if self.history:
            results["epoch"] = self.best["epoch"] if self.best else len(self.history)
            results["train_shapes"] = self.train_loader.split.cloud_count
            results["train_seconds"] = sum(row["seconds"] for row in self.history)
        key = f"test_{self.task.score_name}"
        if tested_rows := [row for row in self.history if key in row]:
            row = max(tested_rows, key=lambda row: row[key])
            scores = {name: row[f"test_{name}"] for name in SCORE_LABELS if f"test_{name}" in row}
            results["best_on_test"] = {"epoch": row["epoch"], **scores}
        model, errors = self.engine.get_inference_model(), list[int]()

        def record_errors(_: Tensor, predicted: Tensor, inputs: Batch) -> None:
            is_wrong = (predicted != inputs["y"]) & (inputs["y"] >= 0)
            errors.extend(inputs["index"][is_wrong.cpu()].tolist())

        is_classifier = isinstance(self.task, Classification)
        test = evaluate_model(
            model, self.test_loader, observe=record_errors if is_classifier else None
        )
        if is_classifier:
            results["misclassified"] = sorted(chain(*self.world.gather_objects(errors)))
        counts = zip(self.task.classes, map(sum, test.get("confusion", ())), strict=False)
        test["absent_classes"] = [name for name, count in counts if not count]
        if vote_count := get_vote_count(self.cfg):
            scores = evaluate_model(model, self.test_loader, vote_count)
            results["test_voted"] = scores | {"votes": vote_count}
        return results | self.describe_run() | {"test": test}

    def describe_run(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "title": self.title,
            "data_title": get_data_title(self.cfg),
            "git_commit": self.git_commit,
            "task": self.task.name,
            "score": self.task.score_name,
            "dataset": self.cfg.dataset.common.NAME,
            "generated_data": self.info.is_generated,
            "seed": self.cfg.seed,
            "parameters": self.parameter_count,
            "precision": self.engine.precision,
            "processes": self.world.size,
            "machine": describe_machine(self.world.device),
            "classes": self.task.classes,
        }
