"""KITTI, Pointcept and E57, and the search for files under a directory."""

import os
from pathlib import Path

import numpy as np
import pytest

from pointmda_plugin.errors import UserError
from pointmda_plugin.formats import find_point_files, list_source_files, read_points

TABLE = np.float32(np.random.default_rng(0).uniform([-9, -9, -9, 0], [9, 9, 9, 1], (20, 4)))
LABELS = np.arange(20) % 3


def create_files(*names, content="1 2 3\n4 5 6\n"):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)


def find_names(directory):
    return [path.as_posix() for path in find_point_files(Path(directory))]


@pytest.mark.parametrize("label_path", ["d/labels/0.label", "d/velodyne/0.label"])
def test_a_kitti_sweep_gets_the_lower_half_of_its_labels(label_path):
    create_files("d/velodyne/0.bin", label_path, "d/poses.txt", "d/voxels/0.bin")
    TABLE.tofile("d/velodyne/0.bin")
    np.uint32(LABELS + (7 << 16)).tofile(label_path)
    (path,) = find_point_files(Path("d"))
    cloud = read_points(path)
    np.testing.assert_array_equal(cloud.labels, LABELS)
    np.testing.assert_array_equal(cloud.get_fields(["intensity"])["intensity"], TABLE[:, 3])
    assert list_source_files(path)[1].samefile(label_path)
    np.uint32(LABELS[1:]).tofile(label_path)
    with pytest.raises(UserError, match=r"0\.label has 76 bytes"):
        read_points(path)


def test_a_sweep_of_five_columns_needs_their_names():
    for name in ("a.bin", "a.pcd.bin"):
        np.float32(np.c_[TABLE, LABELS]).tofile(name)
    with pytest.raises(UserError, match="--columns"):
        read_points("a.bin")
    for cloud in (read_points("a.bin", "x,y,z,intensity,_"), read_points("a.pcd.bin")):
        np.testing.assert_array_equal(cloud.pos, TABLE[:, :3])


def test_a_pointcept_directory_is_one_cloud():
    create_files("d/room/export.xyz")
    arrays = {"coord": TABLE[:, :3], "color": np.full((20, 3), 51, "u1"), "strength": TABLE[:, 3:]}
    for name, values in (arrays | {"segment": LABELS[:, None] - 1}).items():
        np.save(f"d/room/{name}.npy", values)
    assert find_names("d") == find_names("d/room") == ["d/room", "d/room/export.xyz"]
    assert len(list_source_files(Path("d/room"))) == 4
    cloud = read_points("d/room")
    np.testing.assert_array_equal(cloud.labels, LABELS - 1)
    np.testing.assert_allclose(cloud.colors, 0.2)
    np.testing.assert_array_equal(cloud.get_fields(["intensity"])["intensity"], TABLE[:, 3])


def test_e57_scans_are_joined_in_the_files_frame():
    pye57 = pytest.importorskip("pye57")
    scan = {f"cartesian{axis}": np.float64(TABLE[:, i]) for i, axis in enumerate("XYZ")}
    colors = {f"color{name}": np.full(20, 51, "u1") for name in ("Red", "Green", "Blue")}
    with pye57.E57("a.e57", "w") as file:
        file.write_scan_raw(scan | colors | {"cartesianInvalidState": np.int8(np.arange(20) == 19)})
        half_turn, shift = np.array([0.0, 0, 0, 1]), np.array([5e5, 0, 0])
        file.write_scan_raw(
            scan | {"intensity": TABLE[:, 3].copy()}, rotation=half_turn, translation=shift
        )
    cloud = read_points(Path("a.e57").rename(os.fsdecode(b"\xe4.e57")))
    expected = np.r_[TABLE[:19, :3], TABLE[:, :3] * [-1, -1, 1] + shift]
    np.testing.assert_allclose(cloud.pos, expected, rtol=0, atol=1e-6)
    np.testing.assert_allclose(cloud.colors[0], 0.2)
    np.testing.assert_allclose(cloud.get_fields(["intensity"])["intensity"][19:], TABLE[:, 3], 1e-6)


def test_each_real_directory_is_visited_once():
    create_files("d/b/1.xyz", "d/c/2.xyz", "elsewhere/3.xyz", "outside.xyz")
    links = {
        "d/a": "b",
        "d/b/to_c": "../c",
        "d/c/to_b": "../b",
        "d/b/up": "../..",
        "d/loop": "loop",
    }
    links |= {"d/e": "../elsewhere", "d/f": "../elsewhere", "elsewhere/back": "../d"}
    for link, target in links.items():
        Path(link).symlink_to(target)
    assert find_names("d") == ["d/b/1.xyz", "d/c/2.xyz", "d/e/3.xyz"]


def test_only_prose_is_skipped_for_its_name():
    create_files("d/notes.xyz", "d/license.ply", "d/readme.txt", "d/.hidden.xyz")
    create_files("d/notes.txt", "d/LICENCE.TXT", content="Scanned on 3 May 2024 at 12\nby us\n")
    assert find_names("d") == ["d/license.ply", "d/notes.xyz", "d/readme.txt"]
