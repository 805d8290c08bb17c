"""Evaluation and prediction give one model the same input."""

import h5py
import numpy as np
import torch
from support import run_classifier, write_object_directory

from pointmda_plugin import Predictor, run
from pointmda_plugin.checkpoints.storage import load_checkpoint
from pointmda_plugin.constants import SHIPPED_MODEL
from pointmda_plugin.data.generated import generate_clouds


def test_evaluation_and_prediction_agree_on_clouds_smaller_than_the_model_input(tmp_path):
    clouds = generate_clouds(16, 256).numpy()
    predictor = Predictor(up_axis="y")
    labels = [
        predictor.classes.index(next(iter(p.probabilities))) for p in predictor.predict(clouds)
    ]
    with h5py.File(tmp_path / "ply_data_test0.h5", "w") as file:
        file["data"], file["label"] = clouds, labels
    overrides = {"mode": "test", "pretrained_path": SHIPPED_MODEL, "precision": "fp32"}
    overrides["dataset.common.data_dir"] = tmp_path
    assert len(set(labels)) > 3
    assert run("cfgs/modelnet40/pointmda-fast.yaml", overrides)["test"]["oa"] == 100


def test_heights_from_a_transform_do_not_displace_a_feature(tmp_path):
    transforms = ["PointsToTensor", "PointCloudCenterAndNormalize"]
    overrides = {"datatransforms.train": transforms, "datatransforms.val": transforms}
    run_classifier(
        "a", write_object_directory("d"), **overrides, **{"dataset.common.features": "size"}
    )
    points = torch.rand(2, 64, 5)
    x = Predictor("a").task.prepare_points(points)["x"]
    np.testing.assert_array_equal(x.mT[..., 3:], points[..., 3:])

    # Format 1 put the heights before the features, and its weights were trained that way.
    checkpoint = load_checkpoint(tmp_path / "a/last.pth") | {"format_version": 1}
    del checkpoint["preprocessing"]["input_keys"]
    torch.save(checkpoint, "a/last.pth")
    run_classifier("a", "d", mode="resume", epochs=3)
    x = Predictor("a").task.prepare_points(points)["x"]
    np.testing.assert_array_equal(x.mT[..., 4], points[..., 3])
