"""Exact farthest point sampling. A new sample updates only the leaves that it can be nearest to."""

import numpy as np
import torch
from torch import Tensor

from .compiler import Array, allocate, fill_array, inline
from .kdtree import CHILD, START, STOP, build_tree, compute_box_distance, compute_distances
from .kernel import Kernel
from .simd import (
    LANES,
    create_lane_indices,
    fill,
    item,
    load,
    min_nonnegative,
    reduce_max,
    reduce_min,
    store,
    where,
)

_MAX_SINGLE_LEAF_POINTS = 3072
_LEAF_SIZE = 256


def farthest_point_sample(pos: Tensor, m: int) -> Tensor:
    clouds, point_count, _ = pos.shape
    tree = build_tree(pos, point_count if point_count <= _MAX_SINGLE_LEAF_POINTS else _LEAF_SIZE)
    out = pos.new_empty(clouds, m, dtype=torch.int64)
    _sample_cloud(clouds, pos, *tree, out)
    return out


@inline
def _update_leaf(
    xyz: Array, min_distances: Array, start: int, stop: int, x: float, y: float, z: float
) -> tuple[float, int]:
    """Update `min_distances` with the sample (x, y, z); return their maximum and its first slot."""
    best, best_slot = fill(-1.0), fill(0)
    slots = create_lane_indices() + start
    last = start + (stop - start - 1) // LANES * LANES
    for slot in range(start, last, LANES):
        previous, distance = load(min_distances, (0, slot)), compute_distances(xyz, slot, x, y, z)
        distance = min_nonnegative(previous, distance)
        store(min_distances, (0, slot), distance)
        best_slot = where(distance > best, slots, best_slot)
        best, slots = where(distance > best, distance, best), slots + LANES
    # The last vector can extend into the next leaf.
    previous, distance = load(min_distances, (0, last)), compute_distances(xyz, last, x, y, z)
    distance = min_nonnegative(previous, where(slots < stop, distance, np.inf))
    store(min_distances, (0, last), distance)
    is_max = (slots < stop) & (distance > best)
    best, best_slot = where(is_max, distance, best), where(is_max, slots, best_slot)
    max_distance = reduce_max(best)
    return max_distance, reduce_min(where(best == max_distance, best_slot, stop))


@Kernel
def _sample_cloud(
    cloud: int, pos: Array, xyz: Array, ids: Array, nodes: Array, boxes: Array, out: Array
) -> None:
    pos, xyz, ids, nodes, boxes = pos[cloud], xyz[cloud], ids[cloud], nodes[cloud], boxes[cloud]
    min_distances = allocate((1, len(ids)), np.float32)
    fill_array(min_distances, np.inf)
    # For each node, the maximum of `min_distances` and the lowest point index that attains it.
    max_distance = allocate((len(nodes),), np.float32)
    farthest = allocate((len(nodes),), np.int32)
    queue = allocate((len(nodes),), np.int32)

    selected = 0
    for step in range(out.shape[1]):
        out[cloud, step] = selected
        x, y, z = pos[selected, 0], pos[selected, 1], pos[selected, 2]
        queue[0], head, tail = 0, 0, 1
        while head < tail:
            node = item(queue, (head,))
            head += 1
            child = item(nodes, (node, CHILD))
            if child == 0:
                start, stop = item(nodes, (node, START)), item(nodes, (node, STOP))
                max_distance[node], slot = _update_leaf(xyz, min_distances, start, stop, x, y, z)
                farthest[node] = item(ids, (slot,))
                continue
            for side in range(child, child + 2):
                lower_bound = compute_box_distance(boxes, side, x, y, z)
                if step == 0 or lower_bound < item(max_distance, (side,)):
                    queue[tail] = side
                    tail += 1
        for head in range(tail - 1, -1, -1):
            node = item(queue, (head,))
            child = item(nodes, (node, CHILD))
            if child:
                left, right = item(max_distance, (child,)), item(max_distance, (child + 1,))
                has_lower_id = item(farthest, (child + 1,)) < item(farthest, (child,))
                side = child + ((right > left) | ((right == left) & has_lower_id))
                max_distance[node] = item(max_distance, (side,))
                farthest[node] = item(farthest, (side,))
        selected = farthest[0]
