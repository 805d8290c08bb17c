import pytest
import torch

from pointmda_plugin.hardware import match_convolution_precision


@pytest.mark.parametrize("allow_tf32", [False, True])
def test_convolutions_use_tf32_only_if_matrix_products_do(allow_tf32, request):
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision("high" if allow_tf32 else "highest")
    with match_convolution_precision(torch.device("cuda")):
        assert torch.backends.cudnn.allow_tf32 == allow_tf32
    assert torch.backends.cudnn.allow_tf32  # torch's default is restored
