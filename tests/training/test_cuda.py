import csv
from pathlib import Path

import pytest
import torch
from support import DEMO, TINY, load_weights, run_demo, run_segmenter, write_parts, write_scenes

from pointmda_plugin import load_config, ops
from pointmda_plugin.cuda_graphs import EAGER_CALL_COUNT
from pointmda_plugin.experiments.benchmark import BenchmarkCase
from pointmda_plugin.training import run
from pointmda_plugin.training.prefetch import SAMPLING_ORDER_KEY, prefetch_batches

pytestmark = pytest.mark.cuda
FAST = {"model.encoder_args.placement": "fast"}
NO_DROPOUT = {"model.cls_args.dropout": 0}


@pytest.fixture
def replays(monkeypatch):
    """The graphs that were replayed, once for each replay."""
    graphs, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: (graphs.append(g), replay(g)))
    return graphs


def read_column(directory, name):
    with Path(directory, "metrics.csv").open() as file:
        return [float(row[name]) for row in csv.DictReader(file)]


@pytest.mark.parametrize(
    "options", [{"precision": "auto"}, {"precision": "fp16", "ema_decay": 0.9, **FAST}]
)
def test_graphed_run_learns_and_resumes(options, replays):
    longer = {"epochs": 8, "lr": 0.01, "dataset.train.shapes_per_class": 24}
    assert run_demo("a", device="cuda", **longer, **options)["test"]["oa"] > 40
    assert len(set(replays)) == 2  # training and evaluation
    resumed = run(DEMO, {"mode": "resume", "run_dir": "a", "device": "cuda", "epochs": 9})
    assert resumed["test"]["oa"] > 40


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("demo", {"ema_decay": 0.9}),
        ("demo", {"step_per_update": 2}),
        ("demo", {"optimizer.NAME": "sgd", "lr": 0.01}),
        ("custom-parts", {}),
        ("custom-scenes", {}),
    ],
)
def test_graphed_training_equals_eager_training(kind, options, replays, caplog):
    options = options | NO_DROPOUT | {"device": "cuda", "epochs": 3, "steps_per_epoch": 8}
    for name, cuda_graphs in (("eager", False), ("graphed", True)):
        assert not replays
        if kind == "demo":
            run_demo(name, cuda_graphs=cuda_graphs, **options)
        else:
            data = (write_parts if kind == "custom-parts" else write_scenes)(Path(f"{name}-data"))
            run_segmenter(kind, name, str(data), cuda_graphs=cuda_graphs, **options)
    assert "without a CUDA graph" not in caplog.text
    assert len(replays) >= 24 - 2 * (EAGER_CALL_COUNT + 1)
    # Atomic adds round in any order, and training amplifies that.
    expected_losses = read_column("eager", "train_loss")
    assert read_column("graphed", "train_loss") == pytest.approx(expected_losses, rel=0.03)
    eager, graphed = load_weights("eager/last.pth"), load_weights("graphed/last.pth")
    for name in eager:
        if name.endswith(("num_batches_tracked", "progress")):
            assert torch.equal(graphed[name], eager[name])


def test_replayed_step_follows_the_learning_rate_and_never_synchronizes():
    case = BenchmarkCase(load_config(DEMO, TINY | {"device": "cuda"}), uses_real_data=False)
    engine, weight = case.engine, next(case.engine.model.parameters())
    for _ in range(EAGER_CALL_COUNT + 1):
        engine.train_step(case.batch)
    assert engine.graphed_step.graph_count == 1
    for rate in (0.0, 0.01):
        previous = weight.detach().clone()
        for group in engine.optimizer.param_groups:
            group["lr"] = rate
        torch.cuda.set_sync_debug_mode("error")
        try:
            engine.train_step(case.batch)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        assert torch.equal(weight, previous) == (rate == 0)


def test_prefetching_keeps_the_batches_and_adds_their_sampling_orders():
    clouds = torch.rand(30, 4, 500, 3, device="cuda")
    batches = ({"pos": pos.clone()} for pos in clouds)
    for pos, batch in zip(clouds, prefetch_batches(batches, {500: 90}, clouds.device), strict=True):
        assert torch.equal(batch["pos"], pos)
        assert torch.equal(batch[SAMPLING_ORDER_KEY], ops.farthest_point_sample(pos, 90))
