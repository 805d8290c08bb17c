"""Two real processes over gloo on loopback."""

import json
from pathlib import Path

import torch
from support import (
    DEMO,
    ROOT,
    TINY,
    are_weights_equal,
    format_overrides,
    load_weights,
    run_demo,
    run_torchrun,
)

ODD = {"test_subset": 13, "val_fraction": 0.2, "epochs": 3, "val_batch_size": 1}


def torchrun(*args):
    return run_torchrun(
        ROOT / "tests/training/instrumented_main.py",
        "--cfg",
        DEMO,
        *format_overrides(TINY | ODD),
        *args,
    )


def test_two_processes_train_one_model_and_resume():
    done = torchrun("run_dir=whole")
    assert done.returncode == 0, done.stderr[-3000:]
    first, second = (torch.load(f"rank{rank}.pth") for rank in range(2))
    assert are_weights_equal(first["model"], second["model"])
    assert not torch.equal(first["batch"], second["batch"])
    assert are_weights_equal(first["model"], load_weights("whole/best.pth"))
    assert (
        done.stderr.count("Epoch 1/3") == Path("whole/log.txt").read_text().count("Epoch 1/3") == 1
    )

    results = json.loads(Path("whole/results.json").read_text())
    assert (results["processes"], sum(map(sum, results["test"]["confusion"]))) == (2, 13)
    assert run_demo("alone", mode="test", pretrained_path="whole", **ODD)["test"] == results["test"]

    assert torchrun("run_dir=cut", "CRASH").returncode != 0
    assert torch.load("cut/last.pth")["epoch"] == 1
    assert torchrun("run_dir=cut", "mode=resume").returncode == 0
    assert are_weights_equal(load_weights("cut/last.pth"), load_weights("whole/last.pth"))
