"""The host's ModelNet40 loader, with a verified download and a fixed shard order."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from filelock import FileLock
from openpoints.dataset.modelnet.modelnet40_ply_2048_loader import ModelNet40Ply2048 as HostModelNet

from .. import ops
from ..errors import UserError
from ..files import compute_digest, get_cache_directory
from ..geometry.arrays import Array
from ..validation import AS_TUPLE, validate_arguments
from .base import DatasetInfo, PointDataset
from .download import download_dataset, extract_archive
from .hdf5_shards import copy_sample, downsample_shapes, read_shard
from .manifest import FileRecord, record_files

_URLS = (
    "https://huggingface.co/datasets/Msun/modelnet40/resolve/main/modelnet40_ply_hdf5_2048.zip",
    HostModelNet.url,
)
_CHECKSUMS = (
    "sha256:f01b8189281fae5790e39deb9f3eca86e446b771bdc665c6ad05f28d039b20e7",
    f"md5:{HostModelNet.md5}",
)
_NAME = HostModelNet.dir_name


def _find_shard_directory(root: Path) -> Path | None:
    return next((path for path in (root / _NAME, root) if any(path.glob("ply_data_*.h5"))), None)


def _read_partition(root: Path, partition: str) -> tuple[Array, Array, list[FileRecord]]:
    directory = _find_shard_directory(root) or root / _NAME
    if not (paths := sorted(directory.glob(f"ply_data_{partition}*.h5"))):
        raise UserError(f"{directory} has no ply_data_{partition}*.h5.")
    # Shards are numbered from 0, and the official zip lists them.
    listing = directory / f"{partition}_files.txt"
    expected = [Path(line).name for line in listing.read_text().split()] if listing.exists() else []
    if all(path.stem.removeprefix(f"ply_data_{partition}").isdigit() for path in paths):
        expected += [f"ply_data_{partition}{i}.h5" for i in range(len(paths))]
    if missing := sorted(set(expected) - {path.name for path in paths}):
        raise UserError(f"{directory} lacks {', '.join(missing)}.")
    points, labels = zip(*(read_shard(p, len(HostModelNet.classes)) for p in paths), strict=True)
    if len({shard.shape[1] for shard in points}) > 1:
        raise UserError(f"The files in {directory} differ in their number of points.")
    return np.concatenate(points), np.concatenate(labels), record_files(directory, paths, partition)


def _ensure_extracted(root: Path, urls: Sequence[str], checksums: Sequence[str]) -> Path:
    """The directory with the extracted data: `root`, or one in the cache if `root` is read-only."""
    if _find_shard_directory(root):
        return root
    archive, target = root / f"{_NAME}.zip", root
    if root.exists() and not os.access(root, os.W_OK):
        source = (root.resolve(), archive.exists() and archive.stat().st_mtime_ns)
        target = get_cache_directory() / compute_digest(*source)[:16]
    target.mkdir(parents=True, exist_ok=True)
    # Concurrent runs wait for one download. The lock file stays out of the data directory.
    with FileLock(get_cache_directory() / f"{compute_digest(target.resolve())}.lock"):
        if not _find_shard_directory(target):
            if archive.exists():
                extract_archive(archive, target / _NAME)
            else:
                download_dataset(urls, checksums, target / _NAME)
    return target


class ModelNet40Ply2048(HostModelNet, PointDataset):
    """ModelNet40, downloaded from `url` if `data_dir` has neither its files nor its zip."""

    num_classes = 40

    @validate_arguments
    def __init__(
        self,
        num_points: int = 1024,
        data_dir: str | Path = "data/ModelNet40Ply2048",
        split: str = "train",
        transform: Any = None,
        url: Annotated[tuple[str, ...], AS_TUPLE] = _URLS,
        checksum: Annotated[tuple[str, ...], AS_TUPLE] = _CHECKSUMS,
        uniform_sample: bool = False,
    ) -> None:
        root, self.partition = (
            Path(data_dir).expanduser(),
            "train" if split.lower() == "train" else "test",
        )
        try:
            self.data, self.label, self._files = _read_partition(
                _ensure_extracted(root, url, checksum), self.partition
            )
        except (UserError, OSError) as error:
            raise UserError(
                f"{error}\nModelNet40 is expected as {root / _NAME}/ply_data_train*.h5 and "
                f"ply_data_test*.h5. To install it manually, download {_URLS[0]} and put the zip, "
                f"or the directory inside it, into {root} (remove a damaged copy first). "
                "dataset.common.data_dir names that directory."
            ) from error
        self.num_points, self.transform, self.strata = num_points, transform, self.label
        if uniform_sample:
            self.data = downsample_shapes(self.data, num_points)

    @cached_property
    def info(self) -> DatasetInfo:  # type: ignore[override]  # measured on first use
        pos = torch.from_numpy(self.data[:: max(1, len(self.data) // 32), : self.num_points])
        distances = ops.nearest(pos, pos, 2)[0][..., 1]
        # The standard release is evenly spaced; random points on a surface give a ratio of 0.52.
        is_even = (distances.std(1) / distances.mean(1)).nanmedian() < 0.4
        return DatasetInfo(
            classes=self.classes,
            task="classification",
            files=self._files,
            input_keys=("pos", "heights"),
            preprocessing={"up_axis": "y", "sampling": "even" if is_even else "random"},
        )

    def __getitem__(self, index: int) -> dict[str, Any]:
        return HostModelNet.__getitem__(copy_sample(self, ("data", "label"), index), 0)

    def get_arrays(self) -> dict[str, Array]:
        return {"pos": self.data[:, : self.num_points], "y": self.label}
