"""Grouping and three-point interpolation on channels-first features, with their gradients."""

import numpy as np
import torch
from torch import Tensor

from .compiler import Array, inline
from .kernel import Kernel
from .simd import item


def check_indices(idx: Tensor, point_count: int) -> None:
    """Raise IndexError unless 0 <= idx < point_count: the kernels do not check bounds."""
    if idx.numel():
        low, high = torch.aminmax(idx)
        if low < 0 or high >= point_count:
            raise IndexError(f"idx range [{low}, {high}] is out of bounds for {point_count} points")


def group(x: Tensor, idx: Tensor) -> Tensor:
    clouds, channels, point_count = x.shape
    check_indices(idx, point_count)
    out = x.new_empty(clouds, channels, *idx.shape[1:])
    _gather(clouds * channels, x, idx.flatten(1), out.flatten(2))
    return out


def group_backward(grad: Tensor, idx: Tensor, point_count: int) -> Tensor:
    clouds, channels = grad.shape[:2]
    out = grad.new_zeros(clouds, channels, point_count, dtype=torch.float32)
    _scatter(clouds * channels, grad.flatten(2), idx.flatten(1), out)
    return out


def interpolate(x: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    clouds, channels, point_count = x.shape
    check_indices(idx, point_count)
    out = x.new_empty(clouds, channels, idx.shape[1], dtype=torch.float32)
    _gather_weighted(clouds * channels, x, idx, weight, out)
    return out


def interpolate_backward(grad: Tensor, idx: Tensor, weight: Tensor, point_count: int) -> Tensor:
    clouds, channels, _ = grad.shape
    out = grad.new_zeros(clouds, channels, point_count)
    _scatter_weighted(clouds * channels, grad, idx, weight, out)
    return out


@inline
def _get_task_rows(task: int, source: Array, out: Array) -> tuple[int, Array, Array]:
    """A task is one channel of one cloud."""
    cloud, channel = divmod(task, source.shape[1])
    return cloud, source[cloud, channel], out[cloud, channel]


@Kernel
def _gather(task: int, x: Array, idx: Array, out: Array) -> None:
    cloud, x, out = _get_task_rows(task, x, out)
    for i in range(len(out)):
        out[i] = x[np.uint64(item(idx, (cloud, i)))]


@Kernel
def _scatter(task: int, grad: Array, idx: Array, out: Array) -> None:
    cloud, grad, out = _get_task_rows(task, grad, out)
    for i in range(len(grad)):
        out[np.uint64(item(idx, (cloud, i)))] += item(grad, (i,))


@Kernel
def _gather_weighted(task: int, x: Array, idx: Array, weight: Array, out: Array) -> None:
    cloud, x, out = _get_task_rows(task, x, out)
    for i in range(len(out)):
        total = np.float32(0)
        for j in range(3):
            total += item(weight, (cloud, i, j)) * item(x, (item(idx, (cloud, i, j)),))
        out[i] = total


@Kernel
def _scatter_weighted(task: int, grad: Array, idx: Array, weight: Array, out: Array) -> None:
    cloud, grad, out = _get_task_rows(task, grad, out)
    for i in range(len(grad)):
        for j in range(3):
            out[np.uint64(item(idx, (cloud, i, j)))] += item(weight, (cloud, i, j)) * grad[i]
