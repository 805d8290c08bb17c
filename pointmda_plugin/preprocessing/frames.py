"""From a frame with any number of points to a detector's input, and from its boxes back."""

import math
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import PositiveFloat

from ..errors import UserError
from ..formats import Cloud
from ..geometry.arrays import Array
from ..geometry.voxels import LATTICE_OFFSET, hash_cells
from ..validation import AS_TUPLE
from .features import FeatureLayout
from .survey_features import QUANTIZATION_SCALE, encode_features, get_channel_slices

_FLOOR_PERCENTILE = 2
_MAX_EXTENT_RATIO = 30
_MAX_SAMPLE_SIZE = 2**18


class Frame(NamedTuple):
    pos: Array  # (N,3) float64, z up
    features: Array  # (N,F), as `encode_features` gives them
    boxes: Array = np.empty((0, 7))
    y: Array = np.empty(0, np.int64)  # each box's class index


class FrameSampling(FeatureLayout):
    """docs/detection.md describes the steps.

    Attributes:
        mean_sizes: of each class's boxes in the training frames.
        unit: the model's unit of length, which is the mean diagonal of those boxes.
        extent, max_point_count: the largest of the training frames.
    """

    features: Annotated[tuple[str, ...], AS_TUPLE] = ()  # type: ignore[assignment]
    mean_sizes: list[tuple[float, float, float]]
    unit: PositiveFloat = 1
    extent: tuple[float, float, float] = (1, 1, 1)
    max_point_count: int = 1

    @property
    def feature_widths(self) -> dict[str, int]:
        return {name: s.stop - s.start for name, s in get_channel_slices(self.features).items()}

    def get_channel_names(self) -> dict[str, list[str]]:
        return {"x": ["height above the floor", *super().get_channel_names().get("extra", ())]}

    def create_frame(self, cloud: Cloud) -> Frame:
        return Frame(cloud.pos, encode_features(cloud, self.features, {}, "z")[0])

    def choose_point_count(self, frame: Frame) -> int:
        """More than `num_points` for a frame far larger than any in training, to keep its density."""
        width = np.ptp(np.percentile(frame.pos[:, :2], [5, 95], 0), axis=0).max()
        if width > _MAX_EXTENT_RATIO * max(self.extent):
            raise UserError(
                f"it is {width:.3g} wide, and the training frames at most {max(self.extent):.3g}. "
                "Convert it to their unit, or cut it into frames"
            )
        count = self.num_points * math.ceil(len(frame.pos) / (2 * self.max_point_count))
        return min(count, max(self.num_points, _MAX_SAMPLE_SIZE))

    def build_sample(self, frame: Frame, point_count: int) -> tuple[dict[str, Array], Array]:
        """`pos`, `x` and `boxes` in the model's unit, and the origin of `pos` in the frame.

        A hash of each position selects and orders the points. Copies of the first are the padding.
        """
        pos, features = frame.pos, frame.features
        if not len(pos):
            pos, features = np.zeros((1, 3)), np.zeros((1, features.shape[1]))
        origin = np.r_[np.median(pos[:, :2], 0), np.percentile(pos[:, 2], _FLOOR_PERCENTILE)]
        pos = (pos - origin) / self.unit
        order = hash_cells((pos * 1000 + LATTICE_OFFSET).astype(np.int64)).argsort()[:point_count]
        order = np.r_[order, np.full(point_count - len(order), order[0])]
        x = np.c_[np.tanh(pos[order, 2:]), features[order] / QUANTIZATION_SCALE]
        boxes = np.c_[(frame.boxes[:, :6] - np.r_[origin, 0, 0, 0]) / self.unit, frame.boxes[:, 6]]
        sample = {"pos": pos[order], "x": x, "boxes": boxes}
        return {key: values.astype(np.float32) for key, values in sample.items()}, origin

    def restore_boxes(self, boxes: Array, origin: Array) -> Array:
        return np.c_[boxes[:, :6].astype(float) * self.unit + np.r_[origin, 0, 0, 0], boxes[:, 6]]
