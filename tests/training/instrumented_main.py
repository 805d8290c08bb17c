"""tools/main.py, but each process saves its own weights, and `CRASH` kills it in the second epoch."""

import os
import runpy
import sys
from pathlib import Path

import torch

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT))
from pointmda_plugin.training.engine import Engine  # noqa: E402

step, seen, should_crash = Engine.train_step, [], "CRASH" in sys.argv
sys.argv = [argument for argument in sys.argv if argument != "CRASH"]


def record_step(self, data, update):
    if should_crash and Path("cut/last.pth").exists():
        os._exit(1)
    seen.append((self.model, data["pos"]))
    return step(self, data, update)


Engine.train_step = record_step
try:
    runpy.run_path(str(ROOT / "tools/main.py"), run_name="__main__")
finally:
    model, batch = seen[-1]
    torch.save({"model": model.state_dict(), "batch": batch}, f"rank{os.environ['RANK']}.pth")
