import pytest
import torch

from pointmda_plugin import ops
from pointmda_plugin.ops import reference


@pytest.mark.parametrize("op", ["group", "interpolate"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 3e-2)])
def test_values_and_gradients_equal_the_reference(op, dtype, tolerance):
    x = torch.randn(2, 5, 30).to(dtype).requires_grad_()
    arguments = [torch.randint(30, (2, 17, 3)), torch.rand(2, 17, 3)][: 1 + (op == "interpolate")]
    out, expected = getattr(ops, op)(x, *arguments), getattr(reference, op)(x, *arguments)
    torch.testing.assert_close(out, expected)
    grad = torch.randn_like(out)
    gradients = [torch.autograd.grad(value, x, grad)[0] for value in (out, expected)]
    torch.testing.assert_close(*gradients, atol=tolerance, rtol=tolerance)


def test_the_reference_groups_by_index():
    x, idx = torch.randn(2, 5, 30), torch.randint(30, (2, 7, 4))
    assert torch.equal(reference.group(x, idx), torch.stack([x[b][:, idx[b]] for b in range(2)]))


@pytest.mark.parametrize("index", [-1, 30])
def test_out_of_range_index_raises_index_error(index):
    with pytest.raises(IndexError, match="30 points"):
        ops.group(torch.randn(1, 2, 30), torch.full((1, 1, 1), index))
