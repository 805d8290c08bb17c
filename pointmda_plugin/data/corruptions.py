"""The seven kinds of corruption of ModelNet-C (Ren et al., 2022), generated from any shapes.

The settings follow that paper's for 1,024 points in the unit sphere, and scale with both.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from ..preprocessing.inputs import Batch, select_points
from .labels import UNLABELLED

SEVERITIES = (1, 2, 3, 4, 5)
_REFERENCE_POINT_COUNT, _MAX_CLUSTER_COUNT = 1024, 8
_DROPPED_FRACTIONS = (0.25, 0.375, 0.5, 0.675, 0.75)


class _Result(NamedTuple):
    pos: Tensor  # (M,3)
    indices: Tensor | None = None  # the input point that gives each its features; None if the same
    rotation: Tensor | None = None


def _draw_uniform(rng: Generator, low: float, high: float, *shape: int) -> Tensor:
    return low + (high - low) * torch.rand(shape, generator=rng)


def _scale_count(pos: Tensor, count: int) -> int:
    return max(1, count * len(pos) // _REFERENCE_POINT_COUNT)


def _assign_clusters(count: int, rng: Generator) -> Tensor:
    cluster_count = int(torch.randint(1, _MAX_CLUSTER_COUNT + 1, (), generator=rng))
    return torch.randint(cluster_count, (count,), generator=rng)


def _scale(pos: Tensor, severity: int, rng: Generator) -> _Result:
    limit = 1.5 + 0.1 * severity
    pos = pos * _draw_uniform(rng, 1 / limit, limit, 3)
    return _Result(pos / pos.norm(dim=1).max().clamp_min(1e-30))


def _rotate(pos: Tensor, severity: int, rng: Generator) -> _Result:
    angles, axes = _draw_uniform(rng, -1, 1, 3, 1, 1) * severity * math.pi / 30, torch.eye(3)
    x, y, z = torch.linalg.matrix_exp(angles * torch.linalg.cross(axes[None], axes[:, None]))
    return _Result(pos @ (rotation := x @ y @ z), None, rotation)


def _jitter(pos: Tensor, severity: int, rng: Generator) -> _Result:
    return _Result(pos + 0.01 * severity * torch.randn(pos.shape, generator=rng))


def _drop_global(pos: Tensor, severity: int, rng: Generator) -> _Result:
    count = math.ceil(len(pos) * (1 - _DROPPED_FRACTIONS[severity - 1]))
    return _Result(pos[indices := torch.randperm(len(pos), generator=rng)[:count]], indices)


def _drop_local(pos: Tensor, severity: int, rng: Generator) -> _Result:
    indices = torch.arange(len(pos))
    for size in _assign_clusters(_scale_count(pos, 100 * severity), rng).bincount().tolist():
        centre = pos[indices[torch.randint(len(indices), (), generator=rng)]]
        indices = indices[(pos[indices] - centre).norm(dim=1).argsort()[size:]].sort().values
    return _Result(pos[indices], indices)


def _append(pos: Tensor, added: Tensor) -> _Result:
    indices = torch.cat([torch.arange(len(pos)), torch.cdist(added, pos).argmin(1)])
    return _Result(torch.cat([pos, added]), indices)


def _add_global(pos: Tensor, severity: int, rng: Generator) -> _Result:
    directions = torch.randn(count := _scale_count(pos, 10 * severity), 3, generator=rng)
    radii = _draw_uniform(rng, 0, 1, count, 1) ** (1 / 3)
    return _append(pos, radii * torch.nn.functional.normalize(directions, dim=1))


def _add_local(pos: Tensor, severity: int, rng: Generator) -> _Result:
    clusters = _assign_clusters(_scale_count(pos, 100 * severity), rng)
    centres = pos[torch.randint(len(pos), (_MAX_CLUSTER_COUNT,), generator=rng)]
    sigmas = _draw_uniform(rng, 0.075, 0.125, _MAX_CLUSTER_COUNT, 1)
    added = centres[clusters] + sigmas[clusters] * torch.randn(len(clusters), 3, generator=rng)
    return _append(pos, added / added.norm(dim=1, keepdim=True).clamp_min(1))


CORRUPTIONS: dict[str, Callable[[Tensor, int, Generator], _Result]] = {
    "scale": _scale,
    "rotate": _rotate,
    "jitter": _jitter,
    "drop_global": _drop_global,
    "drop_local": _drop_local,
    "add_global": _add_global,
    "add_local": _add_local,
}


def corrupt_batch(batch: Batch, kind: str, severity: int, seeds: list[int]) -> Batch:
    """Corrupt each y-up shape as its seed decides. Added points have no per-point label."""
    device, pos = batch["pos"].device, batch["pos"].cpu()
    centres = pos.mean(1, keepdim=True)
    radii = (pos - centres).norm(dim=2).amax(1).clamp_min(1e-30)[:, None, None]
    results = [
        CORRUPTIONS[kind](cloud, severity, Generator().manual_seed(seed))
        for cloud, seed in zip((pos - centres) / radii, seeds, strict=True)
    ]
    if indices := [result.indices for result in results if result.indices is not None]:
        batch = select_points(batch, torch.stack(indices).to(device))
    changes = {
        "pos": (torch.stack([result.pos for result in results]) * radii + centres).to(device)
    }
    if "normals" in batch and (
        rotations := [r.rotation for r in results if r.rotation is not None]
    ):
        changes["normals"] = batch["normals"] @ torch.stack(rotations).to(device)
    if "heights" in batch:
        changes["heights"] = changes["pos"][..., 1:2] - changes["pos"][..., 1:2].amin(
            1, keepdim=True
        )
    if "x" in batch and torch.equal(batch["x"][..., :3], batch["pos"]):
        changes["x"] = torch.cat([changes["pos"], batch["x"][..., 3:]], 2)
    if batch["y"].shape == batch["pos"].shape[:2]:
        changes["y"] = batch["y"].clone()
        changes["y"][:, pos.shape[1] :] = UNLABELLED
    return batch | changes
