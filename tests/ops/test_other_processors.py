import os
import platform
import subprocess
import sys

import pytest
from support import ROOT


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the target CPU is x86-64")
def test_kernels_pass_on_baseline_x86_64(tmp_path):
    target = {
        "NUMBA_CPU_NAME": "x86-64-v2",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    selection = "bfloat16_preserves or (large_clouds and ties) or is_as_accurate"
    command = [sys.executable, "-m", "pytest", "-q", "-k", selection, "tests/ops", "tests/layers"]
    process = subprocess.run(
        command, cwd=ROOT, env=os.environ | target, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout[-3000:]
