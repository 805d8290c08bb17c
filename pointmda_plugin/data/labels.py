"""Per-point labels: their field in a file, their names, and their class indices."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Annotated

import numpy as np

from ..errors import EmptyCloudError, UserError
from ..formats import LAS_SUFFIXES, Cloud
from ..geometry.arrays import Array
from ..validation import AS_TUPLE
from .class_names import read_class_names

LabelValues = Annotated[tuple[int, ...], AS_TUPLE]

UNLABELLED = -1
MAX_CLASS_COUNT = 1000
MAX_LABEL = 2**24  # float32 represents every integer up to this
CLASS_NAME_FILES = ("parts.txt", "classes.txt")
# By file suffix, the field in which the format reserves 0 for unlabelled points.
_ZERO_RESERVING_FIELDS = {**dict.fromkeys(LAS_SUFFIXES, "classification"), ".bin": "label"}
_UNCLASSIFIED_NAME = re.compile(r"class|label|assign|ignor|unknown|void|none|^0$", re.IGNORECASE)
_NOISE_LABELS, _NOISE_NAME = (7, 18), re.compile("noise|low.?point|outlier", re.IGNORECASE)
STANDARD_CLASS_NAMES = {  # of LAS 1.4
    **{0: "never classified", 1: "unclassified", 2: "ground", 3: "low vegetation"},
    **{4: "medium vegetation", 5: "high vegetation", 6: "building", 7: "low noise", 9: "water"},
    **{10: "rail", 11: "road surface", 13: "wire guard", 14: "wire conductor"},
    **{15: "transmission tower", 16: "wire connector", 17: "bridge deck", 18: "high noise"},
}


def _find_unnamed_labels(cloud: Cloud, expected: Sequence[int]) -> Array | None:
    """A table's only unnamed column, if it is the last and holds only `expected` values."""
    names = list(cloud.rows.fields())
    if [name for name in names if re.fullmatch(r"column_\d+", name)] != names[-1:]:
        return None
    (values,) = cloud.get_fields(names[-1:]).values()
    return values if np.isin(values[values >= 0], expected).all() else None


def _read_label_field(cloud: Cloud, field: str | None, expected: Sequence[int]) -> Array:
    values = cloud.get_fields([name := field or "label"]).get(name)
    if values is None and name == "label" and expected:
        values = _find_unnamed_labels(cloud, expected)
    if values is None:
        names = list(cloud.rows.fields())
        problem = "no labels" if field is None else f"no field '{field}'"
        hint = f"Set dataset.common.label_field to one of {', '.join(names)}"
        if unnamed := [name for name in names if name.startswith("column_")]:
            problem += f", and the values of {', '.join(unnamed)} do not show their meaning"
            hint = "Name each column with dataset.common.columns, as in [x,y,z,intensity,label]"
        raise UserError(f"{problem}. {hint}")
    values = np.nan_to_num(values, nan=UNLABELLED)
    if (values != np.round(values)).any():
        raise UserError(f"the label field '{name}' holds non-integer values")
    if values.max() > MAX_LABEL:
        raise UserError(f"label {values.max()} exceeds the limit of {MAX_LABEL:,}")
    return np.maximum(values, np.int8(UNLABELLED)).astype(np.int64)


def get_labels(
    cloud: Cloud, field: str | None, ignored: Sequence[int], known: Sequence[int] = ()
) -> Array:
    """Each point's label value. Ignored and negative values become UNLABELLED.

    `known`, the label values of an earlier run, identify an otherwise ambiguous last column.
    """
    if cloud.has_predicted_labels and field is None:
        raise UserError(
            "its labels were written by `pointmda predict`, so they are not ground truth. Move it "
            "out of the data directory or, if you have corrected them, name their field with "
            "dataset.common.label_field"
        )
    labels = cloud.labels
    if field is not None or labels is None:
        labels = _read_label_field(cloud, field, [*known, *ignored] if known else ())
    labels = np.where(np.isin(labels, ignored) | (labels < 0), np.int64(UNLABELLED), labels)
    if labels.max() > MAX_LABEL:
        raise UserError(f"label {labels.max()} exceeds the limit of {MAX_LABEL:,}")
    return labels


def _find_name_file(directory: Path) -> Path | None:
    return min((p for p in directory.iterdir() if p.name.lower() in CLASS_NAME_FILES), default=None)


