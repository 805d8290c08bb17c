"""One label for each cloud."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Generator, Tensor

from .. import ops
from ..config import Config
from ..data.augmentation import transform_batch
from ..data.base import DatasetInfo
from ..geometry.arrays import Array
from ..metrics import ClassificationScores, Metric
from ..preprocessing.inputs import Batch, select_points
from ..preprocessing.objects import Preparation
from .base import Task, get_class_names

UNKNOWN_LABEL = "unknown"
_OVERSAMPLING = 1200 / 1024  # the host's recipe: 1,200 points by FPS, then 1,024 of those at random


@dataclass(frozen=True)
class Prediction:
    """The result for one cloud."""

    file: str | None  # None for an array
    probabilities: dict[str, float] = field(default_factory=dict)  # in descending order
    points: Array | None = field(default=None, repr=False, compare=False)  # after preprocessing
    error: str | None = None
    up_axis: str | None = None  # if the model detected it
    embedding: Array | None = field(default=None, repr=False, compare=False)  # if requested
    unknown_probability: float | None = None  # that the best class is wrong, if it is rejected

    @property
    def label(self) -> str | None:
        """The most probable class, or `unknown`; None after an error."""
        is_unknown = self.unknown_probability is not None
        return UNKNOWN_LABEL if is_unknown else next(iter(self.probabilities), None)

    @property
    def probability(self) -> float:
        """That of `label`."""
        return self.unknown_probability or next(iter(self.probabilities.values()), 0)


def _pad_points(batch: Batch, point_count: int) -> Batch:
    """Pad smaller clouds as `Preparation` does: the outermost point comes first, and is repeated."""
    pos = batch["pos"]
    if pos.shape[1] >= point_count:
        return batch
    outermost = (pos - pos.mean(1, keepdim=True)).norm(dim=2).argmax(1, keepdim=True)
    idx = torch.arange(point_count, device=pos.device)
    return select_points(batch, (outermost + idx * (idx < pos.shape[1])) % pos.shape[1])


class Classification(Task):
    name, model_type = "classification", object
    score_names = ("oa", "macc", "weighted_f1")
    inference_class, allows_surplus_channels = "Predictor", True

    @classmethod
    def describe_preprocessing(
        cls, cfg: Config, info: DatasetInfo, point_count: int, channel_count: int
    ) -> dict[str, Any]:
        size = {"num_points": min(cfg.num_points or point_count, point_count)}
        keys = ["pos"] if channel_count == 3 and "pos" in info.input_keys else [*info.input_keys]
        return Preparation(**{**info.preprocessing, **size}).model_dump(mode="json") | {
            "input_keys": keys
        }

    @classmethod
    def generate_labels(cls, cfg: Config, pos: Tensor) -> tuple[DatasetInfo, Batch]:
        classes = get_class_names(cfg)
        return DatasetInfo(classes=classes), {"y": torch.arange(len(pos)) % len(classes)}

    @cached_property
    def preparation(self) -> Preparation:
        return Preparation(**self.preprocessing)

    def prepare_batch(self, batch: Batch, rng: Generator | None = None) -> Batch:
        pos = batch["pos"]
        point_count = min(self.cfg.num_points or pos.shape[1], pos.shape[1])
        if rng is None:
            batch = {k: v[:, :point_count] if v.dim() > 2 else v for k, v in batch.items()}
            batch = _pad_points(batch, self.preparation.num_points)
        elif pos.shape[1] > point_count:
            sample_count = min(round(point_count * _OVERSAMPLING), pos.shape[1])
            order = ops.farthest_point_sample(pos, sample_count)
            subset = torch.randperm(sample_count, generator=rng, device=pos.device)[:point_count]
            batch = select_points(batch, order[:, subset])
        return self.build_inputs(batch)

    def build_inputs(self, batch: Batch) -> Batch:
        inputs = super().build_inputs({"x": batch["pos"]} | batch)  # a host data set may lack `x`
        return inputs | ({"y": inputs["y"].flatten()} if "y" in inputs else {})

    def create_metric(self, device: torch.device) -> ClassificationScores:
        return ClassificationScores(self.classes, device)

    def describe_sample(self, logits: Tensor, inputs: Batch, metric: Metric) -> dict[str, Any]:
        probability, predicted = logits.softmax(0).max(0)
        truth = self.classes[y] if (y := int(inputs["y"])) >= 0 else None
        return {
            "true": truth,
            "predicted": self.classes[predicted],
            "probability": probability.item(),
        }

    def prepare_points(self, points: Tensor) -> Batch:
        """The model's input for (B,N,channels) points from `preparation`."""
        batch = self.preparation.split_channels(points)
        if "heights" in self.input_spec.keys:  # as ScanObjectNN's loader adds them
            batch["heights"] = points[..., 1:2] - points[..., 1:2].amin(1, keepdim=True)
        batch = transform_batch(self.test_transform, batch)
        if "x" in self.input_spec.keys:  # as the host's other loaders build it
            batch["x"] = torch.cat([batch[key] for key in ("pos", "heights") if key in batch], 2)
        return self.prepare_batch(batch)

    def add_probabilities(self, prediction: Prediction, logits: Tensor) -> Prediction:
        pairs = zip(self.classes, logits.softmax(0).tolist(), strict=True)
        return replace(prediction, probabilities=dict(sorted(pairs, key=lambda pair: -pair[1])))
