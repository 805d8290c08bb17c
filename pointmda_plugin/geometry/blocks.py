"""Divides a large scene into blocks that fit in memory, or cells that fit a model."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .arrays import Array


class Block(NamedTuple):
    indices: Array  # of its points, and of the others within a margin
    is_inside: Array  # for each of them; every point is inside exactly one block


def split_into_blocks(pos: Array, max_point_count: int, margin: float) -> list[Block]:
    """Halve z-up positions along x or y until each block is small enough, or a few margins wide."""
    blocks, pending = [], [Block(np.arange(len(pos), dtype=np.int32), np.ones(len(pos), bool))]
    while pending:
        indices, is_inside = block = pending.pop()
        if len(indices) > max_point_count:
            sample = pos[indices[is_inside][:: 1 + int(is_inside.sum()) // 10_000], :2]
            low, middle, high = np.quantile(sample, [0.1, 0.5, 0.9], 0)
            if (high - low)[axis := (high - low).argmax()] > 2 * margin:
                offsets = pos[indices, axis] - middle[axis].astype(pos.dtype)
                for is_near, is_own in (
                    (offsets < margin, offsets < 0),
                    (offsets >= -margin, offsets >= 0),
                ):
                    pending.append(Block(indices[is_near], (is_inside & is_own)[is_near]))
                continue
        blocks.append(block)
    return blocks


def partition_evenly(pos: Array, max_point_count: int) -> Iterator[Array]:
    """The indices of the fewest equally large, compact cells. Their bounding boxes do not overlap."""
    pending = [np.arange(len(pos))]
    while pending:
        indices = pending.pop()
        if (cell_count := math.ceil(len(indices) / max_point_count)) == 1:
            yield indices
            continue
        sample = pos[indices[:: 1 + len(indices) // 2000]]
        left_count = len(indices) * (cell_count // 2) // cell_count
        order = np.argpartition(pos[indices, sample.std(0).argmax()], left_count)
        pending += np.split(indices[order], [left_count])
