import os
import pickle
from pathlib import Path

import h5py
import laspy
import numpy as np
import pytest
import trimesh
from pypcd4 import Encoding, PointCloud

from pointmda_plugin import read_points
from pointmda_plugin.errors import UserError
from pointmda_plugin.formats import LabelledPoints, cloud, find_point_files, write_labels

POS = np.array(
    [
        [665187.5, 5648349.25, 2.125],
        [665188.25, 5648340.5, -4.5],
        [665180.0, 5648347.75, 0.5],
        [665181.5, 5648341.0, 7.0],
    ]
)


def format_rows(pattern="{x} {y} {z}\n"):
    return "".join(pattern.format(x=x, y=y, z=z, i=i) for i, (x, y, z) in enumerate(POS))


def write_file(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


TEXTS = {
    "plain": format_rows(),
    "bom, crlf and tabs": "\ufeff" + format_rows("{x}\t{y}\t{z}\r\n"),
    "old mac": format_rows("{x} {y} {z}\r"),
    "commas": format_rows("{x}, {y}, {z}\n"),
    "quoted": '"X","Y","Z"\n' + format_rows('"{x}","{y}","{z}"\n'),
    "trailing separator": format_rows("{x},{y},{z},\n"),
    "decimal commas": "x;y;z\n" + format_rows("{x};{y};{z}\n").replace(".", ","),
    "decimal commas and spaces": format_rows().replace(".", ","),
    "title, count and comments": "Scan 3 of 12 on day 7\n4\n# a note\n"
    + format_rows("{x} {y} {z} # ok\n\n// more\n"),
    "empty rows": "Survey,,\n,,\nx,y,z\n" + format_rows("{x},{y},{z}\n,,\n"),
    "another order": "name,Z (m),Northing,Easting\n" + format_rows("p {i},{z},{y},{x}\n"),
    "units": "x;y;z;i\nm;m;m;-\n" + format_rows("{x};{y};{z};9\n"),
    "cloudcompare": "//Z X Y\n" + format_rows("{z} {x} {y}\n"),
    "pandas": "0,1,2\n" + format_rows("{x},{y},{z}\n"),
    "pandas with its index": ",x,y,z\n" + format_rows("{i},{x},{y},{z}\n"),
}


@pytest.mark.parametrize("kind", TEXTS)
def test_text_dialects(kind):
    np.testing.assert_array_equal(read_points(write_file("a.CSV", TEXTS[kind])).pos, POS)


def test_unnamed_columns_are_inferred_from_values():
    result = read_points(write_file("a.txt", format_rows("{x} {y} {z} 255 0 51 0 0.6 0.8 {i}\n")))
    np.testing.assert_allclose([result.colors[0], result.normals[0]], [[1, 0, 0.2], [0, 0.6, 0.8]])
    assert result.labels.tolist() == [0, 1, 2, 3]
    result = read_points(write_file("a.pts", "4\n" + format_rows("{x} {y} {z} -900 255 0 51\n")))
    assert (result.colors[0, 0], result.labels) == (1, None)


def test_non_finite_points_are_dropped_and_counted():
    result = read_points(
        write_file("a.xyz", "x y z label\nnan nan nan 9\n" + format_rows("{x} {y} {z} {i}\n"))
    )
    assert (result.dropped, result.labels.tolist()) == (1, [0, 1, 2, 3])


def format_ply(binary):
    header = f"ply\nformat {'binary_big_endian' if binary else 'ascii'} 1.0\nelement vertex 4\n"
    header += (
        "".join(f"property double {axis}\n" for axis in "xyz")
        + "property uchar label\nend_header\n"
    )
    records = np.array([(*p, i) for i, p in enumerate(POS)], ">f8,>f8,>f8,u1")
    return header.encode() + (
        records.tobytes() if binary else format_rows("{x} {y} {z} {i}\n").encode()
    )


def write_las(path):
    header = laspy.LasHeader(point_format=3)
    header.offsets, header.scales = POS[0], [0.125] * 3
    data = laspy.LasData(header)
    data.x, data.y, data.z = POS.T
    data.classification = np.arange(4)
    data.write(path)


def make_pcd_writer(encoding):
    columns = [*POS.T, np.arange(4)]
    return lambda path: PointCloud.from_points(
        columns, ("x", "y", "z", "label"), [np.float64] * 3 + [np.uint32]
    ).save(path, encoding)


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file["points"], file["label"] = POS, np.arange(4)


WRITERS = {
    "text.ply": lambda path: write_file(path, format_ply(False)),
    "binary.PLY": lambda path: write_file(path, format_ply(True)),
    "a.las": write_las,
    "a.laz": write_las,
    "text.pcd": make_pcd_writer(Encoding.ASCII),
    "binary.pcd": make_pcd_writer(Encoding.BINARY),
    "packed.pcd": make_pcd_writer(Encoding.BINARY_COMPRESSED),
    "a.npy": lambda path: np.save(path, np.c_[POS, np.arange(4)]),
    "a.npz": lambda path: np.savez(path, xyz=POS, labels=np.arange(4)),
    "a.h5": write_hdf5,
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_keeps_survey_coordinates_and_labels_and_notices_truncation(name):
    WRITERS[name](name)
    result = read_points(name)
    np.testing.assert_array_equal(result.pos, POS)
    assert result.labels.tolist() == [0, 1, 2, 3]
    with pytest.raises(UserError, match=name):
        read_points(write_file(name, Path(name).read_bytes()[:-30]))


@pytest.mark.parametrize("kind", ["off", "obj", "stl", "stl_ascii", "ply"])
def test_meshes_are_sampled_by_area_repeatably(kind):
    name, content = f"a.{kind[:3].upper()}", trimesh.creation.box((1, 2, 4)).export(file_type=kind)
    result = read_points(
        write_file(name, content.replace("OFF\n", "OFF") if kind == "off" else content)
    )
    on_face = np.isclose(abs(result.pos), [0.5, 1, 2])
    np.testing.assert_allclose(on_face.mean(0), np.array([8, 4, 2]) / 14, atol=0.015)
    np.testing.assert_allclose(abs(result.normals), on_face, atol=1e-6)
    np.testing.assert_array_equal(read_points(name).pos, result.pos)
    if kind != "obj":  # which does not say how long it is
        with pytest.raises(UserError, match="truncated"):
            read_points(write_file(name, content[:-40]))


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez)])
def test_pickles_do_not_run(name, save):
    save(name, np.array([Payload()]))
    with pytest.raises(UserError, match=name):
        read_points(name)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xyz", "", "empty"),
        ("a.xyz", "only words\n", "no rows"),
        ("a.xyz", "1 2 3\n" * 5, "degenerate"),
        ("a.xyz", "nan nan nan\n", "none of its points"),
        ("a.xyz", format_rows() + "1.5 2", "line 5 has a column count of 2, expected 3"),
        ("a.csv", "x,y,z\n" + format_rows("{x},{y},{z}\n") + "1,oops,3\n1,2,3\n", "line 6 .*oops"),
        ("a.csv", format_rows("{i},{x},{y},{z}\n"), "first column counts"),
        ("a.csv", "x,y,z\n,1.5,2\n" + format_rows("{x},{y},{z}\n"), "line 2 has '' in column 1"),
        ("a.csv", "lat,lon,alt\n" + format_rows("{x},{y},{z}\n"), "degrees"),
        ("a.csv", "a,b,c,d\n" + format_rows("{x},{y},{z},{i}\n"), "does not name"),
        ("a.txt", format_rows().encode("utf-16"), "UTF-8"),
        ("a.pts", "9\n" + format_rows(), "declares 9"),
        ("a.off", "OFF\n3 1 0\n0 0 0\n1 0 0\n2 0 0\n3 0 1 2\n", "no area"),
        ("a.off", "OFF\n3 1 0\n0 0 0\n1 0 0\n2 1 0\n3 0 1 7\n", "face.*vert"),
        ("a.ply", "ply\nformat ascii 1.0\nelement vertex 999999999999\nend_header\n", "limit"),
        pytest.param("a.obj", "v 1 \\\n" * 400_000, "a line exceeds", id="continued lines"),
        pytest.param("a.obj", "v 0 0 0\nf" + " 1" * 10_001, "limit of 10,000", id="long polygon"),
        ("a.ply", "junk", "no PLY header"),
        ("a.las", "junk", "damaged"),
        ("a.e57", "junk", "damaged"),
        ("a.fbx", "junk", "type is not one of"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(name, content, cause):
    with pytest.raises(UserError, match=f"{name}: .*{cause}"):
        read_points(write_file(name, content))


def test_too_many_points_are_refused(monkeypatch):
    monkeypatch.setattr(cloud, "MAX_POINTS", 3)
    with pytest.raises(UserError, match="limit of 3 points"):
        read_points(write_file("a.xyz", format_rows()))


def test_real_files_of_other_programs(real_data):
    counts = {
        path.name: len(read_points(path).pos) for path in find_point_files(real_data / "formats")
    }
    assert len(counts) == 19
    assert (counts["milk.pcd"], counts["simple.laz"], counts["bathtub_0002.off"]) == (
        13704,
        1065,
        16384,
    )


def test_an_archive_keeps_its_other_arrays_as_fields_and_a_cloud_can_be_pickled():
    pos = np.random.rand(20, 3)
    np.savez("a.npz", pos=pos, gain=pos[:, 0], pair=pos[:, :2], notes=np.array([{}]), year=2020)
    cloud = read_points("a.npz")
    assert list(cloud.rows.fields()) == ["x", "y", "z", "gain", "pair_0", "pair_1"]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(cloud)).pos, pos)


