import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support import (
    load_weights,
    run_classifier,
    run_demo,
    write_object_directory,
)

from pointmda_plugin import Predictor, read_points
from pointmda_plugin.data.object_directory import PointCloudFolder
from pointmda_plugin.errors import UserError

SIZE = {"dataset.common.features": ["size"]}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POINTMDA_CACHE", str(root / "cache"))
        run_classifier(
            root / "run", write_object_directory(root / "data"), epochs=60, lr=0.01, **SIZE
        )
    return root


def test_prediction_prepares_files_as_training_did(trained):
    test = PointCloudFolder(trained / "data", "test", 64, features=["size"])
    predictions = Predictor(trained / "run").predict(test.files)
    stored = np.concatenate([test.arrays["pos"], test.arrays["extra"]], 2)
    np.testing.assert_array_equal([p.points for p in predictions], stored[:, :64])
    assert [p.label for p in predictions] == [path.parent.name for path in test.files]


def test_prediction_is_invariant_to_batch_translation_order_and_up_axis(trained):
    predictor, path = Predictor(trained / "run"), trained / "data/helix/9.xyz"
    (alone,), pos = predictor.predict(path), read_points(path).pos
    others = [
        predictor.predict(trained / "data")[9],
        *predictor.predict(np.random.default_rng(0).permutation(pos) - pos[3]),
        *predictor.predict(torch.from_numpy(pos)[None]),
        *Predictor(trained / "run", up_axis="y").predict(pos[:, [0, 2, 1]] * [1, 1, -1]),
    ]
    assert all(
        other.probabilities == pytest.approx(alone.probabilities, abs=1e-4) for other in others
    )


def test_unreadable_file_sets_the_exit_status_and_others_continue(trained, pointmda):
    Path("bad.xyz").write_text("junk")
    shutil.copy(trained / "data/sphere/0.xyz", "=$a_$.xyz")
    command = ["predict", "bad.xyz", "--checkpoint", trained / "run/last.pth", "=$a_$.xyz"]
    status, printed, error = pointmda(*command, "--json", "--picture", "sheet.png")
    bad, good = map(json.loads, printed.splitlines())
    assert (status, bad["label"], good["file"], good["label"]) == (1, None, "=$a_$.xyz", "sphere")
    assert "Cannot read bad.xyz" in error
    assert Path("sheet.png").stat().st_size > 5000
    _, row = csv.DictReader(pointmda(*command, "--csv")[1].splitlines())
    assert (row["file"], row["label_2"], float(row["probability"])) == (
        "'=$a_$.xyz",
        "helix",
        good["probability"],
    )
    status, printed, _ = pointmda(
        "predict", trained / "data/helix", "--checkpoint", trained / "run"
    )
    assert (status, len(printed.splitlines())) == (0, 11)


def test_a_checkpoints_cfg_cannot_run_code(trained):
    content = torch.load(trained / "run/last.pth")
    content["cfg"]["datatransforms"]["compose_fn"] = "__import__('os').mkdir('ran')"
    torch.save(content, "bad.pth")
    with pytest.raises(UserError, match="could run code"):
        Predictor("bad.pth")
    assert not Path("ran").exists()


def test_bare_weights_predict_after_a_test_run():
    run_demo("a", epochs=1)
    torch.save({"model": load_weights("a/last.pth")}, "bare.pth")
    with pytest.raises(UserError, match="mode=test"):
        Predictor("bare.pth")
    run_demo("b", mode="test", pretrained_path="bare.pth")
    pos = torch.rand(99, 3)
    assert Predictor("b").predict(pos) == Predictor("a").predict(pos)
