"""Splits that text files define, by listing data files."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from glob import escape, glob
from pathlib import Path, PurePath

from ..errors import UserError
from ..formats import READABLE_SUFFIXES, find_point_files
from .layout import DataFile, Layout

# A list of each split's files, or the lists of the folds, in order or as a pattern.
SplitFiles = dict[str, str] | list[str] | str | None


def read_name_list(path: Path) -> list[tuple[int, str]]:
    """Each line's number and name. Comments, empty lines and a spreadsheet's quotes are dropped."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except FileNotFoundError:
        raise UserError(f"There is no split file {path}.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    names = (line.strip(" \t,;\"'\u00a0").replace("\\", "/") for line in lines)
    return [(number, name) for number, name in enumerate(names, 1) if name and name[0] != "#"]


def _assign_lists(root: Path, split_files: SplitFiles, fold: int) -> dict[Path, str]:
    if isinstance(split_files, Mapping):
        if split_files.keys() - {"val"} != {"train", "test"}:
            raise UserError(
                "dataset.common.split_files needs the keys train, test and optionally val."
            )
        return {root / name: split for split, name in split_files.items()}
    names: Sequence[str] = split_files or ()
    if isinstance(split_files, str):
        matches = glob(str(Path(escape(str(root.absolute())), split_files)))
        names = sorted(matches, key=lambda name: re.sub(r"\d+", lambda m: m[0].zfill(20), name))
    if len(names) < 2 or fold not in range(len(names)):
        raise UserError(
            f"dataset.common.split_files={split_files} gives {len(names)} folds in {root}; there "
            f"must be at least 2, and more than fold={fold}."
        )
    return {root / name: "test" if index == fold else "train" for index, name in enumerate(names)}


def _get_key(path: PurePath) -> tuple[str, ...]:
    stem = path.stem if path.suffix.lower() in READABLE_SUFFIXES else path.name
    return tuple(part.lower() for part in (*path.parts[:-1], stem))


def find_listed_files(
    root: Path, layout: Layout, split_files: SplitFiles, fold: int
) -> list[DataFile]:
    """The files that the lists name, by any last parts of their paths, with or without a suffix.

    A file's group is its directory. Files that no list names are not data.
    """
    lists, by_key = _assign_lists(root, split_files, fold), defaultdict(list)
    for path in find_point_files(root) if root.is_dir() else ():
        key = _get_key(path.relative_to(root))
        for start in range(len(key)):
            by_key[key[start:]].append(path)
    files: dict[Path, DataFile] = {}
    for list_path, split in lists.items():
        for number, name in read_name_list(list_path):
            if len(matches := by_key[_get_key(PurePath(name))]) != 1:
                raise UserError(
                    f"{list_path}, line {number}: '{name}' matches {len(matches)} files in {root}."
                )
            directory = matches[0].parent if layout.group_noun else root
            file = DataFile(matches[0], directory.resolve().name, split, directory)
            if files.setdefault(file.path, file).split != split:
                raise UserError(f"{list_path}, line {number}: '{name}' is also in another split.")
    return sorted(files.values())
