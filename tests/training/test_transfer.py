import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from support import (
    DEMO,
    ROOT,
    TINY,
    are_weights_equal,
    load_weights,
    run_demo,
    write_object_directory,
    write_parts,
    write_scenes,
)

from pointmda_plugin import Predictor, create_model, list_models, run
from pointmda_plugin.checkpoints.paths import SHIPPED_CHECKPOINT
from pointmda_plugin.errors import UserError
from pointmda_plugin.geometry.axes import convert_up_axis

STEM = "encoder.stem.linear.weight"
CHAIR = ROOT / "examples/chair.off"


def finetune(kind, data, **overrides):
    settings = {
        "mode": "finetune_encoder",
        "pretrained_path": "pointmda-modelnet40",
        "run_dir": "run",
    }
    settings |= {
        "epochs": 1,
        "steps_per_epoch": 2,
        "batch_size": 2,
        "num_points": 128,
        "device": "cpu",
    }
    run(
        f"cfgs/{kind}/pointmda.yaml",
        settings | {"dataset.common.data_dir": data, "warmup_epochs": 0} | overrides,
    )
    return load_weights("run/last.pth"), load_weights(SHIPPED_CHECKPOINT)


@pytest.mark.parametrize("mode", ["finetune", "finetune_encoder"])
def test_added_input_channels_start_at_zero(mode):
    overrides = {"mode": mode, "lr": 0, "dataset.common.features": ["size"]}
    weights, shipped = finetune("custom", write_object_directory("d"), **overrides)
    assert torch.equal(weights[STEM], torch.nn.functional.pad(shipped[STEM], (0, 2)))
    head = "prediction.head.0.0.weight"
    assert not torch.equal(weights[head], shipped[head])


@pytest.mark.parametrize(
    ("kind", "write"), [("custom-parts", write_parts), ("custom-scenes", write_scenes)]
)
def test_encoder_transfers_to_segmentation(kind, write):
    weights, shipped = finetune(kind, write("d"), lr=0)
    key = "encoder.stages.2.detail_map.weight"
    assert torch.equal(weights[key], shipped[key])
    assert torch.equal(weights[STEM], shipped[STEM]) == (
        kind == "custom-parts"
    )  # scenes have no `pos`
    assert weights[STEM].any()


def test_frozen_encoder_keeps_its_weights_and_statistics():
    overrides = {"freeze_encoder": True, "model.cls_args.mlps": []}
    weights, shipped = finetune("custom", write_object_directory("d"), **overrides)
    encoders = [
        {k: v for k, v in w.items() if k.startswith("encoder.")} for w in (weights, shipped)
    ]
    assert are_weights_equal(*encoders)
    assert [k for k in weights if k not in encoders[0]] == [
        f"prediction.head.0.0.{n}" for n in ("weight", "bias")
    ]
    assert run(overrides={"mode": "resume", "run_dir": "run", "epochs": 2})["epoch"] == 2


def test_encoder_learning_rate_is_scaled():
    overrides = {"lr": 0.01, "encoder_lr_scale": 0.01, "optimizer.weight_decay": 0}
    weights, shipped = finetune("custom", write_object_directory("d"), **overrides)
    assert (
        0 < (weights[STEM] - shipped[STEM]).abs().max() < 2.1e-4
    )  # Adam moves by at most lr a step


def test_pretrained_model_gives_the_predictors_results():
    predictor = Predictor(up_axis="z", device="cpu")
    (prediction,) = predictor.predict(CHAIR, embeddings=True)
    pos = predictor.task.prepare_points(torch.from_numpy(prediction.points)[None])["pos"]
    temperature = torch.load(SHIPPED_CHECKPOINT)["temperature"]
    logits = create_model("pointmda-fast", pretrained=True).eval()(pos) / temperature
    assert logits.softmax(1).max().item() == pytest.approx(
        prediction.probabilities["chair"], abs=1e-4
    )
    features = create_model("pointmda-fast", pretrained=True, num_classes=0).eval()(pos)
    np.testing.assert_allclose(features[0].detach(), prediction.embedding, atol=1e-4)
    wider = create_model("pointmda-fast", pretrained=True, num_classes=5, in_channels=4).eval()
    inputs = {"pos": pos, "x": torch.cat([pos, torch.rand_like(pos[..., :1])], 2).mT}
    torch.testing.assert_close(wider.encoder.forward_cls_feat(inputs), features)
    assert wider(inputs).shape == (1, 5)


def test_model_names():
    assert create_model("pointnext-s", num_classes=7)(torch.rand(2, 64, 3)).shape == (2, 7)
    assert {*list_models(pretrained=True)} < {*list_models()}
    for arguments, message in [(["pointnet"], "Did you mean"), (["dgcnn", True], "no pretrained")]:
        with pytest.raises(UserError, match=message):
            create_model(*arguments)


def test_embedding_is_of_the_detected_orientation(pointmda):
    (prediction,) = Predictor(device="cpu").predict(CHAIR)
    pos = torch.from_numpy(convert_up_axis(prediction.points, "z", "y"))[None]
    expected = create_model("pointmda-fast", pretrained=True, num_classes=0).eval()(pos)[0].detach()
    record = json.loads(pointmda("predict", CHAIR, "--embeddings", "--device=cpu")[1])
    np.testing.assert_allclose(record["embedding"], expected, atol=1e-3)
    header, row = pointmda("predict", CHAIR, "--embeddings", "--csv")[1].splitlines()
    assert (header.endswith("embedding_511"), header.count(",")) == (True, row.count(","))


def test_callback_stops_a_run_that_resumes_without_a_cfg(pointmda):
    rows = []
    callbacks = [rows.append, lambda row: row["epoch"] == 2, lambda row: "not a request"]
    results = run(DEMO, TINY | {"epochs": 3, "run_dir": "run", "val_fraction": 0.25}, callbacks)
    assert (results["epoch"] <= 2, [row["epoch"] for row in rows]) == (True, [1, 2])
    assert rows[0]["val_loss"] > 0
    assert pointmda("run", "mode=resume", "run_dir=run")[0] == 0
    run_demo("whole", epochs=3, val_fraction=0.25)
    assert are_weights_equal(load_weights("run/last.pth"), load_weights("whole/last.pth"))
    assert "--cfg is required" in pointmda("run", "epochs=1")[2]


def test_run_records_the_git_commit():
    Path("file").write_text("a")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init", "-q"], ["add", "file"], ["commit", "-qm", "a"]):
        subprocess.run([*git, *arguments], check=True)
    Path("file").write_text("b")
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    assert run_demo("run", epochs=1)["git_commit"] == f"{commit}-dirty"
