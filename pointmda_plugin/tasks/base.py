"""What training, evaluation and prediction require of a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import torch
from openpoints.models.build import MODELS
from torch import Generator, Tensor, nn

from ..config import Config, update_config
from ..config.sections import find_input_section, find_output_section, get_section
from ..data.base import DatasetInfo
from ..data.batches import BatchLoader
from ..data.labels import UNLABELLED
from ..data.splits import build_transform
from ..errors import UserError, build_choice_error
from ..metrics import Metric
from ..metrics.confusion import build_class_rows
from ..preprocessing.inputs import Batch, InputSpec, build_model_input
from .losses import compute_point_loss

# From a loader's batch to the logits, and the inputs that the task prepared for them.
ComputeOutputs = Callable[[Batch], tuple[Tensor, Batch]]
TASKS: dict[str, type["Task"]] = {}


class Task(ABC):
    """The input, loss, metric and prediction of one model. A subclass with a `name` is registered.

    Args:
        cfg: the run's cfg, with the model sized to the data.
        classes: the class names, by index.
        preprocessing: the checkpoint entry of that name, as `describe_preprocessing` returns it.
    """

    name: ClassVar[str]
    model_type: ClassVar[type]  # the models that it applies to; the most specific task is used
    score_names: ClassVar[
        tuple[str, ...]
    ]  # those that can select the best epoch; the default first
    inference_class: ClassVar[str]  # the name of the public class that predicts with it
    own_keys: ClassVar[tuple[str, ...]] = ()  # cfg flags that only this task reads
    cloud_noun: ClassVar[str] = "shapes"
    allows_surplus_channels: ClassVar[bool] = False
    has_objects: ClassVar[bool] = True  # a sample is one whole shape, with y up
    has_training_score: ClassVar[bool] = True  # `decode_logits` is cheap enough for every step
    allows_votes: ClassVar[bool] = True  # logits of augmented copies can be averaged

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            TASKS[cls.name] = cls

    def __init__(
        self,
        cfg: Config,
        classes: Sequence[str],
        preprocessing: Mapping[str, Any],
    ) -> None:
        self.cfg, self.classes, self.preprocessing = cfg, list(classes), dict(preprocessing)
        self.input_spec = InputSpec(
            tuple(preprocessing["input_keys"]),
            preprocessing["in_channels"],
            self.allows_surplus_channels,
        )

    @property
    def score_name(self) -> str:
        return self.cfg.score or self.score_names[0]

    @cached_property
    def test_transform(self) -> Any:
        return build_transform(self.cfg, "test")

    @classmethod
    def get_model_sizes(cls, cfg: Config, info: DatasetInfo) -> dict[str, Any]:
        """The model's cfg values that the data decides, by dotted key."""
        sizes = {f"{find_output_section(cfg)}.num_classes": len(info.classes)}
        if info.channel_count:
            sizes[f"{find_input_section(cfg)}.in_channels"] = info.channel_count
        return sizes

    @classmethod
    @abstractmethod
    def describe_preprocessing(
        cls, cfg: Config, info: DatasetInfo, point_count: int, channel_count: int
    ) -> dict[str, Any]:
        """How files become inputs, with `input_keys` and `num_points`. A sample has `point_count`."""

    @classmethod
    @abstractmethod
    def generate_labels(cls, cfg: Config, pos: Tensor) -> tuple[DatasetInfo, Batch]:
        """Arbitrary labels for (B,N,3) positions and their description, for benchmarks."""

    def prepare_batch(self, batch: Batch, rng: Generator | None = None) -> Batch:
        """The model's input and the batch's labels. Only training passes `rng`."""
        return self.build_inputs(batch)

    def build_inputs(self, batch: Batch) -> Batch:
        """As `prepare_batch`, for all of the batch's points."""
        return build_model_input(batch, self.input_spec) | self.prepare_labels(batch)

    def prepare_labels(self, batch: Batch) -> Batch:
        labels: Batch = {key: batch[key].long() for key in ("y", "counts") if key in batch}
        if (ignored := self.cfg.ignore_index) is not None and labels:
            labels["y"] = labels["y"].masked_fill(labels["y"] == ignored, UNLABELLED)
            if "counts" in labels and ignored in range(len(self.classes)):
                labels["counts"][..., ignored] = 0
        return labels

    def iterate_outputs(
        self, loader: BatchLoader, compute: ComputeOutputs
    ) -> Iterator[tuple[Tensor, Batch]]:
        """The logits and the inputs of an evaluation split, with labels and each sample's `index`."""
        parts = loader.get_epoch_indices().split(loader.batch_size)
        for batch, indices in zip(loader.iterate_epoch(), parts, strict=False):
            logits, inputs = compute(batch | {"index": indices})
            yield logits, inputs | {"index": indices}

    def describe_sample(self, logits: Tensor, inputs: Batch, metric: Metric) -> dict[str, Any]:
        """A row of per-sample predictions. `inputs` and `metric` hold only that sample."""
        scores = metric.compute()
        return {name: scores[name] for name in self.score_names}

    def build_class_rows(self, scores: Mapping[str, Any]) -> list[list[Any]]:
        """The per-class table for the metric's result."""
        return build_class_rows(scores["confusion"], self.classes)

    def compute_loss(self, criterion: nn.Module, logits: Tensor, inputs: Batch) -> Tensor:
        """Negative labels count in neither the loss nor the scores."""
        labels = inputs["y"].reshape(len(logits), -1)
        return compute_point_loss(criterion, logits.reshape(*logits.shape[:2], -1), labels)

    def decode_logits(self, logits: Tensor, inputs: Batch) -> Tensor:
        """The predicted class indices."""
        return logits.max(1).indices

    def refine_prediction(self, predicted: Tensor, inputs: Batch) -> Tensor:
        """Post-process the result of `decode_logits`, in evaluation and prediction."""
        return predicted

    @classmethod
    def check_config(cls, cfg: Config, info: DatasetInfo) -> None:
        """Reject settings that this task, on this data, would not apply."""
        for key in {key for task in TASKS.values() for key in task.own_keys} - {*cls.own_keys}:
            if cfg[key]:
                raise UserError(
                    f"{key}={str(cfg[key]).lower()} does not apply to the task {cls.name}."
                )
        if cfg.score not in (None, *cls.score_names):
            raise build_choice_error("score", cfg.score, cls.score_names)
        if (cfg.use_voting or cfg.num_votes) and not cls.allows_votes:
            raise UserError(f"Voting does not apply to the task {cls.name}.")
        values, index = list(info.preprocessing.get("labels", ())), cfg.ignore_index
        if index in (*values, *range(len(values))) and values[index : index + 1] != [index]:
            raise UserError(
                f"ignore_index={index} is ambiguous, since these files' labels are not their class "
                "indices. Use dataset.common.ignore_label, which takes label values."
            )

    @abstractmethod
    def create_metric(self, device: torch.device) -> Metric: ...


