"""The record of a run's files: each one's content hash and split."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ..errors import UserError
from ..formats import list_source_files

STRIPS = "strips"  # the split of a scene that is cut into training and test strips


class FileRecord(NamedTuple):
    path: str  # relative to the data directory
    sha256: str
    split: str  # train, val, test or STRIPS


@lru_cache(2**16)
def _hash_content(paths: tuple[Path, ...], _stat_key: object) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def get_stat_key(path: Path) -> list[tuple[Path, int, int, int]]:
    """A value that changes whenever the content of a point-cloud file does."""
    stats = ((source.resolve(), source.stat()) for source in list_source_files(path))
    return [(source, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for source, s in stats]


def hash_file(path: Path) -> str:
    """The SHA-256 of a point-cloud file, together with any files that it is read with."""
    return _hash_content(tuple(list_source_files(path)), tuple(get_stat_key(path)))


def record_files(root: Path, paths: Iterable[Path], split: str) -> list[FileRecord]:
    return [FileRecord(path.relative_to(root).as_posix(), hash_file(path), split) for path in paths]


def check_splits_are_disjoint(files: Sequence[FileRecord]) -> None:
    first_by_hash: dict[str, FileRecord] = {}
    for file in files:
        if (first := first_by_hash.setdefault(file.sha256, file)).split != file.split:
            cause = (
                f"is also listed in the {first.split} split"
                if file.path == first.path
                else f"has the same content as {first.path} ({first.split})"
            )
            raise UserError(
                f"{file.path} ({file.split}) {cause}. "
                "A file may be in only one split: remove one of them."
            )


def check_files_are_unchanged(before: Sequence[FileRecord], after: Sequence[FileRecord]) -> None:
    if changed := sorted({file.path for file in set(before) ^ set(after)}):
        raise UserError(
            f"The data's files have changed since the run began: {len(changed)} were added, removed "
            f"or modified, such as {changed[0]}. Restore them, or use mode=finetune."
        )
