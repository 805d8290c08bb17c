import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from shapely import affinity, box

from pointmda_plugin.geometry.boxes import average_boxes, compute_box_iou, suppress_overlaps

# Few distinct values, so that sides often touch, coincide or are parallel.
COORDINATES = st.sampled_from([-1, 0, 0.5, 1]) | st.floats(-2, 2).map(lambda v: round(v, 3))
SIZES = st.sampled_from([1, 2]) | st.floats(0.1, 4)
HEADINGS = st.sampled_from([0, np.pi / 2, np.pi]) | st.floats(-7, 7).map(lambda v: round(v, 3))
BOXES = st.tuples(*[COORDINATES] * 3, *[SIZES] * 3, HEADINGS).map(lambda row: np.array(row, float))


def compute_reference_iou(a, b):
    first, second = (
        affinity.rotate(
            box(x - dx / 2, y - dy / 2, x + dx / 2, y + dy / 2), heading, use_radians=True
        )
        for x, y, _, dx, dy, _, heading in (a, b)
    )
    height = min(a[2] + a[5] / 2, b[2] + b[5] / 2) - max(a[2] - a[5] / 2, b[2] - b[5] / 2)
    overlap = first.intersection(second, grid_size=1e-9).area * max(height, 0)
    return overlap / (first.area * a[5] + second.area * b[5] - overlap)


@given(st.lists(BOXES, min_size=1, max_size=6).map(np.array))
def test_iou_matches_shapely(boxes):
    expected = [[compute_reference_iou(a, b) for b in boxes] for a in boxes]
    np.testing.assert_allclose(compute_box_iou(boxes[:, None], boxes[None]), expected, atol=1e-6)


def test_suppression_matches_a_plain_loop_on_shapely():
    rng = np.random.default_rng(0)
    boxes, scores = (
        rng.uniform([0, 0, 0, 1, 1, 1, -4], [9, 9, 1, 4, 2, 2, 4], (60, 7)),
        rng.random(60),
    )
    expected = []
    for index in np.argsort(-scores):
        expected += [index] * all(
            compute_reference_iou(boxes[index], boxes[k]) <= 0.1 for k in expected
        )
    groups = suppress_overlaps(boxes, scores, 0.1, 100)
    assert [group[0] for group in groups] == expected
    assert sorted(np.concatenate(groups)) == [*range(60)] != sorted(expected)


def test_average_heading_is_not_cancelled_by_a_box_that_is_turned_around():
    boxes = np.c_[np.ones((3, 6)), [3.0, -3.0, 0]]
    assert abs(average_boxes(boxes, np.ones(3))[6]) == pytest.approx(np.pi)
