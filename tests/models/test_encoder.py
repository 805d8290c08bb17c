import numpy as np
import pytest
import torch
from openpoints.models import build_model_from_cfg
from openpoints.utils import EasyConfig
from scipy.spatial import cKDTree
from support import compute_relative_error

from pointmda_plugin import PointMDAEncoder, ops, set_ramp

SMALL = {"stem_width": 16, "widths": (16, 32, 48), "neighbours": 6, "embed_dim": 32}


def compute_reference_output(encoder, pos, placement, t):
    """One cloud through the design's equations in numpy, with a new FPS in every stage."""
    w = {name: value.double().numpy() for name, value in encoder.state_dict().items()}

    def norm(x, name):
        x = (x - w[f"{name}.running_mean"]) / np.sqrt(w[f"{name}.running_var"] + 1e-5)
        return x * w[f"{name}.weight"] + w[f"{name}.bias"]

    def h(x, name):
        return np.maximum(norm(x @ w[f"{name}.linear.weight"].T, f"{name}.norm"), 0)

    def mlp(e, name):
        x0 = np.maximum(norm(e, f"{name}.entry.norm"), 0)
        x1 = h(x0, f"{name}.mlp.layers.0") + x0
        return norm(h(x1, f"{name}.mlp.layers.1") + x0 + x1, f"{name}.mlp.norm")

    x, outputs = h(pos, "stem"), []
    for n, (stride, levels) in enumerate(zip((2, 2, 4), (2, 6, 10), strict=True)):
        name, sampled = f"stages.{n}", [0]
        while len(sampled) < len(pos) // stride:
            sampled.append(cKDTree(pos[sampled]).query(pos)[0].argmax())
        idx = cKDTree(pos).query(pos[sampled], 6)[1]
        band = np.arange(levels)
        ramp = (1 - np.cos(np.pi * np.clip(t * (levels - 1) - band + 1, 0, 1))) / 2
        phase = (pos[idx] - pos[sampled, None])[..., None] * np.pi * 2.0**band
        da = (np.stack([np.sin(phase), np.cos(phase)], -1) * ramp[:, None]).reshape(*idx.shape, -1)
        weight = np.hstack([w[f"{name}.point_map.weight"], w[f"{name}.detail_map.weight"]])
        e = np.concatenate([x[idx], da], -1) @ weight.T
        x = mlp(e, name).max(1) if placement == "paper" else mlp(e.max(1), name)
        outputs, pos = [f[sampled] for f in outputs], pos[sampled]
        if n == 2:
            x = x + outputs[0] @ w["skips.2.0.weight"].T
        outputs.append(x)
    return h(x, "embed").max(0)


@pytest.mark.parametrize("backend", ["numba", "reference"])
@pytest.mark.parametrize("placement", ["paper", "fast"])
@pytest.mark.parametrize(("autocast", "t", "tolerance"), [(False, 0.6, 1e-4), (True, 1, 0.03)])
def test_encoder_matches_equations(backend, placement, autocast, t, tolerance):
    encoder, pos = PointMDAEncoder(placement=placement, **SMALL), torch.rand(2, 100, 3)
    set_ramp(encoder, t)
    with torch.no_grad():
        for _ in range(20):
            encoder(pos)
        with ops.use_backend(backend), torch.autocast("cpu", enabled=autocast):
            out = encoder.eval()(pos)
    expected = np.array(
        [compute_reference_output(encoder, p.double().numpy(), placement, t) for p in pos]
    )
    assert compute_relative_error(out, torch.from_numpy(expected)) < tolerance


