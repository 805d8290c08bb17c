"""Exact k nearest neighbors and ball query.

kNN bounds the k-th distance from the points around the query, collects every point within that
bound, and sorts those candidates. None of the three steps branches on single points.
"""

import numpy as np
import torch
from torch import Tensor

from . import kdtree, simd
from .compiler import Array, allocate, inline
from .kdtree import CHILD, MAX_DEPTH, NO_ID, START, STOP, compute_box_distance, compute_distances
from .kernel import Kernel, ceil_div
from .simd import LANES, Vec, create_lane_indices, fill, item, load, store, where

_LEAF_SIZE = 256
_QUERIES_PER_TASK = 128


def _allocate_output(query: Tensor, k: int) -> tuple[int, Tensor]:
    kdtree.check_coordinates(query)
    clouds, query_count, _ = query.shape
    out = query.new_empty(clouds, query_count, k, dtype=torch.int64)
    return clouds * ceil_div(query_count, _QUERIES_PER_TASK), out


def knn(support: Tensor, query: Tensor, k: int) -> Tensor:
    task_count, out = _allocate_output(query, k)
    _search_knn(task_count, query, *kdtree.build_tree(support, _LEAF_SIZE), out)
    return out


def ball_query(support: Tensor, query: Tensor, radius: float, k: int) -> Tensor:
    task_count, out = _allocate_output(query, k)
    point_count = support.shape[1]
    xyz = kdtree.build_tree(support, point_count).xyz
    _search_ball(task_count, query, xyz, point_count, np.float32(radius) ** 2, out)
    return out


