import pytest
import torch
from openpoints.models import build_model_from_cfg
from support import ROOT, compute_relative_error

from pointmda_plugin import DetailActivation, load_config, ops
from pointmda_plugin.models import PointMDADecoder

CFGS = [
    str(path.relative_to(ROOT))
    for name in ("shapenetpart", "s3dis")
    for path in sorted(ROOT.glob(f"cfgs/{name}/point*.yaml"))
]


def build_model(path, categories=None, **overrides):
    cfg = load_config(path, overrides)
    if categories:
        cfg.model.decoder_args.num_categories = categories
    model, pos = build_model_from_cfg(cfg.model), torch.rand(2, 512, 3)
    x = torch.randn(2, 7 if "part" in path else 4, 512)
    return model, {"pos": pos, "x": x, "cls": torch.tensor([[0], [(categories or 16) - 1]])}


@pytest.mark.parametrize("path", CFGS)
def test_every_parameter_gets_a_gradient(path):
    model, data = build_model(path, categories=19 if "part" in path else None)
    logits = model(data)
    assert logits.shape == (2, 50 if "part" in path else 13, 512)
    logits.square().mean().backward()
    assert [name for name, p in model.named_parameters() if p.grad is None] == []


@pytest.mark.parametrize(
    ("name", "millions"),
    [
        ("shapenetpart/pointnext-s", 0.982),
        ("s3dis/pointnext-s", 0.792),
        ("s3dis/pointnet++", 0.965),
    ],
)
def test_baseline_parameter_counts_match_published(name, millions):
    model, _ = build_model(f"cfgs/{name}.yaml")
    assert sum(p.numel() for p in model.parameters()) / 1e6 == pytest.approx(millions, abs=1e-3)


@pytest.mark.parametrize("name", ["pointmda", "pointnet++", "pointnext-s"])
@pytest.mark.parametrize("categories", [2, 16])
def test_category_changes_logits(name, categories):
    model, data = build_model(f"cfgs/shapenetpart/{name}.yaml", categories)
    with torch.no_grad():
        assert not torch.allclose(model.eval()(data), model(data | {"cls": data["cls"].flip(0)}))


@pytest.mark.parametrize("placement", ["paper", "fast"])
@pytest.mark.parametrize("name", ["shapenetpart", "s3dis"])
def test_kernels_match_reference(name, placement):
    model, data = build_model(
        f"cfgs/{name}/pointmda.yaml", **{"model.encoder_args.placement": placement}
    )
    logits = model(data)
    with ops.use_backend("reference"):
        assert compute_relative_error(logits, model(data)) < 1e-3


def test_decoder_inherits_zero_levels():
    model, _ = build_model("cfgs/s3dis/pointmda.yaml", **{"model.encoder_args.levels": 0})
    assert {m.levels for m in model.modules() if isinstance(m, DetailActivation)} == {0}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_triton_kernels_match_reference(device):
    if device == "cpu" and torch.cuda.is_available():
        pytest.skip("the interpreter is off")
    pytest.importorskip("triton")
    decoder = PointMDADecoder([16, 32]).to(device)
    pos, x = torch.rand(2, 24, 3, device=device), torch.randn(2, 32, 24, device=device)
    results = []
    for backend in ("triton", "reference"):
        with ops.use_backend(backend, strict=True):
            out = decoder([pos, pos[:, :6].contiguous()], [x[:, :16], x[..., :6]])
            results.append(
                (out, *torch.autograd.grad((out * x[:, :16]).sum(), decoder.parameters()))
            )
    assert max(map(compute_relative_error, *results)) < 1e-2
