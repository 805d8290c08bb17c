"""A package imports only those before it in LAYERS, and the first ones never import the host."""

import ast
import subprocess
import sys

import pytest
from support import ROOT

PACKAGE = ROOT / "pointmda_plugin"
NUMPY_LAYERS = ["geometry", "formats"]
TORCH_LAYERS = ["ops", "layers", "models", "metrics", "preprocessing"]
HOST_LAYERS = ["host", "backbones", "config", "data", "tasks", "checkpoints", "inference"]
LAYERS = [*NUMPY_LAYERS, *TORCH_LAYERS, *HOST_LAYERS, "plotting", "training", "experiments", "cli"]


def find_imports(layer):
    """The top-level packages, and the plugin's own modules and packages, that `layer` imports."""
    names = set()
    for path in (PACKAGE / layer).rglob("*.py"):
        depth = len(path.relative_to(PACKAGE).parts)
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.level in (0, depth):
                names |= {node.module} if node.module else {alias.name for alias in node.names}
    return {name.partition(".")[0] for name in names}


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


def test_every_package_has_a_layer():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_layer_imports_only_earlier_layers(layer):
    forbidden = {*LAYERS[LAYERS.index(layer) + 1 :], "pointmda_plugin"}
    if layer in NUMPY_LAYERS + TORCH_LAYERS:
        forbidden |= {"openpoints", "plugin"}
    if layer in NUMPY_LAYERS:
        forbidden |= {"torch", "hardware", "distributed", "seeds"}
    assert not find_imports(layer) & forbidden


def test_help_and_read_points_do_not_load_torch_and_models_do_not_load_the_host():
    run_python(f"""
import contextlib, sys
import pointmda_plugin
from pointmda_plugin.cli import main
with contextlib.suppress(SystemExit):
    main(["predict", "--help"])
assert "numpy" not in sys.modules
pointmda_plugin.read_points({str(ROOT / "examples/chair.off")!r})
assert "torch" not in sys.modules
pointmda_plugin.PointMDAEncoder()
assert "openpoints" not in sys.modules
from openpoints.models.build import MODELS
assert MODELS.get("PointMDAEncoder") is pointmda_plugin.PointMDAEncoder
""")


def test_command_prints_only_its_result_and_skips_slow_imports():
    result = run_python(f"""
from pointmda_plugin.cli import main
main(["predict", "--json", "--device=cpu", {str(ROOT / "examples/chair.off")!r}])
import sys
assert not {{"sklearn", "torchvision", "torch._dynamo", "triton"}} & sys.modules.keys()
""")
    assert (len(result.stdout.splitlines()), result.stderr) == (1, "")
