import copy
import pickle

import numpy as np
import pytest
import torch
from support import compute_relative_error, run_torchrun
from torch._subclasses import FakeTensorMode

from pointmda_plugin import DetailActivation, PointMDAEncoder, ops
from pointmda_plugin.errors import UserError
from pointmda_plugin.models import PointMDADecoder

SIZES = {"stem_width": 16, "widths": (16, 32), "strides": 2, "neighbours": 6, "embed_dim": 16}


def build_encoder(**options):
    return PointMDAEncoder(**SIZES | {"levels": 3, "offset_unit": "stage"} | options)


def get_lengths(model):
    return torch.stack([stage.da.unit.length for stage in model.stages])


def compute_reference_encoding(u, levels, scale=1):
    phase = u.numpy()[..., None] * np.pi * scale * 2.0 ** np.arange(levels) / 4
    bands = np.stack([np.sin(phase), np.cos(phase)], -1).reshape(*u.shape[:-1], 6 * levels)
    return np.concatenate([bands, u], -1)


@pytest.mark.parametrize(("levels", "scale"), [(3, 1), (2, 0.5), (0, 1)])
def test_stage_unit_is_median_over_clouds_of_mean_length(levels, scale):
    p = torch.randn(3, 5, 4, 3) * torch.tensor([900.0, 2, 7]).view(3, 1, 1, 1)
    out = DetailActivation(levels, scale, offset_unit="stage")(p)
    expected = compute_reference_encoding(p / p[2].norm(dim=-1).mean(), levels, scale)
    np.testing.assert_allclose(out, expected, atol=2e-4, rtol=1e-5)


def test_centre_unit_is_mean_nonzero_length_of_each_centre():
    p = torch.randn(2, 5, 4, 3)
    p[:, :, 0] = 0
    u = p / p[:, :, 1:].norm(dim=-1).mean(-1)[..., None, None]
    p[0, 0] = u[0, 0] = 0
    out = DetailActivation(3, offset_unit="centre")(p)
    np.testing.assert_allclose(out, compute_reference_encoding(u, 3), atol=1e-5)


def test_zero_and_non_finite_offsets_are_not_measured():
    da, p = DetailActivation(3, offset_unit="stage"), torch.zeros(5, 6, 4, 3)
    assert da(p).isfinite().all()
    p[0, 0, :, 0] = torch.tensor([2, 4, torch.nan, torch.inf])
    da(p)
    assert (da.unit.length, da.unit.cloud_count) == (3, 1)


def test_length_is_measured_once_and_only_in_training():
    encoder, pos = build_encoder(), torch.rand(3, 40, 3)
    assert encoder.eval()(50 * pos).isfinite().all()
    untrained_state = copy.deepcopy(encoder.state_dict())
    encoder.train()(pos)
    lengths = get_lengths(encoder)
    assert 0.1 < lengths[0] < lengths[1] < 1
    restored = build_encoder()
    restored.load_state_dict(encoder.state_dict())
    for model in (restored, copy.deepcopy(encoder), pickle.loads(pickle.dumps(encoder)), encoder):
        for _ in range(4):
            model(9 * pos)
        assert torch.equal(get_lengths(model), lengths)
    encoder.load_state_dict(untrained_state)
    encoder(8 * pos)
    torch.testing.assert_close(get_lengths(encoder), 8 * lengths)


@pytest.mark.parametrize("offset_unit", ["stage", "centre"])
def test_output_is_independent_of_units_and_of_batch(offset_unit):
    metres = build_encoder(offset_unit=offset_unit)
    millimetres, pos, x = copy.deepcopy(metres), torch.rand(3, 40, 3), torch.randn(3, 3, 40)
    assert compute_relative_error(millimetres(1000 * pos, x), metres(pos, x)) < 1e-4
    with torch.no_grad():
        torch.testing.assert_close(metres.eval()(pos[:1], x[:1]), metres(pos, x)[:1])


def test_kernels_keep_precision_far_from_origin():
    encoder, pos, x = build_encoder(), torch.rand(2, 40, 3) + 5000, torch.randn(2, 3, 40)
    out = encoder(pos, x)
    with ops.use_backend("reference"):
        assert compute_relative_error(out, encoder(pos, x)) < 2e-5


def test_decoder_measures_its_own_lengths():
    encoder = build_encoder()
    decoder = PointMDADecoder(encoder.channel_list, offset_unit="stage")
    decoder(*encoder.forward_seg_feat(torch.rand(2, 80, 3)))
    assert (get_lengths(decoder) < get_lengths(encoder)).all()
    assert decoder.stages[0].da.out_channels == 15


def test_measuring_reads_no_tensor_value():
    with FakeTensorMode():
        assert DetailActivation(3, offset_unit="stage")(torch.rand(2, 5, 4, 3)).shape[-1] == 21


def test_compiled_encoder_measures_in_one_graph_and_compiles_twice():
    torch.compiler.reset()
    encoder, pos = build_encoder(), torch.rand(2, 40, 3)
    eager, compiled = (
        copy.deepcopy(encoder),
        torch.compile(encoder, fullgraph=True, backend="aot_eager"),
    )
    for scale, stance in enumerate(["default", "default", "fail_on_recompile"], 1):
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(compiled(scale * pos), eager(scale * pos))
    torch.testing.assert_close(get_lengths(encoder), get_lengths(eager))


def test_distributed_ranks_measure_one_length(tmp_path):
    (tmp_path / "measure.py").write_text(
        "import torch, torch.distributed as dist\n"
        "from pointmda_plugin import DetailActivation\n"
        "dist.init_process_group('gloo')\n"
        "da = DetailActivation(3, offset_unit='stage')\n"
        "da(torch.eye(3) * (1 + 2 * dist.get_rank()))\n"
        "assert da.unit.length == 2, da.unit.length\n"
        "dist.destroy_process_group()\n"
    )
    process = run_torchrun("measure.py")
    assert process.returncode == 0, process.stderr


def test_unknown_offset_unit_raises():
    with pytest.raises(UserError, match="Did you mean 'centre'"):
        build_encoder(offset_unit="center")
