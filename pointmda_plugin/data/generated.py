"""Generated shapes, for the demo and for tests. No score on them says anything about real data."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ..geometry.arrays import Array
from .base import DatasetInfo, InMemoryDataset


def _revolve(radius: Array, height: Array, angle: Array) -> Array:
    return np.stack([radius * np.cos(angle), height, radius * np.sin(angle)], -1)


def _revolve_square(radius: Array, height: Array, angle: Array) -> Array:
    """As `_revolve`, with a square cross-section."""
    return _revolve(radius / np.maximum(abs(np.cos(angle)), abs(np.sin(angle))), height, angle)


def _compute_prism_profile(u: Array) -> tuple[Array, Array]:
    """The radius and height along a closed cylinder: one cap, the side, the other cap."""
    return np.sqrt(np.minimum(1, 6 * np.minimum(u, 1 - u))), np.clip(3 * u - 1.5, -1, 1)


# Each maps a uniform number and an angle to a point on the surface.
_SURFACES: dict[str, Callable[[Array, Array], Array]] = {
    "sphere": lambda u, a: _revolve(2 * np.sqrt(u - u * u), 2 * u - 1, a),
    "box": lambda u, a: _revolve_square(*_compute_prism_profile(u), a),
    "cylinder": lambda u, a: _revolve(*_compute_prism_profile(u), a),
    "cone": lambda u, a: _revolve(np.sqrt(u), 1 - 2 * np.sqrt(u), a),
    "pyramid": lambda u, a: _revolve_square(np.sqrt(u), 1 - 2 * np.sqrt(u), a),
    "torus": lambda u, a: _revolve(1 + np.cos(2 * np.pi * u) / 3, np.sin(2 * np.pi * u) / 3, a),
    "bowl": lambda u, a: _revolve(np.sqrt(u), u, a),
    "helix": lambda u, a: _revolve(1 + np.cos(a) / 10, 2 * u + np.sin(a) / 10, 6 * np.pi * u),
}


class GeneratedShapes(InMemoryDataset):
    """Eight kinds of surface, y up, randomly scaled, rotated and jittered, in the unit sphere."""

    info = DatasetInfo(
        classes=list(_SURFACES),
        task="classification",
        input_keys=("pos", "heights"),
        preprocessing={"up_axis": "y", "sampling": "random"},
        is_generated=True,
    )

    def __init__(
        self,
        split: str = "train",
        shapes_per_class: int = 40,
        num_points: int = 256,
        transform: Any = None,
        data_dir: str | None = None,  # every data set accepts it; this one reads nothing
    ) -> None:
        rng = np.random.default_rng(int(split != "train"))
        clouds = []
        for surface in [*_SURFACES.values()] * shapes_per_class:
            u, angle = rng.random(num_points), rng.uniform(0, 2 * np.pi, num_points)
            x, y, z = (surface(u, angle) * rng.uniform(0.7, 1.3, 3)).T
            pos = _revolve(np.hypot(x, z), y, np.arctan2(z, x) + rng.uniform(0, 2 * np.pi))
            pos += rng.normal(0, 0.01, pos.shape) - pos.mean(0)
            clouds.append(pos / np.linalg.norm(pos, axis=1).max())
        labels = np.tile(np.arange(len(_SURFACES)), shapes_per_class)
        super().__init__({"pos": np.array(clouds, np.float32), "y": labels}, split, transform)


def generate_clouds(cloud_count: int, point_count: int) -> torch.Tensor:
    shapes = GeneratedShapes("train", -(-cloud_count // len(_SURFACES)), point_count)
    return torch.from_numpy(shapes.arrays["pos"][:cloud_count])
