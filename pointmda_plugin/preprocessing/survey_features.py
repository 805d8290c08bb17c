"""Encodes a scan's optional fields so that other sensors agree, and so that any can be missing.

Each feature has its channels, from -1 to 1, and then one that is 1. All are 0 where it is missing.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ..formats import Cloud
from ..geometry.arrays import Array
from ..geometry.axes import convert_up_axis

QUANTIZATION_SCALE = 127  # features are stored as int8
FEATURE_DROPOUT = 0.12  # the fraction of training samples that lack each feature
STANDARD_WIDTHS = {"normals": 3, "colors": 3, "intensity": 1, "nir": 1, "returns": 3}
DEFAULT_FEATURES = ("colors", "intensity", "nir", "returns")
_RETURN_FIELDS = ("return_number", "number_of_returns")
_CHUNK_SIZE = 2**20
_MAX_DEVIATION = 4  # a named field is clipped at this many standard deviations

FieldScales = Mapping[str, tuple[float, float]]  # the mean and standard deviation in training


def get_channel_slices(names: Sequence[str]) -> dict[str, slice]:
    ends = np.cumsum([0, *(STANDARD_WIDTHS.get(name, 1) + 1 for name in names)]).tolist()
    return {name: slice(*ends[index : index + 2]) for index, name in enumerate(names)}


def read_features(cloud: Cloud, names: Iterable[str]) -> dict[str, Sequence[Array]]:
    """The columns of each feature that `cloud` has. Formats fill an unused field with a constant."""
    if not len(cloud.pos):
        return {}
    sources = {name: _RETURN_FIELDS if name == "returns" else (name,) for name in names}
    field_names = [f for n in sources.keys() - {"normals", "colors"} for f in sources[n]]
    fields = cloud.get_fields(field_names) if field_names else {}
    features: dict[str, Sequence[Array]] = {}
    for name, source in sources.items():
        if name in ("normals", "colors"):
            columns = () if (values := getattr(cloud, name)) is None else tuple(values.T)
        else:
            columns = tuple(fields[f] for f in source) if fields.keys() >= {*source} else ()
        is_used = any(np.fmin.reduce(column) < np.fmax.reduce(column) for column in columns)
        if columns and (is_used or name == "normals" or name not in STANDARD_WIDTHS):
            features[name] = columns
    return features


def _compute_rank_table(values: Array) -> tuple[Array, Array]:
    """Distinct values, and the fraction of points below the middle of each, from -1 to 1."""
    sample = values[:: 1 + len(values) // (4 * _CHUNK_SIZE)]
    distinct, counts = np.unique(np.nan_to_num(sample), return_counts=True)
    return distinct, (2 * counts.cumsum() - counts) / len(sample) - 1


def encode_features(
    cloud: Cloud, names: Sequence[str], scales: FieldScales, up_axis: str
) -> tuple[Array, list[str]]:
    """(N,F) int8 in the order of `names`, and the names that `cloud` lacks."""
    slices, features = get_channel_slices(names), read_features(cloud, names)
    result = np.zeros((len(cloud.pos), max((s.stop for s in slices.values()), default=0)), np.int8)
    for name, columns in features.items():
        table = _compute_rank_table(columns[0]) if name in ("intensity", "nir") else None
        for start in range(0, len(result), _CHUNK_SIZE):
            rows = slice(start, start + _CHUNK_SIZE)
            values = np.stack([column[rows] for column in columns], 1, dtype=float)
            is_present = np.isfinite(values).all(1, keepdims=True)
            if table and columns[0].dtype in (np.uint8, np.uint16):  # a lookup is faster
                values = np.interp(np.arange(2**16), *table)[columns[0][rows], None]
            elif table:
                values = np.interp(values, *table)
            elif name == "normals":
                values = convert_up_axis(values, up_axis, "z")
            elif name == "colors":
                values = 2 * values - 1
            elif name == "returns":
                values = np.c_[np.log2(np.maximum(values, 1)) / 2, values[:, 0] < values[:, 1]]
            else:
                values = (values - scales[name][0]) / (_MAX_DEVIATION * scales[name][1])
            values = np.where(is_present, np.c_[values.clip(-1, 1), is_present], 0)
            result[rows, slices[name]] = np.rint(values * QUANTIZATION_SCALE)
    return result, [name for name in names if name not in features]
