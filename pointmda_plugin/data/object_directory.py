"""A classification data set from a directory of the user's files."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from ..formats import parse_columns
from ..preprocessing.objects import Preparation
from ..validation import validate_arguments
from .base import DatasetInfo, InMemoryDataset
from .folds import Folds, scan_directory
from .history import DataHistory
from .layout import Layout, get_data_directory
from .reading import read_files_cached
from .split_files import SplitFiles

_OVERSAMPLING = (
    1.25  # more points are kept than the model takes, so that epochs draw different ones
)


class PointCloudFolder(InMemoryDataset):
    """One object in each file, one class in each directory. docs/classification.md has the layouts.

    Args:
        data_dir: the data directory.
        num_points: the model's point count; a run passes its own `num_points`.
        up_axis: an axis such as `z` or `-y`, in the files.
        features: any of `size`, `normals`, `colors` and `intensity`, as inputs after the position.
        columns: the name of each column of text tables, plain arrays and `.bin` sweeps.
        drop_outliers: remove stray points before an object is centred and scaled.
        folds, fold: where the directory has no split, the test set is fold `fold` of `folds`.
        split_seed: seeds that split; a run passes its own `split_seed`.
        split_files: text files that list each fold's or each split's files.
        history: the `DataHistory` of the weights that a run starts from.
    """

    run_keys = ("num_points", "split_seed", "history")
    layout = Layout("class", has_point_labels=False)

    @validate_arguments
    def __init__(
        self,
        data_dir: str | Path | None = None,
        split: str = "train",
        num_points: int = 512,
        up_axis: Any = "z",
        features: Any = (),
        columns: Any = None,
        drop_outliers: bool = True,
        folds: int = 5,
        fold: int = 0,
        split_seed: int = 0,
        split_files: SplitFiles = None,
        transform: Any = None,
        history: Any = None,
    ) -> None:
        root = get_data_directory(data_dir)
        preparation = Preparation(
            num_points=num_points, up_axis=up_axis, features=features, drop_outliers=drop_outliers
        )
        history, columns = history or DataHistory(), parse_columns(columns)
        files, manifest = scan_directory(
            root, self.layout, Folds(folds, fold, split_seed, split_files), history
        )
        points = read_files_cached(
            [file.path for file in files],
            lambda cloud: preparation.sample_points(cloud, math.ceil(num_points * _OVERSAMPLING))[
                0
            ],
            (root.resolve(), preparation),
            columns,
        )
        classes = history.extend_groups([file.group for file in files])
        indices = {name: index for index, name in enumerate(classes)}
        y = np.array([indices[file.group] for file in files])
        self.info = DatasetInfo(
            classes=classes,
            task="classification",
            input_keys=("pos", *preparation.feature_keys),
            channel_count=3 + preparation.feature_channel_count,
            preprocessing=preparation.model_dump(mode="json"),
            files=manifest,
            has_validation_split=any(file.split == "val" for file in files),
        )
        is_selected = np.array([file.split == split for file in files])
        self.files = [file.path for file in files if file.split == split]
        arrays = preparation.split_channels(points[is_selected]) | {"y": y[is_selected]}
        super().__init__(arrays, split, transform)
