import json
from pathlib import Path

import numpy as np
import pytest
from support import (
    MAIN,
    SMALL_SEGMENTER,
    are_weights_equal,
    format_overrides,
    load_weights,
    run_segmenter,
    run_torchrun,
    write_parts,
    write_s3dis,
    write_scenes,
    write_shapenetpart,
)

from pointmda_plugin import Segmenter, run
from pointmda_plugin.data.shapenetpart import ShapeNetPartNormal
from pointmda_plugin.errors import UserError

SCENES = "cfgs/custom-scenes/pointmda.yaml"


def list_files(directory):
    return sorted(Path(directory).rglob("*"))


def test_shapenetpart_runs_without_writing_beside_the_data():
    before = list_files(write_shapenetpart("d"))
    results = run_segmenter("shapenetpart", "run", "d")
    scored = {name for name, value in results["test"]["per_category"].items() if value is not None}
    assert scored == {"skateboard", "table"}
    assert np.sum(results["test"]["confusion"]) == 128 + 100
    assert list_files("d") == before
    table = np.loadtxt("d/04379243/s0.txt")
    table[:, 3:6] /= np.linalg.norm(table[:, 3:6], axis=1, keepdims=True)
    assert {*Segmenter("run").label(table, "Table").labels} <= {47, 48, 49}


def test_a_shape_that_two_split_lists_name_is_refused():
    write_shapenetpart("d")
    lists = Path("d/train_test_split")
    (lists / "shuffled_test_file_list.json").write_text(
        (lists / "shuffled_train_file_list.json").read_text()
    )
    with pytest.raises(UserError, match=r"\(train\) is also listed in the test split"):
        run_segmenter("shapenetpart", "run", "d")


def test_a_damaged_shapenetpart_file_is_named():
    write_shapenetpart("d")
    Path("d/04225987/s2.txt").write_text("1 2 3 0 0 1 7\n")
    with pytest.raises(UserError, match=r"s2\.txt is damaged"):
        ShapeNetPartNormal(data_dir="d")[0]


@pytest.mark.parametrize("presample", [True, False])
def test_s3dis_scores_every_point_as_predict_labels_it(presample):
    before = list_files(write_s3dis("d"))
    options = {"dataset.common.presample": presample, "dataset.train.loop": 16}
    results = run_segmenter("s3dis", "run", "d", **options)
    room, confusion = np.load("d/raw/Area_5_office_1.npy"), np.zeros((13, 13), int)
    np.add.at(confusion, (room[:, 6].astype(int), Segmenter("run").label(room).labels), 1)
    assert confusion.tolist() == results["test"]["confusion"]
    assert (results["train_shapes"], results["test"]["shapes"]) == (2, 1)
    assert list_files("d") == before


@pytest.mark.parametrize("name", ["s3dis", "shapenetpart", "custom-parts", "custom-scenes"])
def test_missing_directory_is_reported(name):
    with pytest.raises(UserError, match=r"dataset\.common\.data_dir"):
        run_segmenter(name, "run", "nowhere")
    assert not Path("run").exists()


def test_scenes_resume_exactly_and_keep_the_inferred_config():
    write_scenes("d")
    options = {"sched": None, "ramp_fraction": 0, "val_fraction": 0.5}
    whole = run_segmenter("custom-scenes", "whole", "d", epochs=2, **options)
    run_segmenter("custom-scenes", "halves", "d", **options)
    run(SCENES, {"mode": "resume", "run_dir": "halves", "epochs": 2})
    assert are_weights_equal(load_weights("whole/last.pth"), load_weights("halves/last.pth"))
    assert whole["val"]["shapes"] == 1

    # With no training files, and fewer classes.
    Path("other/test").mkdir(parents=True)
    table = np.load("d/test/c.npy")
    np.save("other/test/c.npy", np.column_stack([table[:, :3], np.full(len(table), 6)]))
    paths = {"mode": "test", "pretrained_path": "whole", "dataset.common.data_dir": "other"}
    tested = run(SCENES, paths | {"precision": "fp32", "device": "cpu"})["test"]
    assert tested["confusion"][2] == np.sum(whole["test"]["confusion"], 0).tolist()


def test_two_processes_count_every_point_once():
    options = SMALL_SEGMENTER | {"run_dir": "run", "dataset.common.data_dir": write_scenes("d")}
    done = run_torchrun(MAIN[1], "--cfg", SCENES, *format_overrides(options))
    assert done.returncode == 0, done.stderr[-3000:]
    results = json.loads(Path("run/results.json").read_text())
    alone = run(SCENES, options | {"mode": "test"})
    assert results["processes"] == 2
    assert results["test"]["confusion"] == alone["test"]["confusion"]
    assert np.sum(results["test"]["confusion"]) == 1500


def test_compare_and_benchmark_support_parts(pointmda):
    options = format_overrides(SMALL_SEGMENTER | {"dataset.common.data_dir": write_parts("d")})
    cfg = "cfgs/custom-parts/pointmda.yaml"
    assert pointmda("compare", cfg, *options, "--seeds", "0", "--out", "out")[0] == 0
    assert "class mIoU" in Path("out/report.md").read_text()
    code, out, _ = pointmda("benchmark", cfg, *options[:-1], "--rounds", "1", "--no-memory")
    assert (code, "4 x 128" in out) == (0, True)


def test_finetuning_takes_other_categories():
    run_segmenter("custom-parts", "two", write_parts("d"))
    more = write_parts("e", ("Mug", "Pin", "Pole"))
    run_segmenter("custom-parts", "three", more, mode="finetune", pretrained_path="two", lr=0)
    before, after = load_weights("two/last.pth"), load_weights("three/last.pth")
    assert len(after["decoder.category.weight"]) == 3
    assert after["decoder.skips.0.weight"].equal(before["decoder.skips.0.weight"])
