"""ShapeNetPart's instance and class mIoU."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .confusion import Accuracy, compute_percentages


class ShapeIoU(Accuracy):
    """Means over shapes of the mean IoU of their category's parts.

    `part_mask` is (categories, classes), on the metric's device. As in ShapeNetPart, a part that is
    neither true nor predicted in a shape scores 1.
    """

    def __init__(
        self, classes: Sequence[str], categories: Sequence[str], part_mask: Tensor
    ) -> None:
        super().__init__(classes, part_mask.device)
        self.categories, self.part_mask = categories, part_mask
        for name in ("iou_sums", "shape_counts"):
            self.state[name] = torch.zeros(len(categories), device=part_mask.device)

    def update(self, predicted: Tensor, batch: Mapping[str, Tensor]) -> None:
        super().update(predicted, batch)
        category, target = batch["cls"].flatten(), batch["y"]
        parts, is_labelled = self.part_mask[category], (target >= 0).float()
        zeros = torch.zeros(parts.shape, device=parts.device)
        intersection = zeros.scatter_add(1, predicted, (target == predicted).float())
        total = zeros.scatter_add(1, predicted, is_labelled)
        total = total.scatter_add(1, target.clamp_min(0), is_labelled)
        ious = torch.where(total > 0, intersection / (total - intersection), 1)
        is_scored = is_labelled.amax(1)
        shape_ious = (ious * parts).sum(1) / parts.sum(1)
        self.state["iou_sums"].index_add_(0, category, shape_ious * is_scored)
        self.state["shape_counts"].index_add_(0, category, is_scored)

    def compute(self) -> dict[str, Any]:
        sums, counts = self.state["iou_sums"].cpu(), self.state["shape_counts"].cpu()
        class_miou, per_category = compute_percentages(sums, counts, self.categories)
        point_scores = super().compute()
        return {
            "miou": 100 * sums.double().sum().item() / max(1, counts.sum().item()),
            "class_miou": class_miou,
            "oa": point_scores["oa"],
            "per_category": per_category,
            "confusion": point_scores["confusion"],
        }
