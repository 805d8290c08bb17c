"""Frames with boxes as data sets. A subclass lists the frames of a layout and reads their labels."""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat

from ..errors import EmptyCloudError, UserError
from ..files import compute_digest
from ..formats import Cloud, Columns, parse_columns, read_points
from ..formats.cloud import MAX_POINTS, build_from_fields
from ..geometry.arrays import Array
from ..preprocessing.frames import Frame, FrameSampling
from ..preprocessing.survey_features import FEATURE_DROPOUT, get_channel_slices, read_features
from ..validation import AS_TUPLE, validate_arguments
from .base import DatasetInfo, PointDataset
from .box_augmentation import extract_objects, flip_frame, paste_objects, rotate_frame, scale_frame
from .history import DataHistory
from .labels import UNLABELLED
from .layout import get_data_directory
from .manifest import FileRecord, hash_file
from .reading import process_files

Labels = tuple[Array, list[str]]  # (G,7) boxes, and their class names
_MEASURED_FRAME_COUNT, _MAX_PASTED_FRAME_COUNT = 64, 1000
_POINT_COUNT_STEP, _MAX_POINT_COUNT = 256, 16_384
_FEATURES = ("colors", "intensity")
_NO_POINTS = Cloud(np.empty((0, 3)))


def convert_frame_array(array: Array) -> Cloud:
    """OpenPCDet's columns: x, y, z and, if there is a fourth, the intensity."""
    fields = dict(zip(("x", "y", "z", "intensity"), array.T, strict=False))
    cloud = build_from_fields(fields) if len(array) else _NO_POINTS
    return cloud.drop_points(np.asarray(~np.isfinite(cloud.pos).all(1)))


def is_frame_array(array: Any) -> bool:
    return array.ndim == 2 and array.shape[1] in (3, 4, 5) and array.dtype.kind in "fiu"


def read_frame_points(path: Path, columns: Columns = None) -> Cloud:
    """A frame may have no points."""
    try:
        if path.suffix.lower() == ".npy" and not columns:
            with suppress(ValueError, OSError, EOFError):  # `read_points` reports the cause
                if (
                    is_frame_array(array := np.load(path, mmap_mode="r"))
                    and len(array) <= MAX_POINTS
                ):
                    return convert_frame_array(np.array(array))
        return read_points(path, columns)
    except EmptyCloudError:
        return _NO_POINTS


def _unify_spellings(labels: dict[Path, Labels], known: Sequence[str]) -> dict[Path, Labels]:
    """Names that differ only in letter case get the `known` spelling, or else the most frequent."""
    counts = Counter(name for _, names in labels.values() for name in names)
    spellings = {name.lower(): name for name in (*sorted(counts, key=counts.__getitem__), *known)}
    return {
        p: (boxes, [spellings[n.lower()] for n in names]) for p, (boxes, names) in labels.items()
    }


