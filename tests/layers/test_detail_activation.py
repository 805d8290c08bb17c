import math

import numpy as np
import pytest
import torch

from pointmda_plugin import DetailActivation, set_ramp


def compute_reference_encoding(p, levels, t=1.0, scale=1.0):
    row = []
    for value in p:
        for band in range(levels):
            weight = (1 - math.cos(math.pi * min(max(t * (levels - 1) - band + 1, 0), 1))) / 2
            row += [weight * f(2**band * math.pi * scale * value) for f in (math.sin, math.cos)]
    return row


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize(
    ("levels", "t", "scale"), [(1, 0, 1), (4, 0, 1), (6, 0.37, 0.5), (11, 1, 1)]
)
def test_encoding_matches_equation_1_with_ramp(levels, t, scale, autocast):
    p, da = torch.rand(9, 3) - 0.5, DetailActivation(levels, scale)
    set_ramp(da, t)
    with torch.autocast("cpu", enabled=autocast):
        out = da(p)
    assert out.dtype == torch.float32
    np.testing.assert_allclose(
        out, [compute_reference_encoding(q, levels, t, scale) for q in p.tolist()], atol=3e-4
    )


def test_ramp_starts_at_one_and_is_restored_from_state_dict():
    da, other = DetailActivation(5), DetailActivation(5)
    assert da.compute_channel_weights().eq(1).all()
    set_ramp(da, 0.25)
    other.load_state_dict(da.state_dict())
    assert other.progress == 0.25


def test_zero_levels_divides_offsets_by_mean_length():
    p = torch.randn(2, 5, 4, 3) * torch.tensor([1.0, 50]).view(2, 1, 1, 1)
    expected = torch.stack([cloud / cloud.norm(dim=-1).mean() for cloud in p])
    torch.testing.assert_close(DetailActivation(0)(p), expected)


def test_append_raw_and_channels_first():
    p = torch.randn(2, 3, 7, 4)
    out = DetailActivation(2, append_raw=True, channels_first=True)(p)
    assert torch.equal(out[:, 12:], p)
    assert torch.equal(out[:, :12], DetailActivation(2)(p.movedim(1, -1)).movedim(-1, 1))
