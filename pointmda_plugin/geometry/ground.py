"""Estimates the ground under a scene. docs/surveys.md describes the steps.

Lengths are in raster cells. A raster holds the lowest height in each cell, or infinity.
"""

# ruff: noqa: PLC0415  # SciPy is slow to import
from typing import NamedTuple

import numpy as np

from .arrays import Array

_MAX_CELL_COUNT = 2**23  # a scene that needs more gets larger cells
_MAX_GAP = 32  # a wider empty band across the scene is shortened to this
_PIT_WINDOW, _PIT_RANK, _PIT_DEPTH = 7, 2, 0.7
_SMOOTH_STEP, _SMOOTH_SLOPE, _MAX_SMOOTH_DISTANCE = 0.2, 0.4, 4
_WALL_HEIGHT = 2
_MAX_ROOF_AREA = 2**17  # a larger raised surface is a plateau
_OPENING_RADII, _TERRAIN_SLOPE = (1, 2, 4, 8, 16), 0.25
_GROUND_TOLERANCE = 0.3


def _compress_axis(coordinates: Array) -> tuple[Array, Array]:
    """The knots of a piecewise linear map onto raster coordinates, which shortens empty bands."""
    occupied = np.unique(np.floor(coordinates))
    starts = np.r_[0, np.minimum(np.diff(occupied), _MAX_GAP).cumsum()]
    return (occupied[:, None] + [0, 1]).ravel(), (starts[:, None] + [0, 1]).ravel()


def _map_to_raster(pos: Array, knots: list[tuple[Array, Array]]) -> Array:
    return np.stack([np.interp(pos[:, axis], *knots[axis]) for axis in (0, 1)])


def _sample_raster(raster: Array, coordinates: Array) -> Array:
    from scipy.ndimage import map_coordinates

    return map_coordinates(raster, coordinates - 0.5, order=1, mode="nearest")


class GroundSurface(NamedTuple):
    """A plane through the origin, plus a raster of heights above it."""

    cell_size: float
    knots: list[tuple[Array, Array]]
    slope: Array
    raster: Array

    def compute_heights(self, pos: Array) -> Array:
        """The (N,) heights of z-up positions above the ground, in their own unit."""
        pos = pos.astype(float) / self.cell_size
        ground = _sample_raster(self.raster, _map_to_raster(pos, self.knots))
        return (pos[:, 2] - pos[:, :2] @ self.slope - ground) * self.cell_size


def _rasterize(cells: Array, heights: Array, shape: tuple[int, ...]) -> Array:
    raster = np.full(shape, np.inf)
    np.minimum.at(raster.ravel(), cells, heights)
    return raster


def _estimate_slope(raster: Array) -> Array:
    with np.errstate(invalid="ignore"):
        steps = [np.diff(raster, axis=axis) for axis in (0, 1)]
    finite_steps = (step[np.isfinite(step)] for step in steps)
    return np.array([np.median(step) if len(step) else 0 for step in finite_steps])


def _remove_pits(raster: Array) -> Array:
    """Empty the cells that too few others nearby are as low as, such as those of noise."""
    from scipy.ndimage import rank_filter

    for _ in range(2):  # the highest of a few noise points is supported until the others are gone
        support = rank_filter(raster, _PIT_RANK, _PIT_WINDOW, mode="constant", cval=np.inf)
        if not (is_supported := np.isfinite(raster) & (raster >= support - _PIT_DEPTH)).any():
            break
        raster = np.where(is_supported, raster, np.inf)
    return raster


def _find_nearest_cells(raster: Array) -> Array:
    """For each cell, the flat index of the nearest cell that is not empty."""
    from scipy.ndimage import distance_transform_edt

    rows, columns = distance_transform_edt(
        np.isinf(raster), return_distances=False, return_indices=True
    )
    return rows * raster.shape[1] + columns


