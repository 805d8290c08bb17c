"""Chooses the output paths for labelled files, so that no other file is overwritten."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from ..data.labels import CLASS_NAME_FILES
from ..data.layout import PREDICTIONS_DIRECTORY
from ..errors import UserError
from ..files import compute_digest, get_cache_directory, write_text
from ..formats import (
    LAS_SUFFIXES,
    OUTPUT_SUFFIXES,
    READABLE_SUFFIXES,
    find_point_files,
    read_points,
)


class Job(NamedTuple):
    input_path: Path
    output_path: Path
    picture_path: Path
    error: str | None = None  # why it must not run


def _get_file_id(path: Path) -> tuple[int, int] | None:
    """The device and inode, which all names of one file share."""
    return (stat.st_dev, stat.st_ino) if path.exists() and (stat := path.stat()) else None


def _get_origin_record_path(path: Path) -> Path:
    return get_cache_directory() / "outputs" / compute_digest(path.resolve())


def _compute_origin_digest(path: Path, source: Path) -> str:
    return compute_digest(source.resolve(), path.stat().st_size, path.stat().st_mtime_ns)


def record_output(path: Path, source: Path) -> None:
    """Note in the cache that `path` was derived from `source`, so that a rerun may replace it."""
    with suppress(OSError):  # without the record, a rerun only chooses another name
        write_text(_get_origin_record_path(path), _compute_origin_digest(path, source))


def _is_replaceable(path: Path, source: Path) -> bool:
    """Whether `path` is unused, or is an unmodified earlier output for `source`."""
    with suppress(OSError):
        return _get_origin_record_path(path).read_text() == _compute_origin_digest(path, source)
    return not os.path.lexists(path)


def _get_result_path(outputs: Sequence[Path], key: str) -> Path:
    states = [(path.resolve(), path.stat().st_size, path.stat().st_mtime_ns) for path in outputs]
    return get_cache_directory() / "results" / compute_digest(states, key)


def record_result(outputs: Sequence[Path], key: str, result: dict[str, Any]) -> None:
    """Note in the cache that `outputs` are complete. `key` identifies what they depend on."""
    with suppress(OSError):  # a rerun then only repeats the work
        write_text(_get_result_path(outputs, key), json.dumps(result))


def find_result(outputs: Sequence[Path], key: str) -> dict[str, Any] | None:
    """What `record_result` was given, if `outputs` are unchanged since."""
    with suppress(OSError, ValueError):
        return json.loads(_get_result_path(outputs, key).read_text())
    return None


def _is_prediction(path: Path) -> bool:
    with suppress(UserError):
        return read_points(path).has_predicted_labels
    return False


def _generate_stems(stem: str) -> Iterator[str]:
    return (stem + (f"-{number}" if number > 1 else "") for number in count(1))


def _list_inputs(paths: Sequence[str], output: Path) -> dict[Path, Path]:
    """Each file, with its path below the directory that was given, or else its name.

    Earlier outputs are left out. An empty directory is kept, to be reported.
    """
    inputs: dict[Path, Path] = {}
    for path in (Path(text).expanduser() for text in paths):
        files = find_point_files(path) if path.is_dir() else []
        is_output_below = output.resolve() != path.resolve() and output.resolve().is_relative_to(
            path.resolve()
        )
        names = {
            file: file.relative_to(path.parent if file == path else path)
            for file in files
            if file.name.lower() not in CLASS_NAME_FILES
            and not (is_output_below and file.resolve().is_relative_to(output.resolve()))
        }
        inputs |= names or {path: Path(path.resolve().name)}
    return inputs


def _plan_named_output(
    source: Path, output: Path, file_format: str | None, picture: Path | None
) -> Job:
    if output.suffix.lower() not in OUTPUT_SUFFIXES:
        raise UserError(f"--out must be a directory, or end in {', '.join(OUTPUT_SUFFIXES)}.")
    if file_format and output.suffix.lower() != f".{file_format}":
        raise UserError(f"--out {output} conflicts with --format {file_format}.")
    if output.exists() and _get_file_id(output) == _get_file_id(source):
        raise UserError(f"{output} is an input, and is never overwritten. Choose another --out.")
    if not (_is_replaceable(output, source) or _is_prediction(output)):
        raise UserError(
            f"{output} is not an earlier prediction, and is never overwritten. Choose another --out."
        )
    pictures = (output.with_name(f"{stem}.png") for stem in _generate_stems(output.stem))
    return Job(source, output, picture or next(p for p in pictures if _is_replaceable(p, source)))


def plan_jobs(
    paths: Sequence[str],
    output_name: str | None,
    file_format: str | None,
    picture: Path | None,
    keeps_names: bool = False,
) -> list[Job]:
    """`output_name` is a directory or, for one input, a file. `file_format` is a bare suffix."""
    output = Path(output_name or PREDICTIONS_DIRECTORY).expanduser()
    is_directory = output.is_dir() or str(output_name).endswith(("/", os.sep))
    is_file = not is_directory and (output.suffix.lower() in READABLE_SUFFIXES or output.exists())
    inputs = _list_inputs(paths, output)
    if (is_file or picture) and len(inputs) > 1:
        path = output if is_file else picture
        raise UserError(f"{path} names one file, but there are {len(inputs)} inputs.")
    if is_file:
        return [_plan_named_output(next(iter(inputs)), output, file_format, picture)]
    input_ids, used_stems, jobs = set(map(_get_file_id, inputs)) - {None}, set(), []
    for source, name in inputs.items():
        suffix = source.suffix if source.suffix.lower() in LAS_SUFFIXES else ".ply"
        suffix = f".{file_format}" if file_format else suffix if keeps_names else suffix.lower()
        kept_stem = str(name.parent / name.stem)
        for stem in [kept_stem] if keeps_names else _generate_stems(f"{source.stem}-labelled"):
            job = Job(source, output / (stem + suffix), picture or output / f"{stem}.png")
            is_free = all(
                _is_replaceable(p, source) and _get_file_id(p) not in input_ids
                for p in (job.output_path, output / f"{stem}.png")
            )
            if is_free and stem.lower() not in used_stems:
                used_stems.add(stem.lower())
                break
        else:
            error = f"{job.output_path} or its picture is another file, and is never overwritten."
            job = job._replace(error=f"{error} Choose another --out.")
        jobs.append(job)
    return jobs
