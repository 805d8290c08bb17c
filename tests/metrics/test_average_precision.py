import pytest
import torch

from pointmda_plugin.metrics import AveragePrecision


def create_box(x, *rest):
    return [x, 0, 0, 1, 1, 1, 0, *rest]


def test_ap_matches_a_case_computed_by_hand():
    metric = AveragePrecision(["car", "bus", "tram"], torch.device("cpu"))
    true = torch.tensor(
        [[create_box(0), create_box(5), create_box(10), create_box(15), create_box(20)]]
    )
    # By score: a hit, its duplicate, a miss, a hit with IoU 1/3, a hit, a car on the bus, padding.
    rows = [(0, 0.9), (0, 0.8), (30, 0.7), (5.5, 0.6), (10, 0.5), (20, 0.4)]
    predicted = torch.tensor([[*(create_box(x, score, 0) for x, score in rows), [-1] * 9]])
    metric.update(predicted, {"boxes": true, "y": torch.tensor([[0, 0, 0, 0, 1]])})
    metric.update(torch.empty(1, 0, 9), {"boxes": true, "y": torch.full((1, 5), -1)})
    scores = metric.compute()
    # At 0.25 the precisions of the hits are 1, 2/4 and 3/5, and the second is raised to the third.
    assert scores["per_class_ap"]["0.25"] == {
        "car": pytest.approx(100 * (1 + 0.6 + 0.6) / 4),
        "bus": 0,
        "tram": None,
    }
    assert scores["per_class_ap"]["0.5"]["car"] == pytest.approx(100 * (1 + 0.4) / 4)
    assert (scores["map"], scores["map_50"]) == pytest.approx((27.5, 17.5))
