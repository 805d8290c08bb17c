from pathlib import Path

import numpy as np
import pytest
import trimesh
from support import generate_scene, write_parts, write_scenes

from pointmda_plugin.data.labels import load_class_names
from pointmda_plugin.data.part_directory import PartFolder
from pointmda_plugin.data.scene_directory import SceneFolder
from pointmda_plugin.errors import UserError
from pointmda_plugin.formats import LabelledPoints, convert_to_cloud, write_labels


def test_parts_are_numbered_across_categories_and_padding_is_unlabelled():
    write_parts("d", points=50)
    Path("d/Mug/parts.txt").write_text("3 rim\n5 handle\n7 body\n")
    data = PartFolder("d", "test", 64)
    assert data.info.classes == ["Mug/rim", "Mug/handle", "Mug/body", "Pin/3", "Pin/9"]
    assert data.info.preprocessing["parts"] == {"Mug": [0, 1, 2], "Pin": [3, 4]}
    for pos, y, upper, lower in zip(
        data.arrays["pos"], data.arrays["y"], (0, 3), (2, 4), strict=True
    ):
        assert pos[y == upper, 1].min() > pos[y == lower, 1].max()
        assert (y < 0).sum() == 14


def test_single_category_needs_no_directory_and_can_ignore_a_label():
    write_parts("d", ["Mug"])
    assert (
        PartFolder("d/Mug", "train", 64).info.classes == PartFolder("d", "train", 64).info.classes
    )
    write_parts("d")
    data = PartFolder("d", "train", 128, ignore_label=9)
    assert data.info.classes == ["Mug/3", "Mug/7", "Pin/3"]
    assert 0.3 < (data.arrays["y"][data.strata == 1] < 0).mean() < 0.7


