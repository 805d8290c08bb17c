from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import generate_scene

from pointmda_plugin.errors import UserError
from pointmda_plugin.formats import Cloud
from pointmda_plugin.geometry.scene_statistics import measure_scene
from pointmda_plugin.preprocessing.scenes import Tiling
from pointmda_plugin.preprocessing.surveys import SurveyTiling

POS = generate_scene()[:, :3]


def create_tiling(voxel_size, num_points=64, up_axis="z", **options):
    return Tiling(num_points=num_points, up_axis=up_axis, voxel_size=voxel_size, **options)


@given(st.integers(2, 600), st.sampled_from([16, 100, 2000]), st.floats(0.01, 3))
def test_every_point_is_owned_by_one_tile_that_holds_its_voxel(count, tile_size, voxel_size):
    tiling = create_tiling(voxel_size, tile_size, rescale=False)
    scene, invert = tiling.prepare_scene(Cloud(POS[:count]))
    assert np.ptp(invert(scene.pos) - POS[:count], axis=0).max() <= 2 * voxel_size
    tiles = tiling.compute_tiles(scene)
    owned = np.concatenate([tile.indices[tile.weights] for tile in tiles])
    assert sorted(owned) == list(range(len(scene.pos)))
    numbered = replace(scene, y=np.arange(len(scene.pos)))
    outputs = (
        np.eye(len(owned))[tiling.build_sample(numbered, t.indices, None)["y"]] for t in tiles
    )
    np.testing.assert_array_equal(tiling.merge_tiles(scene, tiles, outputs).argmax(1), numbered.y)


def test_tile_overlap_is_bounded():
    tiling = create_tiling(1e-4, 200)
    scene, _ = tiling.prepare_scene(Cloud(np.random.default_rng(0).random((20_000, 3)) * [1, 1, 0]))
    assert 1.5 < 200 * len(tiling.compute_tiles(scene)) / len(scene.pos) < 4


def test_scene_is_invariant_to_order_translation_units_and_up_axis():
    scene, invert = create_tiling(0.5).prepare_scene(Cloud(POS))
    order = np.random.default_rng(0).permutation(len(POS))
    moved = (1000 * (POS[order] - 5))[:, [1, 2, 0]]
    other, invert_other = create_tiling(500, up_axis="y").prepare_scene(Cloud(moved))
    indices = np.arange(len(scene.pos))
    assert len(indices) < 1000
    np.testing.assert_allclose(other.pos, scene.pos, atol=1e-6)
    np.testing.assert_array_equal(invert_other(indices), invert(indices)[order])


def test_voxel_size_follows_spacing_if_sparse_and_height_if_dense():
    ground = np.stack(np.meshgrid(*[np.arange(50.0)] * 2, [0]), -1).reshape(-1, 3)
    assert measure_scene(ground * 0.3).voxel_size == pytest.approx(0.3)
    floor_and_ceiling = np.concatenate([ground / 1000, ground / 1000 + [0, 0, 3]])
    assert measure_scene(floor_and_ceiling).voxel_size == pytest.approx(0.03)


def test_scene_in_other_units_is_rejected():
    with pytest.raises(UserError, match="too many voxels"):
        create_tiling(1e-9).prepare_scene(Cloud(POS))


@given(st.integers(2, 600), st.sampled_from([16, 100, 1000]), st.floats(0.05, 3))
def test_survey_tiles_give_every_point_its_own_prediction(count, tile_size, voxel_size):
    tiling = SurveyTiling(num_points=tile_size, up_axis="z", voxel_size=voxel_size)
    scene, _ = tiling.prepare_scene(Cloud(POS[:count]))
    scene, tiles = replace(scene, y=np.arange(len(scene.pos))), tiling.compute_tiles(scene)
    outputs = (
        np.eye(len(scene.y))[tiling.build_sample(scene, t.indices, None)["y"]] for t in tiles
    )
    np.testing.assert_allclose(tiling.merge_tiles(scene, tiles, outputs), np.eye(len(scene.y)))
    distances = np.linalg.norm(scene.pos - scene.pos[0], axis=1)
    nearest = tiling.find_nearest_points(scene, 0, tile_size)
    np.testing.assert_allclose(distances[nearest], np.sort(distances)[:tile_size], atol=1e-6)
