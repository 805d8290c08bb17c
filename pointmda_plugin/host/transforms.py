"""Patches the host's transforms that raise or return NaN."""

import collections.abc
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from openpoints.transforms import DataTransforms, point_transformer_gpu

Sample = dict[str, Any]


def _convert_like(pos: Any, values: Any) -> Any:
    return pos.new_tensor(values) if isinstance(pos, torch.Tensor) else values.astype(pos.dtype)


class RandomShift:
    """Translates a cloud by up to ±`shift` along each axis."""

    def __init__(self, shift: Sequence[float] = (0.2, 0.2, 0), **_: Any) -> None:
        self.shift = np.broadcast_to(shift, 3)

    def __call__(self, data: Sample) -> Sample:
        data["pos"] = data["pos"] + _convert_like(
            data["pos"], np.random.uniform(-self.shift, self.shift)
        )
        return data


class RandomScaleAndTranslate(RandomShift):
    """Scales the axes marked in `scale_xyz`, then shifts."""

    def __init__(
        self,
        scale: Sequence[float] = (0.9, 1.1),
        shift: Sequence[float] = (0.2, 0.2, 0),
        scale_xyz: Sequence[int] = (1, 1, 1),
        scale_anisotropic: bool = False,
        **_: Any,
    ) -> None:
        super().__init__(shift)
        self.scale, self.scale_xyz, self.anisotropic = scale, scale_xyz, scale_anisotropic

    def __call__(self, data: Sample) -> Sample:
        factor = np.random.uniform(self.scale[0], self.scale[1], 3 if self.anisotropic else 1)
        data["pos"] = data["pos"] * _convert_like(data["pos"], np.where(self.scale_xyz, factor, 1))
        return super().__call__(data)


def _stretch_contrast(self: Any, data: Sample) -> Sample:
    """ChromaticAutoContrast, whose own version divides by 0 where a channel is constant."""
    if np.random.rand() < self.p:
        colours = data["x"][:, :3]
        span = np.ptp(colours, axis=0)
        stretched = np.divide(
            255 * (colours - colours.min(0)), span, colours.copy(), where=span > 0
        )
        blend_factor = np.random.rand() if self.blend_factor is None else self.blend_factor
        colours += blend_factor * (stretched - colours)
    return data


def patch_transforms() -> None:
    DataTransforms.get("ChromaticAutoContrast").__call__ = _stretch_contrast
    # PointCloudRotation looks for `Iterable` in `collections`, where it was until Python 3.10.
    point_transformer_gpu.collections = collections.abc
    for transform in (RandomShift, RandomScaleAndTranslate):
        DataTransforms.register_module(module=transform, force=True)

    original_call = point_transformer_gpu.PointCloudCenterAndNormalize.__call__

    def normalize_without_nan(self: Any, data: Any) -> Any:
        if not hasattr(data, "keys"):
            return original_call(self, data)
        is_finite = data["pos"].isfinite().all()
        data = original_call(self, data)
        if is_finite:  # coincident points divide 0 by 0
            data["pos"] = data["pos"].nan_to_num(0.0)
        return data

    point_transformer_gpu.PointCloudCenterAndNormalize.__call__ = normalize_without_nan
