import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from openpoints.loss import build_criterion_from_cfg

from pointmda_plugin import load_config
from pointmda_plugin.data.base import DatasetInfo
from pointmda_plugin.errors import UserError
from pointmda_plugin.tasks import create_task
from pointmda_plugin.tasks.losses import compute_lovasz_loss

PARTS = {"a": [0, 1], "b": [2, 3, 4], "unseen": [5]}
CLASSES = list("uvwxyz")


def build_task(kind):
    info = DatasetInfo(classes=CLASSES, preprocessing={"parts": PARTS})
    return create_task(load_config(f"cfgs/custom-{kind}/pointmda.yaml"), info, 8)


def compute_scores(task, logits, data):
    metric = task.create_metric(torch.device("cpu"))
    for rows in torch.arange(len(logits)).split(2):
        batch = {key: value[rows] for key, value in data.items()}
        metric.update(task.decode_logits(logits[rows], batch), batch)
    return metric.compute()


def encode_one_hot(labels):
    return torch.eye(6)[torch.tensor(labels)].mT


def compute_iou(truth, predicted, label):
    a, b = (
        {i for i, v in enumerate(row) if v == label and truth[i] >= 0} for row in (truth, predicted)
    )
    return len(a & b) / len(a | b) if a | b else None


@given(st.integers(0, 999), st.integers(1, 9))
def test_part_scores_equal_a_calculation_with_sets(seed, points):
    rng, by_category, targets = np.random.default_rng(seed), {}, []
    categories, logits = rng.integers(2, size=5), rng.normal(size=(5, 6, points))
    for category, own in zip(categories, logits, strict=True):
        parts = list(PARTS.values())[category]
        targets.append(truth := [parts[0], *rng.choice([*parts, -1], points - 1)])
        predicted = [parts[i] for i in own[parts].argmax(0)]
        ious = [compute_iou(truth, predicted, part) for part in parts]
        by_category.setdefault(category, []).append(np.mean([1 if v is None else v for v in ious]))
    data = {"y": torch.tensor(targets), "cls": torch.tensor(categories)[:, None]}
    actual = compute_scores(build_task("parts"), torch.tensor(logits), data)
    assert actual["miou"] == pytest.approx(
        100 * np.concatenate([*by_category.values()]).mean(), 1e-5
    )
    assert actual["class_miou"] == pytest.approx(
        100 * np.mean([*map(np.mean, by_category.values())]), 1e-5
    )
    assert actual["per_category"]["unseen"] is None


@given(st.integers(0, 999), st.integers(1, 9))
def test_scene_scores_equal_a_calculation_with_sets(seed, points):
    rng = np.random.default_rng(seed)
    truth, predicted = rng.integers(-1, 4, (3, points)), rng.integers(5, size=(3, points))
    truth[0, 0] = 0
    actual = compute_scores(
        build_task("scenes"), encode_one_hot(predicted), {"y": torch.tensor(truth)}
    )
    truth, predicted = truth.ravel(), predicted.ravel()
    ious = [v for label in range(6) if (v := compute_iou(truth, predicted, label)) is not None]
    recalls = [(predicted[truth == label] == label).mean() for label in {*truth} - {-1}]
    expected = np.mean(ious), np.mean(recalls), (predicted == truth)[truth >= 0].mean()
    assert [actual[key] / 100 for key in ("miou", "macc", "oa")] == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["parts", "scenes"])
def test_absent_classes_do_not_lower_a_perfect_score(kind):
    data = {"y": torch.tensor([[2, 2, 3]]), "cls": torch.tensor([[1]])}
    assert compute_scores(build_task(kind), encode_one_hot([[2, 2, 3]]), data)["miou"] == 100


def test_a_shape_without_labels_is_not_scored():
    data = {"y": torch.tensor([[0, 1], [-1, -1]]), "cls": torch.tensor([[0], [0]])}
    assert compute_scores(build_task("parts"), encode_one_hot([[1, 0], [0, 0]]), data)["miou"] == 0


@pytest.mark.parametrize("name", ["CrossEntropy", "SmoothCrossEntropy", "Poly1FocalLoss"])
def test_unlabelled_points_do_not_affect_the_loss(name):
    criterion, scenes = build_criterion_from_cfg({"NAME": name}), build_task("scenes")
    logits, y = torch.randn(1, 6, 4, requires_grad=True), torch.tensor([[1, 5, -1, -1]])
    expected = criterion(logits[0, :, :2].T, y[0, :2]) + compute_lovasz_loss(
        logits[..., :2], y[:, :2]
    )
    torch.testing.assert_close(scenes.compute_loss(criterion, logits, {"y": y}), expected)
    scenes.compute_loss(criterion, logits, {"y": y * 0 - 1}).backward()
    assert not logits.grad.any()


def test_a_model_and_data_for_different_tasks_are_refused():
    cfg = load_config("cfgs/custom-scenes/pointmda.yaml")
    with pytest.raises(
        UserError, match="model for scenes, but SceneFolder is a data set for parts"
    ):
        create_task(cfg, DatasetInfo(classes=CLASSES, task="parts"), 8)


def test_a_shapes_loss_is_over_its_own_parts():
    criterion, logits = torch.nn.CrossEntropyLoss(label_smoothing=0.1), torch.randn(2, 6, 3)
    data = {"y": torch.tensor([[4, -1, 2], [5, 5, 5]]), "cls": torch.tensor([[1], [2]])}
    expected = criterion(logits[0, 2:5, ::2].T, torch.tensor([2, 0])) / 2
    assert build_task("parts").compute_loss(criterion, logits, data) == expected
