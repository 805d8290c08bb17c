import csv
import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from support import ROOT, TINY, load_weights, write_modelnet, write_object_directory

from pointmda_plugin import Predictor, read_points, run
from pointmda_plugin.checkpoints.paths import SHIPPED_CHECKPOINT
from pointmda_plugin.constants import SHIPPED_MODEL
from pointmda_plugin.inference.export import export_model
from pointmda_plugin.inference.scored_classifier import calibrate_outputs, merge_orientations

CHAIR = ROOT / "examples/chair.off"
BLOB = np.random.default_rng(0).normal(size=(3000, 3))
BENCHMARK = runpy.run_path(ROOT / "tools/benchmark_scans.py")
ALTERATIONS = BENCHMARK["ALTERATIONS"]


def convert_to_y_up(pos):
    return pos[:, [0, 2, 1]] * [1, 1, -1]


def test_predict_needs_no_checkpoint_and_no_up_axis(pointmda):
    np.save("y.npy", convert_to_y_up(read_points(CHAIR).pos))
    code, out, _ = pointmda("predict", CHAIR, "y.npy", "--json", "--picture", "both.png")
    records = [json.loads(line) for line in out.splitlines()]
    assert code == 0
    assert [(r["label"], r["up_axis"]) for r in records] == [("chair", "z"), ("chair", "y")]


def test_a_few_files_are_classified_alike_without_loading_the_kernels(pointmda):
    code = "import sys; from pointmda_plugin.cli import main; main(); print('numba' in sys.modules)"
    command = [sys.executable, "-c", code, "predict", CHAIR, "--json", "--device=cpu"]
    line, loaded = subprocess.check_output(command, text=True).splitlines()
    many = pointmda("predict", *[CHAIR] * 5, "--json")[1].splitlines()
    assert loaded == "False"
    assert (
        Predictor().select_backend([CHAIR] * 5)
        == Predictor().select_backend([write_object_directory("d")])
        == "auto"
    )
    assert json.loads(line)["probability"] == pytest.approx(
        json.loads(many[0])["probability"], abs=1e-4
    )


def test_explicit_up_axis_skips_detection():
    right, wrong = (Predictor(up_axis=axis).predict(CHAIR)[0] for axis in "zy")
    assert (right.label, right.up_axis) == ("chair", None)
    assert wrong.probabilities["chair"] < right.probabilities["chair"]


def test_checkpoint_is_small_and_holds_no_path():
    cfg = torch.load(SHIPPED_CHECKPOINT, weights_only=True)["cfg"]
    assert SHIPPED_CHECKPOINT.stat().st_size <= 5e6
    assert "/" not in json.dumps(cfg)


def test_finetuning_loads_the_shipped_weights():
    options = {"mode": "finetune", "pretrained_path": SHIPPED_MODEL, "run_dir": "run", "epochs": 1}
    options |= {
        "dataset.common.data_dir": write_object_directory("d"),
        "num_points": 64,
        "device": "cpu",
    }
    run("cfgs/custom/pointmda.yaml", options | {"lr": 1e-6, "warmup_epochs": 0})
    key = "encoder.embed.linear.weight"
    torch.testing.assert_close(
        load_weights("run/last.pth")[key], load_weights(SHIPPED_CHECKPOINT)[key], atol=1e-4, rtol=0
    )
    assert Predictor("run").predict(CHAIR)[0].up_axis is None


def test_export_detects_the_up_axis_and_unknown_shapes():
    out, _ = export_model(SHIPPED_MODEL)
    session, (prediction,) = (
        onnxruntime.InferenceSession(out),
        (predictor := Predictor()).predict(CHAIR),
    )
    threshold = json.loads(session.get_modelmeta().custom_metadata_map["unknown_threshold"])
    inputs = (
        prediction.points,
        read_points(CHAIR).pos,
        convert_to_y_up(read_points(CHAIR).pos),
        BLOB,
    )
    *chairs, blob = (session.run(None, {"points": np.float32([pos])})[0] for pos in inputs)
    assert out.parent == Path()
    assert [predictor.classes[logits.argmax()] for logits in chairs] == ["chair"] * 3
    assert np.exp(blob.max()) < threshold < min(np.exp(logits.max()) for logits in chairs)


