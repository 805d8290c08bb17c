import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pointmda_plugin.geometry.blocks import split_into_blocks
from pointmda_plugin.geometry.ground import estimate_ground
from pointmda_plugin.geometry.voxels import select_lowest_points

RNG = np.random.default_rng(0)
XY = RNG.uniform(0, 120, (60_000, 2))
TERRAINS = {
    "flat": 0 * XY[:, 0],
    "slope": 0.25 * XY[:, 0] - 0.3 * XY[:, 1],
    "hills": 4 * np.sin(XY[:, 0] / 15) * np.cos(XY[:, 1] / 20),
}


def compute_heights(pos):
    return estimate_ground(select_lowest_points(pos, 0.5), 1.0).compute_heights(pos)


@pytest.mark.parametrize("terrain", TERRAINS)
def test_heights_are_above_the_terrain_despite_trees_cars_and_noise(terrain):
    rng = np.random.default_rng(1)
    is_tree = (abs(XY - 30) < 20).all(1) & (rng.random(len(XY)) < 0.8)
    expected = np.where(is_tree, rng.uniform(3, 20, len(XY)), 1.5 * (XY % 12 < [4, 2]).all(1))
    expected[:40] = -rng.uniform(4, 60, 40)
    errors = abs(compute_heights(np.c_[XY, TERRAINS[terrain] + expected]) - expected)
    assert np.median(errors) < 0.05
    assert np.percentile(errors, 99) < 0.3


@pytest.mark.parametrize(("centre", "width"), [(60, 60), (60, 100), (120, 160)])
@pytest.mark.parametrize("terrain", ["flat", "slope"])
def test_roof_of_any_width_is_not_ground(terrain, centre, width):
    expected = 6.0 * (abs(XY - centre) < width / 2).all(1)
    assert abs(compute_heights(np.c_[XY, TERRAINS[terrain] + expected]) - expected).max() < 0.5


def test_distant_points_do_not_coarsen_the_ground():
    pos = np.r_[np.c_[XY, TERRAINS["hills"]], [[1e6, 1e6, 0], [-3e5, 0, -900]]]
    assert np.percentile(abs(compute_heights(pos)[:-2]), 99) < 0.1


@pytest.mark.parametrize("pos", [[[0, 0, 0], [0, 0, 1]], [[0, 0, 0], [500, 0, 3]]])
def test_two_points_have_finite_heights(pos):
    assert np.isfinite(compute_heights(np.array(pos, float))).all()


@given(st.integers(50, 3000), st.floats(0.1, 10))
def test_blocks_partition_the_points_and_hold_their_margins(max_count, margin):
    pos = np.c_[XY, TERRAINS["flat"]][:2000].astype(np.float32)
    blocks = split_into_blocks(pos, max_count, margin)
    assert sorted(np.concatenate([indices[inside] for indices, inside in blocks])) == [*range(2000)]
    assert (len(blocks) > 1) == (max_count < 2000)
    for indices, inside in blocks[:5]:
        distances = abs(pos[:, None] - pos[indices[inside][:20]]).max(2).min(1)
        assert {*np.flatnonzero(distances < 0.99 * margin)} <= {*indices}
