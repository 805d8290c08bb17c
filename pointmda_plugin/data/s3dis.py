"""The host's S3DIS loader, with no pickle, and with rooms that can be evaluated whole."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from openpoints.dataset.s3dis.s3dis import S3DIS as HostS3DIS

from ..errors import UserError
from ..formats import Cloud, read_points
from ..preprocessing.scene_steps import Scene
from ..preprocessing.scenes import MODEL_VOXEL_SIZE, Tiling
from .base import DatasetInfo
from .labels import convert_to_class_indices
from .manifest import record_files
from .reading import process_files
from .scenes import SceneDataset

_DEFAULT_TILE_SIZE = 24_000
# In the order of the files' labels. The host lists labels 7 to 10 in another order.
S3DIS_CLASSES = (
    *("ceiling", "floor", "wall", "beam", "column", "window", "door"),
    *("table", "chair", "sofa", "bookcase", "board", "clutter"),
)


class S3DIS(SceneDataset, HostS3DIS):
    """Samples are the host's, with the colours as `x`.

    `presample` keeps the rooms in memory, downsampled once; without it the host reads and downsamples
    a room for every crop. A crop or tile has `voxel_max` points, or else the run's `num_points`.
    """

    classes = list(S3DIS_CLASSES)

    def __init__(
        self,
        data_root: str = "data/S3DIS/s3disfull",
        test_area: int = 5,
        voxel_size: float = MODEL_VOXEL_SIZE,
        voxel_max: int | None = None,
        split: str = "train",
        transform: Any = None,
        loop: int = 1,
        presample: bool = False,
        variable: bool = False,
        shuffle: bool = True,
        data_dir: str | None = None,
        num_points: int | None = None,
    ) -> None:
        root, size = Path(str(data_dir or data_root)).expanduser(), voxel_max or num_points
        options = {"loop": loop, "variable": variable, "shuffle": shuffle, "transform": transform}
        try:
            HostS3DIS.__init__(self, str(root), test_area, voxel_size, size, split, **options)
        except (OSError, AssertionError) as error:
            areas = f"{'outside' if split == 'train' else 'of'} Area {test_area}"
            raise UserError(
                f"{root / 'raw'} has no rooms {areas}. S3DIS is expected as raw/Area_<n>_<room>.npy, "
                "with columns x, y, z, red, green, blue and label. "
                "dataset.common.data_dir names the parent directory of raw."
            ) from error
        self._is_in_memory = presample and size is not None
        self.scene_indices, self.strata = np.tile(self.data_idx, loop), 0 * self.data_idx
        self.tiling = Tiling(
            num_points=size or _DEFAULT_TILE_SIZE,
            up_axis="z",
            features=("colors",),
            features_as_x=True,
            voxel_size=voxel_size,
            rescale=False,
        )
        self._paths = [root / "raw" / f"{name}.npy" for name in self.data_list]
        labels = list(range(self.num_classes))
        self.info = DatasetInfo(
            classes=self.classes,
            task="scenes",
            files=record_files(root, self._paths, "train" if split == "train" else "test"),
            preprocessing=self.tiling.model_dump(mode="json") | {"labels": labels},
        )

    def _prepare_room(self, cloud: Cloud) -> Scene:
        columns = list(cloud.rows.fields().values())
        if len(columns) != 7 or cloud.dropped or not columns[6].min() >= 0:
            raise UserError("expected x, y, z, red, green, blue and a label for every point")
        y = convert_to_class_indices(columns[6].astype(np.int64), range(self.num_classes))
        cloud = Cloud(cloud.pos, colors=np.stack(columns[3:6], 1, dtype=np.float32) / 255)
        return self.tiling.prepare_scene(cloud, y, self.num_classes)[0]

    @cached_property
    def scenes(self) -> list[Scene]:  # type: ignore[override]  # read on first use
        return process_files(self._paths, lambda path: self._prepare_room(read_points(path)))

    def __getitem__(self, index: int) -> dict[str, Any]:
        return (SceneDataset if self._is_in_memory else HostS3DIS).__getitem__(self, index)
