"""Scene models on LAS tiles, as a surveyor has them."""

import json
import shutil
from pathlib import Path

import laspy
import numpy as np
import pyproj
import pytest
from support import run_segmenter, run_torchrun

from pointmda_plugin import Segmenter, read_points
from pointmda_plugin.data.class_map import map_names, parse_class_map
from pointmda_plugin.data.scene_cache import _map_scenes
from pointmda_plugin.data.scene_directory import SceneFolder
from pointmda_plugin.errors import UserError
from pointmda_plugin.formats import Cloud
from pointmda_plugin.inference.context import find_neighbours
from pointmda_plugin.plotting.labellings import _find_ceiling
from pointmda_plugin.preprocessing.survey_features import encode_features

FOOT = 1200 / 3937
NAMES = "2 ground\n3 low vegetation\n5 high vegetation\n6 building\n7 noise\n11 road\n"


def generate_tile(seed, point_count=4000):
    """A 30 m tile with a roof, a tree, a bush, and a road that only its intensity shows."""
    rng = np.random.default_rng(seed)
    xy, labels, z = (
        rng.uniform(0, 30, (point_count, 2)),
        np.full(point_count, 2),
        np.zeros(point_count),
    )
    labels[xy[:, 0] < 5] = 11
    for label, centre, low, high in [(6, 21, 6, 6), (5, (10, 22), 3, 12), (3, (20, 6), 0.7, 1.5)]:
        mask = (abs(xy - centre) < 4.5).all(1) & (
            rng.random(point_count) < (1 if low == high else 0.7)
        )
        labels[mask], z[mask] = label, rng.uniform(low, high, mask.sum())
    intensity = rng.normal(np.where(labels == 11, 5000, 30_000), 1000).astype(np.uint16)
    return np.c_[xy, z + rng.normal(0, 0.02, point_count)], labels, intensity


POS, LABELS, INTENSITY = generate_tile(9)


def write_tile(path, pos=POS, labels=LABELS, intensity=INTENSITY, crs=None):
    las = laspy.create(point_format=7, file_version="1.4")
    las.header.offsets = pos.min(0)
    las.header.scales = 10 ** np.floor(np.log10(np.ptp(pos, axis=0) / 1e6))
    if crs:
        las.header.add_crs(pyproj.CRS(crs))
    las.x, las.y, las.z = pos.T
    las.classification, las.intensity = labels, intensity
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    las.write(path)
    return path


def write_dataset(root):
    for seed, name in enumerate(("train/a", "train/b", "test/c")):
        write_tile(Path(root, f"{name}.las"), *generate_tile(seed))
    Path(root, "classes.txt").write_text(NAMES)
    return root


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("surveys")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POINTMDA_CACHE", str(root / "cache"))
        options = {"steps_per_epoch": 150, "lr": 0.02, "num_points": 256}
        run_segmenter("custom-scenes", root / "run", write_dataset(root / "data"), **options)
    return root / "run"


@pytest.fixture
def predict(pointmda, run):
    def command(*arguments):
        code, out, err = pointmda(
            "predict", *arguments, "--checkpoint", run, "--json", "--no-picture"
        )
        return code, [json.loads(line) for line in out.splitlines()], err

    return command


def add_low_noise(pos):
    return np.r_[pos[:12] - np.outer(np.linspace(4, 60, 12), [0, 0, 1]), pos[12:]]


