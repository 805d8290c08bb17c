"""No file that a model was trained on is ever tested."""

import hashlib
import json
import shutil
from pathlib import Path

import laspy
import numpy as np
import pytest
from support import (
    ROOT,
    generate_scene,
    load_weights,
    run_classifier,
    run_segmenter,
    write_object_directory,
    write_scenes,
)

from pointmda_plugin import run
from pointmda_plugin.errors import UserError
from pointmda_plugin.experiments.fingerprints import compute_data_digest, compute_source_digest
from pointmda_plugin.experiments.run_specs import RunSpec

CUSTOM, SCENES = "cfgs/custom/pointmda.yaml", "cfgs/custom-scenes/pointmda.yaml"


def read_split(directory, split):
    files = json.loads(Path(directory, "manifest.json").read_text())["files"]
    return {file["path"] for file in files if file["split"] == split}


def start_from(source, mode, directory, cfg=CUSTOM, **overrides):
    overrides |= {"mode": mode, "pretrained_path": source, "run_dir": directory, "epochs": 1}
    return run(cfg, overrides | {"precision": "fp32"})


def add_file(path):
    np.savetxt(path, np.random.default_rng(len(path)).random((40, 3)))


def test_manifest_holds_every_hash_and_split():
    run_classifier("a", write_object_directory("d"), epochs=1)
    files = json.loads(Path("a/manifest.json").read_text())["files"]
    assert sorted(file["split"] for file in files) == ["test"] * 4 + ["train"] * 16
    for file in files:
        assert file["sha256"] == hashlib.sha256(Path("d", file["path"]).read_bytes()).hexdigest()


def test_added_renamed_and_edited_files_never_move_training_files_into_the_test_set():
    run_classifier("a", write_object_directory("d"), epochs=1, **{"dataset.common.fold": 2})
    tested, (renamed, edited, *_) = read_split("a", "test"), sorted(read_split("a", "train"))
    add_file("d/helix/00.xyz")
    Path("d", renamed).rename("d/helix/renamed.xyz")
    add_file(f"d/{edited}")
    start_from("a", "test", "b")
    assert read_split("b", "test") == tested | {"helix/00.xyz"}
    start_from("a", "finetune", "c")
    assert tested <= read_split("c", "test") <= tested | {"helix/00.xyz"}
    for mode in ("test", "finetune"):
        with pytest.raises(UserError, match="trained or validated on"):
            start_from("a", mode, "e", **{"dataset.common.fold": 0})


def test_training_files_of_an_ancestor_are_not_tested():
    run_classifier("a", write_object_directory("d"), epochs=1)
    for name in ("helix/1", "helix/22", "sphere/333", "sphere/4444"):
        Path("e", name).parent.mkdir(parents=True, exist_ok=True)
        add_file(f"e/{name}.xyz")
    start_from("a", "finetune", "b", **{"dataset.common.data_dir": "e"})
    start_from("b", "test", "c", **{"dataset.common.data_dir": "d"})
    assert read_split("c", "test") == read_split("a", "test")


def test_resume_rejects_changed_content():
    run_classifier("a", write_object_directory("d"), epochs=1)
    add_file("d/helix/3.xyz")
    with pytest.raises(UserError, match=r"files have changed.*helix/3.xyz"):
        run_classifier("a", "d", mode="resume", epochs=2)


def test_copies_are_rejected_across_given_splits_and_share_an_assigned_split():
    write_object_directory("d", "{split}/{label}/{i}.xyz")
    shutil.copy("d/train/helix/2.xyz", "d/test/helix/copy.xyz")
    with pytest.raises(UserError, match="same content"):
        run_classifier("a", "d")
    for path in sorted(Path(write_object_directory("e")).rglob("*.xyz")):
        shutil.copy(path, path.with_stem(f"{path.stem}-copy"))
    Path("e/helix/loop").symlink_to("../sphere/..")
    assert run_classifier("b", "e", epochs=1)["test"]["shapes"] == 8


def test_unseen_data_is_scored_whole():
    run_segmenter("custom-scenes", "a", write_scenes("d"))
    Path("reference").mkdir()
    for seed in (7, 8):
        np.save(f"reference/{seed}.npy", generate_scene(seed))
    results = start_from("a", "test", "b", SCENES, **{"dataset.common.data_dir": "reference"})
    assert np.sum(results["test"]["confusion"]) == 3000

    run_classifier("c", write_object_directory("e"), epochs=1)
    Path("f/sphere").mkdir(parents=True)
    add_file("f/sphere/0.xyz")
    test = start_from("c", "test", "g", **{"dataset.common.data_dir": "f"})["test"]
    assert (np.sum(test["confusion"], 1).tolist(), test["absent_classes"]) == ([0, 1], ["helix"])


