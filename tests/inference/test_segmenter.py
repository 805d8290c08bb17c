import json
import os
from pathlib import Path

import laspy
import numpy as np
import pytest
import trimesh
from pypcd4 import PointCloud
from support import generate_scene, run_segmenter, write_parts, write_scenes

from pointmda_plugin import Predictor, Segmenter, read_points
from pointmda_plugin.errors import UserError

SCENE = generate_scene(seed=9)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("segmenters")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POINTMDA_CACHE", str(root / "cache"))
        options = {"epochs": 6, "lr": 0.01, "dataset.common.ignore_label": 0}
        run_segmenter("custom-scenes", root / "scenes", write_scenes(root / "s"), **options)
        options["epochs"] = 25
        run_segmenter("custom-parts", root / "parts", write_parts(root / "p"), **options)
    return root


@pytest.fixture
def label(pointmda, runs):
    def command(*arguments, model="scenes"):
        code, out, err = pointmda("predict", *arguments, "--checkpoint", runs / model, "--json")
        return code, [json.loads(line) for line in out.splitlines()], err

    return command


def read_vertices(path):
    """As another library reads them."""
    return trimesh.load(path, process=False).metadata["_ply_raw"]["vertex"]["data"]


def write_las(path, point_format=3):
    las = laspy.create(point_format=point_format)
    las.header.offsets, las.header.scales = SCENE[0, :3].round(), [0.001] * 3
    las.vlrs.append(laspy.VLR("survey", 7, record_data=b"kept"))
    las.vlrs.append(laspy.VLR("copc", 1, record_data=bytes(160)))
    las.x, las.y, las.z = SCENE[:, :3].T
    las.classification, las.intensity = SCENE[:, 3].astype("u1"), np.arange(len(SCENE))
    las.gps_time, las.withheld = SCENE[:, 0] / 7, np.arange(len(SCENE)) % 2
    las.write(path)
    return laspy.read(path)


def test_a_scene_is_labelled_in_its_own_order_with_its_own_values(runs):
    segmenter, order = Segmenter(runs / "scenes"), np.random.permutation(len(SCENE))
    labels, known = segmenter.label(SCENE[:, :3]).labels, SCENE[:, 3] > 0
    assert {*labels} == {2, 6}
    assert (labels == SCENE[:, 3])[known].mean() > 0.95
    np.testing.assert_array_equal(segmenter.label(SCENE[order, :3]).labels, labels[order])
    assert len(segmenter.label(SCENE[:5, :3]).labels) == 5


def test_a_shape_gets_its_categorys_parts_at_any_size(runs, label):
    table = np.loadtxt(write_parts("d", points=700) + "/Pin/test/0.xyz")
    assert (Segmenter(runs / "parts").label(table, "pin").labels == table[:, 3]).mean() > 0.85
    _, (record,), _ = label("d/Pin/test/0.xyz", "--category", "Mug", model="parts")
    assert (record["label"], record["counts"].keys()) == ("Mug", {"3", "7"})
    assert Path(record["picture"]).read_bytes().startswith(b"\x89PNG")
    for arguments, message in [
        ((), "--category is required: Mug, Pin"),
        (("--category", "Mugs"), "Did you mean 'Mug'"),
    ]:
        code, _, err = label("d/Pin/test/0.xyz", *arguments, model="parts")
        assert code
        assert message in err


@pytest.mark.parametrize("name", ["a.las", "a.LAZ"])
def test_las_keeps_its_records_and_header(label, runs, name):
    given = write_las(name)
    _, (record,), _ = label(name, "--no-picture")
    written = laspy.read(record["out"])
    for field in {*given.point_format.dimension_names} - {"classification"}:
        np.testing.assert_array_equal(written[field], given[field])
    np.testing.assert_array_equal(written.input_classification, given.classification)
    labels, is_withheld = Segmenter(runs / "scenes").label(name).labels, np.bool(given.withheld)
    np.testing.assert_array_equal(labels < 0, is_withheld)
    expected = np.where(is_withheld, given.classification, labels)
    np.testing.assert_array_equal(written.classification, expected)
    assert written.vlrs.get_by_id("survey")[0].record_data == b"kept"
    assert written.header.are_points_compressed == (name == "a.LAZ")


