import copy
import math

import pytest
import torch
from support import DEMO, are_weights_equal, load_weights, run_demo
from torch import nn

from pointmda_plugin import DetailActivation
from pointmda_plugin.errors import UserError
from pointmda_plugin.training import run
from pointmda_plugin.training.averaging import WeightAverage
from pointmda_plugin.training.engine import Engine


def test_average_warms_up_its_decay_and_copies_the_ramp():
    shared = nn.Linear(1, 1)
    model = nn.Sequential(shared, shared, nn.BatchNorm1d(1), DetailActivation(2))
    average, expected = WeightAverage(model, copy.deepcopy(model), 0.3), shared.weight.item()
    for count, decay in enumerate([2 / 11, 3 / 12, 0.3, 0.3], 1):
        for value in model.state_dict().values():
            value.fill_(count)
        average.update()
        expected = decay * expected + (1 - decay) * count
        assert average.model[0].weight.item() == pytest.approx(expected)
    assert 3 < average.model[2].running_mean < 4
    assert average.model[2].num_batches_tracked == average.model[3].progress == 4


def test_average_is_stored_and_evaluated_without_changing_training():
    results = run_demo("averaged", ema_decay=0.9)
    run_demo("plain")
    checkpoint, plain = torch.load("averaged/last.pth"), load_weights("plain/last.pth")
    assert are_weights_equal(checkpoint["ema"]["trained_model"], plain)
    assert not are_weights_equal(checkpoint["model"], plain)
    assert run_demo("averaged", mode="test")["test"] == results["test"]


def test_resuming_with_an_average_is_exact(monkeypatch):
    run_demo("whole", ema_decay=0.9)
    train_step, calls = Engine.train_step, iter(range(99))

    def inject_nan(self, inputs, update):
        train_step(
            self, inputs | {"x": inputs["x"] * (math.nan if next(calls) == 5 else 1)}, update
        )

    monkeypatch.setattr(Engine, "train_step", inject_nan)
    with pytest.raises(UserError, match="keeps epoch 1"):
        run_demo("interrupted", ema_decay=0.9)
    run(DEMO, {"mode": "resume", "run_dir": "interrupted", "device": "cpu"})
    assert are_weights_equal(load_weights("interrupted/last.pth"), load_weights("whole/last.pth"))
