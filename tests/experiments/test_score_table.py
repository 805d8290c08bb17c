import json
from pathlib import Path

from support import TINY, format_overrides, write_object_directory

from pointmda_plugin.experiments.score_table import build_score_table
from pointmda_plugin.experiments.tables import format_latex_table


def create_summary(name, scores, val, parameters=1_000_000):
    costs = {"parameters": parameters, "flops": 3e6, "clouds_per_second": [9], "minutes": [0.02]}
    return {
        "name": name,
        "seeds": [0, 1, 2],
        "score": "oa",
        "test": {"oa": scores},
        "val": {"oa": val},
    } | costs


SUMMARIES = [create_summary("a_1", [70, 80, 90], [1]), create_summary("b", [71, 82, 93], [2], 4321)]


def test_paired_interval_uses_the_differences_of_equal_seeds():
    row = dict(zip(*build_score_table(SUMMARIES).format_rows()[::2], strict=True))
    assert row["Paired difference (95% CI)"] == "+2.00 (-0.48 to +4.48, within the noise)"
    assert (row["M params"], row["GFLOPs"]) == ("0.0043", "0.0030")


def test_ranking_follows_validation_and_keeps_the_baseline():
    header, first, second = build_score_table(SUMMARIES, is_ranked=True).format_rows()
    assert (first[:2], second[:2]) == (["b", "1"], ["a_1", "2"])
    assert first[header.index("OA against a_1 (95% CI)")].startswith("+2.00")


def test_latex_has_booktabs_rules_and_the_best_values_in_bold():
    table = build_score_table(SUMMARIES).select_columns(["oa", "params", "flops"])
    assert format_latex_table(table.format_rows(), table.find_best_cells()).splitlines()[1:-1] == [
        r"\toprule",
        r"Model & OA & M params & GFLOPs \\",
        r"\midrule",
        r"a\_1 & 80.00 $\pm$ 10.00 & 1.000 & 0.0030 \\",
        r"b & \textbf{82.00 $\pm$ 11.00} & \textbf{0.0043} & 0.0030 \\",
        r"\bottomrule",
    ]


def test_cross_validation_is_one_row_with_the_mean_over_folds(pointmda):
    sizes = format_overrides({k: v for k, v in TINY.items() if not k.startswith("dataset")})
    data = f"dataset.common.data_dir={write_object_directory('shapes')}"
    arguments = [
        "compare",
        "cfgs/custom/pointmda.yaml",
        data,
        *sizes,
        "--seeds",
        "0",
        "--out",
        "out",
    ]
    arguments += ["--sweep", "dataset.common.fold=[0,1]"]
    assert "1 rows, but there are 2" in pointmda(*arguments, "--label", "a", "--label", "b")[2]
    assert "Did you mean 'params'" in pointmda(*arguments, "--columns", "param")[2]
    code, out, _ = pointmda(*arguments, "--label", "Ours", "--columns", "oa,difference")
    (summary,) = json.loads(Path("out/summary.json").read_text())
    assert (code, summary["folds"], "against the first" in out) == (0, [0, 1], False)
    assert (
        Path("out/table.csv")
        .read_text()
        .splitlines()[1]
        .startswith(f"Ours,{sum(summary['test']['oa']) / 2}")
    )
    assert ("of shapes" in out, Path("out/time.pdf").exists()) == (True, True)
