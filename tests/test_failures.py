"""A failure gives one message and a non-zero status, and destroys nothing."""

import errno
import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from support import (
    DEMO,
    ROOT,
    TINY,
    format_overrides,
    generate_scene,
    run_classifier,
    write_object_directory,
)

from pointmda_plugin import Predictor, Segmenter
from pointmda_plugin.checkpoints.paths import SHIPPED_CHECKPOINT
from pointmda_plugin.data.object_directory import PointCloudFolder
from pointmda_plugin.errors import UserError
from pointmda_plugin.experiments.run_specs import parse_run_specs
from pointmda_plugin.files import write_text

SCENE_RUN = ROOT / "tests/checkpoints/format1/scenes/run"


@pytest.fixture
def predict(pointmda):
    def run_command(*arguments):
        status, out, error = pointmda("predict", *arguments, "--checkpoint", SCENE_RUN, "--json")
        return json.loads(out) if status == 0 else error

    for seed, day in enumerate(("monday", "tuesday")):
        Path(day).mkdir()
        np.savetxt(f"{day}/scan.xyz", generate_scene(seed, 200)[:, :3])
    return run_command


def test_derived_output_names_avoid_other_files(predict):
    Path("site.png").write_text("a photo")
    assert predict("monday/scan.xyz", "--out", "site.ply")["picture"] == "site-2.png"
    assert predict("monday/scan.xyz", "--out", "site.ply")["picture"] == "site-2.png"
    assert Path("site.png").read_text() == "a photo"
    days = ("monday", "tuesday", "monday")
    outputs = [
        predict(f"{day}/scan.xyz", "--out", "results.v2/", "--no-picture")["out"] for day in days
    ]
    assert outputs == [f"results.v2/scan-labelled{suffix}.ply" for suffix in ("", "-2", "")]


def test_sigterm_leaves_no_temporary_file(predict, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal.SIGTERM))
    assert predict("monday/scan.xyz") == "Interrupted.\n"
    assert os.listdir("predictions") == []


def test_temporary_file_of_a_killed_process_is_removed():
    code = "from pointmda_plugin.files import *\n"
    code += "with write_atomically(Path('d/a')) as p: p.touch(); os._exit(1)"
    subprocess.run([sys.executable, "-c", code])
    assert len(os.listdir("d")) == 1
    write_text(Path("d/b").resolve(), "")
    assert os.listdir("d") == ["b"]


def test_interrupt_during_imports_prints_one_line():
    code = "from pointmda_plugin.cli import main; print(flush=True); main(['doctor'])"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as process:
        process.stdout.readline()
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == ("Interrupted.\n", 130)


def test_full_disk_and_out_of_memory_are_named(pointmda, monkeypatch):
    def fail_to_write(path, _):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fail_to_write)
        status, _, error = pointmda("run", "--cfg", DEMO, *format_overrides(TINY), "run_dir=a")
    assert status == 2
    assert error.endswith("No space left on device: 'a/last.pth'\n")
    monkeypatch.setattr(torch, "load", lambda *_, **__: torch.empty(2**50))
    assert pointmda("predict", "x.ply")[2].startswith("error: Out of memory.")


def test_damaged_checkpoints_give_no_answer():
    content = bytearray(SHIPPED_CHECKPOINT.read_bytes())
    content[1_000_000:1_200_000] = bytes(200_000)
    Path("zeroed.pth").write_bytes(content)
    with pytest.raises(UserError, match="damaged"):
        Predictor("zeroed.pth")
    checkpoint = torch.load(SCENE_RUN / "last.pth")
    checkpoint["model"]["encoder.stem.linear.weight"][0] = torch.nan
    torch.save(checkpoint, "nan.pth")
    with pytest.raises(UserError, match="not finite"):
        Segmenter("nan.pth")
    segmenter = Segmenter(SCENE_RUN)
    segmenter.model.network.register_forward_hook(lambda *call: call[2] * torch.inf)
    with pytest.raises(UserError, match="not finite"):
        segmenter.label(generate_scene(0, 200)[:, :3])


def test_every_class_directory_becomes_a_tested_class_or_an_error():
    write_object_directory("d")
    Path("d/helix").rename("d/train")
    Path("d/sphere/0.xyz").rename("d/sphere/notes.xyz")
    Path("d/zebra").mkdir()
    Path("d/zebra/0.e57x").write_text("?")
    with pytest.raises(UserError, match=r"zebra holds no point-cloud file.*0\.e57x"):
        PointCloudFolder("d", "test", 32)
    np.savetxt("d/zebra/1.xyz", np.eye(3))
    with pytest.raises(UserError, match=r"zebra/1\.xyz is the only file of its class"):
        PointCloudFolder("d", "test", 32)
    np.savetxt("d/zebra/2.xyz", 2 * np.eye(3))
    for fold in range(5):
        test = PointCloudFolder("d", "test", 32, fold=fold)
        assert (test.info.classes, len(test.info.files)) == (["sphere", "train", "zebra"], 22)
        assert np.bincount(test.arrays["y"]).tolist() == [2, 2, 1]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems require UTF-8 names")
def test_latin_1_names_work(pointmda, monkeypatch):
    # pytest-xdist cannot serialise a captured log that contains surrogates.
    monkeypatch.setattr(logging.getLogger("pointmda_plugin"), "propagate", False)
    name = os.fsdecode("café".encode("latin-1"))
    write_object_directory(name)
    Path(name, "helix").rename(Path(name, name))
    shutil.move(Path(name, name, "0.xyz"), Path(name, name, f"{name}.xyz"))
    assert run_classifier(f"run-{name}", name, epochs=1)["classes"] == ["caf\\xe9", "sphere"]
    assert run_classifier(f"run-{name}", name, mode="resume")["epoch"] == 2
    status, printed, _ = pointmda("predict", name, "--checkpoint", f"run-{name}", "--picture=a.png")
    assert (status, len(printed.splitlines())) == (0, 21)


def test_cfg_file_name_may_hold_an_equals_sign():
    Path("=1+1.yaml").write_text(f"base: {DEMO}")
    (spec,) = parse_run_specs(["./=1+1.yaml", "epochs=1"])
    assert (spec.name, spec.read_config().epochs) == ("=1+1", 1)
