"""Upright boxes around the objects of a frame."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..backbones.detector import BoxDetector
from ..config import Config
from ..data.base import DatasetInfo
from ..data.labels import UNLABELLED
from ..errors import UserError
from ..formats import Cloud
from ..geometry.arrays import Array
from ..geometry.boxes import average_boxes, suppress_overlaps
from ..metrics import AveragePrecision
from ..models.box_head import Proposals
from ..preprocessing.frames import FrameSampling
from ..preprocessing.inputs import Batch
from .base import ComputeOutputs, Task, get_class_names
from .box_loss import compute_box_loss

MIN_SCORE = 0.05
_MAX_IOU, _MAX_DETECTION_COUNT = 0.1, 500
_WEIGHT_EXPONENT = 4  # of the scores, when a detection is averaged with those it suppresses


@dataclass(frozen=True)
class Box:
    """One detection, in the input's own coordinates."""

    label: str
    score: float
    center: tuple[float, ...]
    size: tuple[float, ...]  # full lengths: along the heading, across it, and upwards
    heading: float  # radians, anticlockwise from +x

    def to_array(self) -> Array:
        return np.array([*self.center, *self.size, self.heading])


class Detection(Task):
    name, model_type, cloud_noun, inference_class = "boxes", BoxDetector, "frames", "Detector"
    score_names = ("map_50", "map")
    has_objects = allows_votes = has_training_score = False

    @classmethod
    def describe_preprocessing(
        cls, cfg: Config, info: DatasetInfo, point_count: int, channel_count: int
    ) -> dict[str, Any]:
        return {**info.preprocessing, "num_points": point_count, "input_keys": ["x"]}

    @classmethod
    def check_config(cls, cfg: Config, info: DatasetInfo) -> None:
        super().check_config(cfg, info)
        if cfg.cls_weighed_loss or cfg.criterion_args != {"NAME": "CrossEntropy"}:
            raise UserError(
                "Detection has its own loss: criterion_args and cls_weighed_loss do not apply."
            )

    @classmethod
    def generate_labels(cls, cfg: Config, pos: Tensor) -> tuple[DatasetInfo, Batch]:
        classes = get_class_names(cfg)
        info = DatasetInfo(
            classes=classes, preprocessing={"mean_sizes": [[0.5] * 3] * len(classes)}
        )
        boxes = nn.functional.pad(pos[:, :4], (0, 4), value=0.5)
        return info, {"boxes": boxes, "y": torch.zeros(len(pos), 4, dtype=torch.int64)}

    @cached_property
    def sampling(self) -> FrameSampling:
        return FrameSampling(**self.preprocessing)

    @cached_property
    def _mean_sizes(self) -> Tensor:
        return torch.tensor(self.sampling.mean_sizes) / self.sampling.unit

    def prepare_labels(self, batch: Batch) -> Batch:
        return super().prepare_labels(batch) | (
            {"boxes": batch["boxes"]} if "boxes" in batch else {}
        )

    def compute_loss(self, criterion: nn.Module, logits: Tensor, inputs: Batch) -> Tensor:
        self._mean_sizes = self._mean_sizes.to(logits.device)
        return compute_box_loss(
            Proposals.from_output(logits), inputs["boxes"], inputs["y"], self._mean_sizes
        )

    def _select_detections(self, boxes: Array, scores: Array, y: Array) -> Array:
        """(D,9): for each class, the boxes that remain after suppression."""
        rows = [np.empty((0, 9))]
        for index in np.unique(y[scores >= MIN_SCORE]):
            own = np.flatnonzero((y == index) & (scores >= MIN_SCORE))
            for group in suppress_overlaps(boxes[own], scores[own], _MAX_IOU, _MAX_DETECTION_COUNT):
                box = average_boxes(boxes[own[group]], scores[own[group]] ** _WEIGHT_EXPONENT)
                rows.append(np.r_[box, scores[own[group[0]]], index][None])
        detections = np.concatenate(rows)
        return detections[np.argsort(-detections[:, 7], kind="stable")]

    def decode_logits(self, logits: Tensor, inputs: Batch) -> Tensor:
        """(B,D,9) boxes with their scores and class indices, padded with -1."""
        proposals = Proposals.from_output(logits.cpu())
        scores, y = proposals.class_logits.sigmoid().max(2)
        sizes = proposals.log_sizes.clamp(-4, 4).exp() * self._mean_sizes.cpu()[y]
        boxes = torch.cat([proposals.centres, sizes, proposals.compute_headings()[..., None]], 2)
        frames = zip(boxes.numpy(), scores.numpy(), y.numpy(), strict=True)
        detections = [torch.from_numpy(self._select_detections(*frame)) for frame in frames]
        return nn.utils.rnn.pad_sequence(detections, batch_first=True, padding_value=UNLABELLED)

    def create_metric(self, device: torch.device) -> AveragePrecision:
        return AveragePrecision(self.classes, device)

    def build_class_rows(self, scores: Mapping[str, Any]) -> list[list[Any]]:
        aps = scores["per_class_ap"]
        rows = [
            [name, count, *(ap[name] for ap in aps.values())]
            for name, count in scores["box_counts"].items()
        ]
        return [["class", "support", *(f"AP@{threshold}" for threshold in aps)], *rows]

    def detect_boxes(self, cloud: Cloud, compute: ComputeOutputs) -> list[Box]:
        """In descending order of score."""
        if not len(cloud.pos):
            return []
        frame = self.sampling.create_frame(cloud)
        sample, origin = self.sampling.build_sample(frame, self.sampling.choose_point_count(frame))
        outputs = compute({key: torch.from_numpy(sample[key])[None] for key in ("pos", "x")})
        detections = self.decode_logits(*outputs)[0].numpy()
        boxes = self.sampling.restore_boxes(detections, origin).tolist()
        return [
            Box(self.classes[int(y)], score, tuple(box[:3]), tuple(box[3:6]), box[6])
            for box, (score, y) in zip(boxes, detections[:, 7:].tolist(), strict=True)
        ]
