import math

import pytest
import torch
from support import DEMO, are_weights_equal, load_weights, run_demo
from torch import nn

from pointmda_plugin import run
from pointmda_plugin.training.muon import Muon, orthogonalize_matrix


@pytest.mark.parametrize("shape", [(16, 48), (48, 16)])
def test_orthogonalization_keeps_singular_vectors_and_equalizes_values(shape):
    u, _, vt = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    values = u.T @ orthogonalize_matrix(u * torch.logspace(0, 1.5, 16) @ vt) @ vt.T
    torch.testing.assert_close(values, values.diag().diag(), atol=1e-3, rtol=0)
    assert 0.6 < values.diag().min() < values.diag().max() < 1.3


def test_convolutions_follow_torchs_muon_and_biases_follow_adamw():
    convolution, linear = nn.Conv2d(24, 32, 1), nn.Linear(24, 32)
    linear.load_state_dict({k: v.squeeze() for k, v in convolution.state_dict().items()})
    initial, settings = linear.weight.clone(), {"lr": 0.01, "weight_decay": 0.5}
    optimizers = [
        Muon(convolution.parameters(), **settings),
        torch.optim.Muon([linear.weight], adjust_lr_fn="match_rms_adamw", **settings),
        torch.optim.AdamW([linear.bias], **settings),
    ]
    for _ in range(3):
        for actual, expected in zip(convolution.parameters(), linear.parameters(), strict=True):
            expected.grad = torch.randn_like(expected)
            actual.grad = expected.grad.view_as(actual).clone()
        for optimizer in optimizers:
            optimizer.step()
    error = (convolution.weight.squeeze() - linear.weight).norm()
    assert error < 0.05 * (linear.weight - initial).norm()  # torch's computes in bfloat16
    torch.testing.assert_close(convolution.bias, linear.bias)


def test_a_run_with_muon_resumes_exactly():
    overrides = {"optimizer.NAME": "muon", "sched": None, "ramp_fraction": 0}
    results = run_demo("whole", epochs=2, **overrides)
    run_demo("halves", epochs=1, **overrides)
    run(DEMO, {"mode": "resume", "run_dir": "halves", "epochs": 2, "device": "cpu"})
    assert math.isfinite(results["test"]["oa"])
    assert any("momentum" in s for s in torch.load("whole/last.pth")["optimizer"]["state"].values())
    assert are_weights_equal(load_weights("halves/last.pth"), load_weights("whole/last.pth"))
