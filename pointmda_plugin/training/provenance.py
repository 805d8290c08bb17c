"""Reads and writes a checkpoint's record of its data."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from openpoints.dataset.build import DATASETS

from ..checkpoints.migrations import Checkpoint
from ..config import Config
from ..data.folds import Folds, recover_manifest
from ..data.history import DataHistory
from ..data.manifest import FileRecord


def _get_dataset_arguments(cfg: Mapping[str, Any]) -> Mapping[str, Any]:
    return (cfg.get("dataset") or {}).get("common") or {}


def _get_folds(cfg: Mapping[str, Any]) -> Folds:
    arguments = {"split_seed": cfg.get("split_seed", 0), **_get_dataset_arguments(cfg)}
    return Folds(arguments.get("folds", 5), arguments.get("fold", 0), arguments["split_seed"])


def _get_data_directory(cfg: Mapping[str, Any]) -> Path | None:
    data_dir = _get_dataset_arguments(cfg).get("data_dir")
    return Path(data_dir).expanduser().resolve() if data_dir else None


def load_data_history(checkpoint: Checkpoint | None, cfg: Config) -> DataHistory:
    if not checkpoint or "cfg" not in checkpoint:
        return DataHistory(is_test_only=cfg.mode == "test")
    stored, manifest = checkpoint["cfg"], checkpoint.get("manifest") or {}
    directory, stored_directory = _get_data_directory(cfg), _get_data_directory(stored)
    files = [FileRecord(**entry) for entry in manifest.get("files", ())]
    fingerprint = checkpoint.get("data_fingerprint")  # format 1 has only this digest of the names
    for root in filter(None, (directory, stored_directory)) if fingerprint else ():
        layout = DATASETS.get(_get_dataset_arguments(stored)["NAME"]).layout
        files = files or recover_manifest(root, layout, _get_folds(stored), str(fingerprint))
    name, stored_name = (_get_dataset_arguments(c).get("NAME") for c in (cfg, stored))
    return DataHistory(
        files=files,
        ancestor_hashes=frozenset(manifest.get("ancestor_hashes", ())),
        is_complete=bool(files) or not fingerprint,
        is_same_directory=directory == stored_directory,
        is_same_split=_get_folds(cfg) == _get_folds(stored),
        is_test_only=cfg.mode == "test",
        classes=checkpoint["classes"],
        preprocessing=checkpoint["preprocessing"] if name == stored_name else {},
    )


def build_manifest(files: Sequence[FileRecord], history: DataHistory) -> dict[str, Any]:
    """The checkpoint entry `manifest`, which is also the run's manifest.json."""
    ancestor_hashes = history.trained_hashes - {file.sha256 for file in files}
    return {"files": [file._asdict() for file in files], "ancestor_hashes": sorted(ancestor_hashes)}
