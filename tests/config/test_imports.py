import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from support import MAIN, ROOT, TINY, format_overrides, run_torchrun

from pointmda_plugin import load_config
from pointmda_plugin.errors import UserError

SIZES = format_overrides({k: v for k, v in TINY.items() if "encoder_args" not in k} | {"epochs": 1})


def write_tutorial_files():
    page = (ROOT / "docs/own-model.md").read_text("utf-8")
    for name, content in re.findall(r'^```\w+ title="(.*?)"\n(.*?)^```', page, re.M | re.S):
        Path(name).write_text(content)


def run_command(*arguments, **variables):
    command = [sys.executable, "-m", "pointmda_plugin", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)


def test_tutorial_gives_a_table_and_a_checkpoint_that_imports_nothing():
    write_tutorial_files()
    result = run_command(*shlex.split(Path("compare.sh").read_text())[1:], *SIZES)
    assert (result.returncode, "Paired difference" in result.stdout) == (0, True), result.stderr
    plain, with_da = json.loads(Path("comparison/summary.json").read_text())
    assert with_da["parameters"] - plain["parameters"] == 64 * 21

    (run,) = Path("comparison").glob("with-da*/seed0")
    assert run_command("evaluate", run).returncode == 0
    predict = ("predict", ROOT / "examples/chair.off", "--checkpoint", run)
    assert run_command(*predict, "--import", "mine.py").returncode == 0
    Path("mine.py").write_text("open('imported', 'w')")
    for result in (
        run_command(*predict),
        run_command("evaluate", run, POINTMDA_CACHE="other-user"),
    ):
        assert (result.returncode, "--import" in result.stderr) == (2, True)
    assert not Path("imported").exists()


def test_imports_work_under_torchrun():
    write_tutorial_files()
    result = run_torchrun(MAIN[1], "--cfg", "with-da.yaml", *SIZES, "run_dir=run")
    assert result.returncode == 0, result.stderr
    assert json.loads(Path("run/results.json").read_text())["title"].startswith(
        "MyEncoder with DA on"
    )


def test_paths_are_relative_to_their_cfg_and_accumulate():
    Path("sub").mkdir()
    for name in ("sub/first_import.py", "second_import.py"):
        Path(name).write_text("open('log', 'a').write(__name__[0])")
    Path("sub/a.yaml").write_text("base: cfgs/demo/pointmda.yaml\nimports: [first_import.py, json]")
    Path("b.yaml").write_text("base: sub/a.yaml\nimports: second_import.py")
    names = [Path(name).name for _ in range(2) for name in load_config("b.yaml").imports]
    assert (names[:3], Path("log").read_text()) == (
        ["first_import.py", "json", "second_import.py"],
        "fs",
    )


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("[missing.py]", "no file"),
        ("[no_such_module]", "ModuleNotFoundError"),
        ("[broken.py]", "broken.py, line 2: ZeroDivisionError"),
        ("3", "takes a list"),
    ],
)
def test_failed_import_names_its_cause(value, message):
    Path("broken.py").write_text("\n1 / 0")
    with pytest.raises(UserError, match=message):
        load_config("cfgs/demo/pointmda.yaml", [f"imports={value}"])
