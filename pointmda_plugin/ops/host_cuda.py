"""The host's CUDA extension. Importing this fails where the extension is not built.

Its kernels take contiguous float32 and int32, and launch on the current device whatever the
tensors' own, so every call is guarded.
"""

from typing import Any

import pointnet2_batch_cuda as extension
import torch
from torch import Tensor


def _launch(name: str, *args: Any) -> None:
    with torch.cuda.device_of(args[-1]):
        getattr(extension, f"{name}_wrapper")(*args)


def _allocate_indices(like: Tensor, *shape: int) -> Tensor:
    return like.new_zeros(shape, dtype=torch.int32)


def _allocate_values(like: Tensor, *shape: int) -> Tensor:
    return like.new_zeros(shape, dtype=torch.float32)


def farthest_point_sample(pos: Tensor, m: int) -> Tensor:
    b, n, _ = pos.shape
    out = _allocate_indices(pos, b, m)
    _launch("furthest_point_sampling", b, n, m, pos, pos.new_full((b, n), torch.inf), out)
    return out.long()


def three_nn(support: Tensor, query: Tensor) -> Tensor:
    b, m, _ = query.shape
    out = _allocate_indices(query, b, m, 3)
    _launch("three_nn", b, m, support.shape[1], query, support, torch.empty_like(query), out)
    return out.long()


def ball_query(support: Tensor, query: Tensor, radius: float, k: int) -> Tensor:
    b, m, _ = query.shape
    out = _allocate_indices(query, b, m, k)
    _launch("ball_query", b, support.shape[1], m, radius, k, query, support, out)
    return out.long()


def group(x: Tensor, idx: Tensor) -> Tensor:
    (b, c, n), (_, m, k) = x.shape, idx.shape
    out = x.new_empty(b, c, m, k, dtype=torch.float32)
    _launch("group_points", b, c, n, m, k, x.float(), idx.int(), out)
    return out.to(x.dtype)


def group_backward(grad: Tensor, idx: Tensor, point_count: int) -> Tensor:
    b, c, m, k = grad.shape
    out = _allocate_values(grad, b, c, point_count)
    _launch("group_points_grad", b, c, point_count, m, k, grad.float(), idx.int(), out)
    return out


def interpolate(x: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    (b, c, n), m = x.shape, idx.shape[1]
    out = _allocate_values(x, b, c, m)
    _launch("three_interpolate", b, c, n, m, x.float(), idx.int(), weight, out)
    return out


def interpolate_backward(grad: Tensor, idx: Tensor, weight: Tensor, point_count: int) -> Tensor:
    b, c, m = grad.shape
    out = _allocate_values(grad, b, c, point_count)
    _launch("three_interpolate_grad", b, c, m, point_count, grad, idx.int(), weight, out)
    return out
