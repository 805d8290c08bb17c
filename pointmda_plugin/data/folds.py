"""Assigns a split to every file of a data directory."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import UserError
from ..files import compute_digest
from .history import DataHistory
from .layout import DataFile, Layout, find_data_files
from .manifest import STRIPS, FileRecord, record_files
from .split_files import SplitFiles, find_listed_files


class Folds(NamedTuple):
    fold_count: int
    test_index: int
    seed: int
    split_files: SplitFiles = None


def _group_files(files: list[DataFile]) -> list[list[DataFile]]:
    groups = defaultdict(list)
    for file in files:
        groups[file.group].append(file)
    return [groups[name] for name in sorted(groups)]


def _has_own_splits(files: list[DataFile]) -> bool:
    return any(file.split == "test" for file in files)


def _assign_round_robin(files: list[DataFile], layout: Layout, folds: Folds) -> list[DataFile]:
    """Stratified folds, with the counter continuing across groups. Few scenes are cut into strips."""
    if layout.group_noun is None and len(files) < folds.fold_count:
        return [file._replace(split=STRIPS) for file in files]
    rng, assigned_files, fold_counter = np.random.default_rng(folds.seed), [], 0
    for members in _group_files(files):
        for index in rng.permutation(len(members)):
            is_test = fold_counter % folds.fold_count == folds.test_index and len(members) > 1
            assigned_files.append(members[index]._replace(split="test" if is_test else "train"))
            fold_counter += len(members) > 1
    return sorted(assigned_files)


def _assign_unseen_files(
    unseen: list[DataFile], seen: list[DataFile], layout: Layout, folds: Folds
) -> list[DataFile]:
    """Folds, and one test file for each new group that has fewer files than there are folds."""
    if layout.group_noun is None and len(unseen) < folds.fold_count <= len(seen):
        return [file._replace(split="train") for file in unseen]
    assigned_files, seen_groups = [], {file.group for file in seen}
    for members in _group_files(_assign_round_robin(unseen, layout, folds)):
        if members[0].group not in seen_groups and all(file.split == "train" for file in members):
            if len(members) == 1:
                raise UserError(
                    f"{members[0].path} is the only file of its {layout.group_noun}, which needs one "
                    "to train on and one to test on. Add another, or remove it."
                )
            index = folds.test_index % len(members)
            members[index] = members[index]._replace(split="test")
        assigned_files += members
    return assigned_files


def _record_splits(root: Path, files: list[DataFile]) -> list[FileRecord]:
    return [record_files(root, [file.path], str(file.split))[0] for file in files]


def _assign_splits(
    root: Path, files: list[DataFile], layout: Layout, folds: Folds, history: DataHistory
) -> list[DataFile]:
    """Files keep their split of the checkpoint's run, and copies of one file share a split."""
    if not history.is_complete and (history.is_test_only or history.is_same_directory):
        raise UserError(
            f"The checkpoint does not record its training files, and {root} is not the data as it "
            "was then. Put the files that it never saw into a subdirectory named test."
        )
    records = _record_splits(root, files)
    hashes = {file.path: record.sha256 for file, record in zip(files, records, strict=True)}
    previous_splits = history.find_previous_splits(records) if history.is_same_split else []
    seen = [
        file._replace(split="train" if split == "val" else split)
        for file, split in zip(files, previous_splits, strict=False)
        if split
    ]
    seen_paths = {file.path for file in seen}
    unseen = [file for file in files if file.path not in seen_paths]
    if history.is_test_only and history.is_same_split:
        unseen = [file._replace(split="test") for file in unseen]
    else:
        unique = {hashes[file.path]: file for file in reversed(unseen)}
        assigned_files = _assign_unseen_files(sorted(unique.values()), seen, layout, folds)
        splits = {hashes[file.path]: file.split for file in assigned_files}
        unseen = [file._replace(split=splits[hashes[file.path]]) for file in unseen]
    if all(file.split == "train" for file in seen + unseen):
        raise UserError(
            f"The checkpoint was trained on the files in {root}, so none can be tested."
        )
    return sorted(seen + unseen)


def scan_directory(
    root: Path, layout: Layout, folds: Folds, history: DataHistory
) -> tuple[list[DataFile], list[FileRecord]]:
    """Every file with its group and split, and the manifest of those files."""
    if folds.split_files:
        files = find_listed_files(root, layout, folds.split_files, folds.test_index)
        if not _has_own_splits(files):
            raise UserError("The split file of the test set lists no files.")
    elif folds.fold_count < 2 or folds.test_index not in range(folds.fold_count):
        raise UserError(
            f"folds must be at least 2 and fold below it, got {folds[0]} and {folds[1]}."
        )
    else:
        files = find_data_files(root, layout)
    if not layout.has_point_labels and len(history.extend_groups([f.group for f in files])) < 2:
        raise UserError(f"{root} must hold point-cloud files of two or more classes, as {layout}.")
    if not _has_own_splits(files):
        files = _assign_splits(root, files, layout, folds, history)
    train_groups = {file.group for file in files if file.split in ("train", STRIPS)}
    missing = sorted({file.group for file in files} - train_groups)
    if missing and train_groups and not history.is_test_only:
        raise UserError(f"{root} has no training files for {', '.join(missing)}.")
    return files, _record_splits(root, files)


def recover_manifest(
    root: Path, layout: Layout, folds: Folds, fingerprint: str
) -> list[FileRecord]:
    """The manifest of a format-1 run, if `root` has the names and splits of its `fingerprint`."""
    try:
        files = find_data_files(root, layout)
    except UserError:
        return []
    files = files if _has_own_splits(files) else _assign_round_robin(files, layout, folds)
    entries = [
        (f.path.relative_to(root).as_posix(), None if f.split == STRIPS else f.split) for f in files
    ]
    return _record_splits(root, files) if compute_digest(entries) == fingerprint else []
