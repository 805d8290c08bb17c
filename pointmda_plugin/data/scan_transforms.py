"""Transforms that make complete y-up shapes resemble scans, and one that removes their heading."""

import math
from typing import Annotated, Any

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from .. import ops
from ..preprocessing.inputs import Batch, select_points
from ..validation import validate_arguments
from .augmentation import BatchTransform, Sampler

Probability = Annotated[float, Field(ge=0, le=1)]

_HEADING_COUNT = 90  # candidates in a quarter turn
_ELEVATION_RANGE = (-0.2, 0.9)  # of the viewpoint, in radians
_OCCLUSION_SLOPE = 3.0  # a surface hides itself beyond about 72 degrees from the view direction
_OCCLUDER_COUNT = 16  # candidates for each point: the nearest in the image plane
_MIN_OCCLUSION_DEPTH = 0.02  # relative to the cloud's radius
_CROP_PROBABILITY = 0.35  # of cutting off the far half, instead of removing hidden points
_SPACING_RANK = 4  # of the neighbour whose distance is the spacing; the point itself has rank 1
_NEIGHBOUR_COUNT = 10  # for interpolation, the point itself included; fewer leave clusters
_MAX_CLUTTER_FRACTION = 0.02


def rotate_heading(batch: Batch, angles: Tensor) -> Batch:
    """The positions and normals, rotated about y by (B,1) `angles`."""
    cos, sin, rotated = angles.cos(), angles.sin(), {}
    for key in sorted(batch.keys() & {"pos", "normals"}):
        x, y, z = batch[key].unbind(2)
        rotated[key] = torch.stack([x * cos + z * sin, y, z * cos - x * sin], 2)
    return rotated


def _compute_radii(pos: Tensor) -> Tensor:
    return (pos - pos.mean(1, keepdim=True)).norm(dim=2, keepdim=True).amax(1, keepdim=True)


class AlignHeading(BatchTransform):
    """Rotates by at most 45 degrees, so that the bounding box has the smallest perimeter in plan."""

    def __init__(self, **_: Any) -> None: ...

    def transform(self, batch: Batch, sampler: Sampler) -> Batch:
        steps = torch.arange(_HEADING_COUNT, device=batch["pos"].device) - _HEADING_COUNT // 2
        angles = steps * (math.pi / 2 / _HEADING_COUNT)
        cos, sin = angles.cos(), angles.sin()
        axes = torch.stack([torch.cat([cos, -sin]), torch.cat([sin, cos])])
        projections = batch["pos"][..., ::2] @ axes
        extents = projections.amax(1) - projections.amin(1)
        perimeters = extents[:, :_HEADING_COUNT] + extents[:, _HEADING_COUNT:]
        return rotate_heading(batch, angles[perimeters.argmin(1, keepdim=True)])


class RandomHeading(BatchTransform):
    """With `heading_probability`, rotates by any angle and, half of the time, mirrors."""

    @validate_arguments
    def __init__(self, heading_probability: Probability = 1.0, **_: Any) -> None:
        self.probability = heading_probability

    def transform(self, batch: Batch, sampler: Sampler) -> Batch:
        selection, angle, mirroring = sampler.sample_uniform().unbind(2)
        is_selected = selection < self.probability
        is_mirrored = (is_selected & (mirroring < 0.5))[..., None]
        signs = 1 - is_mirrored * sampler.get_constant([2, 0, 0])
        rotated = rotate_heading(batch, is_selected * angle * math.tau)
        return {key: values * signs for key, values in rotated.items()}


class RandomSubset(BatchTransform):
    """Keeps random points. Each batch takes one of `subset_sizes` as their count."""

    @validate_arguments
    def __init__(
        self, subset_sizes: Annotated[list[PositiveInt], Field(min_length=1)], **_: Any
    ) -> None:
        self.sizes = subset_sizes

    def transform(self, batch: Batch, sampler: Sampler) -> Batch:
        size = self.sizes[torch.randint(len(self.sizes), ())]  # on the CPU: no synchronisation
        return select_points(batch, sampler.sample_per_point(1)[..., 0].argsort(1)[:, :size])


