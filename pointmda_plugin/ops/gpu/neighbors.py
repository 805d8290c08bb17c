"""Exact kNN and ball query in Triton, with one warp for each query and no distance matrix."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .. import reference
from .buckets import build_buckets
from .distances import INT32_MAX, compute_box_key, compute_key, find_first_index, load_points
from .launch import launch

MAX_SCANNED_POINTS = 16384  # above this, building buckets costs less than it saves
_MAX_SLOTS = 1024  # results of one query that a warp holds in registers
_TILE, _MAX_BUCKETS = 128, 512


def _search(kernel: object, support: Tensor, query: Tensor, k: int, *args: object) -> Tensor:
    batch_size, query_count, _ = query.shape
    out = query.new_empty(batch_size, query_count, k, dtype=torch.int64)
    sizes = (support.shape[1], query_count, k)
    options = {"TILE": _TILE, "SLOTS": max(32, triton.next_power_of_2(k))}
    options |= {"num_warps": 1, "enable_fp_fusion": False}
    if kernel is _find_nearest_in_buckets:
        options["BUCKETS"] = _MAX_BUCKETS
    launch(kernel, (batch_size * query_count,), query, out, *sizes, *args, **options)
    return out


def knn(support: Tensor, query: Tensor, k: int) -> Tensor:
    if k > _MAX_SLOTS:
        return reference.knn(support, query, k)
    if support.shape[1] <= MAX_SCANNED_POINTS:
        return _search(_find_nearest, support, query, k, support)
    buckets = build_buckets(support, _TILE, _MAX_BUCKETS)
    return _search(_find_nearest_in_buckets, support, query, k, *buckets)


def ball_query(support: Tensor, query: Tensor, radius: float, k: int) -> Tensor:
    if k > _MAX_SLOTS:
        return reference.ball_query(support, query, radius, k)
    return _search(
        _find_in_ball, support, query, k, support, reference.compute_squared_radius(radius)
    )


@triton.jit
def _create_slots(point_count: tl.int32, k: tl.int32, SLOTS: tl.constexpr) -> tuple[tl.tensor, ...]:
    """Keys, indices and the worst key. Slots from k up are never the worst; indices are distinct."""
    slot = tl.arange(0, SLOTS)
    keys = tl.where(slot < k, INT32_MAX - 1, -1)
    return keys, point_count + slot, tl.max(keys, 0)


@triton.jit
def _merge_tile(
    keys: tl.tensor,
    index: tl.tensor,
    best_keys: tl.tensor,
    best_indices: tl.tensor,
    worst_key: tl.tensor,
) -> tuple[tl.tensor, ...]:
    """Replace the worst slots with the tile's better (key, index) pairs, one at a time."""
    min_key = tl.min(keys, 0)
    while min_key <= worst_key:
        min_index = find_first_index(keys, min_key, index)
        worst_index = tl.max(tl.where(best_keys == worst_key, best_indices, -1), 0)
        is_better = (min_key < worst_key) | (min_index < worst_index)
        evicted = best_indices == tl.where(is_better, worst_index, -1)
        best_keys = tl.where(evicted, min_key, best_keys)
        best_indices = tl.where(evicted, min_index, best_indices)
        keys = tl.where(index == min_index, INT32_MAX, keys)
        min_key, worst_key = tl.where(is_better, tl.min(keys, 0), INT32_MAX), tl.max(best_keys, 0)
    return best_keys, best_indices, worst_key


@triton.jit
def _store_sorted(
    out: tl.tensor,
    keys: tl.tensor,
    indices: tl.tensor,
    point_count: tl.int32,
    k: tl.int32,
    SLOTS: tl.constexpr,
) -> None:
    slot = tl.arange(0, SLOTS)
    keys, ordered = tl.where(slot < k, keys, INT32_MAX), indices
    for rank in range(k):
        nearest = find_first_index(keys, tl.min(keys, 0), indices)
        keys = tl.where(indices == nearest, INT32_MAX, keys)
        ordered = tl.where(slot == rank, nearest, ordered)
    # A slot stays empty if distances are NaN; its index must still be within the cloud.
    tl.store(out + slot, tl.minimum(ordered, point_count - 1).to(tl.int64), slot < k)