def find_ignored_labels(
    requested: tuple[int, ...] | None,
    label_field: str | None,
    paths: Iterable[Path],
    directories: Iterable[Path],
    known_labels: Iterable[int],
) -> tuple[int, ...]:
    """`requested`, and 0 where the format (LAS or SemanticKITTI) reserves it for no label.

    0 stays a class if `requested` is empty, if it is among `known_labels`, or if a name file in
    `directories` gives it another meaning.
    """
    fields = {_ZERO_RESERVING_FIELDS.get(path.suffix.lower()) for path in paths} - {None}
    if requested == () or not (label_field.lower() in fields if label_field else fields):
        return requested or ()
    names = (read_class_names(path).get(0) for path in map(_find_name_file, directories) if path)
    is_class = 0 in known_labels or any(n and not _UNCLASSIFIED_NAME.search(n) for n in names)
    return (requested or ()) + (() if is_class else (0,))


def select_noise_labels(names: Mapping[int, str]) -> tuple[int, ...]:
    """LAS's noise classes, except those that `names` gives to a class of its own."""
    return tuple(value for value in _NOISE_LABELS if value not in names)


def find_noise_labels(
    label_field: str | None, paths: Iterable[Path], directory: Path, known_labels: Iterable[int]
) -> tuple[int, ...]:
    """The labels of noise in LAS files, unless they are `known_labels` or have other names."""
    is_las = all(path.suffix.lower() in LAS_SUFFIXES for path in paths)
    if not is_las or (label_field or "classification").lower() != "classification":
        return ()
    names = read_class_names(path) if (path := _find_name_file(directory)) else {}
    names = {value: name for value, name in names.items() if not _NOISE_NAME.search(name)}
    return select_noise_labels(names | dict.fromkeys(known_labels, ""))


def find_labels(labels: Array, values: Sequence[int]) -> Array:
    """As `np.isin` for a few values, without its temporary copies of `labels`."""
    return reduce(np.logical_or, (labels == value for value in values), np.zeros(len(labels), bool))


def drop_labels(cloud: Cloud, labels: Sequence[int]) -> Cloud:
    """The points whose label in the file is none of `labels`."""
    if labels and cloud.labels is not None:
        cloud = cloud.drop_points(find_labels(cloud.labels, labels))
    if not len(cloud.pos):
        raise EmptyCloudError("all its points are noise")
    return cloud


def load_class_names(
    directory: Path,
    labels: Iterable[int],
    ignored: Sequence[int],
    known: dict[int, str] | None = None,
    prefers_known: bool = False,
) -> dict[int, str]:
    """Names by label value: of the directory's name file, else `known`, else `labels` as text.

    `known`, a checkpoint's names, apply only if they cover `labels`.
    """
    present = {int(value) for value in labels} - {UNLABELLED}
    if not present:
        raise UserError(f"No point under {directory} has a label that is not ignored.")
    path = _find_name_file(directory)
    if known and present <= known.keys() and (prefers_known or not path):
        return {value: name for value, name in known.items() if value not in ignored}
    names = read_class_names(path) if path else {value: str(value) for value in present}
    if unnamed := sorted(present - names.keys()):
        raise UserError(
            f"{path} has no name for label {unnamed[0]}. Its lines count from 0, unless each "
            "starts with its label. dataset.common.ignore_label excludes labels."
        )
    return {value: names[value] for value in sorted(names) if value >= 0 and value not in ignored}


def check_class_count(root: Path, class_count: int) -> None:
    if not 2 <= class_count <= MAX_CLASS_COUNT:
        raise UserError(
            f"{root} has {class_count:,} distinct labels, expected 2 to {MAX_CLASS_COUNT:,}. "
            "dataset.common.label_field names the field that holds them."
        )


def convert_to_class_indices(labels: Array, values: Sequence[int]) -> Array:
    """Each label's index in `values`."""
    table = np.full(max(labels.max(), *values) + 2, UNLABELLED, np.int16)  # -1 reads the last entry
    table[list(values)] = np.arange(len(values))
    indices = table[labels]
    if len(unknown_labels := labels[(indices < 0) & (labels >= 0)]):
        raise UserError(
            f"label {unknown_labels[0]} is not one of the classes. "
            "dataset.common.ignore_label excludes labels"
        )
    return indices