@pytest.mark.parametrize(
    "text",
    [
        "low\nhigh\n",
        "\ufefflow\r\n\r\nhigh",
        "Class name\nlow\nhigh\n",
        "high 1\nlow 0\n",
        'name;id\n"low";0\n"high";1\n',
        "0. low\n1 - high\n",
        ",id,name,color\n0,1,high,#ff0000\n1,0,low,#00ff00\n",
        "# parts\n1 high\n0 low\n",
        'My parts\nid,name\n0,"low"\n1;high\n,\n',
    ],
)
def test_class_name_file_variants_are_read(text):
    Path("Classes.TXT").write_text(text, newline="")
    assert load_class_names(Path(), [0, 1, -1], []) == {0: "low", 1: "high"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"a\nb\n", "no name for label 2"),
        (b"a\na\nb\n", "repeats"),
        (b"id,name\n1,\n2,\n", "no class names"),
        (b"1 a\nb\n", "numbers some"),
        (b"Survey\n\na\nb\nc\n", "could be a title"),
        ("a\nb\nGebäude".encode("cp1252"), "not UTF-8"),
        ("a\nb\nc".encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_a_bad_list_of_names_is_refused(text, message):
    Path("parts.txt").write_bytes(text)
    with pytest.raises(UserError, match=message):
        load_class_names(Path(), [1, 2], [])


@pytest.mark.parametrize("names", [["level 1", "level 2"], ["树木", "Boeing 747"], ["a, b", "c"]])
def test_numbers_and_commas_may_be_part_of_class_names(names):
    Path("classes.txt").write_text("\n".join(names), encoding="utf-8")
    assert load_class_names(Path(), [0, 1], []) == dict(enumerate(names))


def test_one_scene_is_cut_into_strips_that_share_no_point():
    write_scenes("d", ["only"])
    train, test = (SceneFolder("d", s, 64, ignore_label=0, fold=2) for s in ("train", "test"))
    assert (len(train.scenes), len(test.scenes), train.info.preprocessing["labels"]) == (
        4,
        1,
        [2, 6],
    )
    counts = sum(scene.counts.sum(0) for scene in [*train.scenes, *test.scenes])
    assert counts.tolist() == [(generate_scene()[:, 3] == value).sum() for value in (2, 6)]


def test_many_scenes_are_assigned_to_folds_whole():
    write_scenes("d", [*"abcde", "predictions/a"])
    sizes = [
        [s.counts.sum() for s in SceneFolder("d", split, 64).scenes] for split in ("train", "test")
    ]
    assert sizes == [[1500] * 4, [1500]]


def test_an_ambiguous_column_needs_its_name_or_an_earlier_runs_labels():
    Path("d").mkdir()
    table = generate_scene()
    table[:, 3] = np.arange(len(table)) % 256
    np.savetxt("d/a.xyz", table)
    for dataset_type in (SceneFolder, PartFolder):
        for index in range(1, 5 * (dataset_type is PartFolder)):
            np.savetxt(f"d/{index}.xyz", np.roll(table, index, 0))
        with pytest.raises(UserError, match=r"a\.xyz: no labels.*dataset.common.columns"):
            dataset_type("d")
        assert len(dataset_type("d", columns=["x", "y", "z", "label"]).info.classes) == 256
        with pytest.raises(UserError, match="no labels"):
            dataset_type("d", columns="x,y,z,intensity")
    assert len(SceneFolder("d", labels=list(range(256))).info.classes) == 256


def test_kitti_sweeps_and_pointcept_directories_are_scenes():
    for name in ("train/00/velodyne", "train/00/labels", "test/room"):
        Path("d", name).mkdir(parents=True)
    sweep, room = (generate_scene(seed) - [6e5, 5e6, 30, 0] for seed in range(2))
    np.float32(sweep * [1, 1, 1, 0]).tofile("d/train/00/velodyne/0.bin")
    np.uint32(sweep[:, 3]).tofile("d/train/00/labels/0.label")
    np.save("d/test/room/coord.npy", room[:, :3])
    np.save("d/test/room/segment.npy", np.int16(room[:, 3]))
    for split, table in (("train", sweep), ("test", room)):
        (scene,) = SceneFolder("d", split, ignore_label=[]).scenes
        assert (
            scene.counts.sum(0).tolist() == np.unique(table[:, 3], return_counts=True)[1].tolist()
        )
    assert SceneFolder("d").info.classes == ["2", "6"]  # SemanticKITTI's 0 is "unlabeled"


def test_corrected_predictions_need_their_field_named():
    Path("d").mkdir()
    cloud = convert_to_cloud(generate_scene())
    write_labels(Path("d/a.ply"), LabelledPoints(cloud.labels, {6: "post"}, cloud.rows))
    with pytest.raises(UserError, match=r"not ground truth.*label_field"):
        SceneFolder("d")
    assert SceneFolder("d", label_field="label").info.classes == ["0", "2", "6"]


def test_labels_can_come_from_any_field():
    Path("d").mkdir()
    table = np.insert(generate_scene(), 3, 0.5, axis=1)
    np.savetxt("d/a.csv", table, delimiter=",", header="X,Y,Z,gain,Semantic", comments="")
    with pytest.raises(UserError, match=r"a\.csv: no labels.*gain, Semantic"):
        SceneFolder("d")
    with pytest.raises(UserError, match="non-integer"):
        SceneFolder("d", label_field="gain")
    assert SceneFolder("d", label_field="semantic").info.classes == ["0", "2", "6"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ignore_label": [0, 2, 6]}, "No point"),
        ({"ignore_label": [0, 2]}, "1 distinct labels"),
        ({"ignore_label": "ground"}, "valid integer"),
        ({"labels": [2, 6]}, "label 0 is not one of the classes"),
        ({"voxel_size": 0}, "greater than 0"),
        ({"features": "colors"}, "no training file"),
    ],
)
def test_bad_scene_options_name_their_cause(options, message):
    with pytest.raises(UserError, match=message):
        SceneFolder(write_scenes("d"), **options)


def test_a_dense_mesh_gives_its_vertices():
    Path("d/train").mkdir(parents=True)
    mesh = trimesh.creation.icosphere(6)
    mesh.vertex_attributes["label"] = (mesh.vertices[:, 2] > 0.5).astype("u1")
    for name in ("train", "test"):
        Path("d", name).mkdir(exist_ok=True)
        mesh.export(f"d/{name}/ball.ply")
    (scene,) = SceneFolder("d", features="normals").scenes
    assert scene.counts.sum(0).tolist() == np.bincount(mesh.vertex_attributes["label"]).tolist()
    assert (scene.features[scene.y == 1, 2] > 0.4).all()
