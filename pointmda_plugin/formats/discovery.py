"""Finds the point files under a directory."""

from collections import deque
from collections.abc import Container
from pathlib import Path

from .arrays import is_scene_directory, list_scene_arrays
from .kitti import find_label_file
from .text import TEXT_SUFFIXES, is_prose

_HIDDEN_PREFIXES = (".", "~$", "__MACOSX")  # `~$` begins an Office lock file
# Beside a directory `velodyne`, these have readable suffixes but hold no points.
_KITTI_METADATA = ("calib.txt", "poses.txt", "times.txt", "calib", "label_2", "planes", "voxels")
_PROSE_STEMS = ("readme", "license", "licence", "notes")


def find_files(directory: Path, suffixes: Container[str]) -> list[Path]:
    """The files with one of `suffixes` and the scene directories under `directory`, sorted."""
    paths, visited, pending = [], set(), deque([directory])
    while pending:
        current = pending.popleft()
        if (real_path := current.resolve()) in visited:
            continue
        visited.add(real_path)
        is_scene = is_scene_directory(current)
        paths += [current] * is_scene
        skipped_names = _KITTI_METADATA if (current / "velodyne").is_dir() else ()
        for path in sorted(current.iterdir()):
            suffix = path.suffix.lower()
            is_skipped = path.name.startswith(_HIDDEN_PREFIXES) or path.name in skipped_names
            if is_skipped or (is_scene and suffix == ".npy"):
                continue
            if not path.is_dir():
                may_be_prose = path.stem.lower() in _PROSE_STEMS and suffix in TEXT_SUFFIXES
                if suffix in suffixes and not (may_be_prose and is_prose(path)):
                    paths.append(path)
            elif not path.is_symlink():
                pending.appendleft(path)  # before any link, so that a directory keeps its own name
            elif not any(
                p.is_relative_to(path.resolve()) for p in (real_path, directory.resolve())
            ):
                pending.append(path)
    return sorted(paths)


def list_source_files(path: Path) -> list[Path]:
    """Every file that `read_points(path)` reads: a scene's arrays, or a sweep and its labels."""
    if path.is_dir():
        return list_scene_arrays(path)
    label_path = find_label_file(path) if path.suffix.lower() == ".bin" else None
    return [path, label_path] if label_path else [path]
