"""Reads and converts many files, reports all failures together, and caches the results."""

import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ..errors import FileReadError, UserError
from ..files import compute_digest, get_cache_directory, write_atomically
from ..formats import Cloud, Columns, read_points
from ..geometry.arrays import Array
from ..version import __version__
from .manifest import get_stat_key


@contextmanager
def _report_unusable_file(path: Path) -> Iterator[None]:
    try:
        yield
    except FileReadError:
        raise
    except ValueError as error:
        raise UserError(f"Cannot use {path}: {str(error).rstrip('.')}.") from error


def read_and_convert[T](path: Path, convert: Callable[[Cloud], T], columns: Columns = None) -> T:
    with _report_unusable_file(path):
        return convert(read_points(path, columns))


def _collect_results[T](
    paths: Sequence[Path], process: Callable[[Path], T]
) -> tuple[dict[Path, T], list[UserError]]:
    results, errors = {}, []
    for path in tqdm(paths, "reading", unit=" files", disable=None, leave=False, delay=1):
        try:
            with _report_unusable_file(path):
                results[path] = process(path)
        except UserError as error:
            errors.append(error)
    return results, errors


def _raise_errors(errors: list[UserError], file_count: int) -> None:
    if errors:
        details = "".join(f"\n  {error}" for error in errors)
        raise UserError(f"Failed to read {len(errors)} of {file_count} files:{details}")


def process_files[T](paths: Sequence[Path], process: Callable[[Path], T]) -> list[T]:
    results, errors = _collect_results(paths, process)
    _raise_errors(errors, len(paths))
    return [results[path] for path in paths]


def _load_cache(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            return dict(zip(arrays["keys"].tolist(), arrays["points"], strict=True))
    except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
        return {}


def read_files_cached(
    paths: Sequence[Path], convert: Callable[[Cloud], Array], key: Any, columns: Columns = None
) -> Array:
    """Equal-sized arrays, stacked. Only new and changed files are read; `key` identifies `convert`."""
    cache_path = (
        get_cache_directory() / "samples" / f"{compute_digest(key, columns, __version__)}.npz"
    )
    cache, file_keys = (
        _load_cache(cache_path),
        {path: compute_digest(get_stat_key(path)) for path in paths},
    )
    results, errors = _collect_results(
        [p for p in paths if file_keys[p] not in cache], lambda p: convert(read_points(p, columns))
    )
    cache |= {file_keys[path]: points for path, points in results.items()}
    valid_keys = [file_keys[path] for path in paths if file_keys[path] in cache]
    points = np.array([cache[file_key] for file_key in valid_keys])
    if results:
        with write_atomically(cache_path) as temporary_path:
            np.savez(temporary_path, keys=valid_keys, points=points)
    _raise_errors(errors, len(paths))
    return points