@inline
def _get_query_range(task: int, query: Array) -> tuple[int, int, int]:
    """Return the cloud index of `task`, and the start and stop of its queries."""
    per_cloud = -(-query.shape[1] // _QUERIES_PER_TASK)
    first = task % per_cloud * _QUERIES_PER_TASK
    return task // per_cloud, first, min(first + _QUERIES_PER_TASK, query.shape[1])


@inline
def _count_smaller(candidates: Array, size: int, distance: Vec) -> Vec:
    """For each lane of `distance`, count the smaller values among the first `size` candidates."""
    even = odd = fill(0)  # two counters, to shorten the dependency chain
    for j in range(0, size, 2):
        even = where(distance > item(candidates, (0, j)), even + 1, even)
        odd = where(distance > item(candidates, (0, j + 1)), odd + 1, odd)
    return even + odd


@inline
def _select_kth_smallest(candidates: Array, size: int, k: int) -> float:
    kth = fill(0.0)
    for start in range(0, size, LANES):
        distance = load(candidates, (0, start))
        rank = _count_smaller(candidates, size, distance)
        kth = where((rank < k) & (distance > kth), distance, kth)
    return simd.reduce_max(kth)


@inline
def _sort_candidates(candidates: Array, candidate_ids: Array, size: int) -> None:
    """Sort row 0 into row 1 by distance, then index, by counting what precedes each entry."""
    candidates[0, size] = np.inf
    for start in range(0, size, LANES):
        distance = load(candidates, (0, start))
        store(candidate_ids, (2, start), _count_smaller(candidates, size, distance))
        store(candidate_ids, (1, start), fill(NO_ID))
    for j in range(size):
        rank, index = np.uint64(item(candidate_ids, (2, j))), item(candidate_ids, (0, j))
        # Equal distances share a rank, and occupy consecutive slots from it in index order.
        while candidate_ids[1, rank] != NO_ID:
            other = candidate_ids[1, rank]
            index, candidate_ids[1, rank] = max(index, other), min(index, other)
            rank += np.uint64(1)
        candidates[1, rank], candidate_ids[1, rank] = item(candidates, (0, j)), index


@inline
def _find_enclosing_node(
    nodes: Array, boxes: Array, size: int, x: float, y: float, z: float
) -> int:
    """Return the deepest node on the path to the query that has at least `size` points."""
    node = 0
    while item(nodes, (node, CHILD)):
        child = item(nodes, (node, CHILD))
        left_distance = compute_box_distance(boxes, child, x, y, z)
        child += compute_box_distance(boxes, child + 1, x, y, z) < left_distance
        if item(nodes, (child, STOP)) - item(nodes, (child, START)) < size:
            break
        node = child
    return node


@Kernel
def _search_knn(
    task: int, query: Array, xyz: Array, ids: Array, nodes: Array, boxes: Array, out: Array
) -> None:
    cloud, first, last = _get_query_range(task, query)
    xyz, ids, nodes, boxes = xyz[cloud], ids[cloud], nodes[cloud], boxes[cloud]
    k = out.shape[2]
    groups = -(-(k + k // 2) // LANES) * LANES
    limit = 2 * groups
    candidates = allocate((2, limit + 2 * LANES), np.float32)
    candidate_ids = allocate((3, limit + 2 * LANES), np.int32)
    node_stack = allocate((MAX_DEPTH,), np.int32)

    for i in range(first, last):
        x, y, z = query[cloud, i, 0], query[cloud, i, 1], query[cloud, i, 2]

        # Partition the node's points into strided groups: the k-th smallest of the groups' minima
        # is an upper bound of the k-th distance.
        node = _find_enclosing_node(nodes, boxes, limit, x, y, z)
        start, stop = item(nodes, (node, START)), item(nodes, (node, STOP))
        for group in range(0, groups, LANES):
            low = fill(np.inf)
            for slot in range(start + group, stop, groups):
                distance = compute_distances(xyz, slot, x, y, z)
                low = where((create_lane_indices() < stop - slot) & (distance < low), distance, low)
            store(candidates, (0, group), low)
        bound, bound_id = _select_kth_smallest(candidates, groups, k), NO_ID

        size, depth, node_stack[0] = 0, 1, 0
        while depth:
            depth -= 1
            node = item(node_stack, (depth,))
            lower_bound = compute_box_distance(boxes, node, x, y, z)
            if kdtree.can_skip_node(nodes, node, lower_bound, bound, bound_id):
                continue
            child = item(nodes, (node, CHILD))
            if child:
                node_stack[depth], node_stack[depth + 1] = child + 1, child
                depth += 2
                continue
            stop = item(nodes, (node, STOP))
            for slot in range(item(nodes, (node, START)), stop, LANES):
                distance = compute_distances(xyz, slot, x, y, z)
                within = (create_lane_indices() < stop - slot) & (distance <= bound)
                store(candidates, (0, size), simd.compress(distance, within))
                store(candidate_ids, (0, size), simd.compress(load(ids, (slot,)), within))
                size += simd.count_true(within)
                if size > limit:
                    _sort_candidates(candidates, candidate_ids, size)
                    for j in range(k):
                        candidates[0, j] = candidates[1, j]
                        candidate_ids[0, j] = candidate_ids[1, j]
                    size, bound, bound_id = k, candidates[1, k - 1], candidate_ids[1, k - 1]

        _sort_candidates(candidates, candidate_ids, size)
        for j in range(k):
            out[cloud, i, j] = item(candidate_ids, (1, j))


@Kernel
def _search_ball(
    task: int, query: Array, xyz: Array, point_count: int, bound: float, out: Array
) -> None:
    cloud, first, last = _get_query_range(task, query)
    xyz, k = xyz[cloud], out.shape[2]
    hits = allocate((1, k + LANES), np.int32)
    for i in range(first, last):
        x, y, z = query[cloud, i, 0], query[cloud, i, 1], query[cloud, i, 2]
        size = 0
        for slot in range(0, point_count, LANES):
            index = create_lane_indices() + slot
            within = (index < point_count) & (compute_distances(xyz, slot, x, y, z) < bound)
            store(hits, (0, size), simd.compress(index, within))
            size += simd.count_true(within)
            if size >= k:
                break
        padding = hits[0, 0] if size else 0
        for j in range(k):
            out[cloud, i, j] = hits[0, j] if j < size else padding