class FrameDataset(PointDataset):
    """Classes, mean sizes, extent and point count come from the training frames.

    Args:
        data_dir: the data directory.
        num_points: a run passes its own; by default most training frames fit.
        classes: the names to detect; by default all in the labels.
        features: of `colors` and `intensity`; by default those that the frames have.
        columns: as for `PointCloudFolder`.
        flip_axes: each is negated in half of the training samples.
        max_rotation: in radians about z.
        scale_range: of a factor for all axes.
        paste_count: objects of other training frames that are tried in each sample.
        history: the `DataHistory` of the weights that a run starts from.
    """

    run_keys = ("num_points", "history")

    @abstractmethod
    def list_frames(self, root: Path) -> dict[str, list[Path]]:
        """The point files of `train`, `test` and any `val`."""

    @abstractmethod
    def get_label_path(self, path: Path) -> Path: ...

    @abstractmethod
    def read_labels(self, label_path: Path) -> Labels: ...

    @validate_arguments
    def __init__(
        self,
        data_dir: str | Path | None = None,
        split: str = "train",
        num_points: int | None = None,
        classes: Annotated[tuple[str, ...], AS_TUPLE] = (),
        features: Annotated[tuple[Literal["colors", "intensity"], ...], AS_TUPLE] | None = None,
        columns: Any = None,
        flip_axes: Annotated[tuple[Literal["x", "y"], ...], AS_TUPLE] = ("y",),
        max_rotation: float = math.pi / 6,
        scale_range: tuple[PositiveFloat, PositiveFloat] = (0.92, 1.08),
        paste_count: NonNegativeInt = 6,
        transform: Any = None,
        history: Any = None,
    ) -> None:
        if transform:
            raise UserError("datatransforms would move the points without their boxes. Remove it.")
        root, history = get_data_directory(data_dir), history or DataHistory()
        self.split, self.transform, self.columns = split, None, parse_columns(columns)
        self.flip_axes, self.max_rotation = flip_axes, max_rotation
        self.scale_range, self.paste_count = scale_range, paste_count
        paths = self.list_frames(root)
        all_paths = [path for members in paths.values() for path in members]
        labels = dict(zip(all_paths, process_files(all_paths, self._read_any_labels), strict=True))
        labels = _unify_spellings(labels, classes or history.classes)
        found = {name for _, names in labels.values() for name in names}
        names = list(classes) or history.extend_groups(sorted(found))
        stored = history.preprocessing if names == list(history.classes) else {}
        settings = dict(stored) or self._measure_frames(paths["train"], labels, names)
        settings |= {
            k: v
            for k, v in {"num_points": num_points, "features": features}.items()
            if v is not None
        }
        self.sampling, self.files = FrameSampling(**settings), paths.get(split, [])
        process_files(self.files, lambda path: len(read_frame_points(path, self.columns).pos))
        self._labels = []
        for boxes, box_names in map(labels.__getitem__, self.files):
            y = np.array(
                [names.index(name) if name in names else -1 for name in box_names], np.int64
            )
            self._labels.append((boxes[y >= 0], y[y >= 0]))
        self._max_box_count = max((len(y) for _, y in self._labels), default=0) + paste_count + 1
        self._pasted_indices: Sequence[int] = range(len(self.files))
        self.strata = np.zeros(len(self.files), int)
        self.info = DatasetInfo(
            classes=names,
            task="boxes",
            channel_count=1 + self.sampling.feature_channel_count,
            preprocessing=self.sampling.model_dump(mode="json"),
            files=[self._record_frame(root, path, split) for path in self.files],
            has_validation_split="val" in paths,
        )

    def _read_any_labels(self, path: Path) -> Labels:
        label_path = self.get_label_path(path)
        return self.read_labels(label_path) if label_path.exists() else (np.empty((0, 7)), [])

    def _record_frame(self, root: Path, path: Path, split: str) -> FileRecord:
        hashes = [hash_file(p) for p in (path, self.get_label_path(path)) if p.exists()]
        is_empty = path.stat().st_size < 256  # all frames without points have the same content
        return FileRecord(
            path.relative_to(root).as_posix(), compute_digest(hashes, is_empty and path.name), split
        )

    def _measure_frames(
        self, paths: list[Path], labels: dict[Path, Labels], names: list[str]
    ) -> dict[str, Any]:
        sizes = np.concatenate([np.empty((0, 3)), *(labels[path][0][:, 3:6] for path in paths)])
        box_names = np.array([name for path in paths for name in labels[path][1]], str)
        sample = paths[:: 1 + len(paths) // _MEASURED_FRAME_COUNT]
        clouds = [
            c
            for c in process_files(sample, lambda p: read_frame_points(p, self.columns))
            if len(c.pos)
        ]
        if not (is_used := np.isin(box_names, names)).any() or not clouds:
            raise UserError(
                f"The training frames have no points, or no box of {names or 'any class'}."
            )
        masks = [box_names == name if name in box_names else is_used for name in names]
        counts = [len(cloud.pos) for cloud in clouds]
        step_count = math.ceil(np.percentile(counts, 75) / _POINT_COUNT_STEP)
        return {
            "num_points": min(step_count * _POINT_COUNT_STEP, _MAX_POINT_COUNT),
            "up_axis": "z",
            "features": sorted(
                {name for cloud in clouds for name in read_features(cloud, _FEATURES)}
            ),
            "mean_sizes": [sizes[mask].mean(0).tolist() for mask in masks],
            "unit": np.linalg.norm(sizes[is_used], axis=1).mean(),
            "extent": np.max([np.ptp(cloud.pos, axis=0) for cloud in clouds], 0).tolist(),
            "max_point_count": max(counts),
        }

    def restrict_to(self, indices: Array) -> None:
        self._pasted_indices = indices.tolist()
        vars(self).pop("_objects", None)

    def _load_frame(self, index: int) -> Frame:
        frame = self.sampling.create_frame(read_frame_points(self.files[index], self.columns))
        return frame._replace(boxes=self._labels[index][0], y=self._labels[index][1])

    @cached_property
    def _objects(self) -> list[Frame]:
        indices = self._pasted_indices[:: 1 + len(self._pasted_indices) // _MAX_PASTED_FRAME_COUNT]
        return [item for index in indices for item in extract_objects(self._load_frame(index))]

    def _augment(self, frame: Frame) -> Frame:
        if self.paste_count and self._objects:
            indices = np.random.randint(len(self._objects), size=self.paste_count)
            frame = paste_objects(frame, [self._objects[index] for index in indices])
        for channels in get_channel_slices(self.sampling.features).values():
            frame.features[:, channels] *= np.random.random() > FEATURE_DROPOUT
        for axis in self.flip_axes:
            frame = flip_frame(frame, axis) if np.random.random() < 0.5 else frame
        frame = rotate_frame(frame, np.random.uniform(-self.max_rotation, self.max_rotation))
        return scale_frame(frame, np.random.uniform(*self.scale_range))

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> dict[str, Any]:
        """`boxes` and `y` are padded, with the label -1."""
        frame = self._load_frame(index)
        frame = self._augment(frame) if self.split == "train" else frame
        sample = self.sampling.build_sample(frame, self.sampling.num_points)[0]
        padding = (0, self._max_box_count - len(frame.y))
        boxes = np.pad(sample["boxes"], (padding, (0, 0)), constant_values=1)
        return sample | {"boxes": boxes, "y": np.pad(frame.y, padding, constant_values=UNLABELLED)}
