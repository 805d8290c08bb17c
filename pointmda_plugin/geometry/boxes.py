"""Upright boxes as rows of x, y, z, three full sizes, and a heading anticlockwise from +x."""

import numpy as np

from .arrays import Array

_CORNER_SIGNS = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]])  # anticlockwise


def rotate_about_z(pos: Array, angle: Array | float) -> Array:
    """Rotate (...,2) or (...,3) positions anticlockwise. `angle` broadcasts over `...`."""
    cos, sin, x, y = np.cos(angle), np.sin(angle), pos[..., 0], pos[..., 1]
    return np.stack([cos * x - sin * y, sin * x + cos * y, *np.moveaxis(pos[..., 2:], -1, 0)], -1)


def rotate_boxes(boxes: Array, angle: float) -> Array:
    return np.c_[rotate_about_z(boxes[:, :3], angle), boxes[:, 3:6], boxes[:, 6] + angle]


def compute_corners(boxes: Array) -> Array:
    """The (...,4,2) corners of each footprint."""
    offsets = rotate_about_z(_CORNER_SIGNS * boxes[..., None, 3:5] / 2, boxes[..., None, 6])
    return boxes[..., None, :2] + offsets


def find_points_in_box(pos: Array, box: Array) -> Array:
    """An (N,) mask."""
    return np.asarray((abs(rotate_about_z(pos - box[:3], -box[6])) <= box[3:6] / 2).all(1))


def compute_footprint_overlap(a: Array, b: Array) -> Array:
    """The area that the footprints of broadcastable (...,7) boxes share.

    In b's frame, a's outline is cut wherever it crosses the line of a side of b, and is then clamped
    into b. The clamped outline encloses the overlap, with no special case for touching sides.
    """
    a, b = np.broadcast_arrays(a.astype(float), b.astype(float))
    starts = rotate_about_z(compute_corners(a) - b[..., None, :2], -b[..., None, 6])
    sides, limits = np.roll(starts, -1, -2) - starts, b[..., None, 3:5] / 2
    divisors = np.where(sides == 0, np.inf, sides)
    cuts = np.concatenate([(limits - starts) / divisors, (-limits - starts) / divisors], -1)
    cuts = np.sort(np.concatenate([0 * cuts[..., :1], cuts.clip(0, 1)], -1))
    outline = starts[..., None, :] + cuts[..., None] * sides[..., None, :]
    x, y = np.moveaxis(outline.reshape(*a.shape[:-1], 20, 2).clip(-limits, limits), -1, 0)
    return np.maximum((x * np.roll(y, -1, -1) - y * np.roll(x, -1, -1)).sum(-1) / 2, 0)


def compute_box_iou(a: Array, b: Array) -> Array:
    """The 3D intersection over union of broadcastable (...,7) boxes."""
    top = np.minimum(a[..., 2] + a[..., 5] / 2, b[..., 2] + b[..., 5] / 2)
    bottom = np.maximum(a[..., 2] - a[..., 5] / 2, b[..., 2] - b[..., 5] / 2)
    overlap = compute_footprint_overlap(a, b) * np.maximum(top - bottom, 0)
    return overlap / np.maximum(a[..., 3:6].prod(-1) + b[..., 3:6].prod(-1) - overlap, 1e-30)


def suppress_overlaps(boxes: Array, scores: Array, max_iou: float, max_count: int) -> list[Array]:
    """Rotated non-maximum suppression. Each group is a kept box's index, then those it suppresses."""
    remaining, groups = np.argsort(-scores, kind="stable"), list[Array]()
    radii = np.hypot(boxes[:, 3], boxes[:, 4]) / 2
    while len(remaining) and len(groups) < max_count:
        best = remaining[0]
        distances = np.hypot(*(boxes[remaining, :2] - boxes[best, :2]).T)
        is_member = distances < radii[remaining] + radii[best]
        is_member[is_member] = compute_box_iou(boxes[remaining[is_member]], boxes[best]) > max_iou
        is_member[0] = True
        groups.append(remaining[is_member])
        remaining = remaining[~is_member]
    return groups


def average_boxes(boxes: Array, weights: Array) -> Array:
    """Headings are averaged as axes, and the result faces the way of the weighted majority."""
    heading = np.angle(weights @ np.exp(2j * boxes[:, 6])) / 2
    heading += np.pi * (weights @ np.cos(boxes[:, 6] - heading) < 0)
    return np.r_[weights @ boxes[:, :6] / weights.sum(), np.angle(np.exp(1j * heading))]
