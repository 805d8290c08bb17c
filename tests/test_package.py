import os
import subprocess
import sys
import zipfile

from support import DEMO, ROOT, TINY, format_overrides


def test_wheel_runs_its_own_cfgs_from_any_directory(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall("site")
    env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}

    def pointmda(*args):
        command = [sys.executable, "-m", "pointmda_plugin", "run", "--cfg", DEMO, *args]
        return subprocess.run(command, env=env, capture_output=True, text=True)

    # Only the unpacked wheel has this seed, so the result shows which cfgs were read.
    with (tmp_path / "site/pointmda_plugin" / DEMO).open("a") as file:
        file.write("seed: 77\n")
    done = pointmda(*format_overrides(TINY), "backend=reference")
    assert done.returncode == 0, done.stderr
    assert "seed 77" in done.stderr
    refused = pointmda("--epoch", "3")
    assert (refused.returncode, refused.stderr) == (
        2,
        "error: Unknown key 'epoch'. Did you mean 'epochs'?\n",
    )
