"""One label for each point of a shape whose category is known."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from openpoints.models.segmentation.base_seg import BasePartSeg
from torch import Tensor, nn

from .. import ops
from ..config import Config
from ..data.augmentation import transform_batch
from ..data.base import DatasetInfo
from ..errors import UserError
from ..formats import Cloud
from ..geometry.neighbors import transfer_by_nearest_neighbor
from ..metrics import ShapeIoU
from ..preprocessing.inputs import Batch
from ..preprocessing.objects import Preparation
from .base import ComputeOutputs
from .losses import compute_point_loss
from .point_labelling import Labelling, LabellingOptions, PointLabelling

_MIN_PART_SIZE = 10  # points


class PartSegmentation(PointLabelling):
    name, model_type = "parts", BasePartSeg
    own_keys = ("own_parts_loss", "refine")

    @classmethod
    def check_config(cls, cfg: Config, info: DatasetInfo) -> None:
        super().check_config(cfg, info)
        if cfg.own_parts_loss and (cfg.cls_weighed_loss or cfg.criterion_args.get("weight")):
            raise UserError("Class weights require own_parts_loss=false.")

    @classmethod
    def get_model_sizes(cls, cfg: Config, info: DatasetInfo) -> dict[str, Any]:
        if not (parts := info.preprocessing.get("parts")):
            raise UserError(f"{cfg.model.NAME} needs data with categories and their parts.")
        decoder_sizes = {"model.decoder_args.num_categories": len(parts)}
        return super().get_model_sizes(cfg, info) | (
            decoder_sizes if cfg.model.get("decoder_args") else {}
        )

    @classmethod
    def generate_labels(cls, cfg: Config, pos: Tensor) -> tuple[DatasetInfo, Batch]:
        info, labels = super().generate_labels(cfg, pos)
        count = (cfg.model.get("decoder_args") or {}).get("num_categories", 1)
        parts = {str(index): list(range(len(info.classes))) for index in range(count)}
        labels["cls"] = torch.arange(len(pos)) % count
        return replace(info, preprocessing={"parts": parts}), labels

    @cached_property
    def _part_mask(self) -> Tensor:
        """(categories, classes): whether a class is a part of a category."""
        parts = self.preprocessing["parts"].values()
        return torch.tensor([[i in own for i in range(len(self.classes))] for own in parts])

    def _get_part_mask(self, device: torch.device) -> Tensor:
        self._part_mask = self._part_mask.to(device)
        return self._part_mask

    def compute_loss(self, criterion: nn.Module, logits: Tensor, inputs: Batch) -> Tensor:
        """With `own_parts_loss`, each shape's loss uses only the logits of its category's parts."""
        if not self.cfg.own_parts_loss:
            return super().compute_loss(criterion, logits, inputs)
        masks = self._get_part_mask(logits.device)[inputs["cls"][:, 0]]
        return compute_point_loss(criterion, logits, inputs["y"], masks)

    def mask_logits(self, logits: Tensor, inputs: Batch) -> Tensor:
        """With -inf for the parts of other categories."""
        masks = self._get_part_mask(logits.device)[inputs["cls"][:, 0]]
        return torch.where(masks.unsqueeze(2), logits, -torch.inf)

    def decode_logits(self, logits: Tensor, inputs: Batch) -> Tensor:
        return self.mask_logits(logits, inputs).max(1).indices

    def refine_prediction(self, predicted: Tensor, inputs: Batch) -> Tensor:
        """With `refine`, each point of a tiny part takes its neighbours' most frequent other part."""
        if not self.cfg.refine:
            return predicted
        one_hot = nn.functional.one_hot(predicted, len(self.classes))  # (B,N,C)
        is_large = one_hot.sum(1, keepdim=True) >= _MIN_PART_SIZE
        idx = ops.knn(inputs["pos"], inputs["pos"], _MIN_PART_SIZE + 1)
        votes = ops.take(one_hot.to(torch.uint8), idx).sum(2) * is_large
        is_replaced = ~(one_hot * is_large).any(2) & votes.any(2)
        return torch.where(is_replaced, votes.argmax(2), predicted)

    def create_metric(self, device: torch.device) -> ShapeIoU:
        return ShapeIoU(self.classes, self.categories, self._get_part_mask(device))

    @cached_property
    def preparation(self) -> Preparation:
        return Preparation(**self.preprocessing)

    def build_batch(self, points: Tensor, categories: Tensor) -> Batch:
        """A loader's batch for (B,N,channels) points from `preparation`, and (B,) category indices."""
        batch = transform_batch(self.test_transform, self.preparation.split_channels(points))
        return batch | {"cls": categories}

    def label_cloud(
        self, cloud: Cloud, options: LabellingOptions, compute: ComputeOutputs
    ) -> Labelling:
        points, indices = self.preparation.sample_points(cloud)
        category = torch.tensor([self.categories.index(str(options.category))])
        logits, inputs = compute(self.build_batch(torch.from_numpy(points)[None], category))
        predicted = self.refine_prediction(self.decode_logits(logits, inputs), inputs)
        probabilities = self.mask_logits(logits, inputs).softmax(1)[0].T.cpu().numpy()
        decoded = self._decode_probabilities(probabilities, options, predicted[0].cpu().numpy())
        # A mesh's labels go from the sample straight to its vertices.
        labelled = cloud if cloud.rows.faces is None else cloud.subset(indices)
        nearest = transfer_by_nearest_neighbor(
            np.arange(len(indices)), cloud.pos[indices], labelled.pos
        )
        return self._build_labelling(
            cloud, labelled, decoded[0][nearest], decoded[1][nearest], options
        )
