"""Voxel grids."""

from typing import Any

import numpy as np

from ..errors import UserError
from .arrays import Array

LATTICE_OFFSET = 0.381966  # keeps the points of a regular lattice off the cell boundaries
_HASH_MULTIPLIERS = (754.877666, 569.840291, 430.159709)


def hash_cells(cells: Any) -> Any:
    """A pseudo-random int64 for each integer position of a (...,3) int64 array or tensor."""
    key = cells[..., 0] * 2**42 + cells[..., 1] * 2**21 + cells[..., 2]
    for multiplier in (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93):
        key = key * (multiplier - 2**64)
        key = key ^ (key >> 32) & 0xFFFFFFFF
    return key ^ -(2**63)  # orders the keys as their unsigned values


def _assign_cells(pos: Array, cell_size: float, origin: Array) -> tuple[Array, Array]:
    """Each point's cell index, ascending with x, and a hash of its position within the cell."""
    keys, hashes = np.zeros(len(pos), np.int64), np.zeros(len(pos), np.float32)
    cell_count = 1.0
    for coordinate, start, multiplier in zip(pos.T, origin, _HASH_MULTIPLIERS, strict=False):
        scaled = (coordinate - start) / cell_size + LATTICE_OFFSET
        hashes += (scaled - (cell := np.floor(scaled))) * multiplier
        cell -= cell.min()
        if not (cell_count := cell_count * (cell.max() + 1)) < 2**62:
            raise UserError(
                f"too many voxels at voxel_size={cell_size:g}; check the units and any outliers"
            )
        keys = keys * int(cell.max() + 1) + cell.astype(np.int64)
    return np.unique(keys, return_inverse=True)[1], hashes % 1


def _select_minima(cell_indices: Array, values: Array) -> Array:
    """For each cell, the index of the point with its smallest value."""
    minima = np.full(cell_indices.max() + 1, np.inf, values.dtype)
    np.minimum.at(minima, cell_indices, values)
    selected = np.flatnonzero(values == minima[cell_indices])
    point_indices = np.empty(len(minima), np.int64)
    point_indices[cell_indices[selected]] = selected
    return point_indices


def assign_voxels(pos: Array, voxel_size: float, origin: Array) -> tuple[Array, Array]:
    """Each point's voxel index, and one point index for each voxel. Neither depends on point order."""
    voxel_indices, hashes = _assign_cells(pos, voxel_size, origin)
    return voxel_indices, _select_minima(voxel_indices, hashes)


def select_lowest_points(pos: Array, cell_size: float) -> Array:
    """The position of the lowest of the z-up points in each vertical column of a grid."""
    cell_indices, hashes = _assign_cells(pos[:, :2], cell_size, np.zeros(2))
    return pos[_select_minima(cell_indices, pos[:, 2] + 1e-6 * cell_size * hashes.astype(float))]
