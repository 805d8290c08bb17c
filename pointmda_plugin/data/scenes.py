"""Scenes as data sets, whose samples are random tiles. Evaluation takes the scenes whole."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..geometry.arrays import Array
from ..preprocessing.scene_steps import Scene
from ..preprocessing.scenes import Tiling
from .base import PointDataset


class SceneDataset(PointDataset):
    """Sample i is a random tile of scene `scene_indices[i]`."""

    scenes: Sequence[Scene]
    scene_indices: Array
    tiling: Tiling

    def sample_centre(self, scene_index: int) -> int:
        return np.random.randint(len(self.scenes[scene_index].pos))

    def count_labels(self, indices: Array) -> Array:
        return np.sum([self.scenes[i].counts.sum(0) for i in set(self.scene_indices[indices])], 0)

    def __len__(self) -> int:
        return len(self.scene_indices)

    def __getitem__(self, index: int) -> dict[str, Any]:
        scene_index = self.scene_indices[index]
        centre_index = self.sample_centre(scene_index)
        return self.tiling.build_training_sample(
            self.scenes[scene_index], centre_index, self.transform
        )
