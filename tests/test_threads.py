import os
import subprocess
import sys

import pytest
from support import ROOT

from pointmda_plugin.threads import limit_busy_waiting


@pytest.mark.skipif(sys.platform != "linux", reason="only torch for Linux uses libgomp")
def test_torch_loads_openmp_with_the_limited_spin_count():
    code = "from pointmda_plugin.threads import *; limit_busy_waiting(); import torch"
    environment = {k: v for k, v in os.environ.items() if "OMP_" not in k}
    environment["OMP_DISPLAY_ENV"] = "verbose"
    process = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert "GOMP_SPINCOUNT = '2000'" in process.stderr


@pytest.mark.parametrize("setting", [{"GOMP_SPINCOUNT": "7"}, {"OMP_WAIT_POLICY": "ACTIVE"}])
def test_user_settings_are_preserved(setting, monkeypatch):
    expected = setting | {"OPENBLAS_THREAD_TIMEOUT": "9"}
    monkeypatch.setattr(os, "environ", dict(expected))
    limit_busy_waiting()
    assert os.environ == expected