@pytest.mark.parametrize("name", ALTERATIONS)
def test_a_chair_is_recognised_as_a_scanner_would_give_it(name):
    pos, rng = BENCHMARK["normalize_shape"](read_points(CHAIR).pos), np.random.default_rng(0)
    predictions = Predictor().predict([ALTERATIONS[name](pos, rng) for _ in range(5)])
    assert [prediction.label for prediction in predictions].count("chair") >= 4


def test_shapes_unlike_any_class_are_unknown(pointmda):
    np.save("blob.npy", BLOB)
    np.save("cube.npy", np.random.default_rng(0).random((3000, 3)))
    code, out, _ = pointmda("predict", "blob.npy", "cube.npy", CHAIR, "--json")
    *unknown, chair = map(json.loads, out.splitlines())
    assert (code, chair["label"]) == (0, "chair")
    for record in unknown:
        assert (record["label"], len(record["top"])) == ("unknown", 3)
        assert "unknown" not in [entry["label"] for entry in record["top"]]
    (row,) = csv.DictReader(pointmda("predict", "blob.npy", "--csv")[1].splitlines())
    assert (row["label"], row["label_2"]) == ("unknown", unknown[0]["top"][0]["label"])
    assert "unknown" in pointmda("predict", "blob.npy", "--up=z", "--picture=a.png")[1]


@pytest.mark.parametrize("rotation", [convert_to_y_up, np.asarray])
def test_a_scene_is_unknown_with_y_or_z_up(rotation):
    rng, chair = np.random.default_rng(0), BENCHMARK["normalize_shape"](read_points(CHAIR).pos)
    ground = rng.uniform(-8, 8, (8000, 3)) * [1, 1, 0] + [0, 0, chair[:, 2].min()]
    scene = np.concatenate([ground, *(chair[:500] + p * [1, 1, 0] for p in ground[:15])])
    assert Predictor().predict(rotation(scene))[0].label == "unknown"


def test_the_more_confident_orientation_decides_between_equally_upright_ones():
    outputs = torch.tensor([[1.0, 0, 0, 0, 0], [0, 5, 0, 0, 0]])  # three classes, known, upright
    neutral, weighted = (
        merge_orientations(calibrate_outputs(outputs, 1, weight), 2)[1].exp() for weight in (0, 1)
    )
    confidences = outputs[:, :3].softmax(1).amax(1)
    torch.testing.assert_close(neutral, torch.tensor([[0.5, 0.5]]))
    torch.testing.assert_close(weighted[0], confidences / confidences.sum())


def test_a_released_checkpoint_with_only_an_up_axis_scorer_still_predicts():
    content = torch.load(SHIPPED_CHECKPOINT) | {"format_version": 3}
    new_keys = ("known_scorer", "temperature", "unknown_threshold", "up_confidence_weight")
    torch.save({k: v for k, v in content.items() if k not in new_keys}, "old.pth")
    chair, blob = Predictor("old.pth").predict([CHAIR, BLOB])
    assert (chair.label, chair.up_axis) == ("chair", "z")
    assert blob.label in content["classes"]


def test_the_recipe_trains_on_scans_and_packs_a_calibrated_model(monkeypatch):
    sizes = {key: value for key, value in TINY.items() if not key.startswith("dataset")}
    sizes |= {
        "dataset.common.data_dir": write_modelnet(Path("d")),
        "epochs": 1,
        "val_fraction": 0.25,
    }
    run(ROOT / "tools/shipped-model.yaml", sizes | {"run_dir": "run"})
    monkeypatch.syspath_prepend(ROOT / "tools")
    main = runpy.run_path(ROOT / "tools/pack_model.py")["main"]
    main.__globals__.update(_SCORER_STEP_COUNT=20, retain_freed_memory=bool)
    monkeypatch.setattr(sys, "argv", ["pack_model.py", "run", "packed.pth"])
    main()
    predictor = Predictor("packed.pth")
    assert "RandomView" in predictor.task.cfg.datatransforms.train
    assert 0 < predictor.unknown_threshold < 1
    assert predictor.predict(CHAIR)[0].up_axis in ("y", "z")


@pytest.mark.parametrize("rotation", [convert_to_y_up, np.asarray])
def test_real_meshes_are_classified_with_y_or_z_up(real_data, rotation):
    paths = sorted(real_data.glob("meshes/*/*.off"))
    predictions = Predictor().predict([rotation(read_points(path).pos) for path in paths])
    assert (
        np.mean([p.label == path.parent.name for p, path in zip(predictions, paths, strict=True)])
        >= 0.8
    )
