"""The in-memory point cloud, and the limits that every reader enforces."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ..errors import EmptyCloudError
from ..geometry.arrays import Array
from ..geometry.neighbors import transfer_by_nearest_neighbor
from ..geometry.units import CoordinateUnits
from .names import COLOR_FIELDS, FIELD_GROUPS, find_field, match_field_names

MAX_POINTS = 100_000_000

Fields = dict[str, Array]


class Rows(NamedTuple):
    """A file's own points in its order: a mesh's vertices, or a scan with its invalid points."""

    pos: Array  # (R,3) float64
    fields: Callable[[], Fields] = dict  # every numeric (R,) column; may read the file again
    faces: Array | None = None  # (F,3) vertex indices
    omitted: tuple[str, ...] = ()  # descriptions of content that `fields` and `faces` lack
    # As `fields`, but it may leave out the columns that match none of the given names.
    select_fields: Callable[[Sequence[str]], Fields] | None = None


@dataclass(frozen=True)
class Cloud:
    """The valid points of a file, or a sample of a mesh's surface."""

    pos: Array  # (N,3) float64, in the file's coordinates
    normals: Array | None = None  # (N,3) float32
    colors: Array | None = None  # (N,3) float32, from 0 to 1
    labels: Array | None = None  # (N,) signed integers; -1 where the file has no value
    dropped: int = 0  # count of non-finite and withheld rows
    source: Rows | None = field(default=None, repr=False)
    # (N,) index into `source` of each point, or of its face's nearest vertex; None for identity.
    row_indices: Array | None = field(default=None, repr=False)
    has_predicted_labels: bool = False  # the file was written by `write_labels`
    label_names: dict[int, str] = field(default_factory=dict)  # as stored by `write_labels`
    units: CoordinateUnits | None = None  # as the file declares them
    has_standard_classes: bool = False  # its format defines what each label means, as LAS does

    def __getstate__(self) -> dict[str, Any]:
        """`source` holds closures, which cannot be pickled."""
        return vars(self) | {"source": None, "row_indices": None}

    @property
    def rows(self) -> Rows:
        return self.source or Rows(self.pos, self.get_standard_fields)

    def get_standard_fields(self) -> Fields:
        """`pos`, `normals`, 8-bit `colors` and `labels` as (N,) columns."""
        colors = None if self.colors is None else np.rint(self.colors * 255).astype(np.uint8)
        groups = zip(FIELD_GROUPS, (self.pos, self.normals, colors, self.labels), strict=True)
        return {
            name: column
            for names, values in groups
            if values is not None
            for name, column in zip(names, values.reshape(-1, len(names)).T, strict=True)
        }

    def get_fields(self, names: Iterable[str]) -> Fields:
        """The (N,) values at `pos` of those `names` that the file has, matched by `find_field`."""
        names, select_fields = list(names), self.rows.select_fields
        fields = select_fields(names) if select_fields else self.rows.fields()
        indices = slice(None) if not self.source or self.row_indices is None else self.row_indices
        matches = {name: find_field(name, fields) for name in names}
        return {name: fields[match][indices] for name, match in matches.items() if match}

    def transfer_to_rows(self, values: Array, fill_value: int) -> Array:
        """From (N,) to (R,): dropped rows get `fill_value`, and a vertex its nearest point's value."""
        if self.rows.faces is not None:
            return transfer_by_nearest_neighbor(values, self.pos, self.rows.pos, fill_value)
        if not self.source or self.row_indices is None:
            return values
        result = np.full(len(self.rows.pos), fill_value, values.dtype)
        result[self.row_indices] = values
        return result

    def subset(self, selection: Array) -> "Cloud":
        """The points selected by an index array or a mask. `rows` stays whole."""
        is_identity = not self.source or self.row_indices is None
        row_indices = np.arange(len(self.pos)) if is_identity else self.row_indices
        arrays = {name: getattr(self, name) for name in ("pos", "normals", "colors", "labels")}
        selected: dict[str, Any] = {
            name: None if values is None else values[selection]
            for name, values in (arrays | {"row_indices": row_indices}).items()
        }
        return replace(self, **selected, dropped=0, source=self.rows)

    def drop_points(self, is_dropped: Array) -> "Cloud":
        """Remove the points of an (N,) mask, and count them in `dropped`."""
        if not (count := int(is_dropped.sum())):
            return self
        return replace(self.subset(~is_dropped), dropped=self.dropped + count)


@dataclass(frozen=True)
class LabelledPoints:
    """A label for each of a file's rows: what `write_labels` writes."""

    labels: Array  # (R,) values as in the training files; -1 for a row that was not labelled
    names: dict[int, str]  # of the values that the model can predict
    rows: Rows = field(repr=False)


