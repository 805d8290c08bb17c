import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from openpoints.models import build_model_from_cfg
from openpoints.utils import load_checkpoint, save_checkpoint
from support import are_weights_equal, run_demo

from pointmda_plugin import load_config
from pointmda_plugin.errors import UserError


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained")
    return directory, run_demo(directory, epochs=1)


@pytest.fixture
def content(trained):
    return torch.load(trained[0] / "last.pth", weights_only=True)


def test_checkpoint_stores_its_metadata(content):
    assert (content["format_version"], content["cfg"]["epochs"]) == (4, 1)
    assert content["classes"][:2] == ["sphere", "box"]
    assert content["preprocessing"]["num_points"] == 64


def test_checkpoints_are_interchangeable_with_the_host(trained, content):
    model = build_model_from_cfg(load_config(trained[0] / "cfg.yaml").model)
    load_checkpoint(model, trained[0] / "last.pth")
    assert are_weights_equal(model.state_dict(), content["model"])
    paths = SimpleNamespace(run_name="host", ckpt_dir=".", save_freq=-1)
    save_checkpoint(paths, model, 3, additioanl_dict={"best_val": np.float32(90)})
    torch.save({f"module.{k}": v for k, v in model.state_dict().items()}, "bare.pth")
    for path in ("host_ckpt_latest.pth", "bare.pth"):
        assert (
            run_demo(f"{path}.run", mode="test", pretrained_path=path)["test"] == trained[1]["test"]
        )


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


CODE = "__import__('os').mkdir('ran')"


@pytest.mark.parametrize("mode", ["test", "resume"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.update(extra=Payload()), "could run code"),
        (lambda c: c["cfg"]["datatransforms"].update(compose_fn=CODE), "could run code"),
        (lambda c: c["cfg"]["model"]["encoder_args"].update(block=CODE), "could run code"),
        (lambda c: c["cfg"]["model"].update(decoder_args=[f"block={CODE}"]), "could run code"),
        (lambda c: c["model"].popitem(), "does not fit"),
        (lambda c: c["model"].update(stray=torch.ones(1)), "does not fit"),
        (lambda c: c.update(format_version=99), "Upgrade"),
        (lambda c: c.pop("classes"), "lacks classes"),
        (lambda c: c["classes"].reverse(), "other classes"),
    ],
)
def test_a_bad_checkpoint_is_refused(content, change, message, mode):
    change(content)
    torch.save(content, "bad.pth")
    with pytest.raises(UserError, match=message):
        run_demo("a", mode=mode, pretrained_path="bad.pth", epochs=1)
    assert not Path("ran").exists()
    assert not Path("a").exists()


@pytest.mark.parametrize("size", [0, 3000])
def test_a_truncated_checkpoint_is_refused(trained, size):
    Path("cut.pth").write_bytes((trained[0] / "last.pth").read_bytes()[:size])
    with pytest.raises(UserError, match="damaged"):
        run_demo("a", mode="test", pretrained_path="cut.pth")
