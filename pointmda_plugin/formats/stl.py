"""Reads binary and text STL. Each triangle has three vertices of its own."""

import re
from pathlib import Path

import numpy as np

from ..geometry.arrays import Array
from .cloud import Cloud, build_cloud, check_not_truncated, check_point_count
from .lines import parse_ragged_rows, read_blocks, select_leading_values
from .mesh import Polygons, sample_surface

_HEADER_SIZE = 84
_TRIANGLE = np.dtype([("normal", "<f4", 3), ("vertices", "<f4", (3, 3)), ("attributes", "<u2")])


def _read_text_vertices(path: Path) -> Array:
    tables, vertex_count, is_closed = [], 0, False
    for block in map(str.lower, read_blocks(path)):
        lines = re.findall(r"vertex[ \t]++([-+.\dni].*)", re.sub("solid.*", "", block))
        tables.append(select_leading_values(*parse_ragged_rows(lines), 3, "vertex"))
        check_point_count(vertex_count := vertex_count + len(lines))
        last_end, last_facet = block.rfind("endsolid"), block.rfind("endfacet")
        is_closed = is_closed if last_end == last_facet else last_end > last_facet
    if not is_closed or vertex_count % 3:
        raise ValueError("truncated file: expected whole triangles, then 'endsolid'")
    return np.concatenate(tables)


def read_stl(path: Path) -> Cloud:
    with path.open("rb") as file:
        head = file.read(1024)
    # A binary header may begin with "solid" too, but its count's high byte is a control character.
    if re.match(rb"(\xef\xbb\xbf)?\s*solid", head, re.I) and not re.search(rb"[\0-\x08]", head):
        pos = _read_text_vertices(path)
    else:
        check_not_truncated(len(head), _HEADER_SIZE, "header bytes")
        count = int.from_bytes(head[80:_HEADER_SIZE], "little")
        stored_count = (path.stat().st_size - _HEADER_SIZE) // _TRIANGLE.itemsize
        check_not_truncated(stored_count, count, "triangles")
        check_point_count(3 * count)
        pos = np.fromfile(path, _TRIANGLE, count, offset=_HEADER_SIZE)["vertices"].reshape(-1, 3)
    polygons = Polygons(np.arange(len(pos), dtype=np.int32), np.full(len(pos) // 3, 3))
    return sample_surface(build_cloud(pos), polygons)
