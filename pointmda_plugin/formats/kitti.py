"""Reads KITTI's raw float32 sweeps, with SemanticKITTI's label files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .cloud import Cloud, build_from_fields, check_point_count
from .columns import COLUMNS_HINT, build_from_table

_KITTI_COLUMNS = ("x", "y", "z", "intensity")
_NUSCENES_COLUMNS = (*_KITTI_COLUMNS, "ring")
_MAX_MAGNITUDE = 1e8  # other data, read as float32, soon exceeds it


def find_label_file(path: Path) -> Path | None:
    """`NAME.label` beside `NAME.bin`, or in the directory `labels` beside the sweep's own."""
    beside = path.with_suffix(".label")
    candidates = beside, path.absolute().parent.parent / "labels" / beside.name
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def read_kitti(path: Path, columns: Sequence[str] | None) -> Cloud:
    is_nuscenes = path.name.lower().endswith(".pcd.bin")
    names = columns or (_NUSCENES_COLUMNS if is_nuscenes else _KITTI_COLUMNS)
    count, remainder = divmod(path.stat().st_size, 4 * len(names))
    check_point_count(count)
    table = np.empty((0, 4)) if remainder else np.fromfile(path, "<f4").reshape(count, len(names))
    # The file has no header, but a wrong column count puts negative coordinates in the intensity.
    is_implausible = (abs(table) > _MAX_MAGNITUDE) & np.isfinite(table)
    if remainder or is_implausible.any() or (not columns and (table[:, 3] < 0).any()):
        raise ValueError(
            f"it is truncated, or not a sweep of float32 {', '.join(names)}. {COLUMNS_HINT}"
        )
    cloud = build_from_table(table, names)
    if not (label_path := find_label_file(path)):
        return cloud
    if (size := label_path.stat().st_size) != 4 * count:
        raise ValueError(f"{label_path} has {size} bytes, expected 4 for each of {count} points")
    labels, instances = np.fromfile(label_path, "<u2").reshape(count, 2).T
    return build_from_fields(cloud.rows.fields() | {"label": labels, "instance": instances})
