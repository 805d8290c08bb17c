"""The average precision (AP) of detected boxes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..geometry.arrays import Array
from ..geometry.boxes import compute_box_iou
from .confusion import compute_percentages

IOU_THRESHOLDS = {"map": 0.25, "map_50": 0.5}
_BIN_COUNT = 2**16  # scores are counted in bins, so that the state adds up over processes


def _match_detections(ious: Array, threshold: float) -> Array:
    """From (detections by descending score, true boxes): which are the first to find their box."""
    is_hit = np.zeros(len(ious), bool)
    if ious.size:
        candidates = np.flatnonzero(ious.max(1) >= threshold)
        is_hit[candidates[np.unique(ious.argmax(1)[candidates], return_index=True)[1]]] = True
    return is_hit


class AveragePrecision:
    """Each class's area under its interpolated precision-recall curve, as in PASCAL VOC 2010.

    Predictions are (B,D,9): a box, its score, and its class index or -1. The batch has `boxes` (B,G,7).
    """

    def __init__(self, classes: Sequence[str], device: torch.device) -> None:
        self.classes, shape = classes, (len(classes), 1 + len(IOU_THRESHOLDS), _BIN_COUNT)
        self.state = {  # for each score bin, the detections, and those that are right at each threshold
            "counts": torch.zeros(shape, dtype=torch.int32, device=device),
            "box_counts": torch.zeros(len(classes), dtype=torch.int64, device=device),
        }

    def update(self, predicted: Tensor, batch: Mapping[str, Tensor]) -> None:
        counts, arrays = (
            self.state["counts"],
            (t.cpu().numpy() for t in (predicted, batch["boxes"], batch["y"])),
        )
        for detections, boxes, y in zip(*arrays, strict=True):
            detections = detections[np.argsort(-detections[:, 7], kind="stable")]
            for index in range(len(self.classes)):
                own, true = detections[detections[:, 8] == index], boxes[y == index]
                ious = compute_box_iou(own[:, None, :7], true[None])
                hits = [
                    np.ones(len(own)),
                    *(_match_detections(ious, t) for t in IOU_THRESHOLDS.values()),
                ]
                bins = torch.tensor((1 - own[:, 7]) * (_BIN_COUNT - 1), device=counts.device).long()
                counts[index].index_add_(1, bins, torch.from_numpy(np.array(hits)).to(counts))
                self.state["box_counts"][index] += len(true)

    def compute(self) -> dict[str, Any]:
        counts, box_counts = self.state["counts"].cpu().double(), self.state["box_counts"].cpu()
        totals = counts.cumsum(2)
        precisions = totals[:, 1:] / totals[:, :1].clamp_min(1)
        areas = (precisions.flip(2).cummax(2).values.flip(2) * counts[:, 1:]).sum(2)
        scores: dict[str, Any] = {
            "box_counts": dict(zip(self.classes, box_counts.tolist(), strict=True))
        }
        for (name, threshold), values in zip(IOU_THRESHOLDS.items(), areas.T, strict=True):
            mean, per_class = compute_percentages(values, box_counts, self.classes)
            scores[name] = mean if box_counts.any() else 0.0
            scores.setdefault("per_class_ap", {})[str(threshold)] = per_class
        return scores
