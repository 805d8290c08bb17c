from pathlib import Path

import numpy as np
import pytest
from support import write_object_directory

from pointmda_plugin.data.object_directory import PointCloudFolder
from pointmda_plugin.errors import UserError


@pytest.fixture(autouse=True)
def _write_data(_isolate_test):
    write_object_directory("d/objects", per_class=4)
    Path("d/folds").mkdir()
    Path("d/folds/fold2.txt").write_text("sphere/0.xyz\nhelix/0.xyz\nhelix/1.xyz\n")
    Path("d/folds/fold10.txt").write_bytes(
        b'\xef\xbb\xbf# a title\r\n"Sphere\\1";\r\n\r\nobjects/helix/2\r\n'
    )


def list_files(split, **options):
    dataset = PointCloudFolder("d", split, 32, **options)
    return [f"{path.parent.name}/{path.stem}" for path in dataset.files]


def test_fold_files_are_in_numeric_order_and_leave_out_other_files():
    options = {"split_files": "folds/*.txt", "fold": 1}
    assert list_files("test", **options) == ["helix/2", "sphere/1"]
    assert list_files("train", **options) == ["helix/0", "helix/1", "sphere/0"]
    named = {"train": "folds/fold2.txt", "test": "folds/fold10.txt"}
    assert list_files("test", split_files=named) == ["helix/2", "sphere/1"]


@pytest.mark.parametrize(
    ("line", "message"),
    [("3.xyz", "line 2: '3.xyz' matches 2"), ("cube/0", "matches 0"), ("helix/0", "another split")],
)
def test_bad_line_is_named(line, message):
    Path("d/folds/fold10.txt").write_text(f"sphere/1\n{line}")
    with pytest.raises(UserError, match=message):
        list_files("test", split_files="folds/*.txt")


def test_signed_up_axis_and_intensity_of_any_depth():
    table = np.random.default_rng(0).uniform(1, 255, (60, 4)).round()
    arrays = []
    for name, scales, up_axis in [("a", [1, 1, 1, 1], "z"), ("b", [1, -1, -1, 257], "-z")]:
        for index, group in enumerate(["p/train", "q/train", "p/test"]):
            Path(name, group).mkdir(parents=True)
            rows = table[index:] * scales
            np.savetxt(Path(name, group, "0.csv"), rows, header="x y z intensity", comments="")
        arrays.append(PointCloudFolder(name, "test", 32, up_axis, ["intensity"]).arrays)
    for key in ("pos", "extra"):
        np.testing.assert_allclose(arrays[0][key], arrays[1][key], atol=1e-6)
    assert 0.5 < arrays[0]["extra"].max() <= 1
