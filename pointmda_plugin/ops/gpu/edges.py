"""The fused first layer of a stage in Triton: DA stays in registers and feeds the tensor cores."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..reference import Encoding
from .launch import launch

# Centres and channels of one program, its warps, and its pipeline stages.
_FORWARD_TILE = (16, 64, 4, 1)
_BACKWARD_TILE = (16, 64, 4, 1)


def _plan_launch(
    features: Tensor, pos: Tensor, idx: Tensor, encoding: Encoding, tile: tuple[int, ...]
) -> tuple[Any, ...]:
    """The grid, the run-time sizes and the compile-time options."""
    (batch_size, centre_count, k), channel_count = idx.shape, features.shape[-1]
    row_count, (block_r, block_c, warp_count, stage_count) = batch_size * centre_count, tile
    grid = (triton.cdiv(row_count, block_r), triton.cdiv(channel_count, block_c))
    sizes = (row_count, centre_count, pos.shape[1], k, channel_count, encoding.scale / 2)
    options = {"LEVELS": encoding.levels, "FEATURES": encoding.channels}
    options |= {"BLOCK_R": block_r, "BLOCK_C": block_c}
    options |= {"BLOCK_F": max(16, triton.next_power_of_2(encoding.channels))}
    return grid, sizes, options | {"num_warps": warp_count, "num_stages": stage_count}


def edges(
    x: Tensor,
    pos: Tensor,
    origin: Tensor,
    idx: Tensor,
    weight: Tensor,
    encoding: Encoding,
    pool: bool,
) -> tuple[Tensor, Tensor]:
    (batch_size, centre_count, k), channel_count = idx.shape, x.shape[2]
    out = x.new_empty(batch_size, centre_count, 1 if pool else k, channel_count)
    argmax = x.new_empty(batch_size, centre_count * pool, channel_count, dtype=torch.uint8)
    grid, sizes, options = _plan_launch(x, pos, idx, encoding, _FORWARD_TILE)
    tensors = (x, weight, out, argmax, pos, origin, idx)
    launch(_compute_edges, grid, *tensors, *sizes, POOL=pool, **options)
    return out, argmax


def edges_backward(
    grad: Tensor, argmax: Tensor, pos: Tensor, origin: Tensor, idx: Tensor, encoding: Encoding
) -> tuple[Tensor, Tensor]:
    channel_count, pool = grad.shape[3], argmax.numel() > 0
    grid, sizes, options = _plan_launch(grad, pos, idx, encoding, _BACKWARD_TILE)
    grad_x = pos.new_zeros(*pos.shape[:2], channel_count)
    partial_sums = pos.new_empty(grid[0], channel_count, encoding.channels)
    tensors = (grad, grad_x, partial_sums, argmax, pos, origin, idx)
    launch(_compute_edge_gradients, grid, *tensors, *sizes, POOL=pool, **options)
    return grad_x.to(grad.dtype), partial_sums.sum(0)


@triton.jit
def _compute_sine(turns: tl.tensor) -> tl.tensor:
    """sin(2 pi turns) for turns in [-0.5, 0.75], within 3e-7, by its Taylor series on [-0.25, 0.25]."""
    t = tl.maximum(tl.minimum(turns, 0.5 - turns), -0.5 - turns)
    s = t * t
    return t * (
        6.2831853
        + s * (-41.341702 + s * (81.605249 + s * (-76.70586 + s * (42.058694 - s * 14.85))))
    )


@triton.jit
def _load_coordinates(
    pos: tl.tensor, row: tl.tensor, mask: tl.tensor, LEVELS: tl.constexpr, BLOCK_F: tl.constexpr
) -> tl.tensor:
    """For a column of points and each DA channel, the coordinate that the channel encodes."""
    f = tl.arange(0, BLOCK_F)[None, :]
    axis = tl.where(f < 6 * LEVELS, f // (2 * LEVELS + (LEVELS == 0)), (f - 6 * LEVELS) % 3)
    return tl.load(pos + row * 3 + axis, mask, 0.0)


@triton.jit
def _encode_coordinates(
    p: tl.tensor,
    turns_per_unit: tl.float32,
    LEVELS: tl.constexpr,
    FEATURES: tl.constexpr,
    BLOCK_F: tl.constexpr,
) -> tl.tensor:
    """DA of offsets from `_load_coordinates`. Channels after the bands hold the offsets themselves."""
    f = tl.arange(0, BLOCK_F)[None, :]
    band = f % (2 * LEVELS + (LEVELS == 0)) // 2
    turns = p * (turns_per_unit * (1 << band).to(tl.float32))
    # Whole turns are subtracted exactly, and a cosine is a sine a quarter turn later.
    turns = turns - tl.floor(turns + 0.5) + (f % 2) * 0.25
    # Unused channels are zeroed: an offset could overflow float16, and inf * 0 is NaN.
    return tl.where(f < 6 * LEVELS, _compute_sine(turns), tl.where(f < FEATURES, p, 0.0))


@triton.jit
def _get_tile(
    row_count: tl.int32,
    centre_count: tl.int32,
    point_count: tl.int32,
    BLOCK_R: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """This program's centres as a column, their mask, their clouds' first rows, and its channels."""
    row = tl.program_id(0) * BLOCK_R + tl.arange(0, BLOCK_R)[:, None]
    c = tl.program_id(1) * BLOCK_C + tl.arange(0, BLOCK_C)[None, :]
    return row.to(tl.int64), row < row_count, (row // centre_count).to(tl.int64) * point_count, c


@triton.jit(do_not_specialize=["row_count", "centre_count", "point_count", "k"])
def _compute_edges(
    x: tl.tensor,
    weight: tl.tensor,
    out: tl.tensor,
    argmax: tl.tensor,
    pos: tl.tensor,
    origin: tl.tensor,
    idx: tl.tensor,
    row_count: tl.int32,
    centre_count: tl.int32,
    point_count: tl.int32,
    k: tl.int32,
    channel_count: tl.int32,
    turns_per_unit: tl.float32,
    POOL: tl.constexpr,
    LEVELS: tl.constexpr,
    FEATURES: tl.constexpr,
    BLOCK_R: tl.constexpr,
    BLOCK_C: tl.constexpr,
    BLOCK_F: tl.constexpr,
) -> None:
    row, row_mask, first, c = _get_tile(row_count, centre_count, point_count, BLOCK_R, BLOCK_C)
    mask, f = row_mask & (c < channel_count), tl.arange(0, BLOCK_F)[:, None]
    dtype = x.dtype.element_ty
    w = tl.load(weight + c * FEATURES + f, (c < channel_count) & (f < FEATURES), 0.0).to(dtype)
    centre = _load_coordinates(origin, row, row_mask, LEVELS, BLOCK_F)
    best = tl.full((BLOCK_R, BLOCK_C), float("-inf"), tl.float32)
    best_j = tl.zeros((BLOCK_R, BLOCK_C), tl.int32)
    for j in range(k):
        neighbor = first + tl.load(idx + row * k + j, row_mask, 0)
        e = tl.load(x + neighbor * channel_count + c, mask, 0.0).to(tl.float32)
        offsets = _load_coordinates(pos, neighbor, row_mask, LEVELS, BLOCK_F) - centre
        detail = _encode_coordinates(offsets, turns_per_unit, LEVELS, FEATURES, BLOCK_F)
        e += tl.dot(detail.to(dtype), w, input_precision="tf32x3")
        if POOL:
            is_max = (e > best) | (e != e)  # noqa: PLR0124  # NaN is the max, as in torch
            best, best_j = tl.where(is_max, e, best), tl.where(is_max, j, best_j)
        else:
            tl.store(out + (row * k + j) * channel_count + c, e.to(dtype), mask)
    if POOL:
        tl.store(out + row * channel_count + c, best.to(dtype), mask)
        tl.store(argmax + row * channel_count + c, best_j.to(tl.uint8), mask)


@triton.jit(do_not_specialize=["row_count", "centre_count", "point_count", "k"])
def _compute_edge_gradients(
    grad: tl.tensor,
    grad_x: tl.tensor,
    partial_sums: tl.tensor,
    argmax: tl.tensor,
    pos: tl.tensor,
    origin: tl.tensor,
    idx: tl.tensor,
    row_count: tl.int32,
    centre_count: tl.int32,
    point_count: tl.int32,
    k: tl.int32,
    channel_count: tl.int32,
    turns_per_unit: tl.float32,
    POOL: tl.constexpr,
    LEVELS: tl.constexpr,
    FEATURES: tl.constexpr,
    BLOCK_R: tl.constexpr,
    BLOCK_C: tl.constexpr,
    BLOCK_F: tl.constexpr,
) -> None:
    row, row_mask, first, c = _get_tile(row_count, centre_count, point_count, BLOCK_R, BLOCK_C)
    mask, centre = (
        row_mask & (c < channel_count),
        _load_coordinates(origin, row, row_mask, LEVELS, BLOCK_F),
    )
    if POOL:
        pooled = tl.load(grad + row * channel_count + c, mask, 0.0)
        best_j = tl.load(argmax + row * channel_count + c, mask, 0).to(tl.int32)
        source = first + tl.load(idx + row * k + best_j, mask, 0)
        tl.atomic_add(
            grad_x + source * channel_count + c, pooled.to(tl.float32), mask, sem="relaxed"
        )
    total = tl.zeros((BLOCK_C, BLOCK_F), tl.float32)
    for j in range(k):
        neighbor = first + tl.load(idx + row * k + j, row_mask, 0)
        if POOL:
            g = tl.where(best_j == j, pooled, tl.zeros_like(pooled))
        else:
            g = tl.load(grad + (row * k + j) * channel_count + c, mask, 0.0)
            tl.atomic_add(
                grad_x + neighbor * channel_count + c, g.to(tl.float32), mask, sem="relaxed"
            )
        offsets = _load_coordinates(pos, neighbor, row_mask, LEVELS, BLOCK_F) - centre
        detail = _encode_coordinates(offsets, turns_per_unit, LEVELS, FEATURES, BLOCK_F)
        total += tl.dot(tl.trans(g), detail.to(g.dtype), input_precision="tf32x3")
    f, channel = tl.arange(0, BLOCK_F)[None, :], tl.trans(c)
    offset = (tl.program_id(0).to(tl.int64) * channel_count + channel) * FEATURES + f
    tl.store(partial_sums + offset, total, (channel < channel_count) & (f < FEATURES))
