import numpy as np
import pytest
import torch
from support import run_classifier, write_object_directory

from pointmda_plugin import Predictor, run
from pointmda_plugin.data.generated import generate_clouds
from pointmda_plugin.formats import convert_to_cloud
from pointmda_plugin.preprocessing.objects import Preparation
from pointmda_plugin.preprocessing.outliers import find_outliers

SHAPES = generate_clouds(8, 3000).double().numpy()
STRAYS = {
    "three": [[3, 0, 0], [0, -3, 0], [0, 0, 3]],
    "near and far": [[1.5, 0, 0], [0, 100, 0]],
    "the origin of a map": [[-5e6, -4e5, 0]] * 40,
}


def sample_points(pos, **settings):
    return Preparation(num_points=256, **settings).sample_points(convert_to_cloud(pos, None))[0]


@pytest.mark.parametrize("sampling", ["even", "random"])
@pytest.mark.parametrize("name", STRAYS)
def test_stray_points_leave_the_sample_unchanged(name, sampling):
    for pos in SHAPES:
        expected = sample_points(pos, sampling=sampling, features="size", drop_outliers=False)
        actual = sample_points(np.r_[STRAYS[name], pos], sampling=sampling, features="size")
        np.testing.assert_array_equal(actual, expected)


def test_scattered_clutter_hardly_changes_the_scale():
    pos = np.r_[SHAPES[0], np.random.default_rng(0).uniform(-3, 3, (30, 3))]
    is_outlier = find_outliers(torch.from_numpy(pos.T)[None])[0].numpy()
    assert not is_outlier[:3000].any()
    assert np.linalg.norm(pos[~is_outlier], axis=1).max() < 1.3


@pytest.mark.parametrize(
    "pos",
    [
        np.r_[SHAPES[0], np.linspace([0.8, 0, 0], [3, 0, 0], 140)],  # an antenna
        np.r_[SHAPES[0], SHAPES[1][:400] + 5],  # a second, large part
        np.r_[np.zeros((99, 3)), np.ones((1, 3))],
        SHAPES[0][:2],
    ],
)
def test_thin_parts_large_parts_and_degenerate_clouds_are_kept(pos):
    assert not find_outliers(torch.from_numpy(pos.T)[None]).any()


def test_released_runs_keep_outliers_and_their_descendants_drop_them():
    def has_outlier(run_directory):
        (prediction,) = Predictor(run_directory).predict(np.r_[SHAPES[0], [[9, 0, 0]]])
        return np.median(np.linalg.norm(prediction.points, axis=1)) < 0.2

    run_classifier("a", write_object_directory("d"))
    assert not has_outlier("a")
    checkpoint = torch.load("a/last.pth") | {"format_version": 3}
    del checkpoint["preprocessing"]["drop_outliers"]
    torch.save(checkpoint, "a/last.pth")
    run_classifier("b", "d", mode="finetune", pretrained_path="a")
    run(None, {"mode": "resume", "run_dir": "a", "epochs": checkpoint["epoch"] + 1})
    assert (has_outlier("a"), has_outlier("b")) == (True, False)
