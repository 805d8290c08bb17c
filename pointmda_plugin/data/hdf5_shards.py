"""The HDF5 layout that ModelNet40 and ScanObjectNN share."""

import copy
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch

from .. import ops
from ..errors import UserError
from ..geometry.arrays import Array


def read_shard(path: Path, class_count: int) -> tuple[Array, Array]:
    """`data` as (n,N,3) float32, and `label` as (n,) int64."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            points, labels = file["data"][:].astype(np.float32), file["label"][:].astype(np.int64)
        if points.shape[2:] != (3,) or not points.size or labels.size != len(points):
            raise ValueError(f"data has shape {points.shape} and label {labels.shape}")
        if not np.isfinite(points).all():
            raise ValueError("some coordinates are not finite")
        if labels.min() < 0 or labels.max() >= class_count:
            raise ValueError(f"labels must run from 0 to {class_count - 1}")
    except (OSError, KeyError, ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged: {error}.") from error
    return points, labels.ravel()


def downsample_shapes(points: Array, point_count: int) -> Array:
    """(n,N,3) to at most `point_count` points of each shape, by farthest point sampling."""
    pos = torch.from_numpy(points)
    return ops.take(pos, ops.farthest_point_sample(pos, min(point_count, pos.shape[1]))).numpy()


def copy_sample(dataset: Any, attributes: tuple[str, str], index: int) -> Any:
    """A data set of one sample, for the host's `__getitem__`, which modifies its data in place."""
    single = copy.copy(dataset)
    for name in attributes:
        setattr(single, name, getattr(dataset, name)[[index]])
    return single
