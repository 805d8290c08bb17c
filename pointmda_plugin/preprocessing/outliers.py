"""Finds the stray points around an object."""

import math

import torch
from torch import Tensor

_MAX_OUTLIER_DIVISOR = 20  # at most one point in this many is an outlier
_SPARSE_DIVISOR = 300  # a shell is sparse if it holds at most one point in this many
_SHELL_RATIO = 1.25  # of a shell's outer radius to its inner radius


def find_outliers(columns: Tensor) -> Tensor:
    """(B,N) for (B,3,N) coordinates: whether a point lies beyond the first sparse shell.

    The shells are centred on the median, so the result depends on neither unit nor point order.
    """
    point_count = columns.shape[2]
    medians = columns.topk(point_count // 2 + 1, sorted=False).values.amin(2, keepdim=True)
    offsets = columns - medians
    distances = (offsets * offsets).sum(1).sqrt()
    radii = distances.topk(point_count // _MAX_OUTLIER_DIVISOR + 1).values  # outermost first
    ranks = torch.arange(radii.shape[1], device=radii.device)
    window = point_count // _SPARSE_DIVISOR + 1
    is_sparse = (radii[:, (ranks - window).clamp_min(0)] > _SHELL_RATIO * radii) & (radii > 0)
    start = (ranks * is_sparse).amax(1, keepdim=True)
    # Within that shell, the object ends at the innermost wide gap, or else at the widest.
    gaps = (radii[:, (ranks - 1).clamp_min(0)] / radii).clamp_max(_SHELL_RATIO)
    gaps = gaps.where((ranks <= start) & (ranks > start - window) & (radii > 0), 0)
    is_limit = (gaps == gaps.amax(1, keepdim=True)) & (gaps > 0)
    return distances > radii.where(is_limit, math.inf).amin(1, keepdim=True)