def _remove_roofs(raster: Array) -> Array:
    """Empty each smooth surface, of any width, whose border is mostly a wall going down."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    nearest, heights = _find_nearest_cells(raster), raster.ravel()
    pairs = np.hstack([[n[:-1].ravel(), n[1:].ravel()] for n in (nearest, nearest.T)])
    pairs = pairs[:, pairs[0] != pairs[1]]
    upper, lower = np.where(heights[pairs[0]] > heights[pairs[1]], pairs, pairs[::-1])
    drops = heights[upper] - heights[lower]
    distances = np.hypot(*np.subtract(*(np.divmod(c, raster.shape[1]) for c in (upper, lower))))
    is_smooth = drops <= _SMOOTH_STEP + _SMOOTH_SLOPE * np.minimum(distances, _MAX_SMOOTH_DISTANCE)
    graph = coo_array(
        (is_smooth[is_smooth], (upper[is_smooth], lower[is_smooth])), [raster.size] * 2
    )
    count, surfaces = connected_components(graph, directed=False)
    is_border = surfaces[upper] != surfaces[lower]
    is_wall = is_border & (drops > _WALL_HEIGHT + _SMOOTH_SLOPE * distances)
    down_counts = np.bincount(surfaces[upper[is_wall]], minlength=count)
    up_counts = np.bincount(surfaces[lower[is_border]], minlength=count)
    areas = np.bincount(surfaces, minlength=count)
    is_roof = (down_counts > np.maximum(up_counts, np.sqrt(areas))) & (areas < _MAX_ROOF_AREA)
    remaining = np.where(is_roof[surfaces].reshape(raster.shape), np.inf, raster)
    return remaining if np.isfinite(remaining).any() else raster


def _remove_objects(raster: Array) -> Array:
    """Empty the cells that a morphological opening lowers by more than terrain would drop."""
    from scipy.ndimage import grey_opening

    surface = raster.ravel()[_find_nearest_cells(raster)]
    for radius in _OPENING_RADII:
        opened = grey_opening(surface, 2 * radius + 1, mode="nearest")
        raster = np.where(surface - opened > _TERRAIN_SLOPE * radius, np.inf, raster)
        surface = opened
    return raster


def _interpolate(raster: Array) -> Array:
    """Fill the empty cells from ever coarser averages of the others; with 0 if all are empty."""
    from scipy.ndimage import zoom

    if (is_known := np.isfinite(raster)).all() or raster.size == 1:
        return np.where(is_known, raster, 0)
    row_count, column_count = raster.shape
    padded = np.pad(raster, [(0, row_count % 2), (0, column_count % 2)], constant_values=np.inf)
    blocks = np.ma.masked_invalid(padded.reshape(len(padded) // 2, 2, -1, 2))
    coarse = _interpolate(blocks.mean((1, 3)).filled(np.inf))
    fine = zoom(coarse, 2, order=1, mode="nearest", grid_mode=True)
    return np.where(is_known, raster, fine[:row_count, :column_count])


def estimate_ground(pos: Array, cell_size: float) -> GroundSurface:
    """The ground under (N,3) z-up positions, of which only the locally lowest matter."""
    from scipy.ndimage import gaussian_filter

    scaled = pos.astype(float) / cell_size
    knots = [_compress_axis(scaled[:, axis]) for axis in (0, 1)]
    shape = tuple(int(targets[-1]) for _, targets in knots)
    if (cell_count := shape[0] * shape[1]) > _MAX_CELL_COUNT:
        return estimate_ground(pos, 1.1 * cell_size * np.sqrt(cell_count / _MAX_CELL_COUNT))
    coordinates = _map_to_raster(scaled, knots)
    cells = np.ravel_multi_index(tuple(coordinates.astype(int)), shape, mode="clip")
    slope = _estimate_slope(_rasterize(cells, scaled[:, 2], shape))
    heights = scaled[:, 2] - scaled[:, :2] @ slope
    raster = _remove_objects(_remove_roofs(_remove_pits(_rasterize(cells, heights, shape))))
    raster = gaussian_filter(_interpolate(raster), 1, mode="nearest")
    # On a slope, a cell's lowest point is below its centre. Residuals do not have that bias.
    residuals = _rasterize(cells, heights - _sample_raster(raster, coordinates), shape)
    residuals[abs(residuals) > _GROUND_TOLERANCE] = np.inf
    raster += gaussian_filter(_interpolate(residuals), 0.7, mode="nearest")
    return GroundSurface(cell_size, knots, slope, raster)