def test_fields_are_preserved_across_formats(label):
    given = write_las("a.las")
    label("a.las", "--out", "b.ply", "--no-picture")
    written = read_vertices("b.ply")
    for field in ("x", "z", "gps_time", "intensity", "classification"):
        np.testing.assert_array_equal(written[field], np.array(given[field]))
    np.testing.assert_array_equal(read_points("b.ply").labels, written["label"])

    table = np.column_stack([SCENE, np.arange(len(SCENE)) / 8])
    np.savetxt("c.csv", table, delimiter=";", header="X;Y;Z;class;echo width\n", comments="")
    label("c.csv", "--format", "las", "--no-picture")
    written = laspy.read("predictions/c-labelled.las")
    np.testing.assert_allclose(written.xyz, SCENE[:, :3], atol=1e-6, rtol=0)
    np.testing.assert_array_equal([written.input_label, written.echo_width], table[:, 3:].T)


def test_non_finite_points_and_mesh_faces_are_preserved(label):
    pos = (SCENE[:, :3] - SCENE[0, :3]).astype("f4")
    pos[5] = np.nan
    PointCloud.from_xyzi_points(np.column_stack([pos, np.arange(len(pos))])).save("a.pcd")
    (mesh := trimesh.creation.icosphere(2)).export("b.ply")
    _, (scan, ball), _ = label("a.pcd", "b.ply", "--no-picture")
    written = read_vertices(scan["out"])
    assert np.flatnonzero(written["label"] < 0).tolist() == [5]
    np.testing.assert_array_equal(written["intensity"], np.arange(len(pos)))
    np.testing.assert_array_equal(trimesh.load(ball["out"], process=False).faces, mesh.faces)
    assert ball["points"] == len(mesh.vertices)


def test_no_input_and_no_other_result_is_overwritten(label):
    write_las("a.las")
    before = Path("a.las").read_bytes()
    os.link("a.las", "same.las")
    Path("a-labelled.las").write_bytes(before)
    for arguments in (
        ["a.las", "-o", "a.las"],
        ["a.las", "-o", "same.las"],
        ["a.las", "-o", "a-labelled.las"],
    ):
        code, _, err = label(*arguments)
        assert code
        assert "never overwritten" in err
    assert label(".", "-o", ".", "--no-picture")[1][1]["out"] == "a-labelled-2.las"
    assert Path("a.las").read_bytes() == Path("a-labelled.las").read_bytes() == before

    write_scenes("d", ["x/a", "y/a"])
    Path("d/bad.ply").write_text("no")
    code, records, _ = label("d", "--no-picture")
    assert (code, records[0]["label"], len(os.listdir("predictions"))) == (1, None, 2)


def test_checkpoint_of_another_task_is_rejected(runs):
    with pytest.raises(UserError, match="Segmenter"):
        Predictor(runs / "scenes")


def test_columns_name_the_inputs(label, runs):
    table = np.column_stack([np.arange(len(SCENE)), SCENE[:, [2, 0, 1]]])
    np.savetxt("a.txt", table)
    code, _, err = label("a.txt", "--no-picture")
    assert (code, "--columns" in err) == (1, True)
    _, (record,), _ = label("a.txt", "--no-picture", "--columns", "_,z,x,y")
    expected = Segmenter(runs / "scenes").label(SCENE[:, :3]).labels
    np.testing.assert_array_equal(read_points(record["out"]).labels, expected)
    segmenter = Segmenter(runs / "scenes", columns=["_", "z", "x", "y"])
    np.testing.assert_array_equal(segmenter.label(table).labels, expected)
