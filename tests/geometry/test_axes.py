from itertools import product

import numpy as np
import pytest

from pointmda_plugin.constants import UP_AXES
from pointmda_plugin.geometry.axes import convert_up_axis


@pytest.mark.parametrize(("up_axis", "to"), list(product(UP_AXES, "yz")))
def test_conversion_is_a_rotation_between_the_up_axes(up_axis, to):
    matrix = convert_up_axis(np.eye(3), up_axis, to)
    assert np.linalg.det(matrix) == pytest.approx(1)
    assert np.r_[matrix, -matrix][UP_AXES.index(up_axis), UP_AXES.index(to)] == 1


def test_headings_are_those_that_checkpoints_were_trained_with():
    rotations = [("x", "y"), ("z", "y"), ("x", "z"), ("y", "z")]
    actual = [convert_up_axis(np.array([1, 2, 3]), *rotation).tolist() for rotation in rotations]
    assert actual == [[3, 1, 2], [1, 3, -2], [2, 3, 1], [3, 1, 2]]
