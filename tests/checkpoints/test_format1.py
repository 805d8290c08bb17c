"""Released run directories load, predict what they predicted, and resume."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from pointmda_plugin import Predictor, Segmenter, run

FIXTURES = Path(__file__).with_name("format1")


def copy_fixture(name):
    shutil.copytree(FIXTURES / name, ".", dirs_exist_ok=True)


def read_json(path):
    return json.loads(Path(path).read_text())


def test_classifier_predictions_are_unchanged():
    copy_fixture("classifier")
    expected = read_json("predictions.json")
    for prediction in Predictor("run").predict(list(expected)):
        assert prediction.probabilities == pytest.approx(expected[prediction.file], abs=1e-4)


@pytest.mark.parametrize("name", ["parts", "scenes"])
def test_segmentation_predictions_are_unchanged(name):
    copy_fixture(name)
    for file, expected in read_json("predictions.json").items():
        category = Path(file).parts[1] if name == "parts" else None
        labels = Segmenter("run").label(file, category).labels
        assert np.sum(labels != expected) <= 1  # another CPU may round one near tie differently


@pytest.mark.parametrize("name", ["demo", "classifier", "parts", "scenes"])
def test_run_reproduces_its_score_and_resumes(name):
    copy_fixture(name)
    before = read_json("run/results.json")
    tested = run("run/cfg.yaml", {"mode": "test", "pretrained_path": "run", "run_dir": "tested"})
    assert tested["test"]["shapes"] == before["test"]["shapes"]
    assert tested["test"]["oa"] == pytest.approx(before["test"]["oa"], abs=0.5)
    epochs = before["epoch"] + 1
    resumed = run("run/cfg.yaml", {"mode": "resume", "run_dir": "run", "epochs": epochs})
    assert resumed["epoch"] == epochs
    assert len(Path("run/metrics.csv").read_text().splitlines()) == epochs + 1
