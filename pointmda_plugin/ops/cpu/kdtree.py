"""The k-d tree for sampling and search. A small cloud is a single leaf, scanned linearly."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .compiler import Array, allocate, inline
from .kernel import Kernel, ceil_div
from .simd import LANES, Vec, create_lane_indices, item, load, reduce_max, reduce_min, where

# Columns of a node. Its children are CHILD and CHILD + 1; a leaf has CHILD = 0.
START, STOP, CHILD, MIN_ID = range(4)
NO_ID = 2**31 - 1
# A split halves the widest side, which float32 allows about 210 times on each axis.
MAX_DEPTH = 1024
# Beyond this a squared distance overflows float32.
MAX_COORDINATE = 1e18


class Tree(NamedTuple):
    """One tree for each cloud. A node owns a range of slots, and a leaf's are in index order."""

    xyz: Tensor  # (B, 3, slots)
    ids: Tensor  # (B, slots): the point in each slot
    nodes: Tensor  # (B, nodes, 4)
    boxes: Tensor  # (B, nodes, 6): lowest and highest corner


def check_coordinates(pos: Tensor) -> None:
    if pos.numel() and not pos.abs().max() < MAX_COORDINATE:
        raise ValueError(f"coordinates must be finite and smaller than {MAX_COORDINATE:g}")


def build_tree(pos: Tensor, leaf_size: int) -> Tree:
    check_coordinates(pos)
    clouds, point_count, _ = pos.shape
    slots = (ceil_div(point_count, LANES) + 1) * LANES
    capacity = 1 if point_count <= leaf_size else 2 * point_count
    tree = Tree(
        pos.new_zeros(clouds, 3, slots),
        pos.new_zeros(clouds, slots, dtype=torch.int32),
        pos.new_empty(clouds, capacity, 4, dtype=torch.int32),
        pos.new_empty(clouds, capacity, 6),
    )
    _build_nodes(clouds, pos, leaf_size, *tree)
    return tree


@inline
def compute_distances(xyz: Array, slot: int, x: float, y: float, z: float) -> Vec:
    """Squared distances to the points from `slot` on, rounded as the reference rounds them."""
    dx, dy, dz = load(xyz, (0, slot)) - x, load(xyz, (1, slot)) - y, load(xyz, (2, slot)) - z
    return dx * dx + dy * dy + dz * dz


@inline
def compute_box_distance(boxes: Array, node: int, x: float, y: float, z: float) -> float:
    """A lower bound of `compute_distances` over a node, in floating point too."""
    dx = min(max(x, item(boxes, (node, 0))), item(boxes, (node, 3))) - x
    dy = min(max(y, item(boxes, (node, 1))), item(boxes, (node, 4))) - y
    dz = min(max(z, item(boxes, (node, 2))), item(boxes, (node, 5))) - z
    return dx * dx + dy * dy + dz * dz


@inline
def can_skip_node(nodes: Array, node: int, lower_bound: float, bound: float, bound_id: int) -> bool:
    """Whether every point of `node` sorts after (`bound`, `bound_id`) by distance, then index."""
    return lower_bound > bound or (lower_bound == bound and item(nodes, (node, MIN_ID)) > bound_id)


@inline
def _compute_bounding_box(xyz: Array, start: int, stop: int, box: Array) -> int:
    """Fill `box`, and return its widest axis."""
    widest = 0
    for axis in range(3):
        is_valid = create_lane_indices() < stop - start
        low = high = where(is_valid, load(xyz, (axis, start)), xyz[axis, start])
        for slot in range(start + LANES, stop, LANES):
            value, is_valid = load(xyz, (axis, slot)), create_lane_indices() < stop - slot
            low = where(is_valid & (value < low), value, low)
            high = where(is_valid & (value > high), value, high)
        box[axis], box[axis + 3] = reduce_min(low), reduce_max(high)
        if box[axis + 3] - box[axis] > box[widest + 3] - box[widest]:
            widest = axis
    return widest


@inline
def _partition(values: Array, is_left: Array, start: int, stop: int, buffer: Array) -> Any:
    """Stably partition `values[start:stop]` without branches; return the right part's start."""
    left, right = np.uint64(start), np.uint64(0)
    for slot in range(start, stop):
        value, flag = item(values, (slot,)), np.uint64(item(is_left, (0, slot)))
        values[left] = buffer[0, right] = value
        left += flag
        right += np.uint64(1) - flag
    for moved in range(right):
        values[left + np.uint64(moved)] = item(buffer, (0, moved))
    return np.int64(left)


@Kernel
def _build_nodes(
    cloud: int, pos: Array, leaf_size: int, xyz: Array, ids: Array, nodes: Array, boxes: Array
) -> None:
    pos, xyz, ids, nodes, boxes = pos[cloud], xyz[cloud], ids[cloud], nodes[cloud], boxes[cloud]
    point_count = len(pos)
    for i in range(point_count):
        xyz[0, i], xyz[1, i], xyz[2, i], ids[i] = pos[i, 0], pos[i, 1], pos[i, 2], i
    is_left = allocate((1, point_count), np.uint8)
    buffer, id_buffer = allocate((1, point_count), np.float32), allocate((1, point_count), np.int32)

    nodes[0, START], nodes[0, STOP] = 0, point_count
    node, node_count = 0, 1
    while node < node_count:
        start, stop = nodes[node, START], nodes[node, STOP]
        nodes[node, CHILD], nodes[node, MIN_ID] = 0, ids[start]
        axis = _compute_bounding_box(xyz, start, stop, boxes[node])
        if stop - start > leaf_size:
            middle = (boxes[node, axis] + boxes[node, axis + 3]) / 2
            for slot in range(start, stop):
                is_left[0, np.uint64(slot)] = item(xyz, (axis, slot)) <= middle
            split = _partition(ids, is_left, start, stop, id_buffer)
            for row in range(3):
                _partition(xyz[row], is_left, start, stop, buffer)
            if not start < split < stop:  # coincident points
                split = (np.int64(start) + stop) // 2
            nodes[node, CHILD] = node_count
            nodes[node_count, START], nodes[node_count, STOP] = start, split
            nodes[node_count + 1, START], nodes[node_count + 1, STOP] = split, stop
            node_count += 2
        node += 1
