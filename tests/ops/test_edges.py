import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import compute_relative_error

from pointmda_plugin import ops
from pointmda_plugin.ops import reference
from pointmda_plugin.ops.stack import Stack


def make_edges(channels=16, k=6, encoding=ops.Encoding(3, 1.0, False), dtype=torch.float32):  # noqa: B008
    pos = torch.rand(2, 40, 3)
    x = torch.randn(2, 40, channels).to(dtype).requires_grad_()
    weight = (torch.randn(channels, encoding.channels) / 4).requires_grad_()
    return ops.Edges(x, pos, pos[:, :35], ops.knn(pos, pos[:, :35], k), weight, encoding)


@given(
    st.integers(1, 140),
    st.integers(1, 23),
    st.builds(ops.Encoding, st.integers(0, 11), st.sampled_from([0.3, 1.0]), st.booleans()),
    st.booleans(),
)
def test_values_and_gradients_equal_the_reference(channels, k, encoding, pool):
    torch.manual_seed(channels)
    e = make_edges(channels, k, encoding._replace(raw=encoding.raw or not encoding.levels))
    assert e.is_fusable()
    out, expected = e.max() if pool else e.all(), reference.edges(*e, pool)
    torch.testing.assert_close(out, expected, atol=1e-3, rtol=0)
    # Rounding may change the argmax where two neighbors are nearly equal.
    top = reference.edges(*e, False).topk(min(2, k), 2).values
    is_unambiguous = (top[:, :, :1] - top[:, :, -1:] > 2e-3) | (k == 1) | (not pool)
    grad = torch.randn_like(out) * is_unambiguous
    actual_grads, expected_grads = (
        torch.autograd.grad(v, (e.x, e.weight), grad) for v in (out, expected)
    )
    assert max(map(compute_relative_error, actual_grads, expected_grads)) < 3e-4


@pytest.mark.parametrize("pool", [False, True])
def test_bfloat16_preserves_high_bands(pool):
    e = make_edges(64, 1 if pool else 5, ops.Encoding(11, 1.0, True), torch.bfloat16)
    e = e._replace(idx=e.idx.roll(1, 1))
    with torch.autocast("cpu"):
        out = e.max() if pool else e.all()
    expected = reference.edges(e.x.float(), *e[1:], pool)
    assert out.dtype == torch.bfloat16
    assert compute_relative_error(out, expected) < 0.01
    grad = torch.randn_like(out)
    actual_grads = torch.autograd.grad(out, (e.x, e.weight), grad)
    assert (
        max(
            map(
                compute_relative_error,
                actual_grads,
                torch.autograd.grad(expected, (e.x, e.weight), grad),
            )
        )
        < 0.01
    )


@pytest.mark.parametrize(("channels", "k", "depth"), [(64, 5, 2), (128, 200, 2), (48, 5, 1)])
def test_stack_inference_on_edges_equals_the_reference(channels, k, depth, two_threads):
    e = make_edges(channels, k)
    weights, norms = torch.randn(depth, channels, channels) / 8, torch.randn(depth + 2, 2, channels)
    mixing = torch.rand(depth + 1, depth + 1).tril().fill_diagonal_(1)
    stack = Stack(weights, norms, mixing.flatten().tolist(), 1e-5)
    with torch.no_grad():
        values, stats = reference.stack(reference.edges(*e, False).flatten(0, 1), *stack)
        actual = stack.infer_edges(e, stats).flatten(0, 1)
    assert compute_relative_error(actual, values.amax(1)) < 1e-4


def test_max_saves_no_tensor_larger_than_its_output():
    e, sizes = make_edges(64, 20), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: sizes.append(t.numel()) or t, lambda t: t
    ):
        out = e.max()
    assert max(sizes) == out.numel()


def test_max_propagates_nan():
    e = make_edges()
    e.x.data[0, e.idx[0, 0, 2], 5] = torch.nan
    assert torch.equal(e.max().isnan(), reference.edges(*e, True).isnan())


def test_positions_with_requires_grad_receive_gradients():
    e = make_edges()
    pos = e.pos.clone().requires_grad_()
    e._replace(pos=pos).max().sum().backward()
    assert pos.grad.abs().sum() > 0


def test_mismatched_shapes_raise_value_error():
    e = make_edges()
    with pytest.raises(ValueError, match="do not fit"):
        e._replace(pos=e.pos[:, :9]).max()


def build_op_arguments():
    e = make_edges()
    stack = [torch.randn(2, 16, 16) / 4, torch.rand(4, 2, 16), [1.0, 0, 0, 1, 1, 0, 2, 1, 1], 1e-5]
    trainable = [torch.randn(9, 4, 16), *stack[:2]]
    detached = [v.detach() if torch.is_tensor(v) else v for v in e.get_arguments()]
    x, idx = torch.randn(2, 4, 40, requires_grad=True), e.idx[..., :3].contiguous()
    return {
        "edges": (*e.get_arguments(), True),
        "edges.all": (*e.get_arguments(), False),
        "stack_train": (*(t.clone().requires_grad_() for t in trainable), *stack[2:]),
        "stack_infer": (trainable[0], torch.rand(4, 2, 16), *stack),
        "edge_stack_infer": (*detached, torch.rand(4, 2, 16), *stack),
        "encode": (e.pos[0], 3, 1.0, True, torch.float32),
        "farthest_point_sample": (e.pos, 5),
        "knn": (e.pos, e.pos, 5),
        "ball_query": (e.pos, e.pos, 0.3, 5),
        "group": (x, idx),
        "interpolate": (x, idx, torch.rand(idx.shape)),
    }


@pytest.mark.parametrize("name", build_op_arguments())
def test_opcheck(name):
    report = torch.library.opcheck(
        getattr(torch.ops.pointmda, name.split(".")[0]), build_op_arguments()[name]
    )
    assert set(report.values()) == {"SUCCESS"}
