from pathlib import Path

import numpy as np
import pytest
import trimesh

from pointmda_plugin.errors import UserError
from pointmda_plugin.formats import (
    LabelledPoints,
    lines,
    read_points,
    select_densest_points,
    write_labels,
)

SPHERE = trimesh.creation.icosphere(2)


def test_the_surface_sample_equals_that_of_released_versions():
    Path("a.off").write_text(trimesh.exchange.off.export_off(SPHERE, digits=17))
    expected = trimesh.sample.sample_surface(SPHERE, 16_384, seed=0)[0]
    np.testing.assert_allclose(read_points("a.off").pos, expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("first", range(6))
def test_a_concave_polygon_is_sampled_inside_its_outline(first):
    outline = np.roll([[0, 0], [2, 0], [2, 1], [1, 1], [1, 2], [0, 2]], first, 0)
    Path("a.obj").write_text("".join(f"v {x} {y} 0\n" for x, y in outline) + "f 1 2 3 4 5 6\n")
    cloud = read_points("a.obj")
    assert cloud.pos[:, :2].min(1).max() <= 1
    assert (cloud.pos[:, 0] > 1).mean() == pytest.approx(1 / 3, abs=0.02)
    assert (cloud.normals == [0, 0, 1]).all()


@pytest.mark.parametrize("block_length", [1, 20, 1000])
def test_obj_statements_may_span_lines_and_blocks(monkeypatch, block_length):
    monkeypatch.setattr(lines, "_BLOCK_LENGTH", block_length)
    Path("a.obj").write_text(
        "# v 9 9 9\nv 0 0 0\n  v\t1 0 0 1.0\nv 0 1 \\\n0\nvn 0 0 1\nf -3//1 -2//1 \\\n -1//1 # one\n"
        "v 0 0 1\nl 1 2\nf 1/1/1 2/1/1 -1/1/1"
    )
    rows = read_points("a.obj").rows
    assert (len(rows.pos), rows.faces.tolist()) == (4, [[0, 1, 2], [0, 1, 3]])


@pytest.mark.parametrize("face", ["f 0 1 2", "f 1 2 4", "f -4 1 2", "f 1 2 x"])
def test_an_invalid_obj_index_is_refused(face):
    Path("a.obj").write_text("v 0 0 0\nv 1 0 0\nv 0 1 0\n" + face)
    with pytest.raises(UserError, match=r"vertex index|expected numbers"):
        read_points("a.obj")


def test_binary_stl_may_begin_with_solid_and_end_with_padding():
    Path("a.stl").write_bytes(b"solid facet" + SPHERE.export(file_type="stl")[11:] + b"\n")
    assert len(read_points("a.stl").rows.faces) == len(SPHERE.faces)


def test_glb_instances_get_their_nodes_transforms_and_keep_their_colors():
    box, scene = trimesh.creation.box(), trimesh.Scene()
    box.visual.vertex_colors = np.tile(np.uint8([255, 0, 51, 255]), (8, 1))
    scene.graph.update("parent", matrix=trimesh.transformations.translation_matrix([10, 0, 0]))
    scene.add_geometry(box, "mirror", "box", "parent", np.diag([-2.0, 2, 2, 1]))
    scene.graph.update("plain", matrix=np.eye(4), geometry="box")
    scene.export("a.glb")
    cloud = read_points("a.glb")
    is_moved = cloud.pos[:, 0] > 5
    offsets = cloud.pos - np.outer(is_moved, [10, 0, 0])
    np.testing.assert_allclose((offsets * cloud.normals).sum(1), np.where(is_moved, 1, 0.5))
    np.testing.assert_allclose(cloud.colors[0], [1, 0, 0.2])


def test_glb_points_are_read_and_draco_is_refused():
    content = trimesh.Scene(trimesh.PointCloud(SPHERE.vertices)).export(file_type="glb")
    Path("a.glb").write_bytes(content)
    np.testing.assert_allclose(read_points("a.glb").pos, SPHERE.vertices, atol=1e-6)
    document = b'{"extensionsRequired": ["KHR_draco_mesh_compression"]}'
    Path("a.glb").write_bytes(b"glTF" + np.uint32([2, 20, len(document), 0]).tobytes() + document)
    with pytest.raises(UserError, match="draco"):
        read_points("a.glb")


def test_dense_vertices_keep_the_mark_and_their_fields():
    trimesh.creation.icosphere(6).export("a.ply")
    rows = read_points("a.ply").rows
    labelled = LabelledPoints(np.int32(rows.pos[:, 2] > 0), {0: "south", 1: "north"}, rows)
    write_labels(Path("b.ply"), labelled)
    dense = select_densest_points(read_points("b.ply"))
    assert dense.has_predicted_labels
    np.testing.assert_array_equal(
        [dense.labels, dense.get_fields(["label"])["label"]], [labelled.labels] * 2
    )
    np.testing.assert_allclose(dense.normals, dense.pos, atol=0.1)
