"""A scene-segmentation data set from a directory of the user's files."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np

from ..errors import UserError
from ..files import compute_digest, get_cache_directory
from ..formats import parse_columns
from ..geometry.arrays import Array
from ..geometry.axes import convert_up_axis
from ..preprocessing.features import FeatureLayout
from ..preprocessing.scenes import Tiling
from ..preprocessing.surveys import SurveyFrame, SurveyTiling
from ..validation import AS_TUPLE, validate_arguments
from ..version import __version__
from .base import DatasetInfo
from .class_map import map_names, parse_class_map
from .folds import Folds, scan_directory
from .history import DataHistory
from .labels import (
    LabelValues,
    check_class_count,
    convert_to_class_indices,
    find_ignored_labels,
    find_noise_labels,
    load_class_names,
)
from .layout import DataFile, Layout, get_data_directory
from .manifest import STRIPS
from .reading import process_files
from .scene_cache import CachedScenes, is_cached, save_scenes
from .scene_reading import SceneReader, SceneSummary, infer_survey_settings
from .scenes import SceneDataset
from .split_files import SplitFiles

log = logging.getLogger(__name__)

_MIN_CROPS_PER_EPOCH = 32  # so that one small scene still fills a batch


def _split_into_strips(pos: Array, strip_count: int) -> list[Array]:
    """The indices of equally many z-up points for each strip across the scene's longer side."""
    coordinate = pos[:, np.ptp(pos[:, :2], axis=0).argmax()]
    boundaries = np.quantile(coordinate, np.arange(1, strip_count) / strip_count)
    strips = np.searchsorted(boundaries, coordinate)
    return [np.flatnonzero(strips == index) for index in range(strip_count)]


def _cache_scenes(
    path: Path,
    reader: SceneReader,
    tiling: Tiling,
    labels: Sequence[int],
    cut: tuple[int, list[int]] | None,
) -> Path:
    """The cache file of a prepared scene or, with `cut`, of some of that many strips of it."""
    settings = tiling.model_dump(exclude={"training_range", "num_points"})
    key = compute_digest(reader.get_cache_key(path), settings, labels, cut, __version__)
    if not is_cached(cache_path := get_cache_directory() / "scenes" / f"{key}.pt"):
        cloud, values = reader.read_scene(path)
        parts = [(cloud, y := convert_to_class_indices(values, labels))]
        if cut:
            strips = _split_into_strips(convert_up_axis(cloud.pos, tiling.up_axis, "z"), cut[0])
            parts = [(cloud.subset(strips[i]), y[strips[i]]) for i in cut[1] if len(strips[i])]
        save_scenes(cache_path, [tiling.prepare_scene(*part, len(labels))[0] for part in parts])
    return cache_path


def _find_class_names(
    root: Path, summaries: Iterable[SceneSummary], reader: SceneReader, history: DataHistory
) -> dict[int, str]:
    """By label value after the class map. A checkpoint's names are already mapped."""
    present, known = (
        {label for summary in summaries for label in summary.labels},
        history.get_label_names(),
    )
    mapped = {reader.class_map.get(label, label) for label in present}
    if history.is_same_directory and mapped <= known.keys():
        return load_class_names(root, mapped, reader.ignored, known, prefers_known=True)
    return map_names(
        load_class_names(root, present, reader.ignored + reader.noise, known), reader.class_map
    )


def _check_names(root: Path, labels: Sequence[int], names: Sequence[str]) -> None:
    check_class_count(root, len(labels))
    if not len(labels) == len(names) == len(set(labels)) == len(set(names)):
        raise UserError(
            f"dataset.common.labels ({len(labels)} values) and dataset.common.names "
            f"({len(names)} values) must have equal length and no duplicates."
        )