def find_task_type(cfg: Config) -> type[Task]:
    by_model_type = {task.model_type: task for task in TASKS.values()}
    bases = MODELS.get(cfg.model.NAME).__mro__
    return next(by_model_type[base] for base in bases if base in by_model_type)


def get_class_names(cfg: Config) -> list[str]:
    """Class indices as names, for a model without data. One class if the cfg leaves it to the data."""
    class_count = get_section(cfg, find_output_section(cfg)).get("num_classes") or 1
    return list(map(str, range(class_count)))


def create_task(cfg: Config, info: DatasetInfo, point_count: int) -> Task:
    """The task of the cfg's model, on data with `point_count` points in a sample.

    Its `cfg` has the model sized to the data.
    """
    task_type = find_task_type(cfg)
    if info.task not in (None, task_type.name):
        raise UserError(
            f"{cfg.model.NAME} is a model for {task_type.name}, but "
            f"{cfg.dataset.common.NAME} is a data set for {info.task}."
        )
    cfg = update_config(cfg, task_type.get_model_sizes(cfg, info))
    channel_count = get_section(cfg, find_input_section(cfg)).get("in_channels", 3)
    preprocessing = {"task": task_type.name, "in_channels": channel_count}
    preprocessing |= task_type.describe_preprocessing(cfg, info, point_count, channel_count)
    return task_type(cfg, info.classes, preprocessing)
