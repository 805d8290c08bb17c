"""Nearest-neighbour queries in float64, for coordinates far from the origin."""

from bisect import bisect
from typing import Any

import numpy as np

from .arrays import Array


def build_kd_tree(pos: Array) -> Any:
    """A SciPy `KDTree` of (N,3) positions, with the settings that build fastest."""
    from scipy.spatial import KDTree  # noqa: PLC0415  # slow to import

    return KDTree(pos, balanced_tree=False, compact_nodes=False)


def transfer_by_nearest_neighbor(
    values: Array, source: Array, target: Array, fill_value: int = -1
) -> Array:
    """Give each `target` position the entry of `values` at its nearest `source` position.

    Non-finite target positions get `fill_value`.
    """
    if source is target:
        return values
    source_is_finite, target_is_finite = np.isfinite(source).all(1), np.isfinite(target).all(1)
    result = np.full(len(target), fill_value, np.promote_types(values.dtype, np.int8))
    # A tree cannot split identical positions, and would search through all of them for each query.
    indices = np.flatnonzero(source_is_finite)[np.lexsort(source[source_is_finite].T)]
    indices = indices[np.r_[True, np.diff(source[indices], axis=0).any(1)]]
    nearest = build_kd_tree(source[indices]).query(target[target_is_finite], workers=-1)[1]
    result[target_is_finite] = values[indices[nearest]]
    return result


def find_points_near_box(
    pos: Array, low: Array, high: Array, count: int, radius: float, tolerance: float
) -> Array:
    """The indices of the `count` points nearest to an axis-aligned box, nearest first.

    It needs no index: `pos` is in order of x, to within `tolerance`, and may be memory-mapped.
    The search starts within `radius` of the box.
    """
    count = min(count, len(pos))
    while True:
        reach = radius + 2 * tolerance
        start, end = bisect(pos[:, 0], low[0] - reach), bisect(pos[:, 0], high[0] + reach)
        y = pos[start:end, 1]
        indices = start + np.flatnonzero((y >= low[1] - radius) & (y <= high[1] + radius))
        columns = zip(np.take(pos, indices, 0).T, low, high, strict=True)
        distances = np.sum([np.square(c - c.clip(a, b)) for c, a, b in columns], 0)
        if np.count_nonzero(distances <= radius**2) >= count or len(indices) == len(pos):
            nearest = np.argpartition(distances, count - 1)[:count]
            return indices[nearest[distances[nearest].argsort()]]
        radius *= 1.5
