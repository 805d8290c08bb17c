"""Differentiable gathers on the host's channels-first features."""

from typing import Any

import torch
from torch import Tensor

from . import reference
from .dispatch import get_kernel, has_kernel, is_eager


def _check_shapes(x: Tensor, idx: Tensor) -> None:
    if x.dim() != 3 or idx.dim() != 3 or x.shape[0] != idx.shape[0] or idx.is_floating_point():
        raise ValueError(
            "expected (B, C, N) features and (B, M, K) integer indices, "
            f"got {tuple(x.shape)} and {tuple(idx.shape)} of {idx.dtype}"
        )


def group(x: Tensor, idx: Tensor) -> Tensor:
    """Gather `x` (B,C,N) at `idx` (B,M,K) into (B,C,M,K). Raises ValueError for wrong shapes."""
    _check_shapes(x, idx)
    if has_kernel("group", x):
        return (_call_group if _is_direct(x) else _group)(x.contiguous(), idx.contiguous())
    return reference.group(x, idx)


def interpolate(x: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    """Sum three points of `x` (B,C,N) for each row of `idx` and `weight` (B,M,3), into (B,C,M).

    Raises ValueError for wrong shapes.
    """
    _check_shapes(x, idx)
    if idx.shape[2] != 3 or weight.shape != idx.shape:
        shapes = f"{tuple(idx.shape)} and {tuple(weight.shape)}"
        raise ValueError(f"expected (B, M, 3) indices and weights, got {shapes}")
    if has_kernel("interpolate", x) and not weight.requires_grad:
        function = _call_interpolate if _is_direct(x) else _interpolate
        return function(x.contiguous(), idx.contiguous(), weight.float().contiguous())
    return reference.interpolate(x, idx, weight)


def scatter(grad: Tensor, idx: Tensor, weight: Tensor | None, point_count: int) -> Tensor:
    """The gradient of x in `group`, or with `weight` in `interpolate`."""
    if has_kernel("group", grad):
        weight = None if weight is None else weight.float().contiguous()
        return (_call_scatter if _is_direct(grad) else _scatter)(
            grad, idx.contiguous(), weight, point_count
        )
    if weight is None:
        return reference.group_backward(grad, idx, point_count)
    return reference.interpolate_backward(grad, idx, weight, point_count)


def _is_direct(x: Tensor) -> bool:
    return not (x.requires_grad and torch.is_grad_enabled()) and is_eager(x)


def _call_group(x: Tensor, idx: Tensor) -> Tensor:
    return get_kernel("group", x)(x, idx)


def _call_interpolate(x: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    return get_kernel("interpolate", x)(x, idx, weight)


def _call_scatter(grad: Tensor, idx: Tensor, weight: Tensor | None, point_count: int) -> Tensor:
    if weight is None:
        return get_kernel("group", grad, "group_backward")(grad.contiguous(), idx, point_count)
    return get_kernel("interpolate", grad, "interpolate_backward")(
        grad.contiguous(), idx, weight, point_count
    )


def _allocate_float32(like: Tensor, point_count: int) -> Tensor:
    return like.new_empty(*like.shape[:2], point_count, dtype=torch.float32)


def _save_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.point_count, ctx.dtype = inputs[0].shape[2], inputs[0].dtype
    ctx.save_for_backward(*inputs[1:])


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    idx, *weight = saved = ctx.saved_tensors
    grad_x = _scatter(grad, idx, weight[0] if weight else None, ctx.point_count)
    return grad_x.to(ctx.dtype), *[None] * len(saved)


_group = torch.library.custom_op("pointmda::group", _call_group, mutates_args=())
_interpolate = torch.library.custom_op("pointmda::interpolate", _call_interpolate, mutates_args=())
_scatter = torch.library.custom_op("pointmda::scatter", _call_scatter, mutates_args=())
_group.register_fake(lambda x, idx: x.new_empty(*x.shape[:2], *idx.shape[1:]))
_interpolate.register_fake(lambda x, idx, weight: _allocate_float32(x, idx.shape[1]))
_scatter.register_fake(lambda grad, idx, weight, point_count: _allocate_float32(grad, point_count))
_group.register_autograd(_backward, setup_context=_save_context)
_interpolate.register_autograd(_backward, setup_context=_save_context)
