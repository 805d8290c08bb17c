"""The contract between a data set and the trainer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from ..geometry.arrays import Array
from .manifest import FileRecord


@dataclass(frozen=True, kw_only=True)
class DatasetInfo:
    """What the trainer needs to know about a data set.

    Attributes:
        classes: the class names, by index.
        task: the name of its task; None if it does not say.
        input_keys: the sample entries that form the model's `x` by default.
        channel_count: their total width, where the data decides the model's `in_channels`.
        preprocessing: how a file is converted to a sample. Checkpoints store it.
        inferred_config: arguments derived from the files, which the run's cfg records.
        files: the manifest of the files that it reads.
        has_duplicate_objects: whether a random validation split would leak.
    """

    classes: Sequence[str]
    task: str | None = None
    input_keys: tuple[str, ...] = ("x",)
    channel_count: int | None = None
    preprocessing: Mapping[str, Any] = field(default_factory=dict)
    inferred_config: Mapping[str, Any] = field(default_factory=dict)
    files: Sequence[FileRecord] = ()
    has_validation_split: bool = False
    has_duplicate_objects: bool = False
    is_generated: bool = False


class PointDataset(Dataset[dict[str, Any]]):
    """The base of the plugin's data sets."""

    run_keys: tuple[str, ...] = (
        "num_points",
    )  # the top-level cfg keys, or `history`, that a run passes
    info: DatasetInfo
    strata: Array  # for each shape or scene, the group that subsets keep in proportion
    transform: Any

    def get_arrays(self) -> dict[str, Array] | None:
        """All samples before their transform, stacked, if they are in memory."""
        return None

    def restrict_to(self, indices: Array) -> None:
        """A data set that mixes samples must from now on take only these, the training ones."""

    def count_labels(self, indices: Array) -> Array:
        """The number of labels of each class in the samples `indices`."""
        arrays = self.get_arrays()
        y = arrays["y"][indices] if arrays else np.concatenate([self[i]["y"] for i in indices])
        return np.bincount(y[y >= 0], minlength=len(self.info.classes))


class InMemoryDataset(PointDataset):
    """Equal-sized clouds: `arrays` has `pos` (n,N,3) and `y`, and any (n,N,...) entry is per point."""

    def __init__(self, arrays: dict[str, Array], split: str, transform: Any) -> None:
        self.arrays, self.split, self.transform = arrays, split, transform
        self.strata = arrays.get("cls", arrays["y"])

    def __len__(self) -> int:
        return len(self.arrays["pos"])

    def __getitem__(self, index: int) -> dict[str, Any]:
        point_count = self.arrays["pos"].shape[1]
        order = (np.random.permutation if self.split == "train" else np.arange)(point_count)
        sample = {k: v[index][order] if v.ndim > 1 else v[index] for k, v in self.arrays.items()}
        return self.transform(sample) if self.transform else sample

    def get_arrays(self) -> dict[str, Array]:
        return self.arrays
