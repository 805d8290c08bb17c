"""The host's ShapeNetPart loader, with no GPU, no pickle, and equal-sized samples."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from openpoints.dataset.shapenetpart.shapenetpart import ShapeNetPartNormal as HostShapeNetPart

from .. import ops
from ..errors import UserError, build_choice_error
from ..formats import read_numeric_rows
from ..geometry.arrays import Array
from .base import DatasetInfo, PointDataset
from .labels import UNLABELLED
from .manifest import record_files

_SPLITS = ("train", "val", "trainval", "test")
_PARTS = {name: HostShapeNetPart.cls_parts[name] for name in HostShapeNetPart.classes}
_CLASSES = [f"{name}/{part}" for name, parts in _PARTS.items() for part in parts]


class ShapeNetPartNormal(HostShapeNetPart, PointDataset):
    """Samples are the host's, with the normals as `x`. `presample` downsamples test shapes by FPS."""

    num_classes = len(_CLASSES)
    info = DatasetInfo(
        classes=_CLASSES,
        task="parts",
        preprocessing={
            **{"up_axis": "y", "features": ["normals"], "features_as_x": True},
            **{"unit_diagonal": True, "parts": _PARTS, "labels": list(range(num_classes))},
        },
    )

    def __init__(
        self,
        data_root: str = "data/shapenetcore_partanno_segmentation_benchmark_v0_normal",
        num_points: int = 2048,
        split: str = "train",
        class_choice: Any = None,
        presample: bool = False,
        multihead: bool = False,
        transform: Any = None,
        data_dir: str | None = None,
        **options: Any,
    ) -> None:
        root = str(Path(str(data_dir or data_root)).expanduser())
        if split not in _SPLITS:
            raise build_choice_error("split", split, _SPLITS)
        options |= {"transform": transform, "multihead": multihead}
        try:
            super().__init__(root, num_points, split, class_choice, **options)
            # The host numbers categories by their line in a file, but their parts by a fixed list.
            self.strata = np.array([list(_PARTS).index(name.lower()) for name, _ in self.datapath])
            paths = (Path(path) for _, path in self.datapath)
            files = record_files(Path(root), paths, "train" if "train" in split else "test")
        except (OSError, ValueError, IndexError) as error:
            raise UserError(
                f"Cannot read ShapeNetPart: {error}.\nIt is expected as synsetoffset2category.txt, "
                f"train_test_split/ and a directory for each category in {root}. "
                "dataset.common.data_dir names that directory."
            ) from error
        self.presample, self.info = presample, replace(self.info, files=files)

    def _read_shape(self, index: int) -> Array:
        name, path = self.datapath[index]
        try:
            table = read_numeric_rows(Path(path), 0).astype(np.float32)
            if table.shape[1] != 7 or not np.isfinite(table).all():
                raise ValueError("expected rows of 7 finite numbers")
            if not np.isin(table[:, 6], _PARTS[name.lower()]).all():
                raise ValueError(f"some labels are not parts of the category {name.lower()}")
        except (OSError, ValueError) as error:
            raise UserError(f"{path} is damaged: {error}.") from error
        return table

    def __getitem__(self, index: int) -> dict[str, Any]:
        table, valid_count = self._read_shape(index), self.npoints
        if "train" in self.split:
            rows = np.random.choice(len(table), (self.npoints,))
        else:
            rows = np.arange(valid_count := min(len(table), self.npoints))
            if self.presample:
                pos = torch.from_numpy(table[None, :, :3])
                rows = ops.farthest_point_sample(pos, valid_count)[0].numpy()
        table = table[np.resize(rows, self.npoints)]
        y = table[:, 6].astype(np.int64) - self.multihead * self.part_start[self.strata[index]]
        y[valid_count:] = UNLABELLED  # padding
        sample = {"pos": table[:, :3], "x": table[:, 3:6], "cls": self.strata[[index]], "y": y}
        return self.transform(sample) if self.transform else sample
