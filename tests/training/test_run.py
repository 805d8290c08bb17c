import csv
import json
import math
import os
import subprocess
import time
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from support import (
    DEMO,
    MAIN,
    TINY,
    are_weights_equal,
    format_overrides,
    load_weights,
    run_demo,
    write_modelnet,
    write_scanobjectnn,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pointmda_plugin.errors import UserError
from pointmda_plugin.training import engine, run


def read_metrics(directory):
    with Path(directory, "metrics.csv").open() as file:
        return [{k: float(v) for k, v in row.items() if v} for row in csv.DictReader(file)]


def resume_run(directory, **overrides):
    return run(DEMO, {"mode": "resume", "run_dir": directory, "device": "cpu", **overrides})


def test_run_learns_and_writes_its_directory():
    results = run_demo("a", epochs=8, lr=0.01, **{"dataset.train.shapes_per_class": 24})
    assert json.loads(Path("a/results.json").read_text()) == results
    assert results["test"]["oa"] > 40  # chance is 12.5
    assert results["generated_data"]
    rows = read_metrics("a")
    assert results["test"]["oa"] == rows[-1]["test_oa"]
    assert results["best_on_test"]["oa"] == max(row["test_oa"] for row in rows)
    assert rows[-1]["lr"] < 1e-6
    assert "generated data" in Path("a/log.txt").read_text()
    assert all(Path("a", name).stat().st_size > 5000 for name in ("curves.png", "confusion.png"))
    board = EventAccumulator("a/tensorboard").Reload()
    assert [event.step for event in board.Scalars("train_loss")] == list(range(1, 9))


def test_validation_selects_the_epoch_and_testing_reproduces_its_score():
    results = run_demo("a", epochs=5, val_fraction=0.25, lr=0.02)
    rows = read_metrics("a")
    assert "best_on_test" not in results
    assert not any("test_oa" in row for row in rows)
    assert results["epoch"] == max(rows, key=lambda row: row["val_oa"])["epoch"]
    assert run_demo("a", mode="test")["test"] == results["test"]
    assert json.loads(Path("a/results.json").read_text()) == results


def test_testing_uses_the_checkpoints_own_network():
    trained = run_demo("a", **{"model.encoder_args.placement": "fast"})
    data = {key: value for key, value in TINY.items() if not key.startswith("model")}
    assert (
        run(DEMO, data | {"mode": "test", "pretrained_path": "a/last.pth"})["test"]
        == trained["test"]
    )


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_one_seed_gives_one_result(precision, two_threads):
    for directory, seed in (("a", 1), ("b", 1), ("c", 2)):
        run_demo(directory, seed=seed, precision=precision, epochs=1)
    a, b, c = (load_weights(f"{directory}/last.pth") for directory in "abc")
    assert are_weights_equal(a, b)
    assert not are_weights_equal(a, c)


@pytest.mark.parametrize(
    ("failing_call", "options"),
    [
        (1, {}),
        (2, {"datatransforms.train": ["RandomShift", "PointsToTensor"], "ramp_fraction": 1}),
        (3, {"val_fraction": 0.25}),
        (3, {"sched": "plateau", "patience_epochs": 0, "lr": 0.3, "optimizer.NAME": "sgd"}),
    ],
)
def test_run_interrupted_while_saving_resumes_exactly(failing_call, options, monkeypatch):
    whole = run_demo("whole", epochs=4, **options)
    save, calls = torch.save, iter(range(1, 99))

    def raise_during_save(content, path):
        if next(calls) == failing_call:
            raise KeyboardInterrupt
        save(content, path)

    monkeypatch.setattr(torch, "save", raise_during_save)
    with pytest.raises(KeyboardInterrupt):
        run_demo("cut", epochs=4, **options)
    assert resume_run("cut")["test"] == whole["test"]
    assert are_weights_equal(load_weights("cut/last.pth"), load_weights("whole/last.pth"))
    assert [row["train_loss"] for row in read_metrics("cut")] == [
        row["train_loss"] for row in read_metrics("whole")
    ]


def test_a_killed_command_resumes_exactly():
    command = [*MAIN, "--cfg", DEMO, *format_overrides(TINY), "epochs=30", "run_dir=cut"]
    one_thread = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    with subprocess.Popen(command, env=one_thread) as process:
        while not Path("cut/last.pth").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert not Path("cut/results.json").exists()
    run_demo("whole", epochs=30)
    run(DEMO, ["mode=resume", "pretrained_path=cut/last.pth", "device=cpu"])
    assert are_weights_equal(load_weights("cut/last.pth"), load_weights("whole/last.pth"))


def test_resuming_may_extend_a_run_but_not_change_it():
    run_demo("a")
    with pytest.raises(UserError, match="cannot change lr"):
        resume_run("a", lr=0.5)
    with pytest.raises(UserError, match=r"model\.encoder_args\.NAME=PointMDAEncoder"):
        run(
            "cfgs/demo/pointmda.yaml", ["mode=resume", "run_dir=a", "model.encoder_args.NAME=DGCNN"]
        )
    with FileLock("a/.lock"), pytest.raises(UserError, match="Another process"):
        resume_run("a")
    assert resume_run("a", epochs=3)["epoch"] == 3


def test_starting_never_overwrites():
    run_demo("a", epochs=1)
    before = Path("a/last.pth").read_bytes()
    with pytest.raises(UserError, match="already holds a run"):
        run_demo("a")
    assert Path("a/last.pth").read_bytes() == before
    for _ in range(2):
        run(DEMO, TINY | {"epochs": 1})
    assert len(list(Path("runs/demo").glob("*/last.pth"))) == 2


def test_a_non_finite_loss_keeps_the_last_good_checkpoint(monkeypatch):
    step, calls = engine.Engine.train_step, iter(range(99))

    def inject_nan(self, data, update):
        return step(self, data | {"x": data["x"] * (math.nan if next(calls) == 5 else 1)}, update)

    monkeypatch.setattr(engine.Engine, "train_step", inject_nan)
    with pytest.raises(UserError, match=r"not finite in epoch 2.*keeps epoch 1"):
        run_demo("a", epochs=3, ramp_fraction=1)
    kept = load_weights("a/last.pth")
    assert all(value.isfinite().all() for value in kept.values())
    assert kept["encoder.stages.0.da.progress"] == pytest.approx(1 / 3)


def test_finetuning_reinitializes_the_head_only_for_other_classes(tmp_path):
    run_demo("a")
    frozen = {"mode": "finetune", "pretrained_path": "a/last.pth", "lr": 0, "epochs": 1}
    run_demo("same", **frozen)
    write_modelnet(tmp_path)
    sizes = {key: value for key, value in TINY.items() if not key.startswith("dataset")}
    paths = {"run_dir": "other", "dataset.common.data_dir": tmp_path}
    run("cfgs/modelnet40/pointmda.yaml", sizes | frozen | paths)
    a, same, other = (load_weights(f"{directory}/last.pth") for directory in ("a", "same", "other"))
    stem, head = "encoder.stem.linear.weight", "prediction.head.2.0.weight"
    assert torch.equal(a[stem], other[stem])
    assert torch.equal(a[head], same[head])
    assert (len(a[head]), len(other[head])) == (8, 40)
    assert run_demo("same", **frozen | {"mode": "resume", "epochs": 2})["epoch"] == 2


@pytest.mark.parametrize(
    "options",
    [
        {"sched": "step", "optimizer.NAME": "lamb", "warmup_epochs": 1},
        {"sched": "multistep", "decay_epochs": [2], "decay_rate": 0.1, "step_per_update": 3},
        {"sched": "tanh", "precision": "fp16", "backend": "reference"},
    ],
)
def test_other_recipes_run(options):
    run_demo("a", **options)
    first, second = read_metrics("a")
    assert first["lr"] != second["lr"]


@pytest.mark.parametrize(
    "name", ["pointmda", "pointmda-fast", "pointnet++", "pointmlp", "pointnext-s"]
)
def test_scanobjectnn_cfgs_run_on_files_in_the_true_layout(name, tmp_path):
    write_scanobjectnn(tmp_path, shapes=2)
    overrides = {
        "dataset.common.data_dir": tmp_path,
        "epochs": 1,
        "num_points": 64,
        "precision": "fp32",
    }
    results = run(f"cfgs/scanobjectnn/{name}.yaml", overrides)
    assert (len(results["classes"]), results["test"]["shapes"]) == (15, 2)


def test_real_modelnet_loads_whole(real_data):
    overrides = {
        "dataset.common.data_dir": real_data / "modelnet40",
        "epochs": 1,
        "steps_per_epoch": 2,
    }
    results = run("cfgs/modelnet40/pointmda-fast.yaml", overrides)
    assert (results["train_shapes"], results["test"]["shapes"]) == (9843, 2468)
