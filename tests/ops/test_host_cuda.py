"""The wrappers around the host's CUDA extension, on the real one and on a mock of its interface."""

import importlib
import sys
from types import SimpleNamespace

import pytest
import torch

from pointmda_plugin import ops
from pointmda_plugin.ops import dispatch, reference, registry, selfcheck

HOST_OPS = ["farthest_point_sample", "three_nn", "ball_query", "group", "interpolate"]


def mock_entry_point(layout, compute):
    """An entry point that checks its arguments as the C++ reads them: sizes, then dense buffers."""

    def call(*args):
        named = dict(zip(layout.split(), args, strict=True))
        tensors = []
        for name, value in named.items():
            if ":" in name:
                dtype, shape = name.split(":")[1:]
                assert value.dtype == {"f": torch.float32, "i": torch.int32}[dtype]
                assert value.is_contiguous()
                assert value.shape == tuple(3 if axis == "3" else named[axis] for axis in shape)
                tensors.append(value)
        tensors[-1].copy_(compute(SimpleNamespace(**named), *tensors[:-1]))

    return call


# The argument orders are those of cpp/pointnet2_batch/src in the host's sdist.
INTERFACE = SimpleNamespace(
    furthest_point_sampling_wrapper=mock_entry_point(
        "b n m xyz:f:bn3 temp:f:bn idx:i:bm",
        lambda s, p, _: reference.farthest_point_sample(p, s.m),
    ),
    three_nn_wrapper=mock_entry_point(
        "b n m unknown:f:bn3 known:f:bm3 dist:f:bn3 idx:i:bn3",
        lambda s, q, p, _: reference.knn(p, q, 3),
    ),
    ball_query_wrapper=mock_entry_point(
        "b n m r k new:f:bm3 xyz:f:bn3 idx:i:bmk",
        lambda s, q, p: reference.ball_query(p, q, s.r, s.k),
    ),
    group_points_wrapper=mock_entry_point(
        "b c n m k x:f:bcn idx:i:bmk out:f:bcmk", lambda s, *t: reference.group(*t)
    ),
    group_points_grad_wrapper=mock_entry_point(
        "b c n m k grad:f:bcmk idx:i:bmk out:f:bcn", lambda s, *t: reference.group_backward(*t, s.n)
    ),
    three_interpolate_wrapper=mock_entry_point(
        "b c m n x:f:bcm idx:i:bn3 w:f:bn3 out:f:bcn", lambda s, *t: reference.interpolate(*t)
    ),
    three_interpolate_grad_wrapper=mock_entry_point(
        "b c n m grad:f:bcn idx:i:bn3 w:f:bn3 out:f:bcm",
        lambda s, *t: reference.interpolate_backward(*t, s.m),
    ),
)


@pytest.mark.parametrize("op", HOST_OPS)
def test_the_wrappers_follow_the_extensions_interface(op, monkeypatch):
    monkeypatch.setitem(sys.modules, "pointnet2_batch_cuda", INTERFACE)
    spec = importlib.util.find_spec("pointmda_plugin.ops.host_cuda")
    wrappers = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(wrappers)
    assert registry.list_ops(wrappers) == HOST_OPS
    target = selfcheck.Target(wrappers, torch.device("cpu"))
    assert selfcheck.run_check(registry.OPS[op].check, target) is None


@pytest.mark.cuda
@pytest.mark.parametrize("op", HOST_OPS)
def test_the_extension_is_used_on_every_gpu_but_never_on_a_side_stream(op):
    pytest.importorskip("pointnet2_batch_cuda")
    for index in range(torch.cuda.device_count()):
        device = torch.device("cuda", index)
        assert dispatch.check_op(op, device)["host"] is None
        with ops.use_backend("host"):
            assert dispatch.get_backend(op, device) == "host"
        with ops.use_backend("host"), torch.cuda.stream(torch.cuda.Stream(device)):
            assert "host" not in ops.get_backends(device).values()
