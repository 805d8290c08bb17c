"""Reads labelled scenes, and infers the settings that depend on all the training files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import EmptyCloudError, UserError
from ..formats import Cloud, Columns, read_points, select_densest_points
from ..geometry.arrays import Array
from ..geometry.axes import convert_up_axis
from ..geometry.scene_statistics import SceneStatistics, measure_scene
from ..preprocessing.features import FeatureLayout
from ..preprocessing.survey_features import DEFAULT_FEATURES, STANDARD_WIDTHS, read_features
from ..preprocessing.surveys import SurveyFrame
from .class_map import map_labels
from .history import DataHistory
from .labels import UNLABELLED, drop_labels, get_labels
from .manifest import get_stat_key
from .reading import process_files


class SceneSummary(NamedTuple):
    labels: list[int]  # the values that occur, before the class map
    statistics: SceneStatistics
    features: dict[str, tuple[float, float]]  # those present, with their mean and mean square


# Each split of a run needs the summaries of all files.
_summaries: dict[str, SceneSummary | None] = {}


class SceneReader(NamedTuple):
    columns: Columns
    label_field: str | None
    ignored: tuple[int, ...]
    noise: tuple[int, ...]  # labels of points that stay out of the model's input
    class_map: dict[int, int]
    known_labels: tuple[int, ...]

    def get_cache_key(self, path: Path) -> tuple[Any, ...]:
        """`known_labels` are left out, since a run learns them between its splits."""
        return get_stat_key(path), self._replace(known_labels=())

    def _read_unmapped(self, path: Path) -> tuple[Cloud, Array]:
        cloud = drop_labels(select_densest_points(read_points(path, self.columns)), self.noise)
        known = self.known_labels and (*self.known_labels, *self.class_map)
        return cloud, get_labels(cloud, self.label_field, self.ignored, known)

    def read_scene(self, path: Path) -> tuple[Cloud, Array]:
        """The points, and their label values."""
        cloud, labels = self._read_unmapped(path)
        return cloud, map_labels(labels, self.class_map)

    def _summarize(self, frame: FeatureLayout, path: Path) -> SceneSummary | None:
        try:
            cloud, labels = self._read_unmapped(path)
        except EmptyCloudError:
            return None
        values = [value for value in np.unique(labels).tolist() if value != UNLABELLED]
        if not isinstance(frame, SurveyFrame):
            return SceneSummary(
                values, measure_scene(convert_up_axis(cloud.pos, frame.up_axis, "z")), {}
            )
        moments = {}
        for name, columns in read_features(cloud, _expand_features(frame.features)).items():
            is_suspect = name not in STANDARD_WIDTHS and len(values) > 1
            if is_suspect and np.array_equal(columns[0][labels >= 0], labels[labels >= 0]):
                raise UserError(f"the feature '{name}' holds its labels")
            finite = np.ma.masked_invalid(columns[0][:: 1 + len(labels) // 10**6].astype(float))
            if finite.count():
                moments[name] = float(finite.mean()), float((finite**2).mean())
        return SceneSummary(values, measure_scene(frame.convert_positions(cloud)), moments)

    def summarize_files(
        self, paths: Sequence[Path], frame: FeatureLayout
    ) -> list[SceneSummary | None]:
        """None stands for a file without points."""

        def get_summary(path: Path) -> SceneSummary | None:
            if (key := repr((self.get_cache_key(path), frame))) not in _summaries:
                _summaries[key] = self._summarize(frame, path)
            return _summaries[key]

        return process_files(paths, get_summary)


def _expand_features(names: Sequence[str]) -> list[str]:
    return [
        *dict.fromkeys(
            n for name in names for n in (DEFAULT_FEATURES if name == "auto" else [name])
        )
    ]


def _compute_range(statistics: Sequence[SceneStatistics]) -> list[list[Any]]:
    fields = list(zip(*statistics, strict=True))
    return [[reduce(field, 0).tolist() for field in fields] for reduce in (np.min, np.max)]


def infer_survey_settings(
    requested: Sequence[str], summaries: Sequence[SceneSummary], history: DataHistory
) -> dict[str, Any]:
    """The fields of `SurveyTiling` that the training files decide, unless a checkpoint has."""
    stored = history.preprocessing if history.preprocessing.get("height") == "ground" else {}
    present = {name for summary in summaries for name in summary.features}
    known = stored["features"] if stored else present
    features = [n for n in _expand_features(requested) if n in known or n in requested]
    scales = dict(stored.get("field_scales", {}))
    for name in features:
        if name not in present and name not in known:
            raise UserError(f"dataset.common.features has '{name}', but no training file does.")
        if name not in STANDARD_WIDTHS and name not in scales:
            mean, square = np.mean([s.features[name] for s in summaries if name in s.features], 0)
            scales[name] = float(mean), float(np.sqrt(max(square - mean**2, 0))) or 1.0
    training_range = _compute_range([summary.statistics for summary in summaries])
    if stored and history.is_test_only:
        training_range = stored["training_range"]
    return {"features": features, "field_scales": scales, "training_range": training_range}
