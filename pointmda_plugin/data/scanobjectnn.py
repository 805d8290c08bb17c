"""The host's ScanObjectNN loader, with no GPU and no pickle."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from openpoints.dataset.scanobjectnn.scanobjectnn import ScanObjectNNHardest as HostScanObjectNN

from ..errors import UserError
from ..geometry.arrays import Array
from .base import DatasetInfo, PointDataset
from .hdf5_shards import copy_sample, downsample_shapes, read_shard
from .manifest import record_files


class ScanObjectNNHardest(HostScanObjectNN, PointDataset):
    """ScanObjectNN's PB_T50_RS variant. Test clouds are downsampled by FPS in memory."""

    num_classes, run_keys = 15, ()
    info = DatasetInfo(
        classes=HostScanObjectNN.classes,
        task="classification",
        input_keys=("pos", "heights"),
        preprocessing={"up_axis": "y", "sampling": "even", "unit_sphere": False},  # metres
        has_duplicate_objects=True,
    )

    def __init__(
        self,
        data_dir: str,
        split: str,
        num_points: int = 2048,
        uniform_sample: bool = True,
        transform: Any = None,
        **_: Any,
    ) -> None:
        root = Path(str(data_dir)).expanduser()
        names = [f"{part}_objectdataset_augmentedrot_scale75.h5" for part in ("training", "test")]
        try:
            if not (path := root / names[split != "train"]).is_file():
                raise UserError(f"{path} is missing.")
            self.points, self.labels = read_shard(path, self.num_classes)
        except UserError as error:
            raise UserError(
                f"{error}\nScanObjectNN is expected as {' and '.join(names)} in {root}. They are in "
                "h5_files/main_split of the archive at https://hkust-vgd.github.io/scanobjectnn/ "
                "(its terms of use apply). dataset.common.data_dir names that directory."
            ) from error
        self.partition, self.num_points, self.transform = split, num_points, transform
        self.strata = self.labels
        self.info = replace(
            self.info, files=record_files(root, [path], "train" if split == "train" else "test")
        )
        if split != "train" and uniform_sample:
            self.points = downsample_shapes(self.points, 1024)

    def __getitem__(self, index: int) -> dict[str, Any]:
        sample = HostScanObjectNN.__getitem__(copy_sample(self, ("points", "labels"), index), 0)
        return sample | {"heights": sample["x"][:, 3:]}

    def get_arrays(self) -> dict[str, Array]:
        pos = self.points[:, : self.num_points]
        up = pos[..., [self.gravity_dim]]
        return {"pos": pos, "heights": up - up.min(1, keepdims=True), "y": self.labels}
