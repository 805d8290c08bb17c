"""Reads NPY, NPZ, HDF5 and Pointcept's scene directories. Pickled objects are never loaded."""

import io
import math
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from ..geometry.arrays import Array
from .cloud import (
    MAX_POINTS,
    Cloud,
    Fields,
    Rows,
    build_from_fields,
    check_not_truncated,
    check_point_count,
    split_columns,
)
from .columns import MAX_COLUMNS, build_from_table, is_channels_first
from .names import FIELD_GROUPS, match_field_names

_MAX_HEADER_SIZE = 2**14
_MAX_UNPACKED_BYTES = 80 * MAX_POINTS
# The arrays that stand for each of FIELD_GROUPS, in order of precedence.
_ARRAY_NAMES = (
    ("pos", "points", "xyz", "coord", "coords", "vertices", "data", "pc"),
    ("normals", "normal"),
    ("colors", "colours", "color", "rgb"),
    ("labels", "label", "segment", "segment20", "seg", "y"),
)


@dataclass(frozen=True)
class _StoredArray:
    """An array whose header has been read, and whose data has not."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    load: Callable[[], Array]


_Arrays = Mapping[str, _StoredArray]


def _inspect_npy(open_file: Callable[[], IO[bytes]], file_size: int) -> _StoredArray:
    with open_file() as stream, io.BytesIO(stream.read(_MAX_HEADER_SIZE)) as file:
        try:
            is_version_1 = np.lib.format.read_magic(file) == (1, 0)
            read = (
                np.lib.format.read_array_header_1_0
                if is_version_1
                else np.lib.format.read_array_header_2_0
            )
            shape, _, dtype = read(file)
        except ValueError as error:
            raise ValueError(f"it has no valid NPY header ({error})") from error
        stored_size = file_size - file.tell()

    def load() -> Array:
        if dtype.hasobject:
            raise ValueError("it holds pickled objects, which are never loaded")
        check_not_truncated(stored_size, math.prod(shape) * dtype.itemsize, "bytes")
        with open_file() as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    return _StoredArray(shape, dtype, load)


def _inspect_npy_file(path: Path) -> _StoredArray:
    return _inspect_npy(lambda: path.open("rb"), path.stat().st_size)


def is_scene_directory(path: Path) -> bool:
    """Whether `path` is a Pointcept scene: a directory with one NPY file for each field."""
    return (path / "coord.npy").is_file()


def list_scene_arrays(directory: Path) -> list[Path]:
    return sorted(path for path in directory.glob("*.npy") if not path.name.startswith("."))


@contextmanager
def _open_scene_directory(directory: Path) -> Iterator[_Arrays]:
    yield {path.stem: _inspect_npy_file(path) for path in list_scene_arrays(directory)}


@contextmanager
def _open_npy(path: Path) -> Iterator[_Arrays]:
    yield {"data": _inspect_npy_file(path)}


@contextmanager
def _open_npz(path: Path) -> Iterator[_Arrays]:
    with zipfile.ZipFile(path) as archive:
        yield {
            member.filename[:-4]: _inspect_npy(partial(archive.open, member), member.file_size)
            for member in archive.infolist()
            if member.filename.endswith(".npy")
        }


@contextmanager
def _open_hdf5(path: Path) -> Iterator[_Arrays]:
    import h5py  # noqa: PLC0415  # slow to import

    with h5py.File(path, "r", locking=False) as file:
        yield {
            name: _StoredArray(value.shape, value.dtype, partial(np.asarray, value))
            for name, value in file.items()
            if isinstance(value, h5py.Dataset) and value.shape is not None
        }


def _check_size(arrays: _Arrays, point_arrays: Sequence[str]) -> None:
    for name in point_arrays:
        check_point_count(max(arrays[name].shape, default=0))
    size = sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays.values())
    if size > _MAX_UNPACKED_BYTES:
        raise ValueError(f"it unpacks to {size:,} bytes, over the limit of {_MAX_UNPACKED_BYTES:,}")


def _orient_to_points(array: _StoredArray, count: int) -> Callable[[], Array] | None:
    """A loader of `array` as (count, C); None unless it has numbers for each point."""
    shape = array.shape[1:] if len(array.shape) > 1 and array.shape[0] == 1 else array.shape
    if array.dtype.kind not in "fiub" or not 0 < math.prod(shape) <= count * MAX_COLUMNS:
        return None
    if shape[:1] == (count,):
        return lambda: array.load().reshape(count, -1)
    is_transposed = len(shape) == 2 and shape[1] == count and is_channels_first(*shape)
    return (lambda: array.load().reshape(shape).T) if is_transposed else None


def _load_fields(arrays: _Arrays, count: int) -> Fields:
    fields: Fields = {}
    for name, array in arrays.items():
        if load := _orient_to_points(array, count):
            fields |= split_columns(name, load())
    return fields


def _describe_omitted_arrays(arrays: _Arrays, count: int) -> list[str]:
    return [f"the array {name}" for name, a in arrays.items() if not _orient_to_points(a, count)]


def _build_from_columns(arrays: _Arrays) -> Cloud:
    count = math.prod(arrays[match_field_names(arrays).get("x") or next(iter(arrays))].shape)
    return build_from_fields(_load_fields(arrays, count), _describe_omitted_arrays(arrays, count))


def build_from_array(array: Array, columns: Sequence[str] | None) -> Cloud:
    """Build a cloud from a structured array, or from a table as `build_from_table` takes it."""
    if not array.dtype.names:
        return build_from_table(array, columns)
    records = array.reshape(-1)
    views = {name: records[name] for name in array.dtype.names}
    return _build_from_columns(
        {name: _StoredArray(v.shape, v.dtype, partial(np.asarray, v)) for name, v in views.items()}
    )


def _read_arrays(
    open_arrays: Callable[[Path], AbstractContextManager[_Arrays]],
    path: Path,
    columns: Sequence[str] | None,
) -> Cloud:
    with open_arrays(path) as arrays:
        if (matches := match_field_names(arrays)).keys() >= {*"xyz"}:
            _check_size(arrays, [matches[axis] for axis in "xyz"])
            return _build_from_columns(arrays)
        by_lowercase = {name.lower(): name for name in arrays}
        main_name, *group_names = (
            next((by_lowercase[name] for name in names if name in by_lowercase), None)
            for names in _ARRAY_NAMES
        )
        if not (main_name := main_name or (next(iter(arrays)) if len(arrays) == 1 else None)):
            raise ValueError(
                f"none of its arrays ({', '.join(arrays)}) is named {' or '.join(_ARRAY_NAMES[0])}"
            )
        _check_size(arrays, [main_name])
        has_only_pos = len(arrays) > 1 and 3 in arrays[main_name].shape
        cloud = build_from_array(arrays[main_name].load(), None if has_only_pos else columns)
        if len(arrays) == 1:
            return cloud

        fields, count, used_names = cloud.rows.fields(), len(cloud.pos), {main_name}
        for name, group in zip(group_names, FIELD_GROUPS[1:], strict=True):
            load = _orient_to_points(arrays[name], count) if name else None
            # Colours may have an alpha channel; one-hot labels are left as plain fields.
            if load and (table := load()).shape[1] in ((3, 4) if len(group) == 3 else (1,)):
                fields |= zip(group, table.T, strict=False)
                used_names.add(str(name))
        unused = {name: array for name, array in arrays.items() if name not in used_names}
        cloud = build_from_fields(fields, _describe_omitted_arrays(unused, count))
    read_own_fields = cloud.rows.fields

    def read_fields() -> Fields:
        with open_arrays(path) as arrays:
            others = _load_fields({name: arrays[name] for name in unused}, count)
        own = read_own_fields()
        return own | {name: values for name, values in others.items() if name not in own}

    return replace(cloud, source=Rows(cloud.pos, read_fields, omitted=cloud.rows.omitted))


read_npy = partial(_read_arrays, _open_npy)
read_npz = partial(_read_arrays, _open_npz)
read_hdf5 = partial(_read_arrays, _open_hdf5)
read_scene_directory = partial(_read_arrays, _open_scene_directory)