def test_a_spreadsheets_error_cell_keeps_its_row():
    Path("a.csv").write_text("x,y,z\n#N/A,2,3\n1,5,2\n4,#DIV/0!,1\n7,1,1\n")
    cloud = read_points("a.csv")
    assert (cloud.pos.tolist(), cloud.dropped) == ([[1, 5, 2], [7, 1, 1]], 2)


@pytest.mark.parametrize("name", WRITERS)
def test_latin_1_file_and_directory_names(name):
    WRITERS[name](name)
    (directory := Path(os.fsdecode(b"Geb\xe4ude"))).mkdir()
    Path(name).rename(directory / os.fsdecode(b"T\xfcr" + name.encode()))
    (path,) = find_point_files(directory)
    labelled = LabelledPoints(np.ones(4, int), {1: directory.name}, read_points(path).rows)
    for suffix in (".ply", ".laz"):
        write_labels(output := path.with_name(f"{path.name}{suffix}"), labelled, path)
        np.testing.assert_allclose(read_points(output).pos, POS, rtol=0, atol=1e-6)


@pytest.mark.parametrize("value", ["4.2108e+06", "4210800", "5.900587569e-39"])
def test_packed_pcd_colors_in_text(value):
    text = f"FIELDS x y z rgb\nPOINTS 2\nDATA ascii\n1 2 3 {value}\n4 5 6 {value}\n"
    np.testing.assert_allclose(
        read_points(write_file("a.pcd", text)).colors[0] * 255, [64, 64, 112]
    )
