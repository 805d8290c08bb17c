"""Gathers on channels-first features in Triton, and the scatters that are their gradients."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .launch import launch

_BLOCK, _CHANNELS = 256, 8  # columns and channels of one program


def _transfer(
    points: Tensor, columns: Tensor, idx: Tensor, weight: Tensor | None, scatter: bool
) -> None:
    batch_size, channel_count, point_count = points.shape
    column_count = columns.shape[2:].numel()
    if not columns.numel():
        return
    blocks = triton.cdiv(column_count, _BLOCK) * triton.cdiv(channel_count, _CHANNELS)
    arguments = (points, columns, idx, weight, channel_count, point_count, column_count)
    options = {"TERMS": 1 if weight is None else 3, "BLOCK": _BLOCK, "CHANNELS": _CHANNELS}
    launch(_transfer_columns, (batch_size * blocks,), *arguments, SCATTER=scatter, **options)


def group(x: Tensor, idx: Tensor) -> Tensor:
    out = x.new_empty(*x.shape[:2], *idx.shape[1:])
    _transfer(x, out, idx, None, scatter=False)
    return out


def interpolate(x: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    out = x.new_empty(*x.shape[:2], idx.shape[1], dtype=torch.float32)
    _transfer(x, out, idx, weight, scatter=False)
    return out


def interpolate_backward(
    grad: Tensor, idx: Tensor, weight: Tensor | None, point_count: int
) -> Tensor:
    out = grad.new_zeros(*grad.shape[:2], point_count, dtype=torch.float32)
    _transfer(out, grad, idx, weight, scatter=True)
    return out


def group_backward(grad: Tensor, idx: Tensor, point_count: int) -> Tensor:
    return interpolate_backward(grad, idx, None, point_count)


@triton.jit(do_not_specialize=["channel_count", "point_count"])
def _transfer_columns(
    points: tl.tensor,
    columns: tl.tensor,
    idx: tl.tensor,
    weight: tl.tensor,
    channel_count: tl.int32,
    point_count: tl.int32,
    column_count: tl.int32,
    SCATTER: tl.constexpr,
    TERMS: tl.constexpr,
    BLOCK: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    """Each column is a weighted sum of TERMS points. An index outside the cloud gathers NaN."""
    column_blocks, channel_blocks = tl.cdiv(column_count, BLOCK), tl.cdiv(channel_count, CHANNELS)
    column = tl.program_id(0) % column_blocks * BLOCK + tl.arange(0, BLOCK)[None, :]
    block = tl.program_id(0) // column_blocks
    cloud = (block // channel_blocks).to(tl.int64)
    channel = block % channel_blocks * CHANNELS + tl.arange(0, CHANNELS)[:, None]
    row, mask = cloud * channel_count + channel, (column < column_count) & (channel < channel_count)
    if SCATTER:
        values = tl.load(columns + row * column_count + column, mask, 0.0).to(tl.float32)
    else:
        values = tl.zeros((CHANNELS, BLOCK), tl.float32)
    for term in tl.static_range(TERMS):
        entry = (cloud * column_count + column) * TERMS + term
        index = tl.load(idx + entry, column < column_count, 0)
        factor = 1.0 if TERMS == 1 else tl.load(weight + entry, column < column_count, 0.0)
        address = points + row * point_count + index
        is_valid = mask & (index >= 0) & (index < point_count)
        if SCATTER:
            tl.atomic_add(address, values * factor, is_valid, sem="relaxed")
        else:
            values += tl.load(address, is_valid, float("nan")).to(tl.float32) * factor
    if not SCATTER:
        tl.store(columns + row * column_count + column, values, mask)
