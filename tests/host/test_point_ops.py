import subprocess

import pytest
import torch
from openpoints.models import build_model_from_cfg, layers
from openpoints.models.backbone import pointmlp
from openpoints.models.layers import group, subsample
from support import MAIN

from pointmda_plugin import load_config, ops
from pointmda_plugin.ops import reference


@pytest.mark.parametrize(
    ("name", "millions"), [("pointnet++", 1.473), ("pointnext-s", 1.374), ("pointmlp", 13.239)]
)
def test_host_baselines_train_on_cpu(name, millions):
    model = build_model_from_cfg(load_config(f"cfgs/modelnet40/{name}.yaml").model)
    assert round(sum(p.numel() for p in model.parameters()) / 1e6, 3) == millions
    pos = torch.rand(3, 64, 3)
    model.get_logits_loss({"pos": pos, "x": pos.mT.contiguous()}, torch.arange(3))[1].backward()
    assert next(model.parameters()).grad.abs().sum() > 0


@pytest.mark.parametrize("backend", ["numba", "reference"])
def test_patched_functions_match_host_interface(backend):
    pos, x = torch.rand(2, 40, 3), torch.randn(2, 4, 40, requires_grad=True)
    with ops.use_backend(backend, strict=True):
        order = layers.furthest_point_sample(pos, 10)
        centres = ops.take(pos, order)
        ball = group.ball_query(0.4, 5, pos, centres)
        distance, near = torch.cdist(centres, pos).topk(3, largest=False)
        weight = 1 / (distance + 1e-8)
        picked = reference.group(x, order[..., None])[..., 0]
        pairs = [
            (layers.grouping_operation(x, ball), reference.group(x, ball)),
            (group.gather_operation(x, order), picked),
            (subsample.gather_operation(x, order), picked),
            (
                layers.three_interpolation(centres, pos, x),
                reference.interpolate(x, near, weight / weight.sum(2, keepdim=True)),
            ),
        ]
        assert order.dtype == ball.dtype == torch.int32
        for out, expected in pairs:
            torch.testing.assert_close(out, expected, atol=1e-2, rtol=0)
            grad = torch.randn_like(out)
            gradients = [torch.autograd.grad(v, x, grad, True)[0] for v in (out, expected)]
            torch.testing.assert_close(*gradients, atol=1e-2, rtol=0)


def test_all_three_knn_are_exact_far_from_the_origin():
    support = torch.rand(1, 200, 3) + 100
    query = support[:, :50]
    distance, expected = torch.cdist(query.double(), support.double()).topk(8, largest=False)
    assert torch.equal(pointmlp.knn_point(8, support, query), expected)
    for (found, idx), expected_distance in (
        (layers.KNN(8)(query, support), distance),
        (group.KNN(8)(support, query), distance.mT),
    ):
        assert torch.equal(idx.long(), expected)
        torch.testing.assert_close(found, expected_distance.float())


def test_import_patches_existing_models_and_keeps_warning_filters():
    script = """
import torch, warnings
from openpoints.models.layers.group import QueryAndGroup
grouper, pos = QueryAndGroup(0.5, 4), torch.rand(1, 9, 3)
import pointmda_plugin
assert grouper(pos, pos)[0].shape == (1, 3, 9, 4)
warnings.warn("not filtered")
"""
    done = subprocess.run([MAIN[0], "-c", script], capture_output=True, text=True, check=True)
    assert "not filtered" in done.stderr
