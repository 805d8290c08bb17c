"""Names the columns of a table that has no header: from `columns`, or from their values."""

import re
from collections.abc import Sequence

import numpy as np

from ..errors import UserError
from ..geometry.arrays import Array
from ..geometry.neighbors import build_kd_tree
from .cloud import Cloud, build_from_fields, is_integral
from .names import COLOR_FIELDS, FIELD_GROUPS, match_field_names

COLUMNS_HINT = "Name each column with dataset.common.columns or --columns"
SKIPPED_COLUMN = "_"
MAX_COLUMNS = 4096
_FEW_CLASSES = 8  # no sensor's intensity is this coarse
_MAX_INFERRED_CLASSES = 50  # more could be the index of a laser or an instance
# In between, labels form regions, and an intensity varies from point to point.
_MIN_AGREEMENT, _AGREEMENT_SAMPLE_SIZE = 0.85, 20_000
_MAX_DARK_CHANNEL = 63  # a column that never exceeds this is more likely a label than blue
_MAX_CHANNELS = 16  # of a (C,N) array

Columns = str | Sequence[str] | None


def parse_columns(columns: Columns) -> tuple[str, ...] | None:
    """Validate column names, given as a sequence or as one comma-separated string.

    Raises:
        UserError: if x, y or z is missing, or a name other than `_` is repeated.
    """
    if columns is None:
        return None
    names = re.findall(r"[^\s,\[\]]+", columns) if isinstance(columns, str) else columns
    if not isinstance(names, Sequence) or not all(isinstance(n, str) and n for n in names):
        raise UserError(f"columns must be a list of names, got {columns!r}.")
    kept = [name for name in names if name != SKIPPED_COLUMN]
    if len(set(kept)) < len(kept) or not match_field_names(kept).keys() >= {*"xyz"}:
        raise UserError(
            f"columns must include x, y and z, and repeat no name but {SKIPPED_COLUMN}, "
            f"got {','.join(names)}."
        )
    return tuple(names)


def check_column_count(columns: Sequence[str], column_count: int) -> None:
    if len(columns) != column_count:
        raise ValueError(
            f"it has {column_count} columns, but columns={','.join(columns)} names {len(columns)}"
        )


def is_row_index(values: Array) -> bool:
    return len(values) > 3 and is_integral(values) and bool((values[1:] > values[:-1]).all())


def _forms_regions(table: Sequence[Array], excluded_value: int | None = None) -> bool:
    """Whether most points have their nearest neighbour's value in the last column."""
    step = len(table[0]) // _AGREEMENT_SAMPLE_SIZE + 1
    sample = np.stack([values[::step] for values in (*table[:3], table[-1])], 1, dtype=float)
    sample = sample[np.isfinite(sample).all(1)]
    if len(sample) < 2:
        return False
    nearest = build_kd_tree(sample[:, :3]).query(sample[:, :3], 2)[1][:, 1]
    agrees = sample[:, 3].take(nearest, mode="clip") == sample[:, 3]
    agrees = agrees[sample[:, 3] != excluded_value]
    return bool(len(agrees) and agrees.mean() >= _MIN_AGREEMENT)


def _ends_with_label(table: Sequence[Array]) -> bool:
    if not is_integral(values := table[-1]):
        return False
    classes, counts = np.unique(values[values >= 0], return_counts=True)
    if len(classes) > _FEW_CLASSES:
        return len(classes) <= _MAX_INFERRED_CLASSES and _forms_regions(table)
    if len(classes) > 1 and classes[0] == 1 and (np.diff(counts) < 0).all():  # as return numbers
        return _forms_regions(table, excluded_value=1)
    return len(classes) <= max(1, len(values) / 4) or bool(classes[-1] <= _MAX_DARK_CHANNEL)


def _is_normal(triple: Sequence[Array]) -> bool:
    step = len(triple[0]) // 1000 + 1
    lengths = np.linalg.norm([values[::step].astype(float) for values in triple], axis=0)
    lengths = lengths[lengths > 0]  # estimation leaves zero or NaN where it fails
    return bool(len(lengths) and np.allclose(lengths, 1, atol=0.02))


def _get_color_depth(values: Array) -> int | None:
    """The bit depth that `values` need as a colour channel: 0 for fractions, 1 for only 0 and 1."""
    maximum = np.fmax.reduce(values)
    if not 0 <= np.fmin.reduce(values) <= maximum <= 65535:
        return None
    if not is_integral(values):
        return 0 if maximum <= 1 else None
    return 1 if maximum <= 1 else 8 if maximum <= 255 else 16


def _find_colors(table: Sequence[Array], free_columns: list[int], has_label: bool) -> int | None:
    """The first column of the only three adjacent `free_columns` that can be a colour."""
    depths = {index: _get_color_depth(table[index]) for index in free_columns}
    triples = {start: {depths.get(start + i) for i in range(3)} - {1} for start in free_columns}
    starts = [start for start, own in triples.items() if None not in own and len(own) <= 1]
    last = table[-1]
    if (
        len(starts) > 1
        and has_label
        and (np.fmax.reduce(last) <= _MAX_DARK_CHANNEL or not np.ptp(last))
    ):
        starts = [start for start in starts if start + 3 < len(table)]  # a label or an alpha
    return starts[0] if len(starts) == 1 else None


def infer_column_names(table: Sequence[Array], has_intensity: bool = False) -> list[str]:
    """Name (N,) columns: x, y, z, then whatever their values allow only one reading of.

    The others are `column_4`, `column_5` and so on. With `has_intensity`, the fourth column is
    the intensity if one column is left over from the triples.
    """
    if len(table) > 3 and is_row_index(table[0]):
        raise ValueError(f"its first column counts upwards, so it may not be x. {COLUMNS_HINT}")
    names = dict(enumerate("xyz"))
    if has_intensity and len(table) % 3 == 1:
        names[3] = "intensity"
    starts = sorted(range(len(names), len(table) - 2), key=lambda start: (start - len(names)) % 3)
    if start := next((i for i in starts if _is_normal(table[i : i + 3])), None):
        names |= enumerate(FIELD_GROUPS[1], start)
    last = len(table) - 1
    has_label = last not in names and _ends_with_label(table)
    if start := _find_colors(table, [i for i in range(len(table)) if i not in names], has_label):
        names |= enumerate(COLOR_FIELDS, start)
    if has_label and len(names) == last and last not in names:
        names[last] = "label"
    return [names.get(index, f"column_{index + 1}") for index in range(len(table))]


def is_channels_first(row_count: int, column_count: int) -> bool:
    return 3 <= row_count <= _MAX_CHANNELS and column_count > max(row_count, 12)


def build_from_table(table: Array, columns: Sequence[str] | None = None) -> Cloud:
    """Build a cloud from an (N,C) or (C,N) array of numbers, with an optional batch axis of 1."""
    if table.ndim == 3 and len(table) == 1:
        table = table[0]
    if table.ndim == 2 and is_channels_first(*table.shape) and table.shape[1] != len(columns or ()):
        table = table.T
    is_table = table.ndim == 2 and 3 <= table.shape[1] <= MAX_COLUMNS and len(table)
    if not is_table or table.dtype.kind not in "fiu":
        raise ValueError(
            f"expected an (N, 3) or wider table of numbers, got {table.shape} of {table.dtype}"
        )
    names = columns or infer_column_names(list(table.T))
    check_column_count(names, table.shape[1])
    return build_from_fields(
        {
            name: values
            for name, values in zip(names, table.T, strict=True)
            if name != SKIPPED_COLUMN
        }
    )
