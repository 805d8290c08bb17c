"""Every Triton kernel against the reference: in the interpreter without a GPU, on CUDA with one."""

import logging
import os
import re
import subprocess
import sys

import pytest
import torch
from support import ROOT, compute_relative_error

from pointmda_plugin import PointMDAEncoder, ops
from pointmda_plugin.ops import dispatch, reference, registry
from pointmda_plugin.ops.stack import Stack

pytest.importorskip("triton")
from pointmda_plugin.ops import gpu
from pointmda_plugin.ops.gpu import neighbors, sampling
from pointmda_plugin.ops.gpu import stack as stack_passes

interpreted = pytest.mark.skipif(torch.cuda.is_available(), reason="the kernels run compiled here")


@pytest.fixture(
    params=[pytest.param("cpu", marks=interpreted), pytest.param("cuda", marks=pytest.mark.cuda)]
)
def device(request):
    return torch.empty(0, device=request.param).device


@pytest.fixture
def cleared_checks():
    dispatch.find_failure.cache_clear()
    yield
    dispatch.find_failure.cache_clear()


@pytest.mark.parametrize("op", registry.list_ops(gpu))
def test_each_kernel_passes_its_own_check(op, device):
    with ops.use_backend("triton", strict=True):
        assert dispatch.check_op(op, device)["triton"] is None
        assert dispatch.get_backend(op, device) == "triton"


@pytest.mark.parametrize("point_count", [1, 37, 700])
@pytest.mark.parametrize("use_buckets", [False, True])
@pytest.mark.parametrize(
    "transform", [lambda p: p + 100, lambda p: (p * 3).round()], ids=["far", "ties"]
)
def test_searches_equal_the_reference(point_count, use_buckets, transform, device, monkeypatch):
    if use_buckets:  # two buckets of several tiles each
        monkeypatch.setattr(sampling, "MAX_REGISTER_POINTS", 0)
        monkeypatch.setattr(neighbors, "MAX_SCANNED_POINTS", 0)
        for module in (sampling, neighbors):
            monkeypatch.setattr(module, "_MAX_BUCKETS", 2)
    pos = transform(torch.rand(2, point_count, 3))
    query, k = pos[:, :2].contiguous() + 0.01, min(point_count, 35)
    for op, args in (
        ("farthest_point_sample", (min(point_count, 8),)),
        ("knn", (query, k)),
        ("ball_query", (query, 0.3, 35)),
    ):
        moved = [arg.to(device) if torch.is_tensor(arg) else arg for arg in args]
        actual = getattr(gpu, op)(pos.to(device), *moved)
        assert torch.equal(actual.cpu(), getattr(reference, op)(pos, *args)), op


@pytest.mark.cuda
@pytest.mark.parametrize("point_count", [1024, 8192, 24000, 200_000])
@pytest.mark.parametrize("grid_size", [40, 1e6], ids=["ties", "distinct"])
def test_searches_of_large_clouds_equal_the_reference(point_count, grid_size):
    pos = (torch.rand(2, point_count, 3, device="cuda") * grid_size).round() / grid_size
    order = gpu.farthest_point_sample(pos, 1000)
    assert torch.equal(order, reference.farthest_point_sample(pos, 1000))
    query = reference.take(pos, order)
    for k in (3, 20, 100):
        assert torch.equal(gpu.knn(pos, query, k), reference.knn(pos, query, k))
    assert torch.equal(
        gpu.ball_query(pos, query, 0.1, 32), reference.ball_query(pos, query, 0.1, 32)
    )


def test_indices_of_nan_positions_are_within_the_cloud(device):
    pos = torch.full((1, 20, 3), torch.nan, device=device)
    for idx in (gpu.farthest_point_sample(pos, 4), gpu.knn(pos, pos[:, :2], 4)):
        assert 0 <= idx.min() <= idx.max() < 20


