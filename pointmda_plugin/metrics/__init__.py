"""Scores in percent, accumulated on the device without synchronisation."""

from .average_precision import AveragePrecision
from .confusion import Accuracy, ClassificationScores, MeanIoU, Metric
from .shape_iou import ShapeIoU

SCORE_LABELS = {
    "miou": "mIoU",
    "class_miou": "class mIoU",
    "oa": "OA",
    "macc": "mAcc",
    "weighted_f1": "weighted F1",
    "map": "mAP@0.25",
    "map_50": "mAP@0.5",
}

__all__ = [
    "SCORE_LABELS",
    "Accuracy",
    "AveragePrecision",
    "ClassificationScores",
    "MeanIoU",
    "Metric",
    "ShapeIoU",
]
