"""What the tasks with one label for each point share."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor

from ..config import Config
from ..data.base import DatasetInfo
from ..data.class_map import map_labels, map_names
from ..data.history import get_label_names
from ..data.labels import MAX_LABEL, STANDARD_CLASS_NAMES, UNLABELLED, find_labels
from ..errors import UserError
from ..formats import Cloud, LabelledPoints
from ..geometry.arrays import Array
from ..metrics import MeanIoU
from ..preprocessing.inputs import Batch
from .base import ComputeOutputs, Task, get_class_names

_CHUNK_SIZE = 2**20


class LabellingOptions(NamedTuple):
    category: str | None = None
    kept_labels: tuple[int, ...] = ()  # points with these labels in the input are left as they are
    class_map: Mapping[int, int] = {}  # for the output
    context: Sequence[Any] = ()  # points of adjoining files


@dataclass(frozen=True)
class Labelling(LabelledPoints):
    """The result for one cloud."""

    confidence: Array = field(
        repr=False
    )  # (R,) each label's probability; 0 if it was not predicted
    category: str | None = None
    # (R,) the input's own labels as the output's values, or -1; None if it has none.
    truth: Array | None = field(default=None, repr=False)
    axis_scales: tuple[float, ...] = field(default=(1, 1, 1), repr=False)  # to metres, for pictures

    @cached_property
    def counts(self) -> dict[str, int]:
        """The point count of each class, in descending order."""
        values, counts = np.unique(self.labels, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        return {self.names[values[i]]: int(counts[i]) for i in order if values[i] != UNLABELLED}

    @cached_property
    def scores(self) -> dict[str, Any] | None:
        """`miou`, `oa` and `per_class_iou` in percent, if the input has labels."""
        if self.truth is None:
            return None
        values, metric = sorted(self.names), MeanIoU([*self.names.values()], torch.device("cpu"))
        for rows in (slice(i, i + _CHUNK_SIZE) for i in range(0, len(self.labels), _CHUNK_SIZE)):
            is_scored = self.truth[rows] >= 0
            predicted, y = (
                torch.from_numpy(np.searchsorted(values, labels[rows][is_scored]))
                for labels in (self.labels, self.truth)
            )
            metric.update(predicted, {"y": y})
        scores = metric.compute()
        return {name: scores[name] for name in ("miou", "oa", "per_class_iou")}


class PointLabelling(Task):
    score_names, inference_class = ("miou", "oa"), "Segmenter"

    @classmethod
    def describe_preprocessing(
        cls, cfg: Config, info: DatasetInfo, point_count: int, channel_count: int
    ) -> dict[str, Any]:
        names = [name.strip() for name in (cfg.feature_keys or "x").split(",")]
        keys = [key for name in names for key in (info.input_keys if name == "x" else [name])]
        return {**info.preprocessing, "num_points": point_count, "input_keys": keys}

    @classmethod
    def generate_labels(cls, cfg: Config, pos: Tensor) -> tuple[DatasetInfo, Batch]:
        classes = get_class_names(cfg)
        y = torch.arange(pos.shape[1]).repeat(len(pos), 1) % len(classes)
        return DatasetInfo(classes=classes), {"y": y}

    @property
    def categories(self) -> list[str]:
        return list(self.preprocessing.get("parts", ()))

    def prepare_batch(self, batch: Batch, rng: Generator | None = None) -> Batch:
        if "y" in batch and batch["y"].shape != batch["pos"].shape[:2]:
            raise UserError(f"{self.cfg.model.NAME} needs data with a label for each point.")
        return super().prepare_batch(batch)

    @abstractmethod
    def label_cloud(
        self, cloud: Cloud, options: LabellingOptions, compute: ComputeOutputs
    ) -> Labelling:
        """A label for each of the file's own points."""

    def get_label_names(self, category: str | None) -> dict[int, str]:
        return get_label_names(self.classes, self.preprocessing, category)

    def _decode_probabilities(
        self, probabilities: Array, options: LabellingOptions, predicted: Array | None = None
    ) -> tuple[Array, Array]:
        """Output labels and confidences from (N, classes), in which merged classes add up.

        `predicted`, class indices, replace the most probable classes.
        """
        values = map_labels(np.array(self.preprocessing["labels"], np.int32), options.class_map)
        targets, columns = np.unique(values, return_inverse=True)
        merged = probabilities @ np.eye(len(targets), dtype=np.float32)[columns]
        best = merged.argmax(1) if predicted is None else columns[predicted]
        return targets[best], np.take_along_axis(merged, best[:, None], 1)[:, 0].clip(max=1)

    def _build_labelling(
        self,
        cloud: Cloud,
        labelled: Cloud,
        labels: Array,
        confidence: Array,
        options: LabellingOptions,
    ) -> Labelling:
        """From the output `labels` and their `confidence` for `labelled`, a subset of `cloud`."""
        own_names = self.get_label_names(options.category)
        names = map_names(own_names, options.class_map)
        labels = labelled.transfer_to_rows(labels, UNLABELLED)
        confidence, truth = labelled.transfer_to_rows(confidence, 0), None
        if cloud.labels is not None:
            given = cloud.transfer_to_rows(cloud.labels, UNLABELLED)
            is_kept = find_labels(given, options.kept_labels)
            labels[is_kept], confidence[is_kept] = given[is_kept], 0
            for value in np.unique(given[is_kept]).tolist():
                names.setdefault(value, STANDARD_CLASS_NAMES.get(value, str(value)))
            mapping = {value: value for value in own_names} | dict(
                self.preprocessing.get("class_map", ())
            )
            truth = np.full(len(given), UNLABELLED, np.int32)
            for value, trained in mapping.items():
                truth[(given == value) & ~is_kept] = options.class_map.get(trained, trained)
            # A scan is delivered with one class for all points.
            is_labelled = truth.min(where=truth >= 0, initial=MAX_LABEL) < truth.max()
            truth = truth if is_labelled and not cloud.has_predicted_labels else None
        scales = cloud.units.compute_axis_scales(cloud.pos[0]) if cloud.units else (1, 1, 1)
        names = dict(sorted(names.items()))
        return Labelling(labels, names, cloud.rows, confidence, options.category, truth, scales)
