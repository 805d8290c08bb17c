"""Augmentations that move a frame's boxes with its points."""

from collections.abc import Sequence

import numpy as np

from ..geometry.boxes import (
    compute_footprint_overlap,
    find_points_in_box,
    rotate_about_z,
    rotate_boxes,
)
from ..preprocessing.frames import Frame

# In radians about the sensor, a rotation that leaves an object's visible sides as they are.
_MAX_PASTE_ANGLE = 0.5
_MIN_SUPPORT_COUNT, _GROUND_PERCENTILE = 5, 10


def rotate_frame(frame: Frame, angle: float) -> Frame:
    return frame._replace(
        pos=rotate_about_z(frame.pos, angle), boxes=rotate_boxes(frame.boxes, angle)
    )


def flip_frame(frame: Frame, axis: str) -> Frame:
    """Negate the coordinate `x` or `y`."""
    signs = np.array([-1, 1, 1] if axis == "x" else [1, -1, 1])
    boxes = frame.boxes * np.r_[signs, 1, 1, 1, -1] + np.r_[np.zeros(6), np.pi * (axis == "x")]
    return frame._replace(pos=frame.pos * signs, boxes=boxes)


def scale_frame(frame: Frame, factor: float) -> Frame:
    return frame._replace(pos=frame.pos * factor, boxes=frame.boxes * np.r_[[factor] * 6, 1])


def extract_objects(frame: Frame) -> list[Frame]:
    """A frame for each box that has points, with only those."""
    masks = [find_points_in_box(frame.pos, box) for box in frame.boxes]
    return [
        Frame(frame.pos[mask], frame.features[mask], frame.boxes[[index]], frame.y[[index]])
        for index, mask in enumerate(masks)
        if mask.any()
    ]


def paste_objects(frame: Frame, objects: Sequence[Frame]) -> Frame:
    """Set each object on the ground, rotated about the origin, unless it is over a box or no points."""
    for pasted in objects:
        pasted = rotate_frame(pasted, np.random.uniform(-_MAX_PASTE_ANGLE, _MAX_PASTE_ANGLE))
        (box,), (x, y, z) = pasted.boxes, frame.pos.T
        near = np.flatnonzero((x - box[0]) ** 2 + (y - box[1]) ** 2 < box[3:5].max() ** 2)
        if (
            len(near) < _MIN_SUPPORT_COUNT
            or (compute_footprint_overlap(frame.boxes, box) > 1e-9).any()
        ):
            continue
        rank = len(near) * _GROUND_PERCENTILE // 100
        shift = np.r_[0, 0, np.partition(z[near], rank)[rank] - (box[2] - box[5] / 2)]
        box[:3] += shift
        is_kept = np.ones(len(z), bool)
        is_kept[near] = ~find_points_in_box(frame.pos[near], box)
        kept = frame._replace(pos=frame.pos[is_kept], features=frame.features[is_kept])
        frame = Frame(
            *map(np.concatenate, zip(kept, pasted._replace(pos=pasted.pos + shift), strict=True))
        )
    return frame
