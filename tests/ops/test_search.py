import ctypes

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import cKDTree
from torch.utils.data import DataLoader

from pointmda_plugin import ops
from pointmda_plugin.ops import reference
from pointmda_plugin.ops.cpu import kernel

DISTRIBUTIONS = {
    "uniform": lambda p: p,
    "far": lambda p: p + 1000,
    "ties": lambda p: (p * 4).round(),
    "flat": lambda p: p * torch.tensor([1.0, 1, 0]),
    "coincident": lambda p: p * 0 + 3,
    "skewed": lambda p: (p * 30).exp(),
}


@st.composite
def generate_clouds(draw, max_point_count=700):
    rng = torch.Generator().manual_seed(draw(st.integers(0, 999)))
    pos = torch.rand(
        draw(st.integers(1, 3)), draw(st.integers(1, max_point_count)), 3, generator=rng
    )
    return DISTRIBUTIONS[draw(st.sampled_from(sorted(DISTRIBUTIONS)))](pos)


@given(generate_clouds(), st.floats(0, 1))
def test_sampling_equals_the_reference(pos, fraction):
    m = int(fraction * min(pos.shape[1], 100))
    assert torch.equal(ops.farthest_point_sample(pos, m), reference.farthest_point_sample(pos, m))


@given(generate_clouds(), st.integers(1, 70), st.floats(0, 2))
def test_searches_equal_the_reference(pos, k, radius):
    query = torch.cat([pos[:, :20], pos[:, :20] * 1.5 + 0.1], 1)
    actual = ops.knn(pos, query, k), ops.ball_query(pos, query, radius, k)
    with ops.use_backend("reference"):
        assert torch.equal(actual[0], ops.knn(pos, query, k))
        assert torch.equal(actual[1], ops.ball_query(pos, query, radius, k))


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_large_clouds_equal_the_reference(distribution, two_threads):
    pos = DISTRIBUTIONS[distribution](torch.rand(2, 9000, 3))
    order = ops.farthest_point_sample(pos, 300)
    assert torch.equal(order, reference.farthest_point_sample(pos, 300))
    query = ops.take(pos, order)
    assert torch.equal(ops.knn(pos, query, 20), reference.knn(pos, query, 20))


def test_each_sample_is_the_farthest_point():
    pos = torch.rand(1, 200, 3)
    order, points = ops.farthest_point_sample(pos, 50)[0].numpy(), pos[0].double().numpy()
    assert order[0] == 0
    for step in range(1, 50):
        assert order[step] == cKDTree(points[order[:step]]).query(points)[0].argmax()


@pytest.mark.parametrize("backend", ["numba", "reference"])
@pytest.mark.parametrize(("dtype", "offset"), [(torch.float32, 100), (torch.float64, 5e6)])
def test_knn_is_exact_far_from_the_origin(backend, dtype, offset):
    pos = torch.rand(1, 500, 3, dtype=dtype) + offset
    with ops.use_backend(backend):
        actual = ops.knn(pos, pos, 12)[0]
    np.testing.assert_array_equal(actual, cKDTree(pos[0].double()).query(pos[0].double(), 12)[1])


def test_ball_query_follows_the_host_contract():
    support = torch.tensor([[[5.0, 0, 0], [1, 0, 0], [0.5, 0, 0], [0, 0, 0]]])
    query = torch.tensor([[[0.0, 0, 0], [9, 9, 9]]])
    assert ops.ball_query(support, query, 1.0, 3).tolist() == [[[2, 3, 2], [0, 0, 0]]]


def test_knn_repeats_indices_when_k_exceeds_point_count():
    pos = torch.tensor([[[0.0, 0, 0], [1, 0, 0]]])
    assert ops.knn(pos, pos, 5).tolist() == [[[0, 1, 0, 1, 0], [1, 0, 1, 0, 1]]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: ops.farthest_point_sample(p, 11), "cannot sample 11 of 10"),
        (lambda p: ops.farthest_point_sample(p[0], 1), r"\(B, N, 3\)"),
        (lambda p: ops.knn(p, p[:1], 1), "one batch size"),
        (lambda p: ops.knn(p[:, :0], p, 1), "needs 1 to"),
        (lambda p: ops.knn(p, p, 0), "at least 1"),
        (lambda p: ops.knn(p, p * torch.nan, 1), "finite"),
        (lambda p: ops.farthest_point_sample(p * torch.inf, 2), "finite"),
    ],
)
def test_invalid_input_raises_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call(torch.rand(2, 10, 3))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_ops_run_in_forked_workers_after_the_parent_used_threads(two_threads):
    pos = torch.rand(4, 300, 3)
    expected = ops.knn(pos, pos, 4)
    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 60}
    loader = DataLoader([pos], None, collate_fn=lambda p: ops.knn(p, p, 4), **options)
    assert torch.equal(next(iter(loader)), expected)


def test_threads_without_openmp(monkeypatch, two_threads):
    address = ctypes.cast(kernel._run_python_threads, ctypes.c_void_p).value
    monkeypatch.setattr(kernel, "_LAUNCHER", address)
    pos = torch.rand(4, 300, 3)
    assert torch.equal(ops.knn(pos, pos, 4), reference.knn(pos, pos, 4))


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("point_count", [3, 17, 900])
def test_three_nearest_of_many_queries_equal_the_reference(distribution, point_count, two_threads):
    query = DISTRIBUTIONS[distribution](torch.rand(2, 3001, 3))
    support = query[:, :point_count]
    assert torch.equal(ops.knn(support, query, 3), reference.knn(support, query, 3))
