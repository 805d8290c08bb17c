"""The three nearest neighbors of many queries, for the decoders.

Nearby queries traverse the tree as a packet, one per lane, so no step branches on a query.
"""

import numpy as np
import torch
from torch import Tensor

from .compiler import Array, allocate, fill_array, inline
from .kdtree import (
    CHILD,
    MAX_DEPTH,
    NO_ID,
    START,
    STOP,
    build_tree,
    can_skip_node,
    compute_distances,
)
from .kernel import Kernel
from .simd import LANES, Vec, create_lane_indices, fill, item, load, reduce_max, store, where

_QUERY_LEAF, _SUPPORT_LEAF = 128, 16
_TASKS_PER_CLOUD = 8


def three_nn(support: Tensor, query: Tensor) -> Tensor:
    out = query.new_empty(*query.shape[:2], 3, dtype=torch.int64)
    trees = *build_tree(query, _QUERY_LEAF), *build_tree(support, _SUPPORT_LEAF)
    _search_three(len(query) * _TASKS_PER_CLOUD, *trees, out)
    return out


@inline
def _compute_box_separation(boxes: Array, node: int, box: Array) -> np.float32:
    """A lower bound of the squared distance between a node's points and any in `box`."""
    total = np.float32(0)
    for axis in range(3):
        below, above = item(boxes, (node, axis)) - box[axis + 3], box[axis] - boxes[node, axis + 3]
        separation = max(below, above, np.float32(0))
        total += separation * separation
    return total


@inline
def _precedes(distance: Vec, index: int, other: Vec, other_index: Vec) -> Vec:
    return (distance < other) | ((distance == other) & (other_index > index))


@inline
def _update_nearest(
    queries: Array,
    slot: int,
    xyz: Array,
    ids: Array,
    node: Array,
    best: Array,
    best_ids: Array,
    col: int,
) -> None:
    """Merge the points of the leaf `node` into the three nearest of the queries from `slot`."""
    d0, d1, d2 = load(best, (0, col)), load(best, (1, col)), load(best, (2, col))
    i0, i1, i2 = (load(best_ids, (0, col)), load(best_ids, (1, col)), load(best_ids, (2, col)))
    for j in range(node[START], node[STOP]):
        d = compute_distances(
            queries, slot, item(xyz, (0, j)), item(xyz, (1, j)), item(xyz, (2, j))
        )
        i = item(ids, (j,))
        first, second = _precedes(d, i, d0, i0), _precedes(d, i, d1, i1)
        third = _precedes(d, i, d2, i2)
        d2, i2 = where(second, d1, where(third, d, d2)), where(second, i1, where(third, i, i2))
        d1, i1 = where(first, d0, where(second, d, d1)), where(first, i0, where(second, i, i1))
        d0, i0 = where(first, d, d0), where(first, i, i0)
    for rank, distance, index in ((0, d0, i0), (1, d1, i1), (2, d2, i2)):
        store(best, (rank, col), distance)
        store(best_ids, (rank, col), index)


@Kernel
def _search_three(
    task: int,
    queries: Array,
    query_ids: Array,
    groups: Array,
    group_boxes: Array,
    xyz: Array,
    ids: Array,
    nodes: Array,
    boxes: Array,
    out: Array,
) -> None:
    cloud, partition = divmod(task, _TASKS_PER_CLOUD)
    queries, groups, query_ids = queries[cloud], groups[cloud], query_ids[cloud]
    xyz, ids, nodes, boxes = xyz[cloud], ids[cloud], nodes[cloud], boxes[cloud]
    best, best_ids = allocate((3, _QUERY_LEAF), np.float32), allocate((3, _QUERY_LEAF), np.int32)
    node_stack = allocate((MAX_DEPTH,), np.int32)

    group, node_count = -1, 1
    while group + 1 < node_count:
        group += 1
        node_count += 2 * (groups[group, CHILD] > 0)
        if groups[group, CHILD] or group % _TASKS_PER_CLOUD != partition:
            continue
        start, box = groups[group, START], group_boxes[cloud, group]
        size = groups[group, STOP] - start
        fill_array(best, np.inf)
        fill_array(best_ids, NO_ID)
        bound, bound_id, depth, node_stack[0] = np.float32(np.inf), NO_ID, 1, 0
        while depth:
            depth -= 1
            node = item(node_stack, (depth,))
            lower_bound = _compute_box_separation(boxes, node, box)
            if can_skip_node(nodes, node, lower_bound, bound, bound_id):
                continue
            child = item(nodes, (node, CHILD))
            if child:
                left_separation = _compute_box_separation(boxes, child, box)
                nearer = _compute_box_separation(boxes, child + 1, box) < left_separation
                node_stack[depth], node_stack[depth + 1] = child + 1 - nearer, child + nearer
                depth += 2
                continue
            max_distance, max_index = fill(0.0), fill(0)
            for col in range(0, size, LANES):
                _update_nearest(queries, start + col, xyz, ids, nodes[node], best, best_ids, col)
                is_valid = create_lane_indices() < size - col
                third, index = load(best, (2, col)), load(best_ids, (2, col))
                max_distance = where(is_valid & (third > max_distance), third, max_distance)
                max_index = where(is_valid & (index > max_index), index, max_index)
            bound, bound_id = reduce_max(max_distance), reduce_max(max_index)
        for col in range(size):
            for rank in range(3):
                out[cloud, item(query_ids, (start + col,)), rank] = best_ids[rank, col]
