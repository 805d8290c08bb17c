"""Readers and writers of point-cloud and mesh files. No reader executes code from a file."""

import errno
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import EmptyCloudError, FileReadError
from ..files import write_atomically
from ..geometry.arrays import Array
from .arrays import (
    build_from_array,
    is_scene_directory,
    read_hdf5,
    read_npy,
    read_npz,
    read_scene_directory,
)
from .cloud import Cloud, Fields, LabelledPoints, Rows, drop_non_finite_points
from .columns import COLUMNS_HINT, Columns, parse_columns
from .discovery import find_files, list_source_files
from .e57 import read_e57
from .glb import read_glb
from .kitti import read_kitti
from .mesh import select_densest_points
from .obj import read_obj
from .off import read_off
from .pcd import read_pcd
from .ply import read_ply, write_ply
from .stl import read_stl
from .text import TEXT_SUFFIXES, read_numeric_rows, read_text

__all__ = [
    "COLUMNS_HINT",
    "LAS_SUFFIXES",
    "OUTPUT_SUFFIXES",
    "READABLE_SUFFIXES",
    "Cloud",
    "Columns",
    "LabelledPoints",
    "Rows",
    "convert_to_cloud",
    "find_point_files",
    "is_scene_directory",
    "list_source_files",
    "parse_columns",
    "read_bounds",
    "read_numeric_rows",
    "read_points",
    "select_densest_points",
    "write_labels",
]

log = logging.getLogger(__name__)

MAX_FILE_SIZE = 8 * 2**30
LAS_SUFFIXES = (".las", ".laz")


def _read_las(path: Path) -> Cloud:
    from .las import read_las  # noqa: PLC0415  # laspy is slow to import

    return read_las(path)


_READERS: dict[str, Callable[[Path], Cloud]] = {
    ".ply": read_ply,
    ".off": read_off,
    ".obj": read_obj,
    ".stl": read_stl,
    ".glb": read_glb,
    ".pcd": read_pcd,
    **dict.fromkeys(LAS_SUFFIXES, _read_las),
    ".e57": read_e57,
}
# Formats whose columns may be unnamed.
_TABLE_READERS: dict[str, Callable[[Path, Sequence[str] | None], Cloud]] = {
    ".npy": read_npy,
    ".npz": read_npz,
    ".h5": read_hdf5,
    ".hdf5": read_hdf5,
    ".bin": read_kitti,
    **dict.fromkeys(TEXT_SUFFIXES, read_text),
}
READABLE_SUFFIXES = (*_READERS, *_TABLE_READERS)
OUTPUT_SUFFIXES = (".ply", *LAS_SUFFIXES)


def _check_not_geographic(pos: Array) -> None:
    """Refuse longitude and latitude: in degrees, a site is far taller than it is wide."""
    if abs(pos[0, :2]).max() > 360 or abs(pos[0, :2]).min() > 90:
        return
    *horizontal_extents, height = (np.ptp(column) for column in pos.T)
    width = max(horizontal_extents)
    is_too_narrow = height > 1000 * width or (height > 50 * width and width < 0.02)
    if is_too_narrow and min(horizontal_extents) > 0 and abs(pos[0, :2]).max() > 10 * width:
        raise ValueError(
            f"its coordinates look like degrees: x and y span {width:.2g} and z spans "
            f"{height:.3g}. Project them to metres first"
        )


def _read_cloud(path: Path, columns: Sequence[str] | None) -> Cloud:
    suffix = path.suffix.lower()
    if path.is_dir():
        if not is_scene_directory(path):
            raise ValueError("it is a directory without a coord.npy")
        return drop_non_finite_points(read_scene_directory(path, None))
    if not path.is_file():
        raise ValueError("there is no such file")
    if suffix not in READABLE_SUFFIXES:
        raise ValueError(f"its type is not one of {' '.join(READABLE_SUFFIXES)}")
    if not (size := path.stat().st_size):
        raise ValueError("it is empty")
    if size > MAX_FILE_SIZE:
        raise ValueError(f"it is larger than the limit of {MAX_FILE_SIZE >> 30} GiB")
    cloud = _READERS[suffix](path) if suffix in _READERS else _TABLE_READERS[suffix](path, columns)
    cloud = drop_non_finite_points(cloud)
    if not cloud.units and cloud.rows.faces is None and not columns:
        _check_not_geographic(cloud.pos)
    return cloud


