"""Batched implementations of the host's transforms, with the same distributions.

Each reads its settings from the host's transform, so YAML names and defaults stay the host's.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from openpoints import transforms as host
from torch import Generator, Tensor
from torch.utils.data import default_collate

from ..preprocessing.inputs import Batch


@cache
def _get_device_constant(values: tuple[float, ...], device: torch.device) -> Tensor:
    """Cached, since copying a constant to a GPU synchronises with it."""
    return torch.tensor(values, dtype=torch.float32, device=device)


class Sampler:
    """Random numbers and constants that broadcast over a (B,N,3) batch."""

    def __init__(self, pos: Tensor, rng: Generator | None) -> None:
        self.pos, self.rng = pos, rng

    def get_constant(self, values: Any) -> Tensor:
        flat = tuple(torch.as_tensor(values).flatten().tolist())
        return _get_device_constant(flat, self.pos.device)

    def sample_uniform(self, axis_count: int = 3) -> Tensor:
        return torch.rand(len(self.pos), 1, axis_count, generator=self.rng, device=self.pos.device)

    def sample_per_point(self, channel_count: int) -> Tensor:
        shape = (*self.pos.shape[:2], channel_count)
        return torch.rand(shape, generator=self.rng, device=self.pos.device)

    def sample_normal(self) -> Tensor:
        return torch.randn(self.pos.shape, generator=self.rng, device=self.pos.device)

    def sample_symmetric(self, bound: Any) -> Tensor:
        return (2 * self.sample_uniform() - 1) * self.get_constant(bound)

    def sample_scale(self, t: Any, flip_probability: Any) -> Tensor:
        span = float(t.scale_max - t.scale_min)
        scale = self.sample_uniform(3 if t.anisotropic else 1) * span + float(t.scale_min)
        is_flipped = self.sample_uniform() < self.get_constant(flip_probability)
        return torch.where(self.get_constant(t.scale_xyz) > 0, scale.where(~is_flipped, -scale), 1)

    def sample_noise(self, t: Any) -> Tensor:
        return (self.sample_normal() * t.noise_std).clamp(-t.noise_clip, t.noise_clip)


class BatchTransform(ABC):
    """The base of our own transforms, which are written for batches."""

    @abstractmethod
    def transform(self, batch: Batch, sampler: Sampler) -> Batch:
        """The entries that change."""

    def __call__(self, sample: dict[str, Any]) -> dict[str, Any]:
        """Transform one sample, as the host's data sets require."""
        batch = {key: torch.as_tensor(values)[None] for key, values in sample.items()}
        changes = self.transform(batch, Sampler(batch["pos"], None))
        return sample | {key: values[0] for key, values in changes.items()}


# The host's transform, a batch and its sampler give the entries that change.
_Implementation = Callable[[Any, Batch, Sampler], Batch]


def _rotate(t: Any, batch: Batch, sampler: Sampler) -> Batch:
    """One rotation about each axis, composed in a random order."""
    angle = sampler.sample_symmetric(t.angle)[:, 0, :, None, None]
    eye = torch.eye(3, device=angle.device)
    cross = torch.linalg.cross(eye[None], eye[:, None])  # for each axis, v -> axis x v
    rotations = eye + angle.sin() * cross + (1 - angle.cos()) * (cross @ cross)
    order = sampler.sample_uniform()[:, 0].argsort(1)
    first, second, third = rotations.take_along_dim(order[..., None, None], 1).unbind(1)
    matrix = (first @ second @ third).mT
    return {key: batch[key] @ matrix for key in ("pos", "normals") if key in batch}


def _center_and_normalize(t: Any, batch: Batch, _: Sampler) -> Batch:
    pos = batch["pos"]
    heights = pos if t.append_xyz else pos[..., t.gravity_dim, None]
    if t.centering:
        pos = pos - pos.mean(1, keepdim=True)
    if t.normalize:
        pos = pos / pos.norm(dim=2, keepdim=True).amax(1, keepdim=True).clamp_min(1e-30)
    return {"pos": pos, "heights": heights - heights.amin((1, 2), keepdim=True)}


def _align(t: Any, batch: Batch, _: Sampler) -> Batch:
    pos = batch["pos"] - batch["pos"].mean(1, keepdim=True)
    pos[..., t.gravity_dim] -= pos[..., t.gravity_dim].amin(1, keepdim=True)
    return {"pos": pos}


_BATCHED_TRANSFORMS: dict[type, _Implementation] = {
    host.PointsToTensor: lambda *_: {},
    host.PointCloudToTensor: lambda *_: {},
    host.PointCloudRotation: _rotate,
    host.PointCloudCenterAndNormalize: _center_and_normalize,
    host.PointCloudXYZAlign: _align,
    host.PointCloudScaling: lambda t, b, s: {"pos": b["pos"] * s.sample_scale(t, t.mirror)},
    host.PointCloudJitter: lambda t, b, s: {"pos": b["pos"] + s.sample_noise(t)},
    host.PointCloudTranslation: lambda t, b, s: {
        "pos": b["pos"] + s.sample_uniform() * s.get_constant(t.shift)
    },
    host.PointCloudScaleAndTranslate: lambda t, b, s: {
        "pos": b["pos"] * s.sample_scale(t, t.mirror) + s.sample_symmetric(t.shift)
    },
    host.PointCloudScaleAndJitter: lambda t, b, s: {
        "pos": b["pos"] * s.sample_scale(t, t.mirror / 2) + s.sample_noise(t)
    },
}


def list_transform_steps(transform: Any) -> Sequence[Any]:
    if transform is None:
        return []
    return transform.transforms if type(transform) is host.Compose else [transform]


def _find_implementation(step: Any) -> _Implementation | None:
    is_ours = isinstance(step, BatchTransform)
    return type(step).transform if is_ours else _BATCHED_TRANSFORMS.get(type(step))


def has_batched_implementation(transform: Any) -> bool:
    return all(map(_find_implementation, list_transform_steps(transform)))


def transform_batch(transform: Any, batch: Batch, rng: Generator | None = None) -> Batch:
    """Apply a host transform, or a `Compose` of them, to every cloud of a batch independently."""
    if not has_batched_implementation(transform):
        arrays = {key: values.cpu().numpy().copy() for key, values in batch.items()}
        samples = ({k: v[i] for k, v in arrays.items()} for i in range(len(batch["pos"])))
        collated = default_collate([transform(sample) for sample in samples])
        return {key: values.to(batch["pos"].device) for key, values in collated.items()}
    for step in list_transform_steps(transform):
        implementation: Any = _find_implementation(step)
        batch = batch | implementation(step, batch, Sampler(batch["pos"], rng))
    return batch
