"""Measures a scene, to choose its voxel size and to recognise wrong units or a wrong up axis."""

from typing import NamedTuple

import numpy as np

from .arrays import Array
from .neighbors import build_kd_tree

_MAX_WINDOW_POINT_COUNT = 400_000
_QUERY_COUNT, _PATCH_SIZE = 2000, 32
_HEIGHT_GRID_SIZE = 10  # cells along x and y in which a scene's height is measured
_VOXELS_PER_HEIGHT = 100
_SPARSE_PERCENTILE, _SPARSE_FACTOR = 95, 0.5


class SceneStatistics(NamedTuple):
    spacing: float  # the median distance between neighbours
    sparse_spacing: float  # the same, where the points are sparsest
    width: float  # the longer horizontal extent, without outliers
    height: float  # the median vertical extent of a part of the scene
    facing_fractions: tuple[float, ...]  # of points on a surface that faces along x, y and z

    @property
    def voxel_size(self) -> float:
        """Larger than the spacing where the density varies, so that dense parts get context too."""
        sizes = self.spacing, _SPARSE_FACTOR * self.sparse_spacing, self.height / _VOXELS_PER_HEIGHT
        return max(sizes) or self.width / _QUERY_COUNT


def _select_window(pos: Array, sample: Array) -> Array:
    """A square around a central point, with at most about `_MAX_WINDOW_POINT_COUNT` points."""
    if len(pos) <= _MAX_WINDOW_POINT_COUNT:
        return pos
    distances = abs(sample[:, :2] - (centre := np.median(sample[:, :2], 0))).max(1)
    radius = np.quantile(distances, _MAX_WINDOW_POINT_COUNT / len(pos), method="higher")
    strip = pos[(pos[:, 0] >= centre[0] - radius) & (pos[:, 0] <= centre[0] + radius)]
    return strip[abs(strip[:, 1] - centre[1]) <= radius * (1 + 1e-6)][: 2 * _MAX_WINDOW_POINT_COUNT]


def _measure_height(pos: Array) -> float:
    size, xy = _HEIGHT_GRID_SIZE, pos[:, :2] - pos[:, :2].min(0)
    cells = np.minimum(xy / max(xy.max(), 1e-30) * size, size - 1).astype(int) @ [size, 1]
    heights = [np.ptp(np.percentile(pos[cells == c, 2], [1, 99])) for c in np.unique(cells)]
    return float(np.median(heights))


def _measure_facing_fractions(patches: Array) -> tuple[float, ...]:
    offsets = patches - patches.mean(1, keepdims=True)
    values, vectors = np.linalg.eigh(offsets.transpose(0, 2, 1) @ offsets)
    is_flat = (values[:, 0] < 0.05 * values[:, 1]) & (values[:, 1] > 0.1 * values[:, 2])
    return tuple(((abs(vectors[..., 0]) > 0.9) & is_flat[:, None]).mean(0).tolist())


def measure_scene(pos: Array) -> SceneStatistics:
    """The statistics of (N,3) z-up positions, of which at least two differ."""
    sample = pos[:: 1 + len(pos) // 200_000].astype(float)
    window = _select_window(pos, sample).astype(float)
    queries = window[np.random.default_rng(0).integers(len(window), size=_QUERY_COUNT)]
    ranks = np.arange(1, min(_PATCH_SIZE, len(window)) + 1)
    distances, indices = build_kd_tree(window).query(queries, ranks)
    nearest = distances[:, :4][distances[:, :4] > 0]
    spacing, sparse = np.percentile(
        nearest if len(nearest) else [0], [50, _SPARSE_PERCENTILE]
    ).tolist()
    width = np.ptp(np.percentile(sample[:, :2], [1, 99], 0), axis=0).max() or np.ptp(pos)
    fractions = _measure_facing_fractions(window[indices])
    return SceneStatistics(spacing, sparse, float(width), _measure_height(window), fractions)
