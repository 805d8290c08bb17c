"""A spatial index for large clouds: runs of points in Morton order, each with its bounding box."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..reference import take
from .distances import load_points
from .launch import launch

_BLOCK = 256
_AXIS_BITS = tl.constexpr(20)


class Buckets(NamedTuple):
    """The last bucket is padded with copies of the last point."""

    pos: Tensor  # (B, count * size, 3)
    original_index: Tensor  # (B, count * size) int32
    lower: Tensor  # (B, count, 3)
    upper: Tensor  # (B, count, 3)
    bucket_count: int
    bucket_size: int


def build_buckets(pos: Tensor, tile: int, max_count: int) -> Buckets:
    """Split each cloud into at most `max_count` buckets whose size is a multiple of `tile`."""
    batch_size, point_count, _ = pos.shape
    size = tile * triton.cdiv(point_count, tile * max_count)
    count = triton.cdiv(point_count, size)
    shifted = pos - pos.amin(1, keepdim=True)
    normalized = shifted / shifted.amax((1, 2), keepdim=True).clamp_min(1e-30)
    codes = pos.new_empty(batch_size, point_count, dtype=torch.int64)
    grid = (triton.cdiv(codes.numel(), _BLOCK),)
    launch(_compute_morton_codes, grid, normalized, codes, codes.numel(), BLOCK=_BLOCK)
    order = codes.argsort(1)
    order = torch.cat([order, order[:, -1:].expand(-1, count * size - point_count)], 1)
    ordered = take(pos, order)
    lower, upper = ordered.view(batch_size, count, size, 3).aminmax(dim=2)
    return Buckets(ordered, order.int(), lower, upper, count, size)


@triton.jit
def _spread_bits(coordinate: tl.tensor) -> tl.tensor:
    """Quantize a coordinate in [0, 1], and move bit i of the result to bit 3 i."""
    cell = (coordinate * (2**_AXIS_BITS - 1)).to(tl.int64)
    bits = tl.zeros_like(cell)
    for i in tl.static_range(_AXIS_BITS):
        bits |= ((cell >> i) & 1) << (3 * i)
    return bits


@triton.jit(do_not_specialize=["point_count"])
def _compute_morton_codes(
    pos: tl.tensor, codes: tl.tensor, point_count: tl.int32, BLOCK: tl.constexpr
) -> None:
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    x, y, z = load_points(pos, index, index < point_count)
    code = _spread_bits(x) | (_spread_bits(y) << 1) | (_spread_bits(z) << 2)
    tl.store(codes + index, code, index < point_count)
