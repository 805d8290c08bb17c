"""Regenerate the documentation's tables from the files in docs/results.

Each table replaces the text between the lines `<!-- table: NAME -->` and `<!-- end -->`.
"""

import json
import re
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from pointmda_plugin.experiments.score_table import build_score_table
from pointmda_plugin.experiments.speed_report import build_model_rows, build_op_rows
from pointmda_plugin.experiments.statistics import CONFIDENCE
from pointmda_plugin.experiments.tables import Rows, format_markdown_table
from pointmda_plugin.metrics import SCORE_LABELS

ROOT = Path(__file__).resolve().parents[1]
RESULTS_DIRECTORY = ROOT / "docs/results"
PAGES = (
    ROOT / "README.md",
    *(ROOT / f"docs/{name}.md" for name in ("results", "speed", "model-card")),
)
_TABLE_PATTERN = re.compile(r"(<!-- table: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
_CONFIG_BY_RESULT = {"tuned": "pointmda-fast-tuned", "paper": "pointmda"}
_CPU_BY_RESULT = {"cpu-avx2": "AVX2", "cpu": "Native bf16 (version 0.2.1)"}
_TARGET_OA = 88
# The result file, the control's index in it, and the control's name in da-step-times. In both
# files, the model with DA follows its control.
_DA_COMPARISONS = {
    "ModelNet40": ("da-modelnet40", 0, "pointmda-fast levels=0"),
    "ModelNet40, in PointNet++": ("baselines", 0, "pointnet++"),
    "ModelNet40, in PointNeXt-S": ("baselines", 2, "pointnext-s"),
    "Sydney": ("sydney-baselines", 0, "cfgs/sydney/pointmda levels=0"),
    "Parts": ("da-parts", 0, "cfgs/custom-parts/pointmda levels=0"),
    "Airborne": ("da-airborne", 0, "cfgs/custom-scenes/pointmda levels=0"),
    "Street": ("da-street", 0, "cfgs/custom-scenes/pointmda levels=0"),
    "Cars": ("da-cars", 0, "cfgs/custom-boxes/pointmda levels=0"),
}
# The result file, and the name of the recommended model in it.
_CHOICES = {
    "ModelNet40": ("baselines", "pointmda-fast"),
    "Sydney": ("sydney-baselines", "pointmda"),
    "Parts": ("parts", "pointmda"),
    "Airborne": ("airborne-baselines", "pointmda"),
    "Street": ("street-baselines", "pointmda"),
    "Cars": ("cars-baselines", "pointmda"),
}


def _read_result(name: str) -> Any:
    return json.loads((RESULTS_DIRECTORY / f"{name}.json").read_text("utf-8"))


def _read_training_rates(name: str) -> dict[str, float]:
    return {m["model"]: m["train"]["clouds_per_second"] for m in _read_result(name)["models"]}


def _drop_columns(rows: Rows, *columns: str) -> Rows:
    indices = [index for index, name in enumerate(rows[0]) if name not in columns]
    return [[row[index] for index in indices] for row in rows]


def _select_columns(name: str, *keys: str) -> list[list[str]]:
    return build_score_table(_read_result(name)).select_columns(keys).format_rows()


def _build_ablation_table(at_depth_3: bool) -> Rows:
    runs = [run for run in _read_result("ablations") if ("depth=3" in run["name"]) == at_depth_3]
    return build_score_table(runs).select_columns(["oa", "macc", "difference"]).format_rows()


def _build_headline_table() -> Rows:
    descriptions = {
        "pointmda": "pointmda, the paper's placement",
        "pointmda-fast": "pointmda-fast, our variant",
        "pointnext-s accelerate=true": "PointNeXt-S with accelerate",
    }
    rows = [["Relative to PointNeXt-S", "2 CPU cores", "Training speed", "Inference speed"]]
    rows[0].append("Training memory")
    for name, cpu in _CPU_BY_RESULT.items():
        baseline, *models = (m for m in _read_result(name)["models"] if m["allocator"] == "keep")
        for model in (model for model in models if model["model"] in descriptions):
            speedups = (
                f"{model[mode]['clouds_per_second'] / baseline[mode]['clouds_per_second']:.1f}x"
                for mode in ("train", "infer")
            )
            memory = f"{model['peak_mib'] / baseline['peak_mib']:.2f}x"
            rows.append([descriptions[model["model"]], cpu, *speedups, memory])
    return rows


def _get_mean_score(summary: dict[str, Any]) -> float:
    return float(np.mean(summary["test"][summary["score"]]))


def _build_choice_table() -> Rows:
    rows = [["Data", "Pick", "Best baseline", "The pick's lead", "Its share of the training time"]]
    for data, (name, choice_name) in _CHOICES.items():
        summaries = {summary["name"]: summary for summary in _read_result(name)}
        baselines = (summary for key, summary in summaries.items() if "pointmda" not in key)
        choice, baseline = summaries[choice_name], max(baselines, key=_get_mean_score)
        lead = _get_mean_score(choice) - _get_mean_score(baseline)
        rows.append(row := [data, choice_name, baseline["name"].split()[0]])
        row.append(f"{lead:+.1f} {SCORE_LABELS[choice['score']]}")
        row.append(f"{np.mean(choice['minutes']) / np.mean(baseline['minutes']):.0%}")
    return rows


def _find_first_evaluation(summary: dict[str, Any], score: float) -> Any:
    """The epoch and the minutes at which the mean over runs first reaches `score`, or None."""
    curve = np.mean(summary["curves"], axis=0)
    return next(((epoch, minutes) for epoch, minutes, value in curve if value >= score), None)


def _format_epoch_reaching(da: dict[str, Any], control: dict[str, Any]) -> str:
    schedules = {tuple(row[0] for row in curve) for curve in da["curves"] + control["curves"]}
    if len(schedules) > 1 or len(epochs := schedules.pop()) == 1:
        return "Not measured"
    reached = _find_first_evaluation(da, np.mean(control["curves"], axis=0)[-1, 2])
    return f"{reached[0]:.0f} of {epochs[-1]}" if reached else "Never"


def _get_paired_scores(summary: dict[str, Any]) -> Any:
    """One for each run or, of a single run, one for each test sample."""
    if "misclassified" in summary:
        return 100.0 * ~np.isin(np.arange(summary["scored_count"]), summary["misclassified"])
    return np.array(summary["test"][summary["score"]])


def _build_da_gain_table() -> Rows:
    rows = [["Data", "Paired by", "Score", "Control", "With DA", f"Gain ({CONFIDENCE:.0%} CI)"]]
    rows[0] += ["Epoch that reaches the control", "Added step time"]
    rates = _read_training_rates("da-step-times")
    slowdowns = {control: rates[control] / rates[da] for control, da in pairwise(rates)}
    for data, (name, index, control_name) in _DA_COMPARISONS.items():
        control, da = _read_result(name)[index : index + 2]
        before, after = map(_get_paired_scores, (control, da))
        low, high = stats.ttest_rel(after, before).confidence_interval(CONFIDENCE)
        unit = "shapes" if "misclassified" in da else "folds" if "folds" in da else "seeds"
        rows.append(row := [data, f"{len(before):,} {unit}", SCORE_LABELS[da["score"]]])
        row += [f"{scores.mean():.2f}" for scores in (before, after)]
        row.append(f"{(after - before).mean():+.2f} ({low:+.2f} to {high:+.2f})")
        row.append(_format_epoch_reaching(da, control))
        row.append(f"{slowdowns[control_name] - 1:.0%}")
    return rows


def _build_baseline_cost_table() -> Rows:
    rows = _select_columns("baselines", "params", "flops", "minutes")
    rows[0] += [f"Minutes to {_TARGET_OA} OA", "One cloud, ms", "Inference, clouds/s"]
    speeds = _read_result("baselines-speed")["models"]
    for row, summary, speed in zip(rows[1:], _read_result("baselines"), speeds, strict=True):
        reached = _find_first_evaluation(summary, _TARGET_OA)
        row.append("{1:.1f} (epoch {0:.0f})".format(*reached) if reached else "Never")
        row.append(f"{1000 / speed['latency']['clouds_per_second']:.1f}")
        row.append(f"{speed['infer']['clouds_per_second']:.0f}")
    return rows


def _build_da_search_table() -> Rows:
    rows = [["Variant", "Validation OA, seed 0", "Seed 1", "Mean"]]
    for name, scores in _read_result("da-search").items():
        rows.append([name, *(f"{score:.2f}" for score in (*scores, np.mean(scores)))])
    return rows


def _build_scan_table() -> Rows:
    descriptions = {
        "clean": "Clean",
        "stray points": "Three stray points at three times its radius",
        "rotated": "Rotated by any angle about the up axis",
        "noise": "Gaussian noise of 0.02 of its radius",
        "one side": "Seen from one side",
        "one half": "Only the nearer half",
    }
    results, rows = _read_result("scans"), [["The shape", "30 meshes", "908 samples (95% CI)"]]
    rows[0] += ["Samples answered unknown", "Calibration error"]
    for name, description in descriptions.items():
        meshes, samples = (results[f"{kind}, {name}"] for kind in ("meshes", "samples"))
        interval = "{:.1f} ({:.1f} to {:.1f})".format(samples["oa"], *samples["oa_interval"])
        others = (f"{samples[key]:.1f}" for key in ("rejected", "ece"))
        rows.append([description, f"{meshes['oa']:.1f}", interval, *others])
    return rows


def _build_unknown_table() -> Rows:
    descriptions = {
        "ModelNet40": "ModelNet40's test shapes",
        "Gaussian blob": "Gaussian blobs (generated)",
        "filled cube": "Filled cubes (generated)",
        "tiles": "Whole airborne tiles and street sweeps",
        "creatures": "Animals, hands, glasses and pliers from Labeled PSB",
    }
    results = _read_result("scans")
    rows = [
        [d, results[n]["count"], f"{results[n]['rejected']:.1f}"] for n, d in descriptions.items()
    ]
    return [["Input", "Count", "Answered unknown, %"], *rows]


def _build_export_table() -> Rows:
    rows = [["Model", "Points", "predict, ms", "onnxruntime, ms"]]
    for name, timings in _read_result("export-speed").items():
        rows += [
            [name, f"{int(n):,}", *(f"{ms:.0f}" for ms in t.values())] for n, t in timings.items()
        ]
    return rows


def _build_da_cost_table() -> Rows:
    rates = _read_training_rates("da-cost")
    rows = [["Backbone", "Training, clouds/s", "With DA", "Added step time"]]
    for name, rate in rates.items():
        if da_rate := rates.get(f"{name}-da"):
            rows.append([name, f"{rate:.3g}", f"{da_rate:.3g}", f"{rate / da_rate - 1:.0%}"])
    return rows


def _build_segmentation_speed_table() -> Rows:
    parts = build_model_rows(_read_result("parts-speed")["models"])
    scenes = build_model_rows(_read_result("scenes-speed")["models"])
    return _drop_columns([*parts, *scenes[1:]], "Allocator", "Peak MiB")


def _build_full_run_table() -> Rows:
    rows = [["Config", "Epochs", "Threads", "Training minutes", "OA", "mAcc"]]
    for name, config in _CONFIG_BY_RESULT.items():
        run = _read_result(name)
        cost = (run["epoch"], run["machine"]["threads"], f"{run['train_seconds'] / 60:.0f}")
        rows.append([config, *cost, *(f"{run['test'][score]:.2f}" for score in ("oa", "macc"))])
    return rows


def _build_survey_table() -> Rows:
    rows = [["Data", "mIoU", "OA", "IoU of each class"]]
    for name in ("airborne", "street"):
        test = _read_result(name)["test"]
        ious = ", ".join(f"{label} {iou:.0f}" for label, iou in test["per_class_iou"].items())
        rows.append([name, f"{test['miou']:.1f}", f"{test['oa']:.1f}", ious])
    return rows


def _build_variant_table() -> Rows:
    scores = {name: tile["miou"] for name, tile in _read_result("airborne-variants").items()}
    rows = [["mIoU of an airborne test tile", *scores]]
    for variant in next(iter(scores.values())):
        values = (tile[variant] for tile in scores.values())
        rows.append([variant, *("Refused" if v is None else f"{v:.1f}" for v in values)])
    return rows


def _build_survey_baseline_table() -> Rows:
    airborne, street = (
        _select_columns(f"{n}-baselines", "miou", "minutes") for n in ("airborne", "street")
    )
    rows = [[*left, *right[1:]] for left, right in zip(airborne[1:], street[1:], strict=True)]
    return [["Model", "Airborne mIoU", "Minutes", "Street mIoU", "Minutes"], *rows]


def _build_sydney_table() -> Rows:
    names = {"sydney": "cfgs/sydney", "sydney-regularised": "With more regularisation"}
    summaries = [_read_result(name)[0] | {"name": label} for name, label in names.items()]
    return (
        build_score_table(summaries).select_columns(["weighted_f1", "oa", "minutes"]).format_rows()
    )


def _format_aps(test: dict[str, Any], name: str) -> list[str]:
    return [f"{aps[name]:.1f}" for aps in test["per_class_ap"].values()]


def _build_car_table() -> Rows:
    test = _read_result("cars")["test"]
    rows = [[name, count, *_format_aps(test, name)] for name, count in test["box_counts"].items()]
    return [["Class", "Test boxes", "AP@0.25", "AP@0.5"], *rows]


TABLE_BUILDERS: dict[str, Callable[[], Rows]] = {
    "headlines": _build_headline_table,
    "choices": _build_choice_table,
    "da-gain": _build_da_gain_table,
    "da-search": _build_da_search_table,
    "scans": _build_scan_table,
    "unknown": _build_unknown_table,
    "export-speed": _build_export_table,
    "speed-avx2": lambda: _drop_columns(
        build_model_rows(_read_result("cpu-avx2")["models"]), "Batch", "Allocator"
    ),
    "speed": lambda: build_model_rows(_read_result("cpu")["models"]),
    "ops": lambda: build_op_rows(_read_result("cpu")["ops"]),
    "da-cost": _build_da_cost_table,
    "segmentation-speed": _build_segmentation_speed_table,
    "full-runs": _build_full_run_table,
    "baselines": lambda: _select_columns("baselines", "oa", "interval", "mcnemar", "macc"),
    "baseline-costs": _build_baseline_cost_table,
    "ablations": lambda: _build_ablation_table(at_depth_3=False),
    "connections": lambda: _build_ablation_table(at_depth_3=True),
    "parts": lambda: _select_columns("parts", *SCORE_LABELS, "params", "flops", "speed", "minutes"),
    "surveys": _build_survey_table,
    "survey-variants": _build_variant_table,
    "survey-baselines": _build_survey_baseline_table,
    "sydney": _build_sydney_table,
    "sydney-baselines": lambda: _select_columns("sydney-baselines", "weighted_f1", "oa", "minutes"),
    "cars": _build_car_table,
    "car-baselines": lambda: _select_columns("cars-baselines", "map", "map_50", "minutes"),
    "cars-speed": lambda: _drop_columns(
        build_model_rows(_read_result("cars-speed")["models"]), "Allocator", "Peak MiB"
    ),
}


def render_tables(text: str) -> str:
    """Return the Markdown `text` with every marked table regenerated."""
    return _TABLE_PATTERN.sub(
        lambda match: (
            f"{match[1]}\n{format_markdown_table(TABLE_BUILDERS[match[2]]())}\n{match[3]}"
        ),
        text,
    )


def main() -> None:
    for page in PAGES:
        page.write_text(render_tables(page.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    main()