@pytest.mark.parametrize("placement", ["paper", "fast"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"levels": 0},
        {"levels": 3, "offset_unit": "stage"},
        {"levels": 0, "offset_unit": "stage", "coordinates": "absolute"},
        {"levels": 3, "offset_unit": "centre"},
        {"coordinates": "absolute", "append_raw": True, "frequency_scale": 0.25},
        {"widths": (10,), "strides": 1, "levels": 3, "embed_dim": None},
        {"widths": (16,) * 5, "strides": 2, "levels": (0, 1, 2, 3, 4), "in_channels": 7},
        {"norm": "ln", "act": "gelu", "skips": False},
    ],
)
def test_kernel_gradients_match_reference(placement, options):
    encoder = PointMDAEncoder(**SMALL | {"placement": placement, "levels": (2, 3, 4)} | options)
    data = {"pos": torch.rand(3, 130, 3), "x": torch.randn(3, encoder.in_channels, 130)}
    grad, results = torch.randn(3, encoder.out_channels), []
    for backend in ("numba", "reference"):
        with ops.use_backend(backend):
            out = encoder.forward_cls_feat(data)
        gradients = torch.autograd.grad(out, list(encoder.parameters()), grad)
        results.append((out, torch.cat([g.flatten() for g in gradients])))
    assert compute_relative_error(results[0][0], results[1][0]) < 1e-4
    assert compute_relative_error(results[0][1], results[1][1]) < 5e-3


@pytest.mark.parametrize("points", [1, 2, 5, 33])
def test_accepts_any_point_count(points):
    encoder, pos = PointMDAEncoder(**SMALL), torch.rand(2, points, 3)
    encoder(pos).sum().backward()
    assert all(p.grad.isfinite().all() for p in encoder.parameters())
    with torch.no_grad():
        torch.testing.assert_close(encoder.eval()(pos[:1]), encoder(pos)[:1])


def test_stage_n_takes_a_skip_from_every_stage_up_to_n_minus_two():
    encoder = PointMDAEncoder(widths=(8, 9, 10, 11), strides=2, levels=1)
    assert [[skip.in_features for skip in stage] for stage in encoder.skips] == [
        [],
        [],
        [8],
        [8, 9],
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"NAME": "PointMDAEncoder", "level": 3}, "level"),
        ({"NAME": "PointMDAEncoder", "levels": [2, 6]}, "levels needs 3"),
        ({"NAME": "PointMDAEncoder", "placement": "fsat"}, "Did you mean 'fast'"),
        ({"NAME": "ResDMLP", "in_channels": 4, "dept": 3}, "dept"),
        ({"NAME": "DetailActivation", "levels": 2, "scale": 3}, "scale"),
    ],
)
def test_registry_rejects_invalid_arguments(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build_model_from_cfg(arguments)


@pytest.mark.parametrize("placement", ["paper", "fast"])
def test_compiles_to_one_graph_and_ramp_does_not_recompile(placement):
    torch.compiler.reset()
    encoder, pos = PointMDAEncoder(placement=placement, **SMALL), torch.rand(2, 64, 3)
    compiled = torch.compile(encoder, fullgraph=True, backend="aot_eager")
    weight = encoder.stages[1].detail_map.weight
    for t, stance in ((0.1, "default"), (0.7, "fail_on_recompile")):
        set_ramp(encoder, t)
        with torch.compiler.set_stance(stance), torch.autocast("cpu"):
            out, expected = compiled(pos), encoder(pos)
        torch.testing.assert_close(out, expected)
        torch.testing.assert_close(*(torch.autograd.grad(v.sum(), weight) for v in (out, expected)))
    with torch.no_grad():
        torch.testing.assert_close(compiled.eval()(pos), encoder(pos))


def test_host_decoder_accepts_feature_pyramid():
    cfg = EasyConfig()
    cfg.update(
        {
            "NAME": "BaseSeg",
            "encoder_args": {"NAME": "PointMDAEncoder", **SMALL, "embed_dim": None},
            "decoder_args": {"NAME": "PointNextDecoder", "decoder_stages": 3},
            "cls_args": {"NAME": "SegHead", "num_classes": 5},
        }
    )
    model = build_model_from_cfg(cfg)
    logits = model({"pos": torch.rand(2, 70, 3)})
    logits.square().sum().backward()
    assert logits.shape == (2, 5, 70)
    assert all(p.grad is not None for p in model.parameters())
