"""A classifier with two more scores: whether a cloud is upright, and whether it is a known shape.

The classifier is trained on y-up shapes. A cloud whose up axis may be y or z is classified in both
orientations, and the results are weighted with the softmax of their uprightness scores.
tools/pack_model.py fits the two scorers.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ..checkpoints.weights import load_weights
from ..preprocessing.inputs import Batch
from ..preprocessing.objects import rotate_to_y_up

CANDIDATE_AXES = ("y", "z")
_HIDDEN_WIDTH, _DROPOUT = 128, 0.3


def build_scorer(feature_count: int) -> nn.Sequential:
    """From an encoder's (B,feature_count) features to (B,1) scores."""
    return nn.Sequential(
        *(nn.BatchNorm1d(feature_count, affine=False), nn.Dropout(_DROPOUT)),
        *(nn.Linear(feature_count, _HIDDEN_WIDTH), nn.ReLU(), nn.Dropout(_DROPOUT)),
        nn.Linear(_HIDDEN_WIDTH, 1, bias=False),
    )


def _load_scorer(feature_count: int, weights: dict[str, Tensor]) -> nn.Module:
    with torch.random.fork_rng([]):
        scorer = build_scorer(feature_count)
    load_weights(scorer, weights)
    return scorer


def calibrate_outputs(outputs: Tensor, temperature: float, confidence_weight: float) -> Tensor:
    """From (B, classes + 2) with class logits first, to the outputs of `ScoredClassifier`.

    The best class's log-probability, times `confidence_weight`, is added to the uprightness.
    """
    classes = (outputs[:, :-2] / temperature).log_softmax(1)
    upright = outputs[:, -1:] + confidence_weight * classes.amax(1, keepdim=True)
    return torch.cat([classes, outputs[:, -2:-1], upright], 1)


class ScoredClassifier(nn.Module):
    """Wraps a `BaseCls` whose only input is the positions, with the entries of a packed checkpoint."""

    def __init__(self, model: Any, checkpoint: Mapping[str, Any]) -> None:
        super().__init__()
        self.model, self.temperature = model, checkpoint.get("temperature", 1.0)
        self.confidence_weight = checkpoint.get("up_confidence_weight", 0.0)
        width, known_weights = model.encoder.out_channels, checkpoint.get("known_scorer")
        self.upright_scorer = _load_scorer(width, checkpoint["up_judge"])
        self.known_scorer = known_weights and _load_scorer(width, known_weights)

    def forward(self, inputs: Batch) -> Tensor:
        """(B, classes + 2): each class's log-probability, that of a known shape, and uprightness."""
        features = self.model.encoder.forward_cls_feat(inputs)
        upright = self.upright_scorer(features).float()
        known = torch.zeros_like(upright)
        if self.known_scorer:
            known = -nn.functional.softplus(-self.known_scorer(features).float())
        outputs = torch.cat([self.model.prediction(features).float(), known, upright], 1)
        return calibrate_outputs(outputs, self.temperature, self.confidence_weight)


def stack_orientations(pos: Tensor) -> Tensor:
    """(B,N,3) to (B * candidate axes,N,3)."""
    return torch.stack([rotate_to_y_up(pos, axis, 2) for axis in CANDIDATE_AXES], 1).flatten(0, 1)


def merge_orientations(outputs: Tensor, axis_count: int) -> tuple[Tensor, Tensor]:
    """From a `ScoredClassifier`'s outputs, log-probabilities for each cloud.

    Returns:
        (B,classes), of being a known shape and of each class; and (B,axis_count), of each up axis.
    """
    outputs = outputs.view(-1, axis_count, outputs.shape[1])
    axes = outputs[..., -1:].log_softmax(1)
    merged = (axes + outputs[..., :-1]).logsumexp(1)
    return merged[:, :-1] + merged[:, -1:], axes[..., 0]
