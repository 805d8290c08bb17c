"""Time an exported model in onnxruntime beside `predict`, on random points of a mesh."""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import trimesh

from pointmda_plugin import Predictor, Segmenter
from pointmda_plugin.experiments.timing import time_interleaved
from pointmda_plugin.hardware import retain_freed_memory
from pointmda_plugin.inference.export import export_model
from pointmda_plugin.inference.loading import open_checkpoint
from pointmda_plugin.tasks.classification import Classification

_POINT_COUNTS = (1000, 100_000)


def time_checkpoint(path: str, mesh: Any) -> dict[int, dict[str, float]]:
    """Median milliseconds by point count, for a classifier or a part model without features."""
    with tempfile.TemporaryDirectory() as directory:
        session = onnxruntime.InferenceSession(export_model(path, Path(directory, "m.onnx"))[0])
    predict: Any
    if open_checkpoint(path).task_type is Classification:
        predict = Predictor(path, device="cpu").predict
    else:
        segmenter = Segmenter(path, device="cpu")
        predict = partial(segmenter.label, category=segmenter.categories[0])
    results = {}
    for count in _POINT_COUNTS:
        points = trimesh.sample.sample_surface(mesh, count, seed=0)[0].view(np.ndarray).astype("f4")
        values = {"points": points[None], "category": np.zeros(1, np.int64)}
        inputs = {entry.name: values[entry.name] for entry in session.get_inputs()}
        calls = {
            "predict": partial(predict, points),
            "onnxruntime": partial(session.run, None, inputs),
        }
        timings = time_interleaved(calls, 7, torch.device("cpu"))
        results[count] = {name: timing["median"] for name, timing in timings.items()}
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mesh", type=Path)
    parser.add_argument("checkpoints", nargs="+")
    args = parser.parse_args()
    retain_freed_memory()
    mesh = trimesh.load_mesh(args.mesh)
    print(json.dumps({Path(p).name: time_checkpoint(p, mesh) for p in args.checkpoints}, indent=1))


if __name__ == "__main__":
    main()
