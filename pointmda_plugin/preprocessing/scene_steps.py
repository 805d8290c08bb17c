"""Composable steps on a scene. Each also returns the inverse that maps predictions back."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from ..geometry.arrays import Array
from ..geometry.ground import GroundSurface
from ..geometry.neighbors import build_kd_tree
from ..geometry.voxels import assign_voxels


@dataclass(frozen=True)
class Scene:
    pos: Array  # (N,3), z up
    features: Array  # (N,F)
    y: Array | None = None  # (N,) class indices
    counts: Any = None  # (N, classes), sparse: the input points that each one represents, by class
    heights: Array | None = None  # (N,) above the ground, in the unit of `pos`

    @cached_property
    def tree(self) -> Any:
        return build_kd_tree(self.pos)


# From values for the points that a step returns to values for the points that it was given.
Inverse = Callable[[Array], Array]
Step = Callable[[Scene], tuple[Scene, Inverse]]


def apply_steps(scene: Scene, steps: Iterable[Step]) -> tuple[Scene, Inverse]:
    inverses: list[Inverse] = []
    for step in steps:
        scene, inverse = step(scene)
        inverses.insert(0, inverse)
    return scene, lambda values: reduce(lambda result, invert: invert(result), inverses, values)


def voxel_downsample(
    scene: Scene, voxel_size: float, origin: Array, class_count: int
) -> tuple[Scene, Inverse]:
    """Keep one point of each voxel, in order of x. The inverse copies its value to the whole voxel."""
    voxel_indices, point_indices = assign_voxels(scene.pos, voxel_size, origin)
    result = Scene(scene.pos[point_indices], scene.features[point_indices])
    if (y := scene.y) is not None:
        from scipy.sparse import coo_array  # noqa: PLC0415  # slow to import

        cells, shape = (voxel_indices[y >= 0], y[y >= 0]), (len(point_indices), class_count)
        counts = coo_array((np.ones(len(cells[0]), np.int32), cells), shape).tocsr()
        result = replace(result, y=y[point_indices], counts=counts)
    return result, lambda values: values[voxel_indices]


def add_heights(scene: Scene, ground: GroundSurface) -> tuple[Scene, Inverse]:
    return replace(scene, heights=ground.compute_heights(scene.pos).astype(np.float32)), np.asarray


def normalize_positions(scene: Scene, origin: Array | None, scale: float) -> tuple[Scene, Inverse]:
    """Subtract `origin`, by default the bounding box's minimum, then multiply by `scale`."""
    pos = scene.pos - (scene.pos.min(0) if origin is None else origin)
    pos *= scale
    heights = None if scene.heights is None else scene.heights * scale
    return replace(scene, pos=pos, heights=heights), np.asarray
