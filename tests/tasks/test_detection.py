import json
from pathlib import Path

import numpy as np
import pytest
import torch
from openpoints.models import build_model_from_cfg
from support import generate_frame, run_detector, write_frames

from pointmda_plugin import Detector, Predictor, load_config
from pointmda_plugin.data.box_augmentation import (
    extract_objects,
    flip_frame,
    paste_objects,
    rotate_frame,
    scale_frame,
)
from pointmda_plugin.data.box_layouts import SUNRGBD, BoxFolder
from pointmda_plugin.data.splits import load_training_splits
from pointmda_plugin.errors import UserError
from pointmda_plugin.formats.box_labels import read_box_labels
from pointmda_plugin.geometry.boxes import compute_box_iou, find_points_in_box, rotate_about_z

CFG = "cfgs/custom-boxes/pointmda.yaml"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("boxes")
    run_detector(root / "run", write_frames(root / "data"), steps_per_epoch=250, lr=0.01)
    return root


def test_training_finds_the_boxes_and_evaluate_agrees(pointmda, root):
    scores = json.loads((root / "run/results.json").read_text())["test"]
    assert scores["map"] > 90
    assert scores["map_50"] > 60
    assert pointmda("evaluate", root / "run", "--out", "out")[0] == 0
    assert json.loads(Path("out/results.json").read_text())["test"]["map"] == scores["map"]
    assert (
        Path("out/per_class.csv")
        .read_text()
        .startswith("class,support,AP@0.25,AP@0.5\nsmall car,6,")
    )


def test_boxes_are_in_the_frames_own_coordinates_whatever_the_point_order(root):
    frame, detector, shift = generate_frame(40), Detector(root / "run"), [6e5, 5e6, 30, 0, 0, 0, 0]
    boxes = np.array([box.to_array() for box in detector.detect(frame.pos)])
    assert (compute_box_iou(frame.boxes[:, None], boxes[None]).max(1) > 0.4).all()
    moved = [box.to_array() for box in detector.detect(frame.pos[::-1] + shift[:3])]
    np.testing.assert_allclose(np.subtract(moved, shift), boxes, atol=1e-3)
    assert detector.detect(frame.pos[:0]) == detector.detect(frame.pos[:1], min_score=0.9) == []
    with pytest.raises(UserError, match="their unit"):
        detector.detect(frame.pos * 1000)
    with pytest.raises(UserError, match="Open it with Detector"):
        Predictor(root / "run")


def test_predict_writes_label_files_and_never_replaces_the_true_ones(pointmda, root):
    frames = [root / f"data/points/{index:03}.npy" for index in (12, 1)]
    code, out, _ = pointmda("predict", *frames, "--checkpoint", root / "run", "--json")
    record, empty = map(json.loads, out.splitlines())
    boxes, names = read_box_labels(Path("predictions/012.txt"))
    assert (code, names, empty["boxes"]) == (0, [box["label"] for box in record["boxes"]], [])
    np.testing.assert_allclose(
        boxes, [[*b["center"], *b["size"], b["heading"]] for b in record["boxes"]], atol=1e-4
    )
    assert Path(record["picture"]).read_bytes().startswith(b"\x89PNG")
    command = ("predict", frames[0], "--checkpoint", root / "run", "--no-picture")
    assert json.loads(pointmda(*command, "--json", "--min-score", "1")[1])["boxes"] == []
    assert "never overwritten" in pointmda(*command, "--out", root / "data/labels")[2]


@pytest.mark.parametrize("name", ["pointnet++-da", "pointnext-s"])
def test_head_fits_other_backbones(name):
    model = build_model_from_cfg(load_config(f"cfgs/custom-boxes/{name}.yaml").model)
    pos = torch.rand(2, 256, 3)
    assert model({"pos": pos, "x": pos.mT}).shape == (2, 17, 64)


def test_augmentations_keep_each_box_around_its_points():
    frame = generate_frame(3)
    front = frame.boxes[0, :3] + rotate_about_z(np.array([1.0, 0, 0]), frame.boxes[0, 6])
    frame = frame._replace(pos=np.r_[frame.pos[:-1], [front]])
    for result in (
        flip_frame(frame, "x"),
        flip_frame(frame, "y"),
        rotate_frame(scale_frame(frame, 2), 1),
    ):
        for before, after in zip(frame.boxes, result.boxes, strict=True):
            assert (
                find_points_in_box(result.pos, after) == find_points_in_box(frame.pos, before)
            ).all()
        assert rotate_about_z(result.pos[-1] - result.boxes[0, :3], -result.boxes[0, 6])[0] > 0.99


