"""Per-point losses that skip unlabelled points, and optionally some classes, by masking.

Selecting the labelled points instead would give data-dependent shapes, which synchronise with a GPU
and prevent graph capture. That is done only for criteria without a per-point formula here.
"""

import copy
from typing import Any

import torch
from openpoints.loss.build import Poly1FocalLoss, SmoothCrossEntropy
from torch import Tensor, nn

_ERROR_LEVELS = 2**14  # errors are sorted as integers, which is several times faster on a CPU


def _has_point_formula(criterion: Any) -> bool:
    if isinstance(criterion, SmoothCrossEntropy):
        is_unchanged = type(criterion).forward is SmoothCrossEntropy.forward
        return is_unchanged and criterion.ignore_index is None
    return (
        type(criterion) in (nn.CrossEntropyLoss, Poly1FocalLoss) and criterion.reduction == "mean"
    )


def _compute_point_terms(
    criterion: Any, logits: Tensor, labels: Tensor, class_mask: Tensor
) -> tuple[Tensor, Tensor]:
    """(B,N) numerators and denominators: the criterion is the ratio of their sums over points."""
    mask = class_mask.unsqueeze(1)
    class_count, ones = mask.sum(2), torch.ones_like(logits[..., 0])
    if isinstance(criterion, Poly1FocalLoss):
        elementwise = copy.copy(criterion)
        elementwise.reduction = "none"
        losses = elementwise(logits.flatten(0, 1), labels.flatten()).view(logits.shape)
        return (losses * mask).sum(2) / class_count, ones
    weight = logits.new_ones(logits.shape[2]) if criterion.weight is None else criterion.weight
    log_probabilities = torch.where(mask, logits, -torch.inf).log_softmax(2)
    losses = torch.where(mask, log_probabilities, 0) * -weight
    target_loss, smoothing = (
        losses.gather(2, labels.unsqueeze(2))[..., 0],
        criterion.label_smoothing,
    )
    if not smoothing:
        return target_loss, weight[labels]
    if isinstance(criterion, SmoothCrossEntropy):  # it smooths over the other classes alone
        other_loss = (losses.sum(2) - target_loss) / (class_count - 1).clamp_min(1)
        return target_loss.lerp(other_loss, smoothing), ones
    return target_loss.lerp(losses.sum(2) / class_count, smoothing), weight[labels]


def _compute_selected_loss(criterion: nn.Module, rows: Tensor, labels: Tensor) -> Tensor:
    is_labelled = labels >= 0
    return (
        criterion(rows[is_labelled], labels[is_labelled]) if is_labelled.any() else 0 * rows.sum()
    )


def compute_point_loss(
    criterion: Any, logits: Tensor, labels: Tensor, class_mask: Tensor | None = None
) -> Tensor:
    """`criterion` over the points whose label is not negative; 0 if there is none.

    Args:
        criterion: takes (rows,C) logits and (rows,) labels.
        logits: (B,C,N).
        labels: (B,N).
        class_mask: (B,C) booleans. If given, each cloud's loss uses only these classes (and is 0
            if there is just one), and the result is the mean over clouds.
    """
    logits = logits.mT
    if not _has_point_formula(criterion):
        if class_mask is None:
            return _compute_selected_loss(criterion, logits.flatten(0, 1), labels.flatten())
        total = 0 * logits[0, 0, 0]
        for rows, y, mask in zip(logits, labels, class_mask, strict=True):
            if mask.sum() > 1:
                indices = torch.where(y < 0, y, (mask.cumsum(0) - 1)[y.clamp_min(0)])
                total = total + _compute_selected_loss(criterion, rows[:, mask], indices)
        return total / len(logits)

    is_labelled = labels >= 0
    if isinstance(criterion, nn.CrossEntropyLoss):
        is_labelled &= labels != criterion.ignore_index
    mask = torch.ones_like(logits[:, 0], dtype=torch.bool) if class_mask is None else class_mask
    terms = _compute_point_terms(criterion, logits, labels * is_labelled, mask)
    dims = (0, 1) if class_mask is None else (1,)
    numerator, denominator = (torch.where(is_labelled, term, 0).sum(dims) for term in terms)
    loss = numerator / torch.where(denominator > 0, denominator, 1)
    return loss if class_mask is None else (loss * (class_mask.sum(1) > 1)).mean()


def compute_lovasz_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Lovász-Softmax (Berman et al., 2018) for (B,C,N) logits: a convex surrogate of 1 - IoU.

    It is the mean over the classes in the batch. A point with a negative label has no error.
    """
    probabilities, labels = logits.softmax(1).transpose(0, 1).flatten(1), labels.flatten()
    is_true = labels == torch.arange(len(probabilities), device=labels.device)[:, None]
    errors = torch.where(is_true, 1 - probabilities, probabilities) * (labels >= 0)
    with torch.no_grad():  # each error's weight is what it adds to 1 - IoU, after all larger errors
        order = (errors * -_ERROR_LEVELS).int().argsort(dim=1, stable=True)
        true_counts = is_true.sum(1, keepdim=True)
        missed = is_true.gather(1, order).cumsum(1)
        wrong = torch.arange(1, len(labels) + 1, device=labels.device)
        losses = wrong / (true_counts + wrong - missed)
        steps = losses.diff(dim=1, prepend=torch.zeros_like(losses[:, :1])) * (true_counts > 0)
        weights = torch.empty_like(steps).scatter_(1, order, steps)
    return (errors * weights).sum() / (true_counts > 0).sum().clamp_min(1)
