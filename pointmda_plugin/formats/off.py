"""Reads OFF, with the normals of NOFF and the colours of COFF."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .cloud import Cloud, build_cloud, convert_losslessly
from .lines import (
    check_exhausted,
    parse_ragged_rows,
    read_batches,
    read_lines,
    select_leading_values,
)
from .mesh import Polygons, check_mesh_size, concatenate_polygons, expand_ranges, sample_surface

# Some of ModelNet's files have no line break after the keyword.
_KEYWORD = re.compile(r"\s*(?:ST)?(?P<flags>[CN]{0,2})OFF(?P<rest>.*)")


def _parse_faces(lines: Sequence[str]) -> Polygons:
    """Each line holds a vertex count, that many indices, and optionally a colour."""
    values, value_counts = parse_ragged_rows(lines)
    starts = value_counts.cumsum() - value_counts
    lengths = convert_losslessly(values[starts], np.int32)
    if lengths is None or ((lengths < 0) | (lengths >= value_counts)).any():
        raise ValueError("a face is truncated: it has fewer vertex indices than it declares")
    indices = convert_losslessly(values[expand_ranges(starts + 1, lengths)], np.int32)
    if indices is None:
        raise ValueError("a face has a vertex index that is not an integer")
    return Polygons(indices, lengths)


def read_off(path: Path) -> Cloud:
    lines = read_lines(path)
    keyword = _KEYWORD.match(next(lines, ""))
    counts = keyword and re.match(r"\s*(\d+)\s+(\d+)", keyword["rest"].strip() or next(lines, ""))
    if not keyword or not counts:
        raise ValueError("it has no header of a three-dimensional text OFF file")
    vertex_count, face_count = int(counts[1]), int(counts[2])
    check_mesh_size(vertex_count, face_count)
    has_normals, has_colors = "N" in keyword["flags"], "C" in keyword["flags"]
    width = 3 * (1 + has_normals + has_colors)
    tables = (
        select_leading_values(*parse_ragged_rows(batch), width, "vertex")
        for batch in read_batches(lines, vertex_count, "vertices")
    )
    table = np.concatenate([np.empty((0, width)), *tables])
    polygons = concatenate_polygons([*map(_parse_faces, read_batches(lines, face_count, "faces"))])
    if not face_count:  # after faces, edges may follow
        check_exhausted(lines, vertex_count, "vertices")
    normals, colors = table[:, 3:6] if has_normals else None, table[:, -3:] if has_colors else None
    return sample_surface(build_cloud(table[:, :3], normals, colors), polygons)
