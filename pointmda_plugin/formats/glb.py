"""Reads binary glTF through trimesh, with its node transforms applied."""

import io
import json
from pathlib import Path
from typing import Any

import numpy as np

from ..geometry.arrays import Array
from .cloud import Cloud, build_cloud, check_not_truncated, normalize_colors
from .mesh import Polygons, check_mesh_size, sample_surface

_UNSUPPORTED_EXTENSIONS = ("draco", "meshopt", "instancing")


def _check_document(path: Path) -> None:
    """Check the JSON chunk before any buffer is decoded."""
    with path.open("rb") as file:
        header = file.read(20)
        if header[:4] != b"glTF" or len(header) < 20:
            raise ValueError("it has no GLB header")
        file_size, json_size = np.frombuffer(header, "<u4")[2:4].tolist()
        check_not_truncated(path.stat().st_size, max(file_size, json_size), "bytes")
        document = json.loads(file.read(json_size))
    for name in document.get("extensionsRequired", ()):
        if any(word in name for word in _UNSUPPORTED_EXTENSIONS):
            raise ValueError(f"it requires the extension {name}. Export it without")
    accessors = document.get("accessors", ())
    if any("bufferView" not in accessor and "sparse" not in accessor for accessor in accessors):
        raise ValueError("an accessor has no data")
    primitives = [
        primitive
        for node in document.get("nodes", ())
        if "mesh" in node
        for primitive in document["meshes"][node["mesh"]]["primitives"]
    ]
    counts = [accessor["count"] for accessor in accessors]
    check_mesh_size(0, max(counts, default=0) // 3)
    check_mesh_size(
        sum(counts[primitive["attributes"]["POSITION"]] for primitive in primitives),
        sum(
            counts[primitive["indices"]] // 3 for primitive in primitives if "indices" in primitive
        ),
    )


def _get_colors(visual: Any) -> Array | None:
    has_colors = visual.kind == "vertex"
    colors: Any = (
        visual.vertex_colors
        if has_colors
        else getattr(visual, "vertex_attributes", {}).get("color")
    )
    return normalize_colors(np.asarray(colors)[:, :3]) if np.ndim(colors) == 2 else None


def read_glb(path: Path) -> Cloud:
    import trimesh  # noqa: PLC0415  # slow to import

    _check_document(path)
    # From memory and without materials, so that no file that the document names is opened.
    content = io.BytesIO(path.read_bytes())
    scene = trimesh.load_scene(content, file_type="glb", process=False, skip_materials=True)
    pos, colors, faces = [np.empty((0, 3))], [], [np.empty((0, 3), np.int32)]
    instances = [scene.graph[node] for node in scene.graph.nodes_geometry]
    shapes = [(matrix, scene.geometry[name]) for matrix, name in instances]
    vertex_count = 0
    for matrix, shape in shapes:
        if isinstance(shape, trimesh.Trimesh):
            is_mirrored = np.linalg.det(matrix[:3, :3]) < 0
            faces.append(
                np.asarray(shape.faces, np.int32)[:, :: -1 if is_mirrored else 1] + vertex_count
            )
        elif not isinstance(shape, trimesh.PointCloud):
            continue
        pos.append(np.asarray(shape.vertices) @ matrix[:3, :3].T + matrix[:3, 3])
        colors.append(_get_colors(shape.visual))
        vertex_count += len(pos[-1])
    present = [own for own in colors if own is not None]
    has_colors = present and sum(map(len, present)) == vertex_count
    vertices = build_cloud(
        np.concatenate(pos), colors=np.concatenate(present) if has_colors else None
    )
    indices = np.concatenate(faces).ravel()
    return sample_surface(vertices, Polygons(indices, np.full(len(indices) // 3, 3, np.int32)))
