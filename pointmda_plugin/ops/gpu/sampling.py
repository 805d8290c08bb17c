"""Farthest point sampling in Triton, with one program for each cloud."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .buckets import build_buckets
from .distances import (
    INFINITY_KEY,
    INT32_MAX,
    compute_box_key,
    compute_key,
    find_first_index,
    load_points,
)
from .launch import launch

MAX_REGISTER_POINTS = 8192
_POINTS_PER_WARP = 256
_TILE, _MAX_BUCKETS, _BUCKET_WARPS = 256, 512, 4


def farthest_point_sample(pos: Tensor, m: int) -> Tensor:
    batch_size, point_count, _ = pos.shape
    out = pos.new_zeros(batch_size, m, dtype=torch.int64)
    arguments = ((batch_size,), pos, out, point_count, m)
    if point_count <= MAX_REGISTER_POINTS:
        block = max(256, triton.next_power_of_2(point_count))
        options = {"BLOCK": block, "num_warps": max(1, min(32, block // _POINTS_PER_WARP))}
        launch(_sample_in_registers, *arguments, **options, enable_fp_fusion=False)
        return out
    buckets = build_buckets(pos, _TILE, _MAX_BUCKETS)
    keys = torch.full_like(buckets.original_index, INFINITY_KEY.value)
    options = {"TILE": _TILE, "BUCKETS": triton.next_power_of_2(buckets.bucket_count)}
    options |= {"num_warps": _BUCKET_WARPS, "enable_fp_fusion": False}
    launch(_sample_in_buckets, *arguments, keys, *buckets, **options)
    return out


@triton.jit(do_not_specialize=["point_count", "m"])
def _sample_in_registers(
    pos: tl.tensor, out: tl.tensor, point_count: tl.int32, m: tl.int32, BLOCK: tl.constexpr
) -> None:
    cloud = tl.program_id(0).to(tl.int64)
    pos += cloud * point_count * 3
    index = tl.arange(0, BLOCK)
    x, y, z = load_points(pos, index, index < point_count)
    keys = tl.where(index < point_count, INFINITY_KEY, -1)
    selected = tl.zeros((), tl.int32)
    for step in range(1, m):
        sx, sy, sz = load_points(pos, selected, selected < point_count)
        keys = tl.minimum(keys, compute_key(x - sx, y - sy, z - sz))
        selected = find_first_index(keys, tl.max(keys, 0), index)
        tl.store(out + cloud * m + step, selected.to(tl.int64))


@triton.jit(do_not_specialize=["point_count", "m", "bucket_count"])
def _sample_in_buckets(
    pos: tl.tensor,
    out: tl.tensor,
    point_count: tl.int32,
    m: tl.int32,
    keys: tl.tensor,
    sorted_pos: tl.tensor,
    original_index: tl.tensor,
    lower: tl.tensor,
    upper: tl.tensor,
    bucket_count: tl.int32,
    bucket_size: tl.int32,
    TILE: tl.constexpr,
    BUCKETS: tl.constexpr,
) -> None:
    """A step updates only the buckets whose box is nearer than their own farthest point."""
    cloud = tl.program_id(0).to(tl.int64)
    pos += cloud * point_count * 3
    bucket = tl.arange(0, BUCKETS)
    box_lower = load_points(lower, cloud * bucket_count + bucket, bucket < bucket_count)
    box_upper = load_points(upper, cloud * bucket_count + bucket, bucket < bucket_count)
    farthest_keys = tl.where(bucket < bucket_count, INFINITY_KEY, -1)
    farthest_indices = tl.zeros((BUCKETS,), tl.int32)
    selected = tl.zeros((), tl.int32)
    for step in range(1, m):
        point = load_points(pos, selected, selected < point_count)
        is_affected = compute_box_key(point, box_lower, box_upper) < farthest_keys
        pending = tl.where(is_affected, bucket, INT32_MAX)
        current = tl.min(pending, 0)
        while current < bucket_count:
            pending = tl.where(bucket == current, INT32_MAX, pending)
            max_key, max_index = tl.full((), -1, tl.int32), tl.zeros((), tl.int32)
            for start in range(0, bucket_size, TILE):
                row = (cloud * bucket_count + current) * bucket_size + start + tl.arange(0, TILE)
                x, y, z = load_points(sorted_pos, row, row >= 0)
                index = tl.load(original_index + row)
                new_keys = compute_key(x - point[0], y - point[1], z - point[2])
                tile_keys = tl.minimum(tl.load(keys + row), new_keys)
                tl.store(keys + row, tile_keys)
                key = tl.maximum(tl.max(tile_keys, 0), max_key)
                max_index = tl.where(key == max_key, max_index, INT32_MAX)
                max_index = tl.minimum(max_index, find_first_index(tile_keys, key, index))
                max_key = key
            farthest_keys = tl.where(bucket == current, max_key, farthest_keys)
            farthest_indices = tl.where(bucket == current, max_index, farthest_indices)
            current = tl.min(pending, 0)
        selected = find_first_index(farthest_keys, tl.max(farthest_keys, 0), farthest_indices)
        tl.store(out + cloud * m + step, selected.to(tl.int64))
        tl.debug_barrier()  # the next step loads the keys just stored