def test_pasted_objects_stand_on_the_ground_and_overlap_no_box():
    np.random.seed(0)
    frame = generate_frame(3)
    frame = frame._replace(pos=frame.pos - [0, 0, 2], boxes=frame.boxes - [0, 0, 2, 0, 0, 0, 0])
    result = paste_objects(frame, extract_objects(generate_frame(4)) * 10)
    assert len(result.boxes) > 2
    np.testing.assert_allclose(
        compute_box_iou(result.boxes[:, None], result.boxes), np.eye(len(result.y)), atol=1e-9
    )
    assert [find_points_in_box(result.pos, box).sum() for box in result.boxes[2:]] == [70] * len(
        result.y[2:]
    )
    assert np.median(result.boxes[2:, 2]) == pytest.approx(-1.2, abs=0.05)


def test_validation_frames_are_never_pasted():
    cfg = load_config(
        CFG, {"dataset.common.data_dir": write_frames("d"), "train_subset": 3, "val_fraction": 0.5}
    )
    train, _ = load_training_splits(cfg)
    assert len(train.dataset._objects) == 2 * (train.indices > 1).sum()


@pytest.mark.parametrize(
    "text",
    [
        "1 2 3 4 5 6 0.5 traffic cone",
        "Frame 7\n\nX Y Z length width height yaw label\n1 2 3 4 5 6 0.5 traffic cone",
        "\ufeffx,y,z,dx,dy,dz,heading,class\r\n\r\n1,2,3,4,5,6,0.5,traffic cone\r\n,,,,,,,\r\n",
        '# cones\n1;2;3;4;5;6;0,5;"traffic cone"',
        "1\t2\t3\t4\t5\t6\t5e-1\ttraffic cone\t",
    ],
)
def test_label_file_as_people_save_it(text):
    Path("a.txt").write_text(text, "utf-8")
    boxes, names = read_box_labels(Path("a.txt"))
    assert (boxes.tolist(), names) == ([[1, 2, 3, 4, 5, 6, 0.5]], ["traffic cone"])


@pytest.mark.parametrize(
    "line",
    [
        "1 2 3 car",
        "#N/A 2 3 4 5 6 0 car",
        "1,2,3,4,5,6,0,car,checked",
        "x y z heading dx dy dz class",
        "1 2 3 4 5 6 x car",
        "1 2 3 4 0 6 0 car",
        "1 2 nan 4 5 6 0 car",
        "1 2 3 4 5 6 0 car 0.9",
    ],
)
def test_malformed_label_line_is_located(line):
    write_frames("d")
    Path("d/labels/004.txt").write_text(f"1 2 3 4 5 6 0 car\n\n{line}")
    with pytest.raises(UserError, match=r"004\.txt, line 3"):
        BoxFolder("d")


def test_letter_case_makes_no_new_class():
    write_frames("d")
    Path("d/labels/004.txt").write_text("1 2 3 4 5 6 0 Small Car")
    assert BoxFolder("d").info.classes == ["small car"]


def test_sunrgbd_has_half_sizes_and_clockwise_headings():
    for seed, split in enumerate(("train", "val")):
        Path(f"d/v1_{split}").mkdir(parents=True)
        for index, frame in enumerate([generate_frame(seed), generate_frame(seed + 2, 0)]):
            colours = np.random.default_rng(0).random(frame.pos.shape)
            np.savez(
                f"d/v1_{split}/{index}_pc.npz", pc=np.c_[frame.pos, colours].astype(np.float32)
            )
            rows = np.c_[frame.boxes * [1, 1, 1, 0.5, 0.5, 0.5, -1], frame.y + 3]
            np.save(f"d/v1_{split}/{index}_bbox.npy", rows if len(rows) else [])
    dataset = SUNRGBD("d", "test")
    sample = dataset[0]
    assert (dataset.info.classes, dataset.sampling.features) == (["chair"], ("colors",))
    for box in sample["boxes"][:2]:
        assert len(np.unique(sample["pos"][find_points_in_box(sample["pos"], box)], axis=0)) == 70
    assert (dataset[1]["y"] == -1).all()