class RandomNoise(BatchTransform):
    """With `noise_probability` each, adds Gaussian noise and moves up to 2% of the points anywhere.

    The noise's standard deviation is uniform from 0 to `max_noise` times the cloud's radius.
    """

    @validate_arguments
    def __init__(
        self, noise_probability: Probability = 0.3, max_noise: NonNegativeFloat = 0.03, **_: Any
    ) -> None:
        self.probability, self.max_noise = noise_probability, max_noise

    def transform(self, batch: Batch, sampler: Sampler) -> Batch:
        pos = batch["pos"]
        strengths = sampler.sample_uniform(2) * (sampler.sample_uniform(2) < self.probability)
        noise, clutter = strengths.split(1, 2)
        pos = pos + sampler.sample_normal() * noise * self.max_noise * _compute_radii(pos)
        lower, upper = pos.aminmax(dim=1, keepdim=True)
        is_moved = sampler.sample_per_point(1) < clutter * _MAX_CLUTTER_FRACTION
        return {"pos": torch.where(is_moved, lower.lerp(upper, sampler.sample_per_point(3)), pos)}


def find_hidden_points(pos: Tensor, directions: Tensor) -> Tensor:
    """(B,N): whether another point lies in front, for a viewer far away along (B,1,3) `directions`."""
    depths = (pos * directions).sum(2, keepdim=True)
    lateral = pos - depths * directions
    distances, indices = ops.nearest(lateral, lateral, _OCCLUDER_COUNT)
    leads = ops.take(depths, indices)[..., 0] - depths
    spacings = ops.nearest(pos, pos, _SPACING_RANK)[0][..., -1].mean(1)[:, None, None]
    min_leads = _OCCLUSION_SLOPE * distances + _MIN_OCCLUSION_DEPTH * _compute_radii(pos)
    return ((distances < spacings) & (leads > min_leads)).any(2)


def _keep_visible_points(batch: Batch, sampler: Sampler) -> Batch:
    pos = batch["pos"]
    azimuth, elevation, kind = sampler.sample_uniform().unbind(2)
    low, high = _ELEVATION_RANGE
    azimuth, elevation = azimuth * math.tau, low + (high - low) * elevation
    directions = torch.stack([azimuth.cos(), elevation.tan(), azimuth.sin()], 2)
    directions = directions * elevation.cos()[..., None]
    depths = (pos * directions).sum(2)
    is_far = depths < depths.median(1, keepdim=True).values
    is_hidden = torch.where(kind < _CROP_PROBABILITY, is_far, find_hidden_points(pos, directions))

    # Each hidden point is replaced by one between a visible point and two of its neighbours.
    slots = torch.arange(pos.shape[1], device=pos.device)
    visible_counts = (~is_hidden).sum(1, keepdim=True)
    order = (is_hidden + sampler.sample_per_point(1)[..., 0]).argsort(1)
    batch = select_points(batch, order.gather(1, slots % visible_counts))
    is_copy, pos, radii = (slots >= visible_counts)[..., None], batch["pos"], _compute_radii(pos)
    neighbours = ops.knn(pos + is_copy * 100 * radii, pos, _NEIGHBOUR_COUNT)
    choices, weights = sampler.sample_per_point(4).split(2, 2)
    corners = neighbours.gather(2, 1 + (choices * (_NEIGHBOUR_COUNT - 1)).long())
    weights = weights.where(weights.sum(2, keepdim=True) < 1, 1 - weights)  # uniform in a triangle
    offsets = (ops.take(pos, corners) - pos[:, :, None]) * weights[..., None]
    pos = pos + is_copy * offsets.sum(2)
    scales = radii / _compute_radii(pos).clamp_min(1e-30)
    return batch | {"pos": (pos - pos.mean(1, keepdim=True)) * scales}


class RandomView(BatchTransform):
    """With `view_probability`, keeps what one viewpoint shows, at the same point count and radius."""

    @validate_arguments
    def __init__(self, view_probability: Probability = 0.25, **_: Any) -> None:
        self.probability = view_probability

    def transform(self, batch: Batch, sampler: Sampler) -> Batch:
        # A batch is in random order, so only its first clouds are candidates, which saves time.
        expected_count = self.probability * len(batch["pos"])
        if not (count := math.ceil(expected_count)):
            return {}
        shape = batch["pos"].shape[:2]
        batch = {key: values for key, values in batch.items() if values.shape[:2] == shape}
        sampler = Sampler(batch["pos"][:count], sampler.rng)
        views = _keep_visible_points({k: v[:count] for k, v in batch.items()}, sampler)
        is_selected = sampler.sample_uniform(1).flatten() < expected_count / count
        for key, values in batch.items():
            mask = is_selected.view(-1, *[1] * (values.dim() - 1))
            views[key] = torch.cat([views[key].where(mask, values[:count]), values[count:]])
        return views
