import csv
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from support import DEMO, TINY, format_overrides

from pointmda_plugin.errors import UserError
from pointmda_plugin.experiments import tables
from pointmda_plugin.experiments.ablations import ABLATIONS
from pointmda_plugin.experiments.compare import expand_specs, get_settings
from pointmda_plugin.experiments.run_specs import parse_run_specs
from pointmda_plugin.experiments.statistics import compute_difference

FAST = f"{DEMO}@model.encoder_args.placement=fast@lr=0.01"


def test_killed_comparison_resumes_reports_failures_and_skips_finished_runs(pointmda):
    command = [
        "compare",
        "--seeds",
        "0",
        "1",
        DEMO,
        FAST,
        f"{DEMO}@lr=1e30",
        *format_overrides(TINY),
        "--out",
        "out",
    ]
    with subprocess.Popen([sys.executable, "-m", "pointmda_plugin", *command]) as process:
        while not list(Path("out").glob("*fast*/seed0/last.pth")) and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    (finished,) = Path("out").glob("pointmda-*/seed0/results.json")
    stamp = finished.stat().st_mtime_ns
    status, printed, _ = pointmda(*command)
    assert (status, finished.stat().st_mtime_ns) == (1, stamp)
    assert "not finite" in printed
    assert "differ outside the model" in printed

    first, fast, failed = csv.DictReader(Path("out/table.csv").read_text().splitlines())
    scores = [
        [
            json.loads(p.read_text())["test"]["oa"]
            for p in Path("out").glob(f"{name}/seed*/results.json")
        ]
        for name in ("pointmda-*", "*fast*")
    ]
    assert [row["Seeds"] for row in (first, fast, failed)] == ["2", "2", "0"]
    assert float(fast["OA sd"]) == pytest.approx(np.std(scores[1], ddof=1))
    assert float(fast["OA against the first"]) == pytest.approx(
        np.mean(scores[1]) - np.mean(scores[0])
    )
    assert float(fast["GFLOPs"]) < float(first["GFLOPs"])
    assert all(
        Path("out", name).stat().st_size > 200 for name in ("table.tex", "epochs.png", "time.png")
    )


def test_equal_time_gives_a_faster_model_more_steps(pointmda):
    slow = f"{DEMO}@model.encoder_args.widths=[256,256,256]@model.encoder_args.neighbours=32"
    status, printed, _ = pointmda(
        "compare", DEMO, slow, *format_overrides(TINY), "--seeds=0", "--minutes=0.01", "--out=out"
    )
    plans = {
        "256" in p.parent.name: json.loads(p.read_text())
        for p in Path("out").glob("*/schedule.json")
    }
    steps = {slow: plan["epochs"] * plan["steps_per_epoch"] for slow, plan in plans.items()}
    assert status == 0
    assert steps[False] > steps[True]
    assert "too few seeds" in printed
    assert "differ only in the model" in printed


def test_one_seed_gets_a_binomial_interval_and_a_test_on_equal_samples(pointmda):
    specs = DEMO, f"{FAST}@epochs=8", f"{DEMO}@test_subset=9"
    assert pointmda("compare", *specs, *format_overrides(TINY), "--seeds=0", "--out=out")[0] == 0
    first, fast, subset = csv.DictReader(Path("out/table.csv").read_text().splitlines())
    summaries = json.loads(Path("out/summary.json").read_text())
    a, b, _ = (set(summary["misclassified"]) for summary in summaries)
    assert float(fast["OA"]) == pytest.approx(100 - 100 * len(b) / summaries[1]["test_shapes"])
    assert float(fast["OA CI low"]) < float(fast["OA"]) < float(fast["OA CI high"])
    assert float(fast["McNemar's p"]) == pytest.approx(
        stats.binomtest(len(a - b), len(a ^ b)).pvalue
    )
    assert first["McNemar's p"] == subset["McNemar's p"] == ""


def test_the_interval_is_welchs():
    a, b = [91.0, 92.2, 91.7], [90.1, 90.3, 89.2, 90.9]
    difference, half_width = compute_difference(a, b)
    interval = stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    assert (difference - half_width, difference + half_width) == pytest.approx(tuple(interval))
    assert compute_difference(a[:1], b)[1] is None


@pytest.mark.parametrize("ablation", ABLATIONS)
@pytest.mark.parametrize("cfg", ["modelnet40/pointmda", "scanobjectnn/pointmda-fast"])
def test_ablations_give_distinct_valid_cfgs(ablation, cfg):
    variants = expand_specs(parse_run_specs([f"cfgs/{cfg}.yaml"]), {}, ablation)
    count = {"levels": 8 if "fast" in cfg else 7, "components": 8, "connections": 3, "ramp": 2}[
        ablation
    ]
    assert len(variants) == len({str(get_settings(variant)) for variant in variants}) == count


def test_sweeps_multiply():
    swept = expand_specs(parse_run_specs([DEMO]), {"lr": [0.1, 0.2], "epochs": [1, 2]})
    assert [(c.read_config().lr, c.read_config().epochs) for c in swept] == [
        (0.1, 1),
        (0.1, 2),
        (0.2, 1),
        (0.2, 2),
    ]
    with pytest.raises(UserError, match="PointMDAEncoder"):
        expand_specs(parse_run_specs(["cfgs/modelnet40/dgcnn.yaml"]), {}, "levels")


def test_a_misspelt_sweep_stops_before_any_run(pointmda):
    status, _, error = pointmda("compare", DEMO, "--sweep", "epoch=1,2")
    assert (status, Path("runs").exists()) == (2, False)
    assert "Did you mean 'epochs'" in error


def test_missing_data_stops_a_comparison_with_one_message(pointmda, caplog):
    cfg = "cfgs/scanobjectnn/pointmda-fast.yaml"
    status, printed, error = pointmda(
        "compare", cfg, "--ablation=ramp", "dataset.common.data_dir=d"
    )
    assert (status, printed, error.count("is missing")) == (2, "", 1)
    assert "is missing" not in caplog.text


def test_cells_are_escaped():
    rows = [["name", "n"], ["=1+1 | <b> 50% a_b \\x", -1.5]]
    assert tables.format_csv_table(rows).splitlines()[1] == "'=1+1 | <b> 50% a_b \\x,-1.5"
    assert r"=1+1 \| \<b\> 50% a_b \\x" in tables.format_markdown_table(rows)
    assert r"$|$ $<$b$>$ 50\% a\_b \textbackslash{}x" in tables.format_latex_table(rows)