class SceneFolder(SceneDataset):
    """One scene in each file, with a label for each point. docs/segmentation.md has the layouts.

    The arguments are `PartFolder`'s, and:

    Args:
        voxel_size: one point is kept in each voxel; by default it is estimated from the training files.
        features: inputs after the height. `auto` stands for the standard ones that the files have.
        height: `ground` for `SurveyTiling`, or `tile` for `Tiling`.
        units: of the files that declare none.
        class_map: pairs of labels, as in `3:5,4:5`.
        labels, names: each class's value after `class_map`, and its name; by default those found.
    """

    run_keys = ("num_points", "split_seed", "history")
    layout = Layout(None)
    scenes: CachedScenes

    @validate_arguments
    def __init__(
        self,
        data_dir: str | Path | None = None,
        split: str = "train",
        num_points: int = 8192,
        voxel_size: float | None = None,
        up_axis: Any = "z",
        features: Annotated[tuple[str, ...], AS_TUPLE] = ("auto",),
        height: Literal["ground", "tile"] = "ground",
        units: Any = "m",
        columns: Any = None,
        label_field: str | None = None,
        ignore_label: LabelValues | None = None,
        class_map: str | list[str] | None = None,
        labels: LabelValues = (),
        names: Annotated[tuple[str, ...], AS_TUPLE] = (),
        folds: int = 5,
        fold: int = 0,
        split_seed: int = 0,
        split_files: SplitFiles = None,
        transform: Any = None,
        history: Any = None,
    ) -> None:
        root, self.transform = get_data_directory(data_dir), transform
        settings: dict[str, Any] = {"num_points": num_points, "up_axis": up_axis, "units": units}
        is_survey = height == "ground"
        settings["features"] = [name for name in features if is_survey or name != "auto"]
        frame = (SurveyFrame if is_survey else FeatureLayout)(**settings)
        history, mapping = history or DataHistory(), parse_class_map(class_map)
        files, manifest = scan_directory(
            root, self.layout, Folds(folds, fold, split_seed, split_files), history
        )
        known_names, paths = history.get_label_names(), [file.path for file in files]
        known_labels = (*(labels or known_names), *mapping)
        ignored = find_ignored_labels(ignore_label, label_field, paths, [root], known_labels)
        noise = find_noise_labels(label_field, paths, root, known_labels) if is_survey else ()
        reader = SceneReader(
            parse_columns(columns), label_field, ignored, noise, mapping, labels or (*known_names,)
        )
        summaries = dict(zip(files, reader.summarize_files(paths, frame), strict=True))
        found: dict[DataFile, SceneSummary] = {file: s for file, s in summaries.items() if s}
        for file in summaries.keys() - found.keys():
            if file.split == split or (file.split, split) == (STRIPS, "test"):
                log.warning("Skipping %s, which has no points.", file.path)
        if not labels:
            found_names = _find_class_names(root, found.values(), reader, history)
            labels, names = tuple(found_names), names or tuple(found_names.values())
        _check_names(root, labels, names := names or tuple(map(str, labels)))

        trained = [s for file, s in found.items() if file.split in ("train", STRIPS)]
        trained = trained or list(found.values())
        if voxel_size is None:
            voxel_size = float(f"{np.median([s.statistics.voxel_size for s in trained]):.2g}")
            log.info("Estimated dataset.common.voxel_size=%g.", voxel_size)
        settings["voxel_size"] = voxel_size
        if is_survey:
            settings |= infer_survey_settings(features, trained, history)
        self.tiling = tiling = (SurveyTiling if is_survey else Tiling)(**settings)
        stored = {"labels": list(labels), "class_map": [list(pair) for pair in mapping.items()]}
        self.info = DatasetInfo(
            classes=list(names),
            task="scenes",
            input_keys=("heights", *tiling.feature_keys),
            channel_count=tiling.height_channel_count + tiling.feature_channel_count,
            preprocessing=tiling.model_dump(mode="json") | stored,
            inferred_config={"voxel_size": voxel_size, "labels": labels, "names": names},
            files=manifest,
            has_validation_split=any(file.split == "val" for file in found),
        )

        strips = [i for i in range(folds) if split == ("test" if i == fold else "train")]
        cuts = {
            f.path: (folds, strips) if f.split == STRIPS else None
            for f in found
            if f.split in (split, STRIPS)
        }
        paths = list(cuts)
        self.scenes = CachedScenes(
            process_files(
                paths, lambda path: _cache_scenes(path, reader, tiling, labels, cuts[path])
            )
        )
        self.files = [paths[index] for index, _ in self.scenes.locations]
        self.strata = np.zeros(len(self.scenes), int)
        sizes = np.array([len(scene.pos) for scene in self.scenes])
        min_counts = _MIN_CROPS_PER_EPOCH * sizes / max(1, sizes.sum())
        crop_counts = np.ceil(np.maximum(sizes / num_points, min_counts)).astype(int)
        self.scene_indices = np.repeat(np.arange(len(sizes)), crop_counts)

    def sample_centre(self, scene_index: int) -> int:
        return int(np.random.choice(self.scenes.get_centres(scene_index)))
