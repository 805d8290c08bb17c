"""The detection loss. It uses masks instead of selection, so it never synchronises with a device."""

import torch
from torch import Tensor
from torch.nn import functional

from ..models.box_head import Proposals

_MARGIN = 0.04  # in the model's unit: a seed this close to a box belongs to it
_HUBER_DELTA = 0.02
_POSITION_WEIGHT, _DIRECTION_WEIGHT = 4.0, 0.1


def _convert_to_box_frame(pos: Tensor, boxes: Tensor) -> Tensor:
    (x, y, z), cos, sin = (
        (pos - boxes[..., :3]).unbind(-1),
        boxes[..., 6].cos(),
        boxes[..., 6].sin(),
    )
    return torch.stack([cos * x + sin * y, cos * y - sin * x, z], -1)


def _assign_seeds(seeds: Tensor, boxes: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Each seed's box index, and its weight: 0 for the background, and less in a box with many."""
    local = _convert_to_box_frame(seeds[:, :, None], boxes[:, None])
    depths = (local.abs() / (boxes[:, None, :, 3:6] / 2 + _MARGIN)).amax(3)
    depth, indices = torch.where(y[:, None] >= 0, depths, torch.inf).min(2)
    is_inside = (depth <= 1).float()
    counts = torch.zeros_like(boxes[..., 0]).scatter_add(1, indices, is_inside)
    return indices, is_inside * counts.gather(1, indices).clamp_min(1).rsqrt()


def _estimate_iou(proposals: Proposals, sizes: Tensor, boxes: Tensor) -> Tensor:
    """The IoU as if the headings were equal, lowered by their difference."""
    offsets, true_sizes = _convert_to_box_frame(proposals.centres, boxes), boxes[..., 3:6]
    overlaps = ((sizes + true_sizes) / 2 - offsets.abs()).minimum(sizes.minimum(true_sizes))
    overlap = overlaps.clamp_min(0).prod(2)
    turn = (proposals.compute_headings().detach() - boxes[..., 6]).sin().abs()
    return overlap / (sizes.prod(2) + true_sizes.prod(2) - overlap) * (1 - 0.7 * turn)


def compute_box_loss(proposals: Proposals, boxes: Tensor, y: Tensor, mean_sizes: Tensor) -> Tensor:
    """For true (B,G,7) `boxes` with (B,G) classes `y`, of which -1 is padding.

    A seed in a box regresses it. Its score learns the quality of its proposal, by a focal loss.
    """
    indices, weights = _assign_seeds(proposals.seeds, boxes, y)
    boxes, y = boxes.take_along_dim(indices[..., None], 1), y.gather(1, indices).clamp_min(0)
    headings, is_inside = boxes[..., 6:], weights[..., None] > 0

    def compute_error(value: Tensor, target: Tensor) -> Tensor:
        return functional.smooth_l1_loss(value, target, reduction="none", beta=_HUBER_DELTA).sum(2)

    errors = (
        _POSITION_WEIGHT
        * sum(compute_error(p, boxes[..., :3]) for p in (proposals.votes, proposals.centres))
        / 2
        + compute_error(proposals.log_sizes, (boxes[..., 3:6] / mean_sizes[y]).log())
        + compute_error(proposals.axes, torch.cat([(2 * headings).cos(), (2 * headings).sin()], 2))
        + _DIRECTION_WEIGHT
        * compute_error(proposals.directions, torch.cat([headings.cos(), headings.sin()], 2))
    )
    with torch.no_grad():
        iou = _estimate_iou(
            proposals, proposals.log_sizes.clamp(-4, 4).exp() * mean_sizes[y], boxes
        )
        is_true = is_inside & (y[..., None] == torch.arange(len(mean_sizes), device=y.device))
        targets = is_true * (0.25 + 0.75 * iou[..., None])
    logits = proposals.class_logits
    entropies = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    focal = (entropies * (logits.sigmoid() - targets).square()).sum()
    regression_loss = (errors * weights).sum() / weights.sum().clamp_min(1)
    return regression_loss + 4 * focal / is_inside.sum().clamp_min(1)