VARIANTS = {
    "clean": {},
    "low noise": {"pos": add_low_noise(POS)},
    "slope": {"pos": POS + np.outer(POS[:, 0], [0, 0, 0.25])},
    "feet": {"pos": POS / FOOT + [1e6, 2e5, 0], "crs": "EPSG:2263"},
    "heights in feet": {"pos": POS / [1, 1, FOOT] + [5e5, 4e6, 0], "crs": "EPSG:26918+6360"},
    "degrees": {"pos": POS / [80_600, 111_100, 1] + [3.87, 43.59, 0], "crs": "EPSG:4326"},
    "web mercator": {"pos": POS * [2, 2, 1] + [0, 8.4e6, 0], "crs": "EPSG:3857"},
    "8-bit intensity": {"intensity": INTENSITY >> 8},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_score_survives(run, variant):
    labelling = Segmenter(run).label(write_tile("a.las", **VARIANTS[variant]))
    assert labelling.scores["miou"] > 88
    assert labelling.scores["oa"] == pytest.approx(100 * (labelling.labels == LABELS).mean())


def test_file_without_the_trained_fields_is_labelled(run):
    labels = Segmenter(run).label(POS).labels
    assert (labels == LABELS)[np.isin(LABELS, [3, 5, 6])].mean() > 0.9


def test_cloud_keeps_its_fields_and_units(run):
    path, segmenter = write_tile("a.las", **VARIANTS["feet"]), Segmenter(run)
    assert (segmenter.label(read_points(path)).labels == segmenter.label(path).labels).all()


def test_blocks_give_nearly_the_labels_of_the_whole(run, monkeypatch):
    path, segmenter = write_tile("a.las"), Segmenter(run)
    expected = segmenter.label(path).labels
    monkeypatch.setattr("pointmda_plugin.preprocessing.surveys._MAX_BLOCK_POINT_COUNT", 1500)
    monkeypatch.setattr("pointmda_plugin.preprocessing.surveys._BLOCK_MARGIN", 8)
    assert len(list(segmenter.task.tiling.prepare_blocks(read_points(path)))) > 2
    assert (segmenter.label(path).labels == expected).mean() > 0.98


@pytest.mark.parametrize(
    ("pos", "message", "option"),
    [
        (POS * 1000, "its spacing is", ["--units", "mm"]),
        (POS / FOOT, "--units", ["--units", "us-ft"]),
        (POS[:, [1, 2, 0]], "up axis seems to be y, not z", ["--up", "y"]),
        (POS / [80_600, 111_100, 1] + [3.87, 43.59, 0], "look like degrees", None),
    ],
)
def test_implausible_scene_is_refused_until_it_is_explained(predict, pos, message, option):
    code, _, err = predict(write_tile("a.las", pos))
    assert (code, message in err, Path("predictions").exists()) == (1, True, False)
    if option:
        _, (record,), _ = predict("a.las", *option)
        assert record["scores"]["miou"] > 88
        np.testing.assert_array_equal(read_points(record["out"]).pos, read_points("a.las").pos)


def test_kept_classes_stay_and_noise_changes_nothing(predict):
    noise = np.random.default_rng(0).uniform(-20, 30, (300, 3))
    labels = np.r_[np.where(POS[:, 1] < 2, 9, LABELS), [7, 18] * 150]
    write_tile("a.las", np.r_[POS, noise], labels, np.r_[INTENSITY, INTENSITY[:300]])
    clean = laspy.read("a.las")
    clean.points = clean.points[:-300]
    clean.write("clean.las")
    _, (default,), _ = predict("a.las")
    _, (expected,), _ = predict("clean.las")
    written = laspy.read(default["out"])
    np.testing.assert_array_equal(written.classification[-300:], labels[-300:])
    np.testing.assert_array_equal(written.confidence[:-300], laspy.read(expected["out"]).confidence)
    assert not written.confidence[-300:].any()
    assert 9 not in np.array(written.classification)
    _, (kept,), _ = predict("a.las", "--keep-classes", "9")
    assert (kept["counts"]["water"], kept["counts"]["low noise"]) == ((labels == 9).sum(), 150)


def test_noise_is_no_class_unless_it_is_named_otherwise():
    write_dataset("d")
    write_tile("d/train/a.las", labels=np.where(POS[:, 1] < 2, 7, LABELS))
    assert SceneFolder("d").info.preprocessing["labels"] == [2, 3, 5, 6, 11]
    Path("d/classes.txt").write_text(NAMES.replace("noise", "trunk"))
    assert SceneFolder("d").info.classes[4] == "trunk"


def test_confidence_is_lower_where_labels_are_wrong(run):
    labelling = Segmenter(run).label(POS)  # the road cannot be seen
    is_right = labelling.labels == LABELS
    assert labelling.confidence[~is_right].mean() < labelling.confidence[is_right].mean() <= 1


def test_output_class_map_adds_probabilities_and_stores_names(predict, run):
    _, (record,), _ = predict(write_tile("a.las"), "--class-map", "3:4,5:4")
    assert read_points(record["out"]).label_names == {
        2: "ground",
        4: "vegetation",
        6: "building",
        11: "road",
    }
    assert record["scores"]["per_class_iou"]["vegetation"] > 90
    assert (
        laspy.read(record["out"]).confidence >= Segmenter(run).label("a.las").confidence - 1e-6
    ).all()
    assert "never predicts" in predict("a.las", "--class-map", "4:5")[2]


def test_training_class_map_applies_to_testing_and_to_scores():
    results = run_segmenter(
        "custom-scenes", "run", write_dataset("d"), **{"dataset.common.class_map": "3:5"}
    )
    assert results["classes"] == ["ground", "vegetation", "building", "road"]
    assert Segmenter("run").label("d/test/c.las").scores["miou"] == pytest.approx(
        results["test"]["miou"]
    )
    for mode in ("test", "finetune"):
        again = run_segmenter("custom-scenes", mode, "d", mode=mode, pretrained_path="run")
        assert again["classes"] == results["classes"]


def test_class_map_syntax_and_names():
    assert parse_class_map("3:5, 4:5") == parse_class_map(["3:5", "4:5"]) == {3: 5, 4: 5}
    assert map_names({1: "car", 2: "van", 3: "tree"}, {2: 1}) == {1: "car + van", 3: "tree"}
    for text in ("3", "3:x", "3:4,3:5"):
        with pytest.raises(UserError, match="class map"):
            parse_class_map(text)


def test_features_default_to_those_in_use_and_others_are_requested_by_name():
    write_dataset("d")
    assert SceneFolder("d").tiling.features == ("intensity",)
    assert SceneFolder("d", features=["auto", "user_data"]).tiling.features == (
        "intensity",
        "user_data",
    )
    for name, message in [
        ("amplitude", "no training file"),
        ("classification", "holds its labels"),
    ]:
        with pytest.raises(UserError, match=message):
            SceneFolder("d", features=[name])


def test_missing_feature_is_zero_and_intensity_ignores_the_sensor_scale():
    clouds = [read_points(write_tile("a.las"))]
    first, missing = encode_features(clouds[0], ["colors", "intensity"], {}, "z")
    write_tile("b.las", intensity=2 * INTENSITY.astype(int).clip(max=32_767))
    second, _ = encode_features(read_points("b.las"), ["intensity"], {}, "z")
    assert (missing, first[:, :4].any()) == (["colors"], False)
    np.testing.assert_array_equal(first[INTENSITY < 32_767, 4:], second[INTENSITY < 32_767])
    assert not encode_features(Cloud(POS), ["intensity"], {}, "z")[0].any()


def test_damaged_scene_cache_is_rebuilt():
    expected = np.array(SceneFolder(write_dataset("d"), "test").scenes[0].pos)
    _map_scenes.cache_clear()
    (path,) = Path("cache/scenes").iterdir()
    path.write_bytes(path.read_bytes()[:999])
    np.testing.assert_array_equal(SceneFolder("d", "test").scenes[0].pos, expected)


def test_empty_training_tile_is_skipped():
    write_dataset("d")
    laspy.create(point_format=6, file_version="1.4").write("d/train/lake.las")
    assert len(SceneFolder("d").scenes) == 2


def test_rerun_skips_finished_tiles_and_passes_over_bad_ones(predict):
    for name in ("in/north/a.las", "in/south/a.las"):
        write_tile(name)
    laspy.create().write("in/empty.las")
    Path("in/bad.laz").write_text("no")
    code, records, err = predict("in", "--keep-names", "--out", "out")
    assert (code, "no points" in err, "bad.laz" in err) == (1, True, True)
    assert [r["out"] for r in records[2:]] == ["out/north/a.las", "out/south/a.las"]
    write_tile("in/south/a.las", *generate_tile(3))
    _, (*_, north, south), _ = predict("in", "--keep-names", "--out", "out")
    assert (north, "skipped" in south) == (records[2] | {"skipped": True}, False)
    assert (
        "skipped" not in predict("in", "--keep-names", "--out", "out", "--class-map", "3:5")[1][2]
    )
    before = Path("in/north/a.las").read_bytes()
    assert "never overwritten" in predict("in/north", "--keep-names", "--out", "in/north")[2]
    assert Path("in/north/a.las").read_bytes() == before


def test_adjoining_tiles_give_context_and_overlapping_scans_do_not(predict):
    is_roof = (abs(POS[:, :2] - 21) < 4.5).all(1)
    is_west = POS[:, 0] < 16.5
    masks = {"roof": is_roof, "west": is_west}
    paths = [
        Path(write_tile(f"in/{n}.las", POS[m], LABELS[m], INTENSITY[m])) for n, m in masks.items()
    ]
    shutil.copy(paths[1], "copy.las")
    assert find_neighbours([*paths, Path("copy.las")])[paths[1]] == [paths[0]]
    assert "building" not in predict(paths[0], "--out", "alone")[1][0]["label"]
    assert predict("in")[1][0]["label"] == "building"


def test_torchrun_shares_the_tiles(run):
    for name in "abc":
        write_tile(f"in/{name}.las")
    arguments = (
        "predict",
        "in",
        "--checkpoint",
        str(run),
        "--json",
        "--no-picture",
        "--device=cpu",
    )
    result = run_torchrun("-m", "pointmda_plugin", *arguments)
    outputs = sorted(json.loads(line)["out"] for line in result.stdout.splitlines())
    assert outputs == [f"predictions/{name}-labelled.las" for name in "abc"], result.stderr


def test_picture_removes_a_ceiling_but_not_a_roof():
    xy = np.random.default_rng(0).random((20_000, 2))
    for is_top, expected in [(xy[:, 0] < 0.4, False), (np.arange(len(xy)) % 2 > 0, True)]:
        ceiling = _find_ceiling(np.c_[xy, is_top], np.array([[0, 0, 0], [1, 1, 1]]))
        np.testing.assert_array_equal(ceiling, is_top & expected)
