"""Reads PCD: ascii, binary and binary_compressed."""

import re
import struct
from pathlib import Path
from typing import Any

import numpy as np

from ..geometry.arrays import Array
from .cloud import (
    Cloud,
    Fields,
    build_from_fields,
    check_not_truncated,
    check_point_count,
    convert_losslessly,
    split_columns,
    unpack_colors,
)
from .columns import MAX_COLUMNS
from .lines import check_exhausted, read_lines, read_records
from .names import make_unique_name

_MAX_HEADER_SIZE = 2**16
_MAX_LZF_RATIO = 88  # three bytes encode at most 264
_PADDING = " padding"  # no field's name has a space
_TYPES = {f"{kind}{size}" for kind in "fiu" for size in (1, 2, 4, 8)} - {"f1"}


def _parse_dtype(header: dict[str, list[str]]) -> np.dtype[Any]:
    names = header.get("FIELDS") or header.get("COLUMNS", [])
    kinds, sizes, counts = (
        header.get(key, [default] * len(names))
        for key, default in (("TYPE", "F"), ("SIZE", "4"), ("COUNT", "1"))
    )
    if not len(names) == len(kinds) == len(sizes) == len(counts):
        raise ValueError("its FIELDS, SIZE, TYPE and COUNT differ in length")
    if not all(map(str.isdecimal, counts)) or not 0 < sum(map(int, counts)) <= MAX_COLUMNS:
        raise ValueError(f"its COUNT must sum to between 1 and the limit of {MAX_COLUMNS:,}")
    types: dict[str, Any] = {}
    for name, kind, size, count in zip(names, kinds, sizes, map(int, counts), strict=True):
        if count and kind.lower() + size not in _TYPES:
            raise ValueError(f"its field {name} has the invalid TYPE {kind} with SIZE {size}")
        if count:
            unique_name = make_unique_name(_PADDING if name == "_" else name, types)
            types[unique_name] = (f"<{kind.lower()}{size}", (count,))
    return np.dtype([(name, *own) for name, own in types.items()])


def _read_compressed(path: Path, offset: int, count: int, dtype: np.dtype[Any]) -> dict[str, Array]:
    """The data is one LZF block, which holds each field's values for all points in turn."""
    import lzf  # noqa: PLC0415  # only this encoding needs it

    stored_size = path.stat().st_size - offset - 8
    check_not_truncated(stored_size + 8, 8, "bytes of block sizes")
    with path.open("rb") as file:
        file.seek(offset)
        compressed_size, size = struct.unpack("<II", file.read(8))
        check_not_truncated(stored_size, compressed_size, "compressed bytes")
        names = list(dtype.names or ())
        if size != count * dtype.itemsize:  # PCL leaves padding out
            names = [name for name in names if not name.startswith(_PADDING)]
        sizes = [count * dtype[name].itemsize for name in names]
        if size != sum(sizes) or size > _MAX_LZF_RATIO * compressed_size:
            raise ValueError(f"its compressed block does not hold the {count} declared points")
        content = lzf.decompress(file.read(compressed_size), size) or b""
    check_not_truncated(len(content), size, "uncompressed bytes")
    return {
        name: np.frombuffer(content, dtype[name], count, sum(sizes[:index]))
        for index, name in enumerate(names)
    }


def _get_color_bits(values: Array) -> Array:
    """The 32 bits of a packed colour, which text gives as an integer or as a float."""
    if values.dtype.kind != "f":
        return values.astype(np.uint32)
    integers = convert_losslessly(values, np.uint32) if values.itemsize == 8 else None
    return values.astype(np.float32).view(np.uint32) if integers is None else integers


def read_pcd(path: Path) -> Cloud:
    with path.open("rb") as file:
        content = file.read(_MAX_HEADER_SIZE)
    if not (end := re.search(rb"[\r\n][ \t]*+DATA[ \t]++(\w++)[ \t]*+(\r?\n|\r)", content, re.I)):
        raise ValueError("it has no PCD header")
    lines = map(str.split, content[: end.start()].decode("utf-8-sig", "replace").splitlines())
    header = {words[0].upper(): words[1:] for words in lines if words}
    factors = header.get("POINTS") or [*header.get("WIDTH", [""]), *header.get("HEIGHT", [])]
    if not all(map(str.isdecimal, factors[:2])) or not factors:
        raise ValueError("its header has no valid POINTS")
    count = int(factors[0]) * int([*factors, "1"][1])
    check_point_count(count)
    if not count:
        raise ValueError("it has no points")
    dtype, offset = _parse_dtype(header), end.end()

    match encoding := end[1].decode().lower():
        case "ascii":
            text_lines = read_lines(path, offset)
            arrays = read_records(text_lines, count, dtype, "points")
            check_exhausted(text_lines, count, "points")
        case "binary":
            check_not_truncated((path.stat().st_size - offset) // dtype.itemsize, count)
            records = np.fromfile(path, dtype, count, offset=offset)
            arrays = {name: records[name] for name in dtype.names or ()}
        case "binary_compressed":
            arrays = _read_compressed(path, offset, count, dtype)
        case _:
            raise ValueError(
                f"its DATA is '{encoding}', expected ascii, binary or binary_compressed"
            )
    fields: Fields = {}
    for name, values in arrays.items():
        if not name.startswith(_PADDING):
            fields |= split_columns(name, values)
    for name in ("rgb", "rgba"):
        if name in fields and dtype[name].itemsize == 4:
            bits = _get_color_bits(fields[name])
            fields |= {name: bits} | unpack_colors(bits)
    return build_from_fields(fields)
