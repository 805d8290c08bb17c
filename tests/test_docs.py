import re
import runpy
import shutil

import laspy
import numpy as np
import onnx
import pytest
import torch
import trimesh
from support import ROOT, run_detector, write_frames

RENDERER = runpy.run_path(ROOT / "tools/render_results.py")
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]

# A real export takes seconds. These graphs have the same input and output names, types and ranks.
ONNX_STAND_INS = {
    "model.onnx": """
        <ir_version: 8, opset_import: ["" : 18], metadata_props: ["classes": "[0, 1, 2]"]>
        classifier (float[B, N, C] points) => (float[B, C] logits) <int64[1] axes = {1}> {
            logits = ReduceMax <keepdims = 0> (points, axes)
        }""",
    "scene.onnx": """
        <ir_version: 8, opset_import: ["" : 18]>
        segmenter (float[B, N, C] points) => (float[B, N, 2] logits) <int64[2] columns = {0, 1}> {
            logits = Gather <axis = 2> (points, columns)
        }""",
}


def find_python_examples(page):
    """Yield each Python block, padded so that a traceback shows the page's line numbers."""
    text = page.read_text("utf-8")
    for match in re.finditer(r"^```py(?:thon)?\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        line_count = text.count("\n", 0, match.start(1))
        yield pytest.param(page, "\n" * line_count + match[1], id=f"{page.name}:{line_count}")


EXAMPLES = [example for page in PAGES for example in find_python_examples(page)]


def run_example(page, source):
    namespace = {"__name__": "__main__"}
    exec(compile(source, page, "exec"), namespace)
    return namespace


@pytest.fixture(scope="module")
def example_inputs(tmp_path_factory):
    """A directory with small stand-ins for the runs and files that the examples name."""
    directory = tmp_path_factory.mktemp("examples")
    for name, fixture in {"objects": "classifier", "parts": "parts", "scenes": "scenes"}.items():
        run_directory = ROOT / "tests/checkpoints/format1" / fixture / "run"
        shutil.copytree(run_directory, directory / "runs" / name)
    shutil.copytree(ROOT / "tests/checkpoints/format1/classifier/data", directory / "data/objects")
    run_detector(directory / "runs/boxes", write_frames(directory / "data/frames"))
    for name, text in ONNX_STAND_INS.items():
        onnx.save(onnx.parser.parse_model(text), directory / name)
    points = np.random.default_rng(0).uniform(0, 5, (200, 3))
    (directory / "scans").mkdir()
    for name in ("scan.ply", "mug.ply", "scans/a.ply"):
        trimesh.PointCloud(points).export(directory / name)
    survey = laspy.create()
    survey.x, survey.y, survey.z = points.T
    survey.write(directory / "survey.laz")
    return directory


@pytest.mark.parametrize(("page", "source"), EXAMPLES)
def test_python_example_runs(page, source, example_inputs):
    shutil.copytree(example_inputs, ".", dirs_exist_ok=True)
    run_example(page, source)


def test_adapter_example_trains_the_added_weights():
    (example,) = (example for example in EXAMPLES if "@register_adapter" in example.values[1])
    model = run_example(*example.values)["model"]
    model(torch.rand(2, 40, 3)).sum().backward()
    assert model.detail[0].weight.grad.abs().sum() > 0


@pytest.mark.parametrize("page", RENDERER["PAGES"], ids=lambda page: page.name)
def test_tables_match_the_result_files(page):
    text = page.read_text("utf-8")
    assert "<!-- table: " in text
    assert RENDERER["render_tables"](text) == text, "run tools/render_results.py"


def find_anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    titles = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in find_anchors(target), anchor
