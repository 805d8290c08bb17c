import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from pointmda_plugin import PointMDAEncoder, ops
from pointmda_plugin.ops import cpu, dispatch, reference, registry


def test_strict_mode_raises_for_a_missing_kernel():
    pos = torch.rand(1, 9, 3)
    with ops.use_backend("host"):
        assert torch.equal(ops.knn(pos, pos, 4), reference.knn(pos, pos, 4))
    with ops.use_backend("host", strict=True), pytest.raises(ops.BackendError, match="knn"):
        ops.knn(pos, pos, 4)


@pytest.mark.parametrize("placement", ["paper", "fast"])
@pytest.mark.parametrize("training", [True, False])
def test_fused_ops_count_the_same_flops_as_the_reference(placement, training):
    encoder = PointMDAEncoder(widths=(16, 32, 32), placement=placement).train(training)
    pos, counts = torch.rand(2, 64, 3), []
    for backend in ("numba", "reference"):
        with (
            ops.use_backend(backend, strict=True),
            torch.set_grad_enabled(training),
            FlopCounterMode(display=False) as counter,
        ):
            out = encoder(pos)
            if training:
                out.sum().backward()
        counts.append(counter.get_total_flops())
    assert counts[0] == counts[1] > 0


def test_doctor_checks_every_op_and_reports_a_broken_kernel(pointmda, monkeypatch):
    status, output, _ = pointmda("doctor", "--device=cpu")
    assert (status, output.count("numba ok")) == (0, len(registry.OPS)), output
    monkeypatch.setattr(cpu, "knn", lambda support, query, k: reference.knn(support, query, k) * 0)
    dispatch.find_failure.cache_clear()
    status, output, _ = pointmda("doctor", "--device=cpu")
    dispatch.find_failure.cache_clear()
    assert (status, output.count("FAILED")) == (1, 2)
