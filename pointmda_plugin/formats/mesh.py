"""Triangulates polygons, and samples a mesh's surface."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..geometry.arrays import Array
from ..geometry.neighbors import transfer_by_nearest_neighbor
from .cloud import (
    MAX_POINTS,
    Cloud,
    build_from_fields,
    check_point_count,
    drop_non_finite_points,
    is_integral,
)

SURFACE_POINT_COUNT = 16_384
MAX_FACES = 2 * MAX_POINTS
_MAX_POLYGON_LENGTH = 10_000  # ear clipping takes quadratic time
_CHUNK_FACE_COUNT = 2**15


class Polygons(NamedTuple):
    indices: Array  # the vertex indices of every polygon, concatenated
    lengths: Array  # (P,) vertex count of each polygon


def check_mesh_size(vertex_count: int, face_count: int) -> None:
    check_point_count(vertex_count)
    if face_count > MAX_FACES:
        raise ValueError(f"it has {face_count:,} faces or more, over the limit of {MAX_FACES:,}")


def concatenate_polygons(parts: list[Polygons]) -> Polygons:
    empty = Polygons(np.empty(0, np.int32), np.empty(0, np.int32))
    return Polygons(*map(np.concatenate, zip(empty, *parts, strict=True)))


def expand_ranges(starts: Array, lengths: Array, step: int = 1) -> Array:
    """Concatenate `start + step * arange(length)` over `starts` and `lengths`."""
    first_positions = lengths.cumsum() - lengths
    return np.repeat(starts - step * first_positions, lengths) + step * np.arange(lengths.sum())


def _compute_cross_products(pos: Array, faces: Array) -> Array:
    """(..., 3) normals of (..., 3) `faces`, each twice as long as its triangle's area."""
    origin = pos[faces[..., 0]]
    return np.cross(pos[faces[..., 1]] - origin, pos[faces[..., 2]] - origin)


def _triangulate_equal_polygons(pos: Array, polygons: Array) -> Array:
    """(P,K) vertex indices give (P,K-2,3): a fan, or ear clipping where a fan would fold over."""
    corners = np.arange(1, polygons.shape[1] - 1)
    fan = [[0, 1, 2], [2, 3, 0]] if len(corners) == 2 else np.c_[0 * corners, corners, corners + 1]
    faces = polygons[:, fan]
    step = _CHUNK_FACE_COUNT // len(corners) + 1
    for start in range(0, len(faces) if len(corners) > 1 else 0, step):
        products = _compute_cross_products(pos, faces[start : start + step])
        normals = products.sum(1)
        is_folded = (
            np.einsum("pkc,pc->pk", products, normals) < -1e-9 * (normals**2).sum(1)[:, None]
        ).any(1)
        for index, normal in zip(
            np.flatnonzero(is_folded) + start, normals[is_folded], strict=True
        ):
            from mapbox_earcut import triangulate_float64  # noqa: PLC0415

            polygon = polygons[index]
            outline = np.delete(pos[polygon] - pos[polygon[0]], abs(normal).argmax(), 1)
            ring_ends = np.array([len(polygon)], np.uint32)
            ears = polygon[triangulate_float64(np.ascontiguousarray(outline), ring_ends)].reshape(
                -1, 3
            )
            is_flipped = _compute_cross_products(pos, ears) @ normal < 0
            faces[index] = polygon[0]  # collinear vertices leave triangles without area
            faces[index, : len(ears)] = np.where(is_flipped[:, None], ears[:, ::-1], ears)
    return faces


def _triangulate(pos: Array, polygons: Polygons) -> tuple[Array, Array]:
    """(F,3) triangles, and the (F,) index of the polygon that each belongs to."""
    indices, lengths = polygons
    if not is_integral(indices) or not 0 <= indices.min() <= indices.max() < len(pos):
        raise ValueError(f"a face has a vertex index outside its {len(pos)} vertices")
    indices = indices.astype(np.int32, copy=False)
    if not np.isfinite(pos).all() and not np.isfinite(pos).all(1)[indices].all():
        raise ValueError("a face has a vertex that is not finite")
    if (lengths == 3).all():
        return indices.reshape(-1, 3), np.arange(len(lengths), dtype=np.int32)
    if lengths.max() > _MAX_POLYGON_LENGTH:
        raise ValueError(f"a face has more than the limit of {_MAX_POLYGON_LENGTH:,} vertices")
    starts, faces, owners = lengths.cumsum() - lengths, [], []
    for length in np.unique(lengths[lengths >= 3]):
        selected = np.flatnonzero(lengths == length)
        own = _triangulate_equal_polygons(pos, indices[starts[selected, None] + np.arange(length)])
        faces.append(own.transpose(1, 0, 2).reshape(-1, 3))
        owners.append(np.tile(selected, length - 2))
    return np.concatenate(faces), np.concatenate(owners)


def sample_surface(vertices: Cloud, polygons: Polygons, face_labels: Array | None = None) -> Cloud:
    """Sample points by area, the same each time; without polygons, return `vertices`.

    A point has its face's normal and its entry of the (P,) `face_labels`. Its other fields are
    those of its face's nearest vertex.
    """
    if not (polygons.lengths >= 3).any():
        return vertices
    pos = vertices.pos
    faces, owners = _triangulate(pos, polygons)
    chunks = np.array_split(faces, len(faces) // _CHUNK_FACE_COUNT + 1)
    areas = [np.linalg.norm(_compute_cross_products(pos, chunk), axis=1) for chunk in chunks]
    cumulative_areas = np.concatenate(areas).cumsum()
    if not 0 < cumulative_areas[-1] < np.inf:
        raise ValueError("it is degenerate: its faces have no area, or an infinite one")

    # The order of the draws fixes the sample, on which released checkpoints' predictions depend.
    rng = np.random.default_rng(0)
    face_indices = cumulative_areas.searchsorted(
        rng.random(SURFACE_POINT_COUNT) * cumulative_areas[-1]
    )
    weights = rng.random((SURFACE_POINT_COUNT, 2, 1))
    weights = np.where(weights.sum(1, keepdims=True) > 1, 1 - weights, weights)
    corners = pos[faces[face_indices]]
    points = (weights * (corners[:, 1:] - corners[:, :1])).sum(1) + corners[:, 0]

    normals = _compute_cross_products(pos, faces[face_indices])
    nearest_corners = np.linalg.norm(corners - points[:, None], axis=2).argmin(1)
    cloud = vertices.subset(faces[face_indices, nearest_corners])
    return replace(
        cloud,
        pos=points,
        normals=(normals / np.linalg.norm(normals, axis=1, keepdims=True)).astype(np.float32),
        labels=cloud.labels if face_labels is None else face_labels[owners[face_indices]],
        source=vertices.rows._replace(faces=faces),
    )


def select_densest_points(cloud: Cloud) -> Cloud:
    """A mesh's vertices if they outnumber its surface sample; otherwise `cloud`.

    Normals, colours and labels that the vertices lack come from the nearest sampled point.
    """
    rows = cloud.rows
    if rows.faces is None or len(rows.pos) <= len(cloud.pos):
        return cloud
    dense = drop_non_finite_points(build_from_fields(rows.fields()))
    nearest = cloud.subset(
        transfer_by_nearest_neighbor(np.arange(len(cloud.pos)), cloud.pos, dense.pos)
    )
    own = {name: getattr(dense, name) for name in ("pos", "normals", "colors", "labels")}
    own = {name: values for name, values in own.items() if values is not None}
    return replace(nearest, **own, dropped=dense.dropped, row_indices=dense.row_indices)
