"""Builds a cfg's data sets, and selects the shapes or scenes of each split."""

import copy
import logging
import warnings
from typing import Any, NamedTuple

import numpy as np
from openpoints.dataset.build import DATASETS
from openpoints.transforms import build_transforms_from_cfg

from ..config import Config, update_config
from ..config.sections import find_output_section, get_section
from ..errors import UserError, report_invalid_arguments
from ..geometry.arrays import Array
from .base import DatasetInfo, PointDataset
from .history import DataHistory
from .scenes import SceneDataset

log = logging.getLogger(__name__)


class Split(NamedTuple):
    dataset: Any
    indices: Array  # into `dataset` or, for evaluation, into its scenes
    cloud_count: int  # shapes or scenes; a scene gives many samples
    info: DatasetInfo


def build_transform(cfg: Config, split: str) -> Any:
    section = copy.deepcopy(cfg.datatransforms or {})
    with warnings.catch_warnings(), report_invalid_arguments(f"datatransforms.{split}"):
        warnings.filterwarnings("ignore", "To copy construct")  # raised by PointCloudScaling
        return build_transforms_from_cfg(split if split in section else "val", section)


def build_vote_transform(cfg: Config) -> Any:
    names = (cfg.datatransforms or {}).get("vote") or ["PointCloudScaling"]
    return build_transform(update_config(cfg, {"datatransforms.vote": names}), "vote")


def build_dataset(cfg: Config, split: str, history: DataHistory | None = None) -> Any:
    """One split's data set. The host's cfgs often describe the test set under `val`."""
    if not cfg.dataset or "common" not in cfg.dataset:
        raise UserError("The cfg has no `dataset.common` section.")
    sections = copy.deepcopy(cfg.dataset)
    cls = DATASETS.get(sections.common.pop("NAME"))
    run_keys = cls.run_keys if issubclass(cls, PointDataset) else ()
    run_values = {**cfg, "history": history}
    arguments = {
        key: run_values[key] for key in run_keys if run_values[key] is not None
    } | sections.common
    arguments |= sections.get(split) or (sections.get("val") if split == "test" else None) or {}
    arguments["split"] = arguments.get("split") or split
    dataset = cls(**arguments, transform=build_transform(cfg, split))
    if not len(dataset):
        raise UserError(f"The {split} set is empty.")
    return dataset


def _describe_dataset(cfg: Config, dataset: Any) -> tuple[DatasetInfo, Array]:
    """A data set's info and strata. For one that is not ours, they follow the host's conventions."""
    if isinstance(dataset, PointDataset):
        return dataset.info, dataset.strata
    if (names := getattr(dataset, "classes", None)) is None:
        output_section = get_section(cfg, find_output_section(cfg))
        names = range(getattr(dataset, "num_classes", 0) or output_section.num_classes)
    return DatasetInfo(classes=[str(name) for name in names]), np.zeros(len(dataset), int)


def add_inferred_config(cfg: Config, info: DatasetInfo) -> Config:
    return update_config(cfg, {f"dataset.common.{k}": v for k, v in info.inferred_config.items()})


def compute_stratified_order(strata: Array, seed: int) -> Array:
    """A random order in which every prefix holds the strata in proportion."""
    rng, quantiles = np.random.default_rng(seed), np.empty(len(strata))
    for stratum in np.unique(strata):
        members = np.flatnonzero(strata == stratum)
        quantiles[rng.permutation(members)] = (np.arange(len(members)) + 0.5) / len(members)
    return np.lexsort((rng.random(len(strata)), quantiles))


def _select_clouds(dataset: Any, info: DatasetInfo, clouds: Array, training: bool) -> Split:
    indices = np.sort(clouds)
    if isinstance(dataset, PointDataset) and training:
        dataset.restrict_to(indices)
    if isinstance(dataset, SceneDataset) and training:
        indices = np.flatnonzero(np.isin(dataset.scene_indices, indices))
    return Split(dataset, indices, len(clouds), info)


def load_evaluation_split(
    cfg: Config, history: DataHistory | None = None, name: str = "test"
) -> Split:
    dataset = build_dataset(cfg, name, history)
    info, strata = _describe_dataset(cfg, dataset)
    order = compute_stratified_order(strata, cfg.split_seed)
    return _select_clouds(
        dataset, info, order[: cfg.test_subset if name == "test" else None], False
    )


def load_training_splits(
    cfg: Config, history: DataHistory | None = None
) -> tuple[Split, Split | None]:
    """The training split, and the validation split if there is one."""
    dataset = build_dataset(cfg, "train", history)
    info, strata = _describe_dataset(cfg, dataset)
    order = compute_stratified_order(strata, cfg.split_seed)
    val_count = max(1, round(len(order) * cfg.val_fraction)) if cfg.val_fraction else 0
    if val_count >= len(order):
        raise UserError(f"val_fraction={cfg.val_fraction} holds out all {len(order)} clouds.")
    train = _select_clouds(dataset, info, order[val_count:][: cfg.train_subset], training=True)
    if not val_count:
        return train, load_evaluation_split(
            cfg, history, "val"
        ) if info.has_validation_split else None
    if info.has_duplicate_objects:
        log.warning("This set holds several copies of each object, so its validation score leaks.")
    val_dataset = copy.copy(dataset)
    val_dataset.transform = build_transform(cfg, "val")
    val_dataset.split = val_dataset.partition = "val"  # a training split's points are shuffled
    return train, _select_clouds(val_dataset, info, order[:val_count], training=False)
