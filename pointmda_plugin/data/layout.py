"""Finds the files of a data directory, with the class and the split that their paths state."""

import os
from pathlib import Path
from typing import NamedTuple

from ..errors import UserError
from ..formats import READABLE_SUFFIXES, find_point_files
from .labels import CLASS_NAME_FILES

PREDICTIONS_DIRECTORY = Path("predictions")
_SPLIT_NAMES = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLIT_NAMES |= dict.fromkeys(("val", "valid", "validation"), "val")


class Layout(NamedTuple):
    """The directory structure that a data set expects."""

    group_noun: str | None  # what a subdirectory names; None if the files are not grouped
    has_point_labels: bool = True

    def __str__(self) -> str:
        if (noun := self.group_noun) is None:
            return "<files> or {train,val,test}/<files>"
        return (
            f"<{noun}>/<files>, <{noun}>/{{train,test}}/<files> or "
            f"{{train,val,test}}/<{noun}>/<files>"
        )


class DataFile(NamedTuple):
    path: Path
    group: str  # its class or category
    split: str | None
    group_directory: Path


def get_data_directory(data_dir: str | Path | None) -> Path:
    if not data_dir:
        raise UserError(f"dataset.common.data_dir is required, got {data_dir!r}.")
    return Path(data_dir).expanduser()


def _has_splits_first(directories: list[tuple[str, ...]], layout: Layout) -> bool:
    """Whether the first level names splits. Beside other groups, `train` is a group's name."""
    named_as_splits = [parts for parts in directories if parts[0].lower() in _SPLIT_NAMES]
    has_groups_inside = any(p[1].lower() not in _SPLIT_NAMES for p in named_as_splits if p[1:])
    return not layout.group_noun or has_groups_inside or named_as_splits == directories


def _parse_path(root: Path, path: Path, has_splits_first: bool) -> DataFile:
    first, second, *_ = *path.relative_to(root).parts[:-1], "", ""
    if has_splits_first and first.lower() in _SPLIT_NAMES:
        return DataFile(path, second, _SPLIT_NAMES[first.lower()], root / first / second)
    return DataFile(path, first, _SPLIT_NAMES.get(second.lower()), root / first)


def _check_no_group_is_unreadable(files: list[DataFile]) -> None:
    """A directory beside the groups' that holds only unknown file types would be a lost group."""
    found = {file.group_directory.resolve() for file in files}
    for parent in {file.group_directory.parent for file in files}:
        for directory in sorted(parent.glob("[!._]*/")):
            if directory.resolve() in found or directory.name == PREDICTIONS_DIRECTORY.name:
                continue
            if example := next((p for p in directory.rglob("[!.]*") if p.is_file()), None):
                raise UserError(
                    f"{directory} holds no point-cloud file, only others such as {example.name}. "
                    f"Move it, or convert its files to one of {' '.join(READABLE_SUFFIXES)}."
                )


def find_data_files(root: Path, layout: Layout) -> list[DataFile]:
    """Files beside the group directories are not data. A single category needs no directory."""
    if not root.is_dir():
        raise UserError(
            f"There is no directory {root}. dataset.common.data_dir must hold {layout}."
        )
    paths = find_point_files(root)
    if layout.has_point_labels:
        paths = [path for path in paths if path.name.lower() not in CLASS_NAME_FILES]
        paths = [path for path in paths if path.parent != root / PREDICTIONS_DIRECTORY]
    directories = [parts for path in paths if (parts := path.relative_to(root).parts[:-1])]
    has_splits_first = _has_splits_first(directories, layout)
    files = [_parse_path(root, path, has_splits_first) for path in paths]
    grouped = [file for file in files if file.group]
    if layout.group_noun and (grouped or not layout.has_point_labels):
        _check_no_group_is_unreadable(files := grouped)
    else:
        files = [file._replace(group=root.resolve().name, group_directory=root) for file in files]
    if not files:
        condition = " of two or more classes" * (not layout.has_point_labels)
        raise UserError(f"{root} must hold point-cloud files{condition}, as {layout}.")
    if (splits := {file.split for file in files}) > {None}:
        path = next(file.path for file in files if file.split is None)
        raise UserError(f"{root} has train or test directories, but {path} is in neither.")
    if "test" not in splits:  # `val` then gives the reported score, and selects no epoch
        files = [file._replace(split="test") if file.split == "val" else file for file in files]
    # A name that is not UTF-8 is escaped, since it is written into tables and plots.
    return [f._replace(group=os.fsencode(f.group).decode(errors="backslashreplace")) for f in files]
