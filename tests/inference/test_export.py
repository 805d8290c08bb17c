import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from support import (
    generate_scene,
    run_classifier,
    run_detector,
    run_segmenter,
    write_frames,
    write_object_directory,
    write_parts,
    write_scanobjectnn,
    write_scenes,
)

from pointmda_plugin import Predictor, Segmenter, run
from pointmda_plugin.data.generated import generate_clouds
from pointmda_plugin.errors import UserError
from pointmda_plugin.inference import export as exporting


def export_session(source):
    return onnxruntime.InferenceSession(exporting.export_model(source, "out/m.onnx")[0])


def read_metadata(session, key):
    return json.loads(session.get_modelmeta().custom_metadata_map[key])


def assert_probabilities_match(session, points, predictions):
    (logits,) = session.run(None, {"points": points})
    classes = read_metadata(session, "classes")
    expected = [[p.probabilities[name] for name in classes] for p in predictions]
    np.testing.assert_allclose(torch.from_numpy(logits).softmax(1), expected, atol=1e-4)


def test_classifier_takes_raw_and_preprocessed_points(pointmda):
    rng, columns = np.random.default_rng(0), "x,y,z,nx,ny,nz,intensity"
    for path in Path(write_object_directory("d")).rglob("*.xyz"):
        pos = np.loadtxt(path)[:, :3]
        np.savetxt(path, np.c_[pos, rng.normal(size=pos.shape), rng.integers(255, size=len(pos))])
    features = {"features": ["size", "normals", "intensity"], "columns": columns.split(",")}
    run_classifier("a", "d", epochs=9, **{f"dataset.common.{k}": v for k, v in features.items()})
    assert pointmda("export", "--checkpoint", "a", "--out", "out/m.onnx")[::2] == (0, "")
    assert [path.name for path in Path("out").iterdir()] == ["m.onnx"]
    assert b"site-packages" not in Path("out/m.onnx").read_bytes()
    assert {node.domain for node in onnx.load("out/m.onnx").graph.node} == {""}

    session, predictor = onnxruntime.InferenceSession("out/m.onnx"), Predictor("a", columns=columns)
    assert len(read_metadata(session, "channels")) == 7
    for point_count in (5, 64, 20_000):
        pos = 7 * generate_clouds(3, point_count).numpy() + 100
        pos[1, 0] = 0  # a stray point in one cloud of the batch
        intensity = rng.integers(4000, size=(3, point_count, 1))
        points = np.concatenate([pos, rng.normal(size=pos.shape), intensity], 2, dtype=np.float32)
        predictions = predictor.predict(points)
        assert_probabilities_match(session, points, predictions)
        assert_probabilities_match(session, np.stack([p.points for p in predictions]), predictions)


def test_classifier_includes_its_test_transforms(tmp_path):
    write_scanobjectnn(tmp_path, points=80)
    sizes = {"epochs": 1, "num_points": 64, "model.encoder_args.widths": [16] * 3, "run_dir": "a"}
    run("cfgs/scanobjectnn/pointmda.yaml", sizes | {"dataset.common.data_dir": tmp_path})
    points, session = generate_clouds(2, 300).numpy() + 5, export_session("a")
    predictions = Predictor("a").predict(points)
    assert_probabilities_match(session, points, predictions)
    assert_probabilities_match(session, np.stack([p.points for p in predictions]), predictions)


def test_part_model_labels_every_raw_point():
    run_segmenter("custom-parts", "a", write_parts("d"), epochs=8, lr=0.01)
    session, segmenter = export_session("a"), Segmenter("a")
    values = np.array(read_metadata(session, "preprocessing")["labels"])
    pos = np.loadtxt(write_parts("e", points=9000) + "/Pin/test/0.xyz", np.float32)[:, :3]
    category = np.array([read_metadata(session, "categories").index("Pin")])
    for points in (pos, pos[::200]):
        (logits,) = session.run(None, {"points": points[None], "category": category})
        expected = segmenter.label(points, "Pin")
        np.testing.assert_array_equal(values[logits[0].argmax(1)], expected.labels)
        confidence = torch.from_numpy(logits[0]).softmax(1).amax(1)
        assert np.isclose(confidence, expected.confidence, atol=1e-3).mean() > 0.99


def test_scene_model_takes_a_tile_of_any_size():
    run_segmenter("custom-scenes", "a", write_scenes("d"), epochs=2, lr=0.01)
    session, segmenter, tiles = export_session("a"), Segmenter("a"), []

    def compute_logits(points):
        tiles.extend(points)
        return session.run(None, {"points": points})[0]

    pos = generate_scene(5)[:, :3]
    actual, expected = segmenter.label(pos, network=compute_logits), segmenter.label(pos)
    assert np.isclose(actual.confidence, expected.confidence, atol=1e-3).mean() > 0.99
    assert tiles[0].shape[1] == len(read_metadata(session, "channels"))
    for points in (tiles[0][:1], np.concatenate([tile + 0.01 * i for i, tile in enumerate(tiles)])):
        assert compute_logits(points[None]).shape == (1, len(points), len(segmenter.classes))


def test_a_detector_is_refused():
    run_detector("a", write_frames("d"))
    with pytest.raises(UserError, match="detector cannot be exported"):
        export_session("a")


def test_an_export_that_fails_its_check_is_not_kept(monkeypatch):
    run_classifier("a", write_object_directory("d"))
    convert = exporting._convert_to_onnx

    def convert_with_offset_logits(module):
        module.network.register_forward_hook(lambda *call: call[2] + 0.1)
        return convert(module)

    monkeypatch.setattr(exporting, "_convert_to_onnx", convert_with_offset_logits)
    with pytest.raises(UserError, match="differ from torch's"):
        export_session("a")
    assert not list(Path("out").iterdir())
