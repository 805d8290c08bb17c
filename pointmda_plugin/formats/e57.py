"""Reads every scan of an E57 file, with its pose applied. Needs the extra `e57`."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from .cloud import Cloud, Fields, build_from_fields, check_not_truncated, check_point_count
from .names import COLOR_FIELDS

_CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ")
_SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
_INVALID_STATES = ("cartesianInvalidState", "sphericalInvalidState")
_NAMES = {f"color{color.title()}": color for color in COLOR_FIELDS}
_NAMES |= {"returnCount": "number_of_returns", "returnIndex": "return_number"}
_NAMES |= {f"nor:normal{axis.upper()}": f"n{axis}" for axis in "xyz"}


def _read_scan(libe57: Any, file: Any, scan: Any) -> Fields:
    arrays = {name: np.empty(scan.point_count) for name in scan.point_fields}
    buffers = libe57.VectorSourceDestBuffer()
    for name, values in arrays.items():
        buffers.append(libe57.SourceDestBuffer(file, name, values, len(values), True, True))
    reader = scan.points.reader(buffers)
    try:
        check_not_truncated(reader.read(), scan.point_count)
    finally:
        reader.close()
    if arrays.keys() >= {*_CARTESIAN}:
        pos = np.stack([arrays.pop(name) for name in _CARTESIAN], 1)
    else:
        radius, azimuth, elevation = (arrays.pop(name) for name in _SPHERICAL)
        level = radius * np.cos(elevation)
        pos = np.c_[level * np.cos(azimuth), level * np.sin(azimuth), radius * np.sin(elevation)]
    for name in arrays.keys() & {*_INVALID_STATES}:
        pos[arrays.pop(name) != 0] = np.nan
    if "returnIndex" in arrays:
        arrays["returnIndex"] += 1
    pos = pos @ scan.rotation_matrix.T + scan.translation
    return dict(zip("xyz", pos.T, strict=True)) | {_NAMES.get(n, n): v for n, v in arrays.items()}


def read_e57(path: Path) -> Cloud:
    try:
        from pye57 import ScanHeader, libe57  # noqa: PLC0415  # optional
    except ImportError:
        raise ValueError("E57 needs the extra e57: pip install 'pointmda[e57]'") from None

    file = None
    try:
        file = libe57.ImageFile(os.fsencode(path), "r")
        headers = [
            scan for scan in ScanHeader.from_data3d(file.root()["data3D"]) if scan.point_count
        ]
        check_point_count(sum(scan.point_count for scan in headers))
        scans = [_read_scan(libe57, file, scan) for scan in headers]
    except libe57.E57Exception as error:  # its later lines are for the library's developers
        raise ValueError(f"it is damaged or truncated ({str(error).splitlines()[0]})") from error
    finally:
        if file is not None:
            file.close()
    if not scans:
        raise ValueError("it has no points")
    names = dict.fromkeys(name for scan in scans for name in scan)
    fields = {
        name: np.concatenate(
            [scan.get(name, np.broadcast_to(np.nan, len(scan["x"]))) for scan in scans]
        )
        for name in names
    }
    return build_from_fields(fields, ["the E57 scans' poses and images"])
