import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score, precision_recall_fscore_support
from support import (
    ROOT,
    run_classifier,
    run_demo,
    run_segmenter,
    write_object_directory,
    write_scenes,
)

from pointmda_plugin.data.corruptions import CORRUPTIONS, corrupt_batch
from pointmda_plugin.experiments.statistics import (
    compute_binomial_interval,
    compute_mcnemar_p_value,
)

RELEASED = ROOT / "tests/checkpoints/format1"


def read_json(path):
    return json.loads(Path(path).read_text())


def read_csv(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    for seed in (0, 1):
        run_demo(root / f"seed{seed}", seed=seed, epochs=6, **{"dataset.test.shapes_per_class": 3})
    return root


def test_files_agree_with_the_run_and_with_scikit_learn(pointmda, runs):
    assert pointmda("evaluate", runs / "seed0", "--votes", "2", "--out", "out")[0] == 0
    result, expected = read_json("out/results.json"), read_json(runs / "seed0/results.json")["test"]
    assert (result["test"]["confusion"], result["test_voted"]["votes"]) == (
        expected["confusion"],
        2,
    )
    true, predicted = zip(
        *((r["true"], r["predicted"]) for r in read_csv("out/predictions.csv")), strict=True
    )
    assert result["test"]["weighted_f1"] == pytest.approx(
        100 * f1_score(true, predicted, average="weighted")
    )
    scores = precision_recall_fscore_support(
        true, predicted, labels=result["classes"], zero_division=0
    )
    for name, values in zip(("precision", "recall", "F1"), scores, strict=False):
        assert [float(row[name] or 0) for row in read_csv("out/per_class.csv")] == pytest.approx(
            100 * values
        )
    assert Path("out/confusion.pdf").read_bytes().startswith(b"%PDF")


def test_corruption_error_is_relative_to_the_first_run(pointmda, runs):
    code, out, _ = pointmda(
        "evaluate", runs / "seed0", runs / "seed1", "--corruptions", "--out", "out"
    )
    first, second = (run["corruptions"] for run in read_json("out/results.json")["runs"])
    assert (code, first["mce"], "generated" in out) == (0, 1, True)
    errors = [[500 - sum(scores) for scores in c["scores"].values()] for c in (second, first)]
    assert second["mce"] == pytest.approx(np.divide(*errors).mean())
    assert np.shape([*second["scores"].values()]) == (7, 5)
    assert Path("out/corruptions.png").exists()


@pytest.mark.parametrize("kind", CORRUPTIONS)
def test_corruption_is_seeded_and_grows_with_severity(kind):
    pos = torch.nn.functional.normalize(torch.randn(4, 1024, 3), dim=2) * torch.tensor(
        [1, 0.5, 0.2]
    )
    batch = {"pos": pos, "y": torch.zeros(4, 1024, dtype=torch.long)}
    mild, severe, again = (corrupt_batch(batch, kind, s, [1, 2, 3, 4]) for s in (1, 5, 5))
    assert torch.equal(severe["pos"], again["pos"])
    counts = {"drop_global": 256, "drop_local": 524, "add_global": 1074, "add_local": 1524}
    assert severe["y"].shape == severe["pos"].shape[:2] == (4, counts.get(kind, 1024))
    assert (severe["y"] == 0).sum(1).tolist() == [min(1024, counts.get(kind, 1024))] * 4
    if kind not in counts:
        assert 0 < (mild["pos"] - pos).norm() < (severe["pos"] - pos).norm()


@pytest.mark.parametrize("name", ["classifier", "parts", "scenes"])
def test_released_run_of_each_task_is_evaluated(pointmda, name):
    data = f"dataset.common.data_dir={RELEASED / name / 'data'}"
    assert (
        pointmda("evaluate", RELEASED / name / "run", data, "--out", "out", "--votes", "1")[0] == 0
    )
    expected = read_json(RELEASED / name / "run/results.json")["test"]
    assert read_json("out/results.json")["test"]["oa"] == pytest.approx(expected["oa"], abs=0.5)
    assert [Path(row["file"]).exists() for row in read_csv("out/predictions.csv")] == [
        True
    ] * expected["shapes"]


def test_run_directory_is_never_overwritten_and_scenes_take_no_corruptions(pointmda, runs):
    shutil.copytree(runs / "seed0", "run")
    assert "Choose another --out" in pointmda("evaluate", "run", "--out", "run")[2]
    run_segmenter("custom-scenes", "scenes", write_scenes("d"))
    assert "single objects" in pointmda("evaluate", "scenes", "--corruptions")[2]
    assert pointmda("inspect", "scenes", "--out", "out")[0] == 0
    assert read_json("out/results.json")["stages"][-1]["name"] == "decoder 2"


def test_sample_statistics_match_values_computed_by_hand():
    assert compute_binomial_interval(8, 10) == pytest.approx((49.02, 94.33), abs=0.01)
    assert compute_mcnemar_p_value([8], range(3, 9)) == pytest.approx(2 / 2**5)


def test_inspect_finds_the_only_band_with_weights(pointmda):
    run_classifier("run", write_object_directory("d"))
    checkpoint = torch.load("run/last.pth", weights_only=True)
    weight = checkpoint["model"]["encoder.stages.0.detail_map.weight"]
    weight[:, :18].view(-1, 3, 3, 2)[:, :, ::2] = 0
    torch.save(checkpoint, "run/last.pth")
    assert pointmda("inspect", "run", "--out", "out")[0] == 0
    result = read_json("out/results.json")
    bands = result["stages"][0]["bands"]
    assert [band["weight_norm"] for band in bands] == pytest.approx(
        [0, weight[:, :18].norm().item(), 0]
    )
    assert bands[0]["score_without"] == result["score_with_all_bands"]
    assert Path("out/responses.png").exists()