@pytest.mark.parametrize(
    ("mixing", "norm_count", "k"),
    [([1.0], 1, 3), ([1.0, 0, 1, 1], 3, 1), ([1.0, 0, 0, 0, 1, 0, 0, 0, 1], 4, 3)],
    ids=["norm-only", "residual", "plain"],
)
def test_stack_and_its_gradients_equal_the_reference(mixing, norm_count, k, device, monkeypatch):
    monkeypatch.setattr(stack_passes, "_MAX_PROGRAMS", 4)  # several tiles for each program
    depth = round(len(mixing) ** 0.5) - 1
    e = torch.randn(70, k, 80) + 300
    inputs = [e, torch.randn(depth, 80, 80) / 9, torch.randn(norm_count, 2, 80)]
    inputs = [tensor.to(device).requires_grad_() for tensor in inputs]
    values, expected_stats = reference.stack(*(tensor.double() for tensor in inputs), mixing, 1e-5)
    expected, stack = values.max(1).values, Stack(*inputs[1:], mixing, 1e-5)
    with ops.use_backend("triton", strict=True):
        out, stats = stack.train(inputs[0])
        grad, leaves = torch.randn_like(out), [tensor for tensor in inputs if tensor.numel()]
        actual = [
            out,
            stack.infer(inputs[0], stats),
            stats,
            *torch.autograd.grad(out, leaves, grad),
        ]
    exact = [expected, expected, expected_stats, *torch.autograd.grad(expected, leaves, grad)]
    assert max(map(compute_relative_error, actual, exact)) < 5e-3  # rounding can flip a ReLU


def test_an_empty_ball_gives_index_zero(device):
    pos = torch.rand(1, 20, 3, device=device)
    assert gpu.ball_query(pos, pos + 5, 0.1, 3).eq(0).all()


@pytest.mark.parametrize("pool", [True, False])
@pytest.mark.parametrize(
    ("channels", "encoding", "dtype", "tolerance"),
    [
        (70, (10, 0.5, True), torch.float32, 1e-3),
        (5, (0, 1.0, True), torch.float32, 1e-5),
        (32, (2, 1.0, False), torch.float16, 3e-2),
    ],
)
def test_edges_and_their_gradients_equal_the_reference(
    channels, encoding, dtype, tolerance, pool, device
):
    encoding, pos = ops.Encoding(*encoding), torch.rand(2, 50, 3, device=device)
    x = torch.randn(2, 50, channels, device=device).to(dtype).requires_grad_()
    weight = (torch.randn(channels, encoding.channels, device=device) / 4).requires_grad_()
    e = ops.Edges(x, pos, pos[:, :37], reference.knn(pos, pos[:, :37], 3), weight, encoding)
    with ops.use_backend("triton", strict=True):
        out, expected = e.max() if pool else e.all(), reference.edges(x.float(), *e[1:], pool)
        assert "pointmda_edges" in out.grad_fn.name()
        grad = torch.randn_like(out)
        gradients, expected_gradients = (
            torch.autograd.grad(v, (x, weight), grad) for v in (out, expected)
        )
    assert (
        max(map(compute_relative_error, (out, *gradients), (expected, *expected_gradients)))
        < tolerance
    )


@pytest.mark.parametrize("placement", ["paper", "fast"])
def test_a_model_on_triton_equals_the_reference(placement, device):
    encoder = PointMDAEncoder(
        widths=(16, 16), strides=2, levels=(2, 4), neighbours=4, placement=placement
    )
    pos, outcomes = torch.rand(2, 16, 3, device=device), []
    for backend in ("triton", "reference"):
        with ops.use_backend(backend, strict=True):
            out = encoder.to(device)(pos)
            outcomes.append(
                (out, *torch.autograd.grad(out.square().sum(), encoder.stem.linear.weight))
            )
    assert max(map(compute_relative_error, *outcomes)) < 1e-3


@pytest.mark.parametrize(
    ("broken", "reason"),
    [
        (lambda s, q, k: reference.knn(s, q, k).flip(2), "not equal"),
        (lambda *_: 1 / 0, "ZeroDivision"),
    ],
)
def test_a_failing_kernel_falls_back_to_the_reference(
    broken, reason, device, cleared_checks, monkeypatch, caplog
):
    monkeypatch.setattr(gpu, "knn", broken)
    pos = torch.rand(1, 10, 3, device=device)
    with ops.use_backend("triton"), caplog.at_level(logging.WARNING):
        for _ in range(2):
            assert torch.equal(ops.knn(pos, pos, 4), reference.knn(pos, pos, 4))
    assert caplog.text.count("failed its check") == 1
    assert reason in caplog.text
    with ops.use_backend("triton", strict=True), pytest.raises(ops.BackendError, match=reason):
        ops.knn(pos, pos, 4)


@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_compiles(capability):
    env = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    script = ROOT / "tests/ops/compile_kernels.py"
    done = subprocess.run(
        [sys.executable, script, str(capability)], env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    sources = (ROOT / "pointmda_plugin/ops/gpu").glob("*.py")
    pattern = re.compile(r"@triton\.jit\(.*\)\ndef (\w+)")  # device functions take no options
    assert set(done.stdout.split()) == {
        name for p in sources for name in pattern.findall(p.read_text())
    }
