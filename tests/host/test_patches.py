import numpy as np
import pytest
import torch
from openpoints.loss import build_criterion_from_cfg
from openpoints.loss.build import LOSS
from openpoints.transforms import DataTransforms, point_transformer_gpu
from openpoints.utils import metrics
from openpoints.utils.registry import Registry


def apply_transform(name, pos, **arguments):
    return DataTransforms.build({"NAME": name, **arguments})({"pos": pos})["pos"]


def test_rotation_keeps_lengths_and_the_axis():
    pos = torch.randn(9, 3)
    rotated = apply_transform("PointCloudRotation", pos, angle=[0, 1, 0])
    torch.testing.assert_close((rotated.norm(dim=1), rotated[:, 1]), (pos.norm(dim=1), pos[:, 1]))
    assert not torch.allclose(rotated, pos)


@pytest.mark.parametrize(("name", "scale"), [("RandomShift", 1), ("RandomScaleAndTranslate", 3)])
@pytest.mark.parametrize("convert", [np.array, torch.tensor])
def test_shift_and_scale_cover_their_ranges(name, scale, convert):
    np.random.seed(0)
    options = {"scale": [2, 3], "scale_xyz": [1, 0, 1]}
    pos = [[0.0, 0, 0], [1, 1, 1]]
    samples = np.array(
        [apply_transform(name, convert(pos), **options).tolist() for _ in range(300)]
    )
    shifts, factors = samples[:, 0], samples[:, 1] - samples[:, 0]
    np.testing.assert_allclose([-shifts.min(0), shifts.max(0)], [[0.2, 0.2, 0]] * 2, atol=0.02)
    np.testing.assert_allclose(factors.max(0), [scale, 1, scale], atol=0.05)
    np.testing.assert_allclose(factors.min(0), [min(scale, 2), 1, min(scale, 2)], atol=0.05)


def test_coincident_points_normalise_to_the_origin():
    assert apply_transform("PointCloudCenterAndNormalize", torch.ones(5, 3)).eq(0).all()


def test_the_smooth_loss_takes_weights_and_an_ignored_label():
    arguments = {"label_smoothing": 0, "ignore_index": 0, "num_classes": 3, "weight": [1, 2, 3]}
    loss = build_criterion_from_cfg({"NAME": "SmoothCrossEntropy", **arguments})
    logits, target = torch.randn(4, 3), torch.tensor([0, 1, 2, 3])
    expected = torch.nn.functional.cross_entropy(
        logits[1:], target[1:] - 1, torch.tensor([1.0, 2, 3])
    )
    torch.testing.assert_close(loss(logits, target), expected)


def test_registries_infer_their_scope():
    assert DataTransforms.scope == LOSS.scope == "openpoints"
    assert Registry("mine").scope == __name__.partition(".")[0]


def test_deferred_imports_work_when_called():
    np.testing.assert_allclose(point_transformer_gpu.expm(np.zeros((2, 2))), np.eye(2))
    assert metrics.confusion_matrix([0, 1], [1, 1]).tolist() == [[0, 1], [0, 1]]
