import json
from pathlib import Path

import pytest
import torch
from support import DEMO, ROOT, TINY, format_overrides

from pointmda_plugin import load_config
from pointmda_plugin.experiments import op_benchmark, timing
from pointmda_plugin.experiments.benchmark import BenchmarkCase


def test_the_benchmark_writes_its_report(pointmda):
    options = ["--rounds=1", "--out=out/b.json", "--batch-sizes", "4"]
    status, printed, _ = pointmda("benchmark", *options, DEMO, *format_overrides(TINY))
    report = json.loads(Path("out/b.json").read_text())
    (row,) = report["models"]
    assert (status, report["data"], row["batch_size"], row["points"]) == (0, "generated", 4, 64)
    assert row["train"]["clouds_per_second"] == pytest.approx(
        4000 / row["train"]["ms"]["fp32"]["median"]
    )
    assert row["peak_mib"] > 0
    assert report["machine"]["versions"]["torch"] in torch.__version__
    assert "| pointmda |" in printed


@pytest.mark.parametrize(
    "directory", sorted(p.parent.name for p in ROOT.glob("cfgs/*/pointmda.yaml"))
)
def test_each_cfg_directory_trains_on_generated_clouds(directory):
    cfg = load_config(f"cfgs/{directory}/pointmda.yaml", ["batch_size=2", "num_points=256"])
    case = BenchmarkCase(cfg, uses_real_data=False)
    case.get_calls()["train"]()
    assert 0 < case.engine.loss_sum < torch.inf


def test_flops_are_twice_the_published_macs_of_pointnext_s():
    size = BenchmarkCase(
        load_config("cfgs/modelnet40/pointnext-s.yaml", ["batch_size=2"]), uses_real_data=False
    ).measure_size()
    assert size["flops"] / 2e9 == pytest.approx(0.81, abs=0.02)


def test_time_interleaved_alternates_calls(monkeypatch):
    monkeypatch.setattr(timing, "_MIN_SAMPLE_SECONDS", 0)
    order = []
    timing.time_interleaved({k: lambda k=k: order.append(k) for k in "ab"}, 3, torch.device("cpu"))
    assert "".join(order).endswith("ababab")


def test_ops_are_timed_against_installed_peers(monkeypatch):
    monkeypatch.setattr(timing, "_MIN_SAMPLE_SECONDS", 0)
    monkeypatch.setattr(op_benchmark, "find_spec", lambda name: name == "scipy")
    rows = op_benchmark.benchmark_ops(torch.rand(2, 100, 3), 1, scan_points=500)["ops"]
    assert {(r["size"], r["library"]) for r in rows if r["op"] == "knn"} >= {
        (size, library) for size in ("2 x 100", "1 x 500") for library in ("pointmda", "cKDTree")
    }
