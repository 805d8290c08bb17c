"""Which fields of a cloud a model uses, and their channel order."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator

from ..errors import UserError
from ..formats import COLUMNS_HINT, Cloud
from ..formats.cloud import normalize_colors
from ..geometry.arrays import Array
from ..geometry.axes import convert_up_axis
from ..validation import AS_TUPLE, Schema

_CHANNEL_COUNTS = {"normals": 3, "colors": 3, "size": 2, "intensity": 1}  # in channel order
_AS_AXIS = BeforeValidator(lambda value: str(value).lower().lstrip("+"))
UpAxis = Annotated[Literal["x", "y", "z", "-x", "-y", "-z"], _AS_AXIS]


class FeatureLayout(Schema):
    """The fields, and those of its subclasses, are keys of a checkpoint's `preprocessing`."""

    num_points: int
    up_axis: UpAxis = "y"
    features: Annotated[
        tuple[Literal["normals", "colors", "size", "intensity"], ...], AS_TUPLE
    ] = ()
    features_as_x: bool = False  # one entry `x`, as the host's segmentation loaders give

    @property
    def ordered_features(self) -> list[str]:
        return [name for name in _CHANNEL_COUNTS if name in self.features]

    @property
    def feature_widths(self) -> dict[str, int]:
        return {name: _CHANNEL_COUNTS[name] for name in self.ordered_features}

    @property
    def feature_channel_count(self) -> int:
        return sum(self.feature_widths.values())

    def get_channel_names(self) -> dict[str, list[str]]:
        """What each channel of each entry of a sample holds."""
        widths = {"pos": 3} | self.feature_widths
        names = np.array([f"{name} {i}" for name, width in widths.items() for i in range(width)])
        return {key: values.tolist() for key, values in self.split_channels(names).items()}

    @property
    def feature_keys(self) -> tuple[str, ...]:
        """The entries of `split_channels` after `pos`."""
        return tuple(self.split_channels(np.empty(3 + self.feature_channel_count)))[1:]

    def split_channels(self, points: Any) -> dict[str, Any]:
        """An array or tensor of (..., 3 + features) as the entries that the host's transforms take."""
        if self.features_as_x:
            return {"pos": points[..., :3], "x": points[..., 3:]}
        extra_start = 6 if "normals" in self.features else 3
        entries = {
            "pos": points[..., :3],
            "normals": points[..., 3:extra_start],
            "extra": points[..., extra_start:],
        }
        return {name: values for name, values in entries.items() if values.shape[-1]}

    def get_feature(self, cloud: Cloud, name: str, indices: Array | slice, up_axis: str) -> Array:
        """A per-point feature at `indices`, with normals rotated so that `up_axis` is up."""
        if name == "intensity":  # 8-bit, 16-bit or unit-range, as colours are
            field = cloud.get_fields([name]).get(name)
            values = None if field is None else normalize_colors(field[:, None])
        else:
            values = getattr(cloud, name)
        if values is None:
            raise UserError(f"no {name}, which the model requires. In a table: {COLUMNS_HINT}")
        values = np.nan_to_num(values[indices])
        return convert_up_axis(values, self.up_axis, up_axis) if name == "normals" else values
