"""A part-segmentation data set from a directory of the user's files."""

from pathlib import Path
from typing import Any

import numpy as np

from ..formats import Cloud, parse_columns
from ..geometry.arrays import Array
from ..preprocessing.objects import Preparation
from ..validation import validate_arguments
from .base import DatasetInfo, InMemoryDataset
from .folds import Folds, scan_directory
from .history import DataHistory
from .labels import (
    UNLABELLED,
    LabelValues,
    check_class_count,
    convert_to_class_indices,
    find_ignored_labels,
    get_labels,
    load_class_names,
)
from .layout import Layout, get_data_directory
from .reading import read_files_cached
from .split_files import SplitFiles


class PartFolder(InMemoryDataset):
    """One shape in each file, one category in each directory, a label for each point.

    docs/segmentation.md has the layouts. The arguments are `PointCloudFolder`'s, and:

    Args:
        label_field: the field that holds the labels, if its name is not a standard one.
        ignore_label: label values that count in neither the loss nor the scores.
    """

    run_keys = ("num_points", "split_seed", "history")
    layout = Layout("category")

    @validate_arguments
    def __init__(
        self,
        data_dir: str | Path | None = None,
        split: str = "train",
        num_points: int = 2048,
        up_axis: Any = "z",
        features: Any = (),
        columns: Any = None,
        drop_outliers: bool = True,
        label_field: str | None = None,
        ignore_label: LabelValues | None = None,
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

        categories = history.extend_groups([file.group for file in files])
        directories = {file.group: file.group_directory for file in reversed(files)}
        ignored = find_ignored_labels(
            ignore_label,
            label_field,
            [f.path for f in files],
            directories.values(),
            known_labels := history.preprocessing.get("labels", ()),
        )

        def sample_labelled_points(cloud: Cloud) -> Array:
            points, indices = preparation.sample_points(cloud)
            labels = get_labels(cloud, label_field, ignored, known_labels)[indices]
            labels[1:][indices[1:] == indices[0]] = UNLABELLED  # padding
            return np.column_stack([points, labels.astype(np.float32)])

        cache_key = (root.resolve(), preparation, label_field, ignored, known_labels)
        points = read_files_cached(
            [file.path for file in files], sample_labelled_points, cache_key, columns
        )
        cls = np.array([categories.index(file.group) for file in files])
        y, classes, label_values, parts = points[..., -1].astype(np.int64), [], list[int](), {}
        for index, category in enumerate(categories):
            is_member, offset = cls == index, len(label_values)
            names = history.get_label_names(category)
            if is_member.any():
                labels = np.unique(y[is_member])
                names = load_class_names(
                    directories[category], labels, ignored, names, history.is_same_directory
                )
            check_class_count(root, max(2, offset + len(names)))
            part_indices = convert_to_class_indices(y[is_member], list(names))
            y[is_member] = np.where(part_indices < 0, UNLABELLED, part_indices + offset)
            parts[category] = list(range(offset, offset + len(names)))
            label_values += names
            classes += [f"{category}/{part}" for part in names.values()]
        check_class_count(root, len(classes))

        preprocessing = preparation.model_dump(mode="json")
        self.info = DatasetInfo(
            classes=classes,
            task="parts",
            input_keys=("pos", *preparation.feature_keys),
            channel_count=3 + preparation.feature_channel_count,
            preprocessing=preprocessing | {"parts": parts, "labels": label_values},
            files=manifest,
            has_validation_split=any(file.split == "val" for file in files),
        )
        is_selected = np.array([file.split == split for file in files])
        self.files = [file.path for file in files if file.split == split]
        arrays = preparation.split_channels(points[..., :-1]) | {"y": y, "cls": cls}
        super().__init__({k: v[is_selected] for k, v in arrays.items()}, split, transform)
