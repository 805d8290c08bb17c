"""Generates y-up clouds that are no single object, as negative examples for `unknown`."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

_HORIZONTAL = torch.tensor([1.0, 0, 1])


def _generate_clusters(point_count: int) -> Tensor:
    centres = torch.randn(int(torch.randint(2, 20, ())), 3)
    offsets = torch.randn(point_count, 3) * (0.05 + torch.rand(()) / 3)
    return centres[torch.randint(len(centres), (point_count,))] + offsets


def _generate_ground_positions(point_count: int, is_sweep: bool) -> Tensor:
    """(N,3) at height 0: uniform in a square, or dense near a sensor at the origin."""
    if not is_sweep:
        return (2 * torch.rand(point_count, 3) - 1) * _HORIZONTAL
    directions = normalize(torch.randn(point_count, 3) * _HORIZONTAL)
    return directions * (0.6 * torch.randn(point_count, 1)).exp() / 2


def _generate_scene(shapes: Tensor, is_sweep: bool) -> Tensor:
    """Undulating ground, with some of the (n,N,3) `shapes` on it."""
    count, point_count = int(torch.randint(4, 40, ())), shapes.shape[1]
    objects = shapes[torch.randint(len(shapes), (count,))]
    objects = objects - objects.amin(1, keepdim=True) * (1 - _HORIZONTAL)
    objects *= (0.1 + 0.3 * torch.rand(())) * (0.3 + torch.rand(count, 1, 3))
    objects += _generate_ground_positions(count, is_sweep)[:, None]
    is_ground = torch.rand(point_count, 1) < 0.2 + 0.6 * torch.rand(())
    pos = _generate_ground_positions(point_count, is_sweep).where(
        is_ground, objects.flatten(0, 1)[torch.randint(count * point_count, (point_count,))]
    )
    waves = (pos[:, ::2] @ (2 * torch.randn(2, 8)) + 6 * torch.rand(8)).sin().sum(1, keepdim=True)
    return pos + waves * torch.rand(()) ** 2 / 20 * (1 - _HORIZONTAL)


def generate_non_shapes(shapes: Tensor, count: int) -> Tensor:
    """(count,N,3) blobs, filled boxes and balls, clusters, curves, and scenes of the (n,N,3) `shapes`."""
    size = shapes.shape[1:]
    generators = (
        lambda: torch.randn(size),
        lambda: torch.rand(size),
        lambda: normalize(torch.randn(size)) * torch.rand(size[0], 1) ** (1 / 3),
        lambda: _generate_clusters(size[0]),
        lambda: (torch.randn(size) / 30 + torch.randn(3) / 100).cumsum(0),
        lambda: _generate_scene(shapes, is_sweep=False),
        lambda: _generate_scene(shapes, is_sweep=True),
    )
    clouds = torch.stack([generators[index % len(generators)]() for index in range(count)])
    return clouds * (0.3 * torch.randn(count, 1, 3)).exp()
