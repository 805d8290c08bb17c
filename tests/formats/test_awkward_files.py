"""Generated files in the manner of other programs. `expected.json` gives each one's reading."""

import json
from pathlib import Path

import numpy as np
import pytest

from pointmda_plugin.errors import UserError
from pointmda_plugin.formats import LabelledPoints, read_points, write_labels

DIRECTORY = Path(__file__).parent / "awkward"
EXPECTED = json.loads((DIRECTORY / "expected.json").read_text())
REFUSED = ("long_line.csv", "raster.asc", "surplus_row.ply")
ACCEPTED = [name for name in EXPECTED if name not in REFUSED]


def find_containing_polygons(pos, polygons):
    """A (P,N) mask of the points that lie on each convex polygon."""
    masks = []
    for polygon in map(np.array, polygons):
        edges, offsets = np.roll(polygon, -1, 0) - polygon, pos[:, None] - polygon
        normal = np.cross(edges[0], edges[1])
        is_inside = (np.cross(edges, offsets) @ normal > -1e-6).all(1)
        masks.append(is_inside & (abs(offsets[:, 0] @ normal) < 1e-6))
    return np.array(masks)


@pytest.mark.parametrize("name", ACCEPTED)
def test_file_is_read_as_expected(name):
    cloud, expected = read_points(DIRECTORY / name), EXPECTED[name]
    assert len(cloud.pos) == expected["points"]
    assert not cloud.has_predicted_labels
    if "first" in expected:
        ends = [expected["first"], expected["last"]]
        np.testing.assert_allclose(cloud.pos[[0, -1]], ends, rtol=0, atol=1e-5)
    if "labels" in expected:
        assert (None if cloud.labels is None else cloud.labels.tolist()) == expected["labels"]
    if "surface" in expected:
        masks = find_containing_polygons(cloud.pos, expected["surface"])
        assert masks.any(0).all()
        assert masks.mean(1).min() > 0.2
    if "face_labels" in expected:
        np.testing.assert_array_equal(
            cloud.labels, np.take(expected["face_labels"], masks.argmax(0))
        )


@pytest.mark.parametrize("name", REFUSED)
def test_file_is_refused_with_its_cause(name):
    cause = "|".join(EXPECTED[name]["message_has_one_of"])
    with pytest.raises(UserError, match=f"{name}: .*({cause})"):
        read_points(DIRECTORY / name)


@pytest.mark.parametrize("suffix", [".ply", ".las", ".laz"])
@pytest.mark.parametrize("name", ACCEPTED)
def test_rows_are_written_in_order_and_marked(name, suffix):
    rows = read_points(DIRECTORY / name).rows
    labels = 2 + np.arange(len(rows.pos)) % 2
    names = {2: "Gebäude", 3: "树木 end_header"}
    write_labels(Path("a" + suffix), LabelledPoints(labels, names, rows), DIRECTORY / name)
    written = read_points(Path("a" + suffix).rename("renamed" + suffix))
    np.testing.assert_allclose(written.rows.pos, rows.pos, rtol=0, atol=1e-6)
    field = "label" if suffix == ".ply" else "classification"
    np.testing.assert_array_equal(written.rows.fields()[field], labels)
    assert (written.has_predicted_labels, written.label_names) == (True, names)


@pytest.mark.parametrize(
    ("name", "attribute", "expected"),
    [
        ("vertex_colours.obj", "colors", np.array([200, 100, 50]) / 255),
        ("coloured.off", "colors", np.array([200, 100, 50]) / 255),
        ("intensity_rgb.txt", "colors", np.array([165, 189, 156]) / 255),
        ("two_scans.pts", "colors", np.array([128, 155, 248]) / 255),
        ("normals.off", "normals", [0, 0, 1]),
    ],
)
def test_first_point_has_its_attribute(name, attribute, expected):
    np.testing.assert_allclose(getattr(read_points(DIRECTORY / name), attribute)[0], expected, 1e-6)


def test_obj_keeps_its_vertices_in_order():
    expected = np.loadtxt(DIRECTORY / "vertex_order.obj", usecols=(1, 2, 3), max_rows=6)
    np.testing.assert_array_equal(read_points(DIRECTORY / "vertex_order.obj").rows.pos, expected)


def test_pcd_padding_is_no_field():
    assert list(read_points(DIRECTORY / "padding.pcd").rows.fields()) == ["x", "y", "z"]


def test_no_data_reads_as_nan():
    species = read_points(DIRECTORY / "no_data.las").get_fields(["species"])["species"]
    assert np.isnan(species).any()
    assert np.nanmax(species) < 255
