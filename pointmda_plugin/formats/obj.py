"""Reads Wavefront OBJ: vertices in the file's order, their colours and normals, and faces."""

import re
from pathlib import Path

import numpy as np

from ..geometry.arrays import Array
from .cloud import Cloud, build_cloud
from .lines import (
    check_line_length,
    parse_ragged_rows,
    read_blocks,
    remove_comments,
    select_leading_values,
)
from .mesh import Polygons, check_mesh_size, concatenate_polygons, sample_surface


def _find_statements(block: str, keyword: str) -> list[str]:
    return re.findall(rf"\n{keyword}[ \t]++(\S.*)", block)


def _parse_faces(block: str, preceding_vertex_count: int) -> Polygons:
    lines = _find_statements(block, "f")
    if "/" in block and lines:  # texture and normal indices
        lines = re.sub(r"(?<=\S)/\S*+", "", "\n".join(lines)).split("\n")
    indices, lengths = parse_ragged_rows(lines, np.int32)
    if (indices < 0).any():  # counted back from the last vertex before the face's own line
        is_vertex = np.array(re.findall(r"\n([vf])[ \t]++\S", block)) == "v"
        vertex_counts = preceding_vertex_count + is_vertex.cumsum()[~is_vertex]
        indices = np.where(indices < 0, indices + 1 + vertex_counts.repeat(lengths), indices)
    return Polygons(indices - 1, lengths.astype(np.int32))


def read_obj(path: Path) -> Cloud:
    pos: list[Array] = [np.empty((0, 3))]
    colors: list[Array] = []
    normals: list[Array] = []
    polygons, vertex_count, face_count, continued_line = [], 0, 0, ""
    for block in read_blocks(path):
        block = "\n" + continued_line + remove_comments(block).replace("\\\n", " ")
        block, _, continued_line = re.sub(r"\n[ \t]++", "\n", block).rpartition("\n")
        check_line_length(continued_line)
        polygons.append(_parse_faces(block, vertex_count))
        values, lengths = parse_ragged_rows(_find_statements(block, "v"))
        pos.append(select_leading_values(values, lengths, 3, "vertex"))
        if len(lengths) and lengths.min() >= 6:
            colors.append(select_leading_values(values, lengths, 6, "vertex")[:, 3:])
        vertex_count += len(lengths)
        face_count += len(polygons[-1].lengths)
        check_mesh_size(vertex_count, face_count)
        if not face_count:  # a mesh's normals are indexed apart from its vertices
            rows = parse_ragged_rows(_find_statements(block, "vn"))
            normals.append(select_leading_values(*rows, 3, "normal"))
    per_vertex = (
        np.concatenate(parts) if parts and sum(map(len, parts)) == vertex_count else None
        for parts in ([] if face_count else normals, colors)
    )
    vertices, faces = build_cloud(np.concatenate(pos), *per_vertex), concatenate_polygons(polygons)
    del pos, polygons
    return sample_surface(vertices, faces)
