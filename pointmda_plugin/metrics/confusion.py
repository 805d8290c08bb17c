"""Scores from a confusion matrix. A class that never occurs is excluded from the means."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor


class Metric(Protocol):
    state: dict[str, Tensor]  # additive over batches and processes

    def update(self, predicted: Tensor, batch: Mapping[str, Tensor]) -> None:
        """Add predicted class indices, against the batch's `y`. Negative labels are ignored."""

    def compute(self) -> dict[str, Any]:
        """The scores by name."""


def compute_percentages(
    numerators: Tensor, denominators: Tensor, names: Sequence[str]
) -> tuple[float, dict[str, float | None]]:
    """The mean of the defined ratios, and each ratio by name; None where the denominator is 0."""
    ratios = 100 * numerators.cpu().double() / denominators.cpu()
    by_name = {name: None if r.isnan() else r.item() for name, r in zip(names, ratios, strict=True)}
    return ratios.nanmean().item(), by_name


class Accuracy:
    """Overall, mean and per-class accuracy, and the (true, predicted) confusion matrix."""

    def __init__(self, classes: Sequence[str], device: torch.device) -> None:
        self.classes, size = classes, len(classes)
        self.state = {"confusion": torch.zeros(size, size, dtype=torch.int64, device=device)}

    def update(self, predicted: Tensor, batch: Mapping[str, Tensor]) -> None:
        confusion, target = self.state["confusion"], batch["y"]
        if "counts" in batch:  # (B,N,C): how many points of each true class a prediction applies to
            confusion.index_add_(1, predicted.flatten(), batch["counts"].flatten(0, 1).T)
            return
        is_valid = (target >= 0) & (target < len(confusion))
        cells = torch.where(is_valid, target * len(confusion) + predicted, 0)
        confusion.view(-1).index_add_(0, cells.flatten(), is_valid.flatten().long())

    def compute(self) -> dict[str, Any]:
        confusion = self.state["confusion"].cpu()
        macc, per_class = compute_percentages(confusion.diag(), confusion.sum(1), self.classes)
        oa = 100 * confusion.trace().item() / max(1, confusion.sum().item())
        return {"oa": oa, "macc": macc, "per_class": per_class, "confusion": confusion.tolist()}


class ClassificationScores(Accuracy):
    """Adds the classes' F1 scores, averaged in proportion to their sample counts."""

    def compute(self) -> dict[str, Any]:
        confusion = self.state["confusion"].cpu().double()
        f1 = 2 * confusion.diag() / (confusion.sum(0) + confusion.sum(1)).clamp_min(1)
        weighted_f1 = 100 * f1 @ confusion.sum(1) / confusion.sum().clamp_min(1)
        return super().compute() | {"weighted_f1": weighted_f1.item()}


def build_class_rows(confusion: Sequence[Sequence[int]], classes: Sequence[str]) -> list[list[Any]]:
    """A header, and each class's scores in percent; None where a ratio is undefined."""
    matrix = torch.tensor(confusion)
    hits, true, predicted = matrix.diag(), matrix.sum(1), matrix.sum(0)
    ratios = {
        "precision": (hits, predicted),
        "recall": (hits, true),
        "F1": (2 * hits, true + predicted),
        "IoU": (hits, true + predicted - hits),
    }
    columns = (compute_percentages(*pair, classes)[1].values() for pair in ratios.values())
    rows = zip(classes, true.tolist(), *columns, strict=True)
    return [["class", "support", *ratios], *map(list, rows)]


class MeanIoU(Accuracy):
    """Adds each class's IoU and their mean. A class that is predicted but never true scores 0."""

    def compute(self) -> dict[str, Any]:
        confusion = self.state["confusion"]
        union = confusion.sum(0) + confusion.sum(1) - confusion.diag()
        miou, per_class = compute_percentages(confusion.diag(), union, self.classes)
        return {"miou": miou, "per_class_iou": per_class} | super().compute()
