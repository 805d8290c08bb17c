import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import run_classifier, write_object_directory

from pointmda_plugin import run
from pointmda_plugin.data import reading
from pointmda_plugin.data.object_directory import PointCloudFolder
from pointmda_plugin.errors import UserError
from pointmda_plugin.formats import Cloud
from pointmda_plugin.preprocessing.objects import Preparation


@given(st.integers(5, 30000), st.sampled_from(["even", "random"]), st.booleans())
def test_preparation_is_invariant_to_translation_and_order(points, sampling, lattice):
    rng = np.random.default_rng(points)
    pos = rng.integers(0, 40, (points, 3)) / 4 if lattice else rng.normal(size=(points, 3))
    prepare = Preparation(
        num_points=64, up_axis="z", sampling=sampling, features="size"
    ).sample_points
    original, translated = (
        prepare(Cloud(pos)),
        prepare(Cloud(rng.permutation(pos) + np.array([6e5, 5e6, -40]))),
    )
    np.testing.assert_allclose(original[0], translated[0], atol=1e-4)
    assert np.linalg.norm(original[0][:, :3], axis=1).max() <= 1 + 1e-6


def test_preparation_converts_to_y_up_and_measures_size():
    pos = np.array([[0.0, 0, 0], [0, 0, 100], [5, 0, 50], [-5, 0, 50]])
    cloud = Cloud(pos, normals=np.tile([0, 0, 1.0], (4, 1)))
    points = Preparation(num_points=6, up_axis="z", features=("size", "normals")).sample_points(
        cloud
    )[0]
    np.testing.assert_allclose(np.ptp(points[:, :3], axis=0), [0.2, 2, 0], atol=1e-4)
    np.testing.assert_allclose(points[:, 3:], np.tile([0, 1, 0, 1, 2], (6, 1)), atol=1e-4)
    with pytest.raises(UserError, match="no colors"):
        Preparation(num_points=6, features="colors").sample_points(cloud)


def test_folds_are_stratified_and_cover_every_file_once():
    write_object_directory("data")
    for name in (".DS_Store", "._1.xyz", "README.txt", "photo.jpg", "../list.txt"):
        Path("data/helix", name).write_text("junk")
    tests = [PointCloudFolder("data", "test", 32, fold=fold) for fold in range(5)]
    assert all(np.bincount(test.arrays["y"]).tolist() == [2, 2] for test in tests)
    assert len({path for test in tests for path in test.files}) == 20
    assert not set(tests[0].files) & set(PointCloudFolder("data", "train", 32).files)
    assert tests[0].files != PointCloudFolder("data", "test", 32, split_seed=1).files


@pytest.mark.parametrize("layout", ["{label}/{split}/{i}.xyz", "{split}/{label}/{i}.XYZ"])
def test_given_splits_are_kept_and_val_selects_the_epoch(layout):
    results = run_classifier("a", write_object_directory("data", layout))
    assert (results["classes"], results["reported"]) == (["helix", "sphere"], "best on validation")
    assert (results["train_shapes"], results["val"]["shapes"], results["test"]["shapes"]) == (
        12,
        4,
        4,
    )


def test_baseline_trains_on_a_directory():
    overrides = {
        "dataset.common.data_dir": write_object_directory("data"),
        "epochs": 1,
        "num_points": 32,
    }
    assert run("cfgs/custom/pointnet++.yaml", overrides)["test"]["shapes"] == 4


def test_testing_keeps_the_fold_and_resuming_detects_new_files():
    trained = run_classifier(
        "a", write_object_directory("data"), **{"dataset.common.fold": 1, "dataset.common.folds": 2}
    )
    assert (
        run("cfgs/custom/pointmda.yaml", ["mode=test", "run_dir=a", "precision=fp32"])["test"]
        == trained["test"]
    )
    Path("data/helix/new.xyz").write_text("0 0 0\n1 2 3\n")
    with pytest.raises(UserError, match="files have changed"):
        run_classifier("a", "data", mode="resume", epochs=3)


def test_only_changed_files_are_read_again(monkeypatch):
    write_object_directory("data")
    listing, read, original = sorted(Path("data").rglob("*")), [], reading.read_points
    before = PointCloudFolder("data", "train", 32)
    monkeypatch.setattr(
        reading, "read_points", lambda path, *a: read.append(path) or original(path, *a)
    )
    changed, stat = before.files[0], before.files[0].stat()
    changed.write_text("0 0 0\n1 2 3\n".ljust(stat.st_size))
    os.utime(changed, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    after = PointCloudFolder("data", "train", 32)
    assert read == [changed]
    assert (before.arrays["pos"] != after.arrays["pos"]).any((1, 2)).tolist() == [True] + [
        False
    ] * 15
    assert sorted(Path("data").rglob("*")) == listing


def test_all_unreadable_files_are_listed_at_once():
    write_object_directory("data")
    Path("data/helix/1.xyz").write_text("")
    Path("data/sphere/x.ply").write_text("junk")
    with pytest.raises(UserError, match=r"(?s)2 of 21 files.*1.xyz: it is empty.*x.ply"):
        run_classifier("a", "data")
    assert not Path("a").exists()


@pytest.mark.parametrize(
    ("layout", "message"),
    [("{label}{i}.xyz", "two or more classes"), ("test/{label}/{i}.xyz", "train set is empty")],
)
def test_other_layouts_are_explained(layout, message):
    with pytest.raises(UserError, match=message):
        run_classifier("a", write_object_directory("data", layout))
