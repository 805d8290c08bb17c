"""Rotations that change the up axis. Models of objects have y up, and models of scenes z."""

import numpy as np

from .arrays import Array

# For each (source, target) up axis: the source column of the new x, y and z, and its sign.
# Released checkpoints depend on these headings.
_AXIS_ROTATIONS = {
    ("x", "y"): ([2, 0, 1], [1, 1, 1]),
    ("z", "y"): ([0, 2, 1], [1, 1, -1]),
    ("x", "z"): ([1, 2, 0], [1, 1, 1]),
    ("y", "z"): ([2, 0, 1], [1, 1, 1]),
}


def convert_up_axis(pos: Array, source: str, target: str) -> Array:
    """Rotate (...,3) positions or normals that have `source` up, so that `target` is up."""
    if source.startswith("-"):  # half a turn about a horizontal axis
        source = source[1:]
        pos = pos * np.array(
            {"x": [-1, 1, -1], "y": [1, -1, -1], "z": [1, -1, -1]}[source], np.int8
        )
    if source == target:
        return pos
    columns, signs = _AXIS_ROTATIONS[source, target]
    return np.take(pos, columns, -1) * np.array(signs, np.int8)


def project_obliquely(pos: Array) -> tuple[Array, Array, Array]:
    """A view of (N,3) z-up positions from 30 degrees above: rightwards, upwards and towards it."""
    x, y, z = pos.T
    depth = 0.5 * x + 0.866 * y
    return 0.866 * x - 0.5 * y, 0.5 * depth + 0.866 * z, 0.5 * z - 0.866 * depth