def test_scene_cut_into_strips_is_tested_on_its_test_strip_only():
    trained = run_segmenter("custom-scenes", "a", write_scenes("d", ["only"]))
    assert start_from("a", "test", "b", SCENES)["test"] == trained["test"]
    Path("e/test").mkdir(parents=True)
    shutil.copy("d/only.npy", "e/test")
    with pytest.raises(UserError, match="trained or validated on"):
        start_from("a", "test", "c", SCENES, **{"dataset.common.data_dir": "e"})


def test_format_1_run_is_protected_by_its_fingerprint():
    shutil.copytree(ROOT / "tests/checkpoints/format1/classifier", ".", dirs_exist_ok=True)
    shutil.copytree("data", "copy")
    add_file("copy/helix/00.xyz")
    assert (
        start_from("run", "test", "a", **{"dataset.common.data_dir": "copy"})["test"]["shapes"] == 3
    )
    add_file("data/helix/00.xyz")
    for mode in ("test", "finetune"):
        with pytest.raises(UserError, match="does not record its training files"):
            start_from("run", mode, "b")


def test_predictions_are_rejected_as_labels(pointmda):
    run_segmenter("custom-scenes", "a", write_scenes("d"))
    pointmda("predict", "d/train/a.npy", "--checkpoint=a", "--out=d/train/x.las", "--no-picture")
    with pytest.raises(UserError, match=r"x\.las: its labels were written by"):
        run_segmenter("custom-scenes", "b", "d")


def test_finetuning_keeps_class_names_voxel_size_and_up_axis():
    options = {"names": ["none", "ground", "city block"], "voxel_size": 0.7, "up_axis": "y"}
    options = {f"dataset.common.{key}": value for key, value in options.items()}
    run_segmenter("custom-scenes", "a", write_scenes("d"), **options)
    results = start_from("a", "finetune", "b", SCENES, lr=0, warmup_epochs=0)
    assert results["classes"] == ["none", "ground", "city block"]
    assert {"    voxel_size: 0.7", "    up_axis: y"} < {
        *Path("b/cfg.yaml").read_text().splitlines()
    }
    before, after = load_weights("a/last.pth"), load_weights("b/last.pth")
    assert all(before[key].equal(after[key]) for key in before if key.startswith("head."))


@pytest.mark.parametrize(
    ("names", "ignore_label", "expected"),
    [
        ("", None, ["2", "6"]),
        ("0 never classified\n2 ground\n6 post", None, ["ground", "post"]),
        ("0 water\n2 ground\n6 post", None, ["water", "ground", "post"]),
        ("", [], ["0", "2", "6"]),
    ],
)
def test_las_class_0_is_unlabelled_unless_it_has_a_meaning(names, ignore_label, expected):
    table, las = generate_scene(), laspy.create(point_format=6)
    las.x, las.y, las.z = (table[:, :3] - table[0, :3]).T
    las.classification = table[:, 3].astype("u1")
    Path("d").mkdir()
    las.write("d/a.las")
    if names:
        Path("d/classes.txt").write_text(names)
    options = {"dataset.common.ignore_label": ignore_label, "steps_per_epoch": 1}
    assert run_segmenter("custom-scenes", "a", "d", **options)["classes"] == expected


def test_comparison_digests_follow_the_data_and_the_source(tmp_path, monkeypatch):
    spec = RunSpec("", CUSTOM, {"dataset.common.data_dir": write_object_directory("d")})
    before = compute_data_digest(spec)
    Path("d/helix/1.xyz").touch()
    assert compute_data_digest(spec) == before
    add_file("d/helix/1.xyz")
    assert compute_data_digest(spec) != before

    source = "from openpoints.models.build import MODELS\nimport torch\n"
    source += "@MODELS.register_module(force=True)\nclass Mine(torch.nn.Module):\n"
    Path("mine.py").write_text(source + "    def __init__(self, **_): super().__init__()\n")
    monkeypatch.syspath_prepend(tmp_path)
    __import__("mine")
    spec = RunSpec("", CUSTOM, {"model.NAME": "Mine"})
    before = compute_source_digest(spec)
    Path("mine.py").write_text(source + "    pass\n")
    assert compute_source_digest(spec) != before
