import copy

import pytest
import torch
from support import compute_relative_error

from pointmda_plugin import ResDMLP, ops
from pointmda_plugin.layers import PooledLayer, fusion
from pointmda_plugin.layers.resdmlp import Layer
from pointmda_plugin.ops.cpu import linear


def standardise(x):
    return (x - x.mean(0)) / (x.var(0, unbiased=False) + 1e-5).sqrt()


@pytest.mark.parametrize("connection", ["dense", "residual", "none"])
def test_connections_at_depth_three(connection):
    mlp, x0 = ResDMLP(6, depth=3, connection=connection), torch.randn(50, 6)
    h1, h2, h3 = (lambda x, w=h.linear.weight: standardise(x @ w.T).relu() for h in mlp.layers)
    if connection == "none":
        x3 = h3(h2(h1(x0)))
    else:
        dense = connection == "dense"
        x1 = h1(x0) + x0
        x2 = h2(x1) + x1 + dense * x0
        x3 = h3(x2) + x2 + dense * (x1 + x0)
    torch.testing.assert_close(mlp(x0), standardise(x3))


def test_projection_and_channels_first():
    first, last = ResDMLP(5, 8, channels_first=True), ResDMLP(5, 8)
    last.load_state_dict(first.state_dict())
    x = torch.randn(2, 5, 7, 3)
    torch.testing.assert_close(first(x), last(x.movedim(1, -1)).movedim(-1, 1))


def pool_mlp(e, entry, mlp=None):
    return fusion.pool_mlp(e, entry, mlp) if mlp else entry(e)


def build_random_modules(depth, connection, width):
    modules = torch.nn.ModuleList([(Layer if depth else PooledLayer)(None, width, "bn", "relu")])
    modules.extend([ResDMLP(width, depth=depth, connection=connection)] if depth else [])
    for norm in modules.modules():
        if isinstance(norm, torch.nn.BatchNorm1d):  # negative scales turn the max into a min
            norm.weight.data.normal_()
            norm.bias.data.normal_(0.5)
    return modules


@pytest.mark.parametrize(
    ("depth", "connection", "k", "use_custom_matmul"),
    [
        (0, "none", 1, False),
        (0, "none", 300, False),
        (2, "dense", 1, True),
        (2, "none", 7, True),
        (3, "dense", 5, False),
        (3, "residual", 5, False),
    ],
)
def test_fused_stack_matches_modules(
    depth, connection, k, use_custom_matmul, monkeypatch, two_threads
):
    monkeypatch.setattr(linear, "_TILE_BYTES_PER_THREAD", 2**14)  # several tiles, the last short
    monkeypatch.setitem(linear._FUSES, torch.float32, use_custom_matmul)
    width = 128 if use_custom_matmul else 32
    fused = build_random_modules(depth, connection, width)
    plain = copy.deepcopy(fused).double()
    e = (torch.randn(2, 1 + 350 // k, k, width) + 30).requires_grad_()
    out, expected = pool_mlp(e, *fused), pool_mlp(e.double(), *plain)
    assert "stack_train" in out.grad_fn.next_functions[0][0].name()
    assert compute_relative_error(out, expected) < 2e-5

    grad = torch.randn_like(out)
    gradients = torch.autograd.grad(out, [e, *fused.parameters()], grad)
    expected_gradients = torch.autograd.grad(expected, [e, *plain.parameters()], grad.double())
    for a, b in zip(gradients, expected_gradients, strict=True):
        assert (a - b).norm() < 1e-3 * (b.norm() + 1)
    for a, b in zip(fused.buffers(), plain.buffers(), strict=True):
        torch.testing.assert_close(a.double(), b.double(), atol=1e-5, rtol=1e-5)
    with torch.no_grad():
        out, expected = pool_mlp(e, *fused.eval()), pool_mlp(e.double(), *plain.eval())
    assert compute_relative_error(out, expected) < 1e-5


@pytest.mark.parametrize("use_custom_matmul", [False, linear.HAS_BF16_DOT])
def test_bfloat16_is_as_accurate_fused_as_unfused(use_custom_matmul, monkeypatch, two_threads):
    monkeypatch.setitem(linear._FUSES, torch.bfloat16, use_custom_matmul)
    modules, e = (
        build_random_modules(2, "dense", 128),
        torch.randn(333, 7, 128).bfloat16().requires_grad_(),
    )
    grad, weights = torch.randn(333, 128), [layer.linear.weight for layer in modules[1].layers]
    frozen = copy.deepcopy(modules).eval()

    def run_backend(backend, autocast):
        with ops.use_backend(backend), torch.autocast("cpu", enabled=autocast):
            with torch.no_grad():
                inferred = pool_mlp(e if autocast else e.float(), *frozen)
            out = pool_mlp(e if autocast else e.float(), *modules)
        return inferred, out, *torch.autograd.grad(out.float(), [e, *weights], grad)

    exact = run_backend("reference", False)
    for fused, plain, expected in zip(
        run_backend("numba", True), run_backend("reference", True), exact, strict=True
    ):
        assert compute_relative_error(fused, expected) < 1.2 * compute_relative_error(
            plain, expected
        )