def check_point_count(count: int) -> None:
    if count > MAX_POINTS:
        raise ValueError(
            f"it has {count:,} points or more, over the limit of {MAX_POINTS:,} points"
        )


def check_not_truncated(actual_count: int, expected_count: int, unit: str = "points") -> None:
    if actual_count < expected_count:
        raise ValueError(
            f"truncated file: the header declares {expected_count} {unit}, "
            f"found {max(actual_count, 0)}"
        )


def is_integral(values: Array) -> bool:
    """Whether every value is NaN or an integer that int64 holds."""
    if values.dtype.kind != "f":
        return values.dtype.kind in "iub"
    return bool((np.isnan(values) | ((values == np.rint(values)) & (abs(values) < 2.0**63))).all())


def convert_losslessly(values: Array, dtype: Any) -> Array | None:
    """`values` as the integer `dtype`; None if that would change any of them."""
    limits = np.iinfo(dtype)
    if len(values) and not limits.min <= values.min().item() <= values.max().item() <= limits.max:
        return None
    return values.astype(dtype, copy=False) if is_integral(values) else None


def normalize_colors(values: Array) -> Array:
    """Scale 8-bit, 16-bit or unit-range colours to float32 from 0 to 1. NaN becomes 0."""
    if values.dtype.kind == "f":
        values = np.nan_to_num(values, posinf=0, neginf=0)
    maximum = values.max(initial=0)
    scale = 65535 if maximum > 255 else 255 if maximum > 1 or values.dtype == np.uint8 else 1
    colors = np.divide(values, scale, dtype=np.float32)
    return colors.clip(0, 1, out=colors)


def build_cloud(pos: Array, normals: Any = None, colors: Any = None, labels: Any = None) -> Cloud:
    """Convert arrays to `Cloud`'s types. `labels` that are not all integers are left out."""
    for name, values in (("normals", normals), ("colors", colors)):
        if values is not None and values.shape != pos.shape:
            raise ValueError(f"its {name} have shape {values.shape}, expected {pos.shape}")
    has_labels = labels is not None and is_integral(labels)
    return Cloud(
        np.ascontiguousarray(pos, np.float64),
        None if normals is None else np.ascontiguousarray(normals, np.float32),
        None if colors is None else normalize_colors(colors),
        np.nan_to_num(labels, nan=-1).astype(np.int64).reshape(len(pos)) if has_labels else None,
    )


def build_from_fields(fields: Fields, omitted: Iterable[str] = ()) -> Cloud:
    """Build a cloud from (N,) numeric columns, recognised by `match_field_names`."""
    names = match_field_names(fields)
    if not names.keys() >= {*"xyz"}:
        raise ValueError(f"it has no fields named x, y and z, only: {', '.join(fields)}")
    pos = np.stack([fields[names[axis]] for axis in "xyz"], 1, dtype=np.float64)
    normals, colors, labels = (
        np.stack([fields[names[name]] for name in group], 1) if names.keys() >= {*group} else None
        for group in FIELD_GROUPS[1:]
    )
    # Views of `pos` let the file's own float64 coordinates be freed.
    fields = fields | {
        names[axis]: column
        for axis, column in zip("xyz", pos.T, strict=True)
        if fields[names[axis]].dtype == np.float64
    }
    cloud = build_cloud(pos, normals, colors, labels)
    return replace(cloud, source=Rows(cloud.pos, fields.copy, omitted=tuple(omitted)))


def split_columns(name: str, values: Array) -> Fields:
    """An (N, ...) array as (N,) columns: `name`, or `name_0`, `name_1` and so on."""
    columns = values.reshape(len(values), int(np.prod(values.shape[1:]))).T
    return {name if len(columns) == 1 else f"{name}_{i}": c for i, c in enumerate(columns)}


def unpack_colors(packed: Array) -> Fields:
    """The channels of (N,) 32-bit values laid out as 0xAARRGGBB."""
    return {name: (packed >> 16 - 8 * i).astype(np.uint8) for i, name in enumerate(COLOR_FIELDS)}


def drop_non_finite_points(cloud: Cloud) -> Cloud:
    """Raises ValueError unless two distinct finite points remain."""
    check_point_count(len(cloud.pos))
    if not np.isfinite(cloud.pos).all():
        cloud = cloud.drop_points(np.asarray(~np.isfinite(cloud.pos).all(1)))
    if not len(cloud.pos):
        raise EmptyCloudError(
            "none of its points is finite and not withheld" if cloud.dropped else "it has no points"
        )
    if (cloud.pos[:1000] == cloud.pos[0]).all() and (cloud.pos == cloud.pos[0]).all():
        raise ValueError("it is degenerate: all its points are identical")
    return cloud