@triton.jit(do_not_specialize=["point_count", "query_count", "k"])
def _find_nearest(
    query: tl.tensor,
    out: tl.tensor,
    point_count: tl.int32,
    query_count: tl.int32,
    k: tl.int32,
    support: tl.tensor,
    TILE: tl.constexpr,
    SLOTS: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    support += (tl.program_id(0) // query_count).to(tl.int64) * point_count * 3
    qx, qy, qz = load_points(query, row, row >= 0)
    best_keys, best_indices, worst_key = _create_slots(point_count, k, SLOTS)
    for start in range(0, point_count, TILE):
        index = start + tl.arange(0, TILE)
        x, y, z = load_points(support, index, index < point_count)
        keys = tl.where(index < point_count, compute_key(x - qx, y - qy, z - qz), INT32_MAX)
        best_keys, best_indices, worst_key = _merge_tile(
            keys, index, best_keys, best_indices, worst_key
        )
    _store_sorted(out + row * k, best_keys, best_indices, point_count, k, SLOTS)


@triton.jit(do_not_specialize=["point_count", "query_count", "k", "bucket_count"])
def _find_nearest_in_buckets(
    query: tl.tensor,
    out: tl.tensor,
    point_count: tl.int32,
    query_count: tl.int32,
    k: tl.int32,
    sorted_pos: tl.tensor,
    original_index: tl.tensor,
    lower: tl.tensor,
    upper: tl.tensor,
    bucket_count: tl.int32,
    bucket_size: tl.int32,
    TILE: tl.constexpr,
    SLOTS: tl.constexpr,
    BUCKETS: tl.constexpr,
) -> None:
    """Visits buckets by increasing distance, until one lies beyond the k-th nearest point."""
    row = tl.program_id(0).to(tl.int64)
    first_bucket = (tl.program_id(0) // query_count).to(tl.int64) * bucket_count
    sorted_pos += first_bucket * bucket_size * 3
    original_index += first_bucket * bucket_size
    point = load_points(query, row, row >= 0)
    bucket = tl.arange(0, BUCKETS)
    box_lower = load_points(lower + first_bucket * 3, bucket, bucket < bucket_count)
    box_upper = load_points(upper + first_bucket * 3, bucket, bucket < bucket_count)
    bounds = compute_box_key(point, box_lower, box_upper)
    bounds = tl.where(bucket < bucket_count, bounds, INT32_MAX)
    best_keys, best_indices, worst_key = _create_slots(point_count, k, SLOTS)
    min_bound = tl.min(bounds, 0)
    while min_bound <= worst_key:
        current = find_first_index(bounds, min_bound, bucket)
        for start in range(0, bucket_size, TILE):
            offset = current * bucket_size + start + tl.arange(0, TILE)
            x, y, z = load_points(sorted_pos, offset, offset < point_count)
            index = tl.load(original_index + offset, offset < point_count, -1)
            keys = compute_key(x - point[0], y - point[1], z - point[2])
            best_keys, best_indices, worst_key = _merge_tile(
                tl.where(index >= 0, keys, INT32_MAX), index, best_keys, best_indices, worst_key
            )
        bounds = tl.where(bucket == current, INT32_MAX, bounds)
        min_bound = tl.min(bounds, 0)
    _store_sorted(out + row * k, best_keys, best_indices, point_count, k, SLOTS)


@triton.jit(do_not_specialize=["point_count", "query_count", "k"])
def _find_in_ball(
    query: tl.tensor,
    out: tl.tensor,
    point_count: tl.int32,
    query_count: tl.int32,
    k: tl.int32,
    support: tl.tensor,
    squared_radius: tl.float32,
    TILE: tl.constexpr,
    SLOTS: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    support += (tl.program_id(0) // query_count).to(tl.int64) * point_count * 3
    qx, qy, qz = load_points(query, row, row >= 0)
    slot = tl.arange(0, SLOTS)
    result = tl.zeros((SLOTS,), tl.int32)
    hit_count, start = tl.zeros((), tl.int32), tl.zeros((), tl.int32)
    while (start < point_count) & (hit_count < k):
        index = start + tl.arange(0, TILE)
        x, y, z = load_points(support, index, index < point_count)
        distance = compute_key(x - qx, y - qy, z - qz).to(tl.float32, bitcast=True)
        hits = tl.where((index < point_count) & (distance < squared_radius), index, INT32_MAX)
        hit = tl.min(hits, 0)
        while (hit < point_count) & (hit_count < k):
            # The first hit fills every slot, which pads the result.
            result = tl.where((slot == hit_count) | (hit_count == 0), hit, result)
            hit_count += 1
            hits = tl.where(hits == hit, INT32_MAX, hits)
            hit = tl.min(hits, 0)
        start += TILE
    tl.store(out + row * k + slot, result.to(tl.int64), slot < k)
