"""Score a ModelNet40 classifier through `predict`, on shapes altered as a scanner would alter them.

DATA has `modelnet40` and `meshes/<class>/*`, z up. Every alteration is generated.
"""

import argparse
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from pointmda_plugin import Predictor, read_points
from pointmda_plugin.constants import SHIPPED_MODEL
from pointmda_plugin.data.modelnet import ModelNet40Ply2048
from pointmda_plugin.experiments.statistics import compute_binomial_interval
from pointmda_plugin.formats import find_point_files
from pointmda_plugin.geometry.arrays import Array
from pointmda_plugin.hardware import retain_freed_memory
from pointmda_plugin.tasks.classification import UNKNOWN_LABEL

Rng = np.random.Generator
_DRAW_COUNT = 10  # of each alteration of each mesh
_BIN_COUNT = 15


def draw_viewpoint(rng: Rng) -> Array:
    azimuth, elevation = rng.uniform(0, 2 * np.pi), rng.uniform(0.2, 0.7)
    return np.r_[np.cos(elevation) * np.r_[np.cos(azimuth), np.sin(azimuth)], np.sin(elevation)]


def remove_hidden_points(pos: Array, rng: Rng) -> Array:
    """By spherical flipping (Katz et al., 2007), which is not the method of the training."""
    offsets = pos - 3 * draw_viewpoint(rng)
    distances = np.linalg.norm(offsets, axis=1, keepdims=True)
    flipped = offsets * (2 * 100 * distances.max() / distances - 1)
    vertices = ConvexHull(np.r_[flipped, np.zeros((1, 3))]).vertices
    return pos[vertices[vertices < len(pos)]]


def add_stray_points(pos: Array, rng: Rng) -> Array:
    directions = rng.normal(size=(3, 3))
    return np.r_[pos, 3 * directions / np.linalg.norm(directions, axis=1, keepdims=True)]


# Each takes a z-up shape in the unit sphere.
ALTERATIONS: dict[str, Callable[[Array, Rng], Array]] = {
    "clean": lambda pos, _: pos,
    "stray points": add_stray_points,
    "rotated": lambda pos, rng: Rotation.from_euler("z", rng.uniform(0, 2 * np.pi)).apply(pos),
    "noise": lambda pos, rng: pos + rng.normal(0, 0.02, pos.shape),
    "one side": remove_hidden_points,
    "one half": lambda pos, rng: pos[pos @ draw_viewpoint(rng) > 0],
}


def score_clouds(predictor: Predictor, clouds: Sequence[Any], truth: Sequence[str]) -> Any:
    """In percent. `ece` is the expected calibration error of the best class's probability."""
    predictions = predictor.predict(clouds)
    labels = np.array([prediction.label for prediction in predictions])
    best = [next(iter(prediction.probabilities.items())) for prediction in predictions]
    probabilities = np.array([probability for _, probability in best])
    errors = probabilities - (np.array([name for name, _ in best]) == truth)
    bin_errors = np.bincount((probabilities.clip(max=1 - 1e-9) * _BIN_COUNT).astype(int), errors)
    return {
        "count": len(labels),
        "oa": 100 * (labels == truth).mean(),
        "oa_interval": compute_binomial_interval(int((labels == truth).sum()), len(labels)),
        "rejected": 100 * (labels == UNKNOWN_LABEL).mean(),
        "ece": 100 * abs(bin_errors).sum() / len(labels),
    }


def normalize_shape(pos: Array) -> Array:
    return (pos := pos - pos.mean(0)) / np.linalg.norm(pos, axis=1).max()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--checkpoint", default=SHIPPED_MODEL)
    parser.add_argument("--foreign", type=Path, nargs="*", default=[], help="unlike any class")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    retain_freed_memory()
    predictor, rng = Predictor(args.checkpoint), np.random.default_rng(0)
    results: dict[str, Any] = {}

    def record_scores(name: str, clouds: Sequence[Any], truth: Sequence[str]) -> None:
        results[name] = scores = score_clouds(predictor, clouds, truth)
        print(name, *(f"{key} {scores[key]:.1f}" for key in ("oa", "rejected", "ece")), flush=True)

    test = ModelNet40Ply2048(data_dir=args.data / "modelnet40", split="test")
    names = np.array(test.classes)[test.label.flatten()]
    record_scores("ModelNet40", list(test.data), names.tolist())
    paths = find_point_files(args.data / "meshes")
    meshes = [normalize_shape(read_points(path).pos) for path in paths] * _DRAW_COUNT
    mesh_names = [path.parent.name for path in paths] * _DRAW_COUNT
    is_selected = np.isin(names, mesh_names)
    samples = test.data[is_selected][..., [0, 2, 1]] * [1, -1, 1]  # z up
    for name, alter in ALTERATIONS.items():
        record_scores(f"meshes, {name}", [alter(pos, rng) for pos in meshes], mesh_names)
        clouds = [alter(pos, rng) for pos in samples]
        record_scores(f"samples, {name}", clouds, names[is_selected].tolist())
    groups: dict[str, Any] = {
        "Gaussian blob": list(rng.normal(size=(100, 4096, 3))),
        "filled cube": list(rng.random((100, 4096, 3))),
    }
    for name, sources in (groups | {p.name: find_point_files(p) for p in args.foreign}).items():
        record_scores(name, sources, [UNKNOWN_LABEL] * len(sources))
    args.out.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
