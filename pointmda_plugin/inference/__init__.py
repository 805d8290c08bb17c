"""Evaluation, prediction and export. All of them run a model through `InferenceModel`."""

from .detector import Detector
from .predictor import Predictor
from .segmenter import Segmenter

__all__ = ["Detector", "Predictor", "Segmenter"]
