"""Prepared scenes as memory-mapped files, so that a training set need not fit in memory."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numpy as np
import torch

from ..files import write_atomically
from ..geometry.arrays import Array
from ..preprocessing.scene_steps import Scene

_MAX_OPEN_SCENE_COUNT = 256
_CENTRES_PER_POINT, _MIN_CENTRE_COUNT = 1 / 16, 1024
_COUNT_PARTS = ("data", "indices", "indptr")


def _draw_centres(scene: Scene) -> Array:
    """Points to centre tiles on: of a class in proportion to the square root of its point count."""
    weights = scene.counts @ (1 / np.sqrt(np.maximum(1, scene.counts.sum(0))))
    count = max(_MIN_CENTRE_COUNT, int(len(weights) * _CENTRES_PER_POINT))
    return np.random.default_rng(0).choice(len(weights), count, p=weights / weights.sum())


def save_scenes(path: Path, scenes: Sequence[Scene]) -> None:
    """Write those of `scenes` that have a labelled point."""
    content = []
    for scene in (scene for scene in scenes if scene.counts.nnz):
        arrays = {name: getattr(scene, name) for name in ("pos", "features", "y", "heights")}
        arrays |= {name: getattr(scene.counts, name) for name in _COUNT_PARTS}
        arrays |= {"shape": np.array(scene.counts.shape), "centres": _draw_centres(scene)}
        content.append({k: torch.from_numpy(v) for k, v in arrays.items() if v is not None})
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        torch.save(content, file)


@lru_cache(_MAX_OPEN_SCENE_COUNT)
def _map_scenes(path: Path) -> list[tuple[Scene, Array]]:
    from scipy.sparse import csr_array  # noqa: PLC0415  # slow to import

    scenes = []
    for tensors in torch.load(path, mmap=True, weights_only=True):
        arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
        counts = csr_array(tuple(map(arrays.pop, _COUNT_PARTS)), tuple(arrays.pop("shape")))
        centres = arrays.pop("centres")
        scenes.append((Scene(**arrays, counts=counts), centres))
    return scenes


def is_cached(path: Path) -> bool:
    """Whether `path` holds scenes. A damaged file does not."""
    with suppress(OSError, RuntimeError, ValueError, EOFError, UnpicklingError):
        return _map_scenes(path) is not None
    return False


class CachedScenes(Sequence[Scene]):
    """The scenes in files that `save_scenes` wrote."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        # For each scene, the index of its file and its index in that file.
        self.locations = [
            (n, i) for n, path in enumerate(paths) for i in range(len(_map_scenes(path)))
        ]

    def __len__(self) -> int:
        return len(self.locations)

    def __getitem__(self, index: Any) -> Any:
        file_index, index_in_file = self.locations[index]
        return _map_scenes(self._paths[file_index])[index_in_file][0]

    def get_centres(self, index: int) -> Array:
        file_index, index_in_file = self.locations[index]
        return _map_scenes(self._paths[file_index])[index_in_file][1]