def read_points(path: str | Path, columns: Columns = None) -> Cloud:
    """Read a file's points, in its own coordinates and order. A mesh is sampled by area.

    Args:
        path: a file with one of `READABLE_SUFFIXES`, or a Pointcept scene directory.
        columns: the name of every column of a text table, plain array or `.bin` sweep, as in
            `"x,y,z,intensity,label"`. `_` skips a column. Other formats name their own fields.

    Raises:
        UserError: if the file is missing, damaged, ambiguous or over a limit.
    """
    path, names = Path(path).expanduser(), parse_columns(columns)
    try:
        with np.errstate(all="ignore"):
            cloud = _read_cloud(path, names)
    except MemoryError:
        raise
    except Exception as error:  # each library has its own exceptions for a damaged file
        if isinstance(error, OSError) and error.errno == errno.ENOMEM:
            raise MemoryError(str(error)) from error
        cause = " ".join(str(error).split())[:400].rstrip(".")
        if type(error) not in (ValueError, EmptyCloudError) and not isinstance(error, OSError):
            cause = f"it is damaged or truncated ({type(error).__name__}: {cause})"
        error_type = EmptyCloudError if isinstance(error, EmptyCloudError) else FileReadError
        raise error_type(f"Cannot read {path}: {cause}.") from error
    if cloud.dropped:
        log.info("%s: dropped %d points that are withheld or not finite", path, cloud.dropped)
    return cloud


def read_bounds(path: Path) -> Array | None:
    """The (2,3) minimum and maximum that a LAS or LAZ header declares; None for any other file."""
    from .las_container import Reader  # noqa: PLC0415  # laspy is slow to import

    with suppress(Exception):  # `read_points` reports a damaged file
        if path.suffix.lower() in LAS_SUFFIXES and (reader := Reader(path)).point_count:
            return np.array([reader.container.header.mins, reader.container.header.maxs])
    return None


def convert_to_cloud(points: Any, columns: Columns = None) -> Cloud:
    """Convert an (N,3) or wider array, whose columns are read as a file's, or a `Cloud`.

    Raises:
        ValueError: if it is not such an array, or has no two distinct finite points.
    """
    if isinstance(points, Cloud):
        return drop_non_finite_points(points)
    cloud = drop_non_finite_points(build_from_array(np.asarray(points), parse_columns(columns)))
    if not columns:
        _check_not_geographic(cloud.pos)
    return cloud


def find_point_files(directory: Path) -> list[Path]:
    """What `read_points` accepts under `directory`, recursively, sorted.

    Each real directory is visited once. Hidden files, and a README, licence or notes file that
    holds prose, are skipped.
    """
    return find_files(directory, READABLE_SUFFIXES)


def write_labels(
    path: Path,
    labelled: LabelledPoints,
    source: Path | None = None,
    extra_fields: Fields | None = None,
) -> None:
    """Write the input's rows with their predicted labels, marked as predictions, atomically.

    Whatever the output cannot hold of the input is named in a warning.

    Args:
        path: the output, with one of `OUTPUT_SUFFIXES`.
        labelled: the rows and their (R,) labels.
        source: the input. From LAS to LAS, its header and records are copied.
        extra_fields: further (R,) results by name, such as a confidence.

    Raises:
        ValueError: if the format cannot hold the points.
    """
    with write_atomically(path) as temporary_path:
        if path.suffix.lower() in LAS_SUFFIXES:
            from .las import write_las  # noqa: PLC0415  # laspy is slow to import

            las_source = source if source and source.suffix.lower() in LAS_SUFFIXES else None
            omitted = write_las(temporary_path, labelled, las_source, extra_fields or {})
        else:
            omitted = write_ply(temporary_path, labelled, extra_fields or {})
    if omitted:
        log.warning("%s does not hold %s.", path, ", ".join(omitted))
