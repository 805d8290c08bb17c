import pytest
import torch
from openpoints.loss.build import Poly1FocalLoss
from torch import nn
from torch._subclasses import FakeTensorMode

from pointmda_plugin.host.losses import SmoothCrossEntropy
from pointmda_plugin.tasks.losses import compute_lovasz_loss, compute_point_loss

WEIGHT = torch.tensor([1.0, 2, 0.5, 3, 1, 2])
UNWEIGHTED = [
    nn.CrossEntropyLoss(),
    nn.CrossEntropyLoss(label_smoothing=0.2),
    SmoothCrossEntropy(0.2),
    Poly1FocalLoss(),
]
WEIGHTED = [
    nn.CrossEntropyLoss(WEIGHT, label_smoothing=0.2, ignore_index=2),
    SmoothCrossEntropy(0.2, weight=WEIGHT),
    SmoothCrossEntropy(0, weight=WEIGHT),
]
WITHOUT_FORMULA = nn.CrossEntropyLoss(reduction="sum")
LABELS = torch.tensor([[4, -1, 2, 3], [5, 5, 5, 5], [-1, -1, -1, -1], [0, 1, 1, 0]])
CLASS_MASK = torch.tensor([[0, 0, 1, 1, 1, 0], [0] * 5 + [1], *[[1, 1, 0, 0, 0, 0]] * 2]).bool()


def assert_same_value_and_gradient(actual, expected, logits):
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits) for loss in (actual, expected)))


@pytest.mark.parametrize("criterion", [*UNWEIGHTED, *WEIGHTED, WITHOUT_FORMULA])
def test_loss_equals_the_criterion_on_labelled_points(criterion):
    logits = torch.randn(4, 6, 4, requires_grad=True)
    expected = criterion(logits.mT[LABELS >= 0], LABELS[LABELS >= 0])
    assert_same_value_and_gradient(compute_point_loss(criterion, logits, LABELS), expected, logits)
    assert compute_point_loss(criterion, logits, LABELS * 0 - 1) == 0


@pytest.mark.parametrize("criterion", [*UNWEIGHTED, WITHOUT_FORMULA])
def test_class_mask_restricts_each_cloud_to_its_classes(criterion):
    logits = torch.randn(4, 6, 4, requires_grad=True)
    first = criterion(logits[0, 2:5].T[[0, 2, 3]], torch.tensor([2, 0, 1]))
    expected = (first + criterion(logits[3, :2].T, LABELS[3])) / 4
    actual = compute_point_loss(criterion, logits, LABELS, CLASS_MASK)
    assert_same_value_and_gradient(actual, expected, logits)


@pytest.mark.parametrize("criterion", UNWEIGHTED)
@pytest.mark.parametrize("class_mask", [None, CLASS_MASK])
def test_loss_reads_no_tensor_value(criterion, class_mask):
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        labels = mode.from_tensor(LABELS)
        assert compute_point_loss(criterion, torch.randn(4, 6, 4), labels, class_mask).shape == ()


def test_lovasz_loss_of_certain_predictions_is_one_minus_the_mean_iou():
    labels, predicted = torch.tensor([[0, 0, 0, 1, 1, -1]]), torch.tensor([[0, 0, 1, 1, 2, 0]])
    logits = 50.0 * torch.nn.functional.one_hot(predicted, 3).mT
    assert compute_lovasz_loss(logits, labels).item() == pytest.approx(1 - (2 / 3 + 1 / 3) / 2)
    assert compute_lovasz_loss(logits, labels * 0 - 1) == 0
