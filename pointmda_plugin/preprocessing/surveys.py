"""The preprocessing of real scans: in metres, with heights above the ground and optional fields."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np

from ..constants import METRES_PER_UNIT
from ..formats import Cloud
from ..geometry.arrays import Array
from ..geometry.axes import convert_up_axis
from ..geometry.blocks import partition_evenly, split_into_blocks
from ..geometry.ground import GroundSurface, estimate_ground
from ..geometry.neighbors import find_points_near_box
from ..geometry.scene_statistics import measure_scene
from ..geometry.units import CoordinateUnits
from ..geometry.voxels import select_lowest_points
from ..validation import AS_TUPLE
from .features import FeatureLayout
from .scene_steps import (
    Inverse,
    Scene,
    Step,
    add_heights,
    apply_steps,
    normalize_positions,
    voxel_downsample,
)
from .scenes import MODEL_VOXEL_SIZE, SceneBlock, Tile, Tiling
from .survey_checks import MIN_CHECKED_POINT_COUNT, TrainingRange, check_scale, check_up_axis
from .survey_features import (
    FEATURE_DROPOUT,
    QUANTIZATION_SCALE,
    encode_features,
    get_channel_slices,
)

log = logging.getLogger(__name__)

# In voxels.
_GROUND_CELL_SIZE, _BLOCK_MARGIN, _CONTEXT_MARGIN = 4, 32, 128
_HEIGHT_SCALES = np.array([1, 4, 16, 64], np.float32)

_MAX_BLOCK_POINT_COUNT = 2**20
_CHUNK_SIZE = 2**20
_CELL_FRACTION = 0.5  # of a tile's points; the others are its margin
_THINNING_PROBABILITY, _MIN_DENSITY = 0.4, 0.3
_RANK_SHIFT = 0.25


class Context(NamedTuple):
    """Points of an adjoining file, which the model sees but does not label."""

    pos: Array  # in the files' coordinates
    features: Array


class SurveyFrame(FeatureLayout):
    """The conversion of a file's coordinates to metres with z up.

    Attributes:
        units: of files that declare none.
        given_units: of this file, whatever it declares.
    """

    features: Annotated[tuple[str, ...], AS_TUPLE] = ()  # type: ignore[assignment]
    units: Literal[*METRES_PER_UNIT] = "m"  # type: ignore[valid-type]
    given_units: Literal[*METRES_PER_UNIT] | None = None  # type: ignore[valid-type]

    def get_units(self, cloud: Cloud) -> CoordinateUnits:
        declared = None if self.given_units else cloud.units
        return declared or CoordinateUnits.from_name(self.given_units or self.units)

    def convert_positions(self, cloud: Cloud, context: Sequence[Context] = ()) -> Array:
        """float32, relative to the median, which a few points more or fewer hardly move."""
        middle, units = len(cloud.pos) // 2, self.get_units(cloud)
        origin = np.array([np.partition(column, middle)[middle] for column in cloud.pos.T])
        parts = [cloud.pos, *(part.pos for part in context)]
        result, end = np.empty((sum(map(len, parts)), 3), np.float32), 0
        for chunk in (p[i : i + _CHUNK_SIZE] for p in parts for i in range(0, len(p), _CHUNK_SIZE)):
            pos = convert_up_axis(units.convert_to_metres(chunk, origin), self.up_axis, "z")
            result[end : (end := end + len(chunk))] = pos
        return result


class SurveyTiling(SurveyFrame, Tiling):  # type: ignore[misc]
    """docs/surveys.md describes the steps. `voxel_size` is in metres."""

    height: Literal["ground"] = "ground"
    field_scales: dict[str, tuple[float, float]] = {}
    training_range: TrainingRange | None = None
    is_up_axis_given: bool = False

    @property
    def ordered_features(self) -> list[str]:
        return sorted(self.features, key=lambda name: (name != "normals", name))

    @cached_property
    def _channel_slices(self) -> dict[str, slice]:
        return get_channel_slices(self.ordered_features)

    @property
    def feature_widths(self) -> dict[str, int]:
        return {name: s.stop - s.start for name, s in self._channel_slices.items()}

    def get_channel_names(self) -> dict[str, list[str]]:
        heights = [f"height over {scale:g} voxels" for scale in _HEIGHT_SCALES]
        return super().get_channel_names() | {"heights": heights}

    @property
    def height_channel_count(self) -> int:
        return len(_HEIGHT_SCALES)

    @property
    def context_margin(self) -> float:
        """The width in metres of the border that an adjoining file contributes."""
        return _CONTEXT_MARGIN * self.voxel_size

    def encode_features(self, cloud: Cloud) -> tuple[Array, list[str]]:
        return encode_features(cloud, self.ordered_features, self.field_scales, self.up_axis)

    def _estimate_ground(self, parts: Iterator[Array]) -> GroundSurface:
        cell_size = _GROUND_CELL_SIZE * self.voxel_size
        lowest = [select_lowest_points(pos, cell_size / 2) for pos in parts]
        return estimate_ground(np.concatenate(lowest), cell_size)

    def _apply_steps(
        self, scene: Scene, ground: GroundSurface, class_count: int = 0
    ) -> tuple[Scene, Inverse]:
        origin, size = np.zeros(3, np.float32), self.voxel_size
        steps: list[Step] = [
            partial(voxel_downsample, voxel_size=size, origin=origin, class_count=class_count),
            partial(add_heights, ground=ground),
            partial(normalize_positions, origin=origin, scale=MODEL_VOXEL_SIZE / size),
        ]
        return apply_steps(scene, steps)

    def prepare_scene(
        self, cloud: Cloud, y: Array | None = None, class_count: int = 0
    ) -> tuple[Scene, Inverse]:
        scene = Scene(self.convert_positions(cloud), self.encode_features(cloud)[0], y)
        return self._apply_steps(scene, self._estimate_ground(iter([scene.pos])), class_count)

    def _check_scene(self, cloud: Cloud, pos: Array) -> None:
        if self.training_range and len(pos) >= MIN_CHECKED_POINT_COUNT:
            statistics = measure_scene(pos)
            check_scale(statistics, self.training_range, bool(self.given_units or cloud.units))
            if not self.is_up_axis_given:
                columns = abs(convert_up_axis(np.arange(3), self.up_axis, "z"))
                check_up_axis(statistics, self.training_range, "".join("xyz"[c] for c in columns))

    def prepare_blocks(self, cloud: Cloud, context: Sequence[Context] = ()) -> Iterator[SceneBlock]:
        pos, own_count = self.convert_positions(cloud, context), len(cloud.pos)
        self._check_scene(cloud, pos[:own_count])
        features, missing = self.encode_features(cloud)
        if missing:
            log.info("Labelling without %s, which the input lacks.", ", ".join(missing))
        features = (
            np.concatenate([features, *(c.features for c in context)]) if context else features
        )
        blocks = split_into_blocks(pos, _MAX_BLOCK_POINT_COUNT, _BLOCK_MARGIN * self.voxel_size)
        ground = self._estimate_ground(pos[indices[is_inside]] for indices, is_inside in blocks)
        for indices, is_inside in blocks:
            if (is_target := is_inside & (indices < own_count)).any():
                scene, invert = self._apply_steps(Scene(pos[indices], features[indices]), ground)
                scene_indices = invert(np.arange(len(scene.pos)))[is_target]
                yield SceneBlock(scene, indices[is_target], scene_indices)

    def find_nearest_points(self, scene: Scene, centre_index: int, point_count: int) -> Array:
        centre, radius = scene.pos[centre_index], 0.7 * MODEL_VOXEL_SIZE * point_count**0.5
        return find_points_near_box(
            scene.pos, centre, centre, point_count, radius, MODEL_VOXEL_SIZE
        )

    def compute_tiles(self, scene: Scene, targets: Array | None = None) -> list[Tile]:
        """A tile is a cell of a partition, and a margin across which its weight falls to 0."""
        size, pos, tiles = self.num_points, scene.pos, []
        is_target = np.zeros(len(pos), bool)
        is_target[slice(None) if targets is None else targets] = True
        for cell in partition_evenly(
            pos, size if len(pos) <= size else math.ceil(_CELL_FRACTION * size)
        ):
            if is_target[cell].any():
                low, high = (
                    np.array([f(column) for column in pos[cell].T]) for f in (np.min, np.max)
                )
                radius = 0.2 * MODEL_VOXEL_SIZE * size**0.5
                near = find_points_near_box(pos, low, high, size, radius, MODEL_VOXEL_SIZE)
                margin = near[~np.isin(near, cell, kind="table")][: size - len(cell)]
                weights = np.r_[np.ones(len(cell)), np.linspace(1, 0, len(margin))].astype(
                    np.float32
                )
                tiles.append(Tile(np.r_[cell, margin].astype(np.int32), weights))
        return tiles

    def _gather_points(self, scene: Scene, rows: Array) -> tuple[Array, Array, Array]:
        """The tile is sheared so that its ground is level, which makes slopes look alike."""
        pos, heights = np.take(scene.pos, rows, 0), np.asarray(scene.heights)[rows]
        samples = np.c_[pos[::16, :2], pos[::16, 2] - heights[::16]].astype(float)
        samples -= samples.mean(0)
        moments = samples.T @ samples / len(samples)
        slope = np.linalg.solve(moments[:2, :2] + MODEL_VOXEL_SIZE**2 * np.eye(2), moments[:2, 2])
        pos -= pos[0]
        pos[:, 2] -= pos[:, :2] @ slope.astype(np.float32)
        features = np.take(scene.features, rows, 0) / np.float32(QUANTIZATION_SCALE)
        return pos, features, np.tanh(heights[:, None] / (MODEL_VOXEL_SIZE * _HEIGHT_SCALES))

    def build_training_sample(
        self, scene: Scene, centre_index: int, transform: Any
    ) -> dict[str, Any]:
        """A tile that is thinned and mirrored, and has features dropped or shifted, at random."""
        is_thinned = np.random.random() < _THINNING_PROBABILITY
        density = np.random.uniform(_MIN_DENSITY, 1) if is_thinned else 1
        indices = self.find_nearest_points(scene, centre_index, round(self.num_points / density))
        sample = self.build_sample(
            scene, np.random.permutation(indices)[: self.num_points], transform
        )
        if np.random.random() < 0.5:  # the host's mirroring would leave the normals as they are
            for key in sample.keys() & {"pos", "normals"}:
                sample[key][:, 0].neg_()
        offset = 3 * ("normals" in self.features)  # those channels are an entry of their own
        for name, channels in self._channel_slices.items():
            values = sample["extra"][:, max(channels.start - offset, 0) : channels.stop - offset]
            if np.random.random() < FEATURE_DROPOUT:
                values.zero_()
                if name == "normals":
                    sample["normals"].zero_()
            elif name in ("intensity", "nir"):  # a rank depends on what else the file holds
                shift = np.random.uniform(-_RANK_SHIFT, _RANK_SHIFT)
                values[:, 0] += shift * (values[:, 1] - values[:, 0] ** 2)
        return sample


def create_tiling(preprocessing: Mapping[str, Any]) -> Tiling:
    return (SurveyTiling if preprocessing.get("height") == "ground" else Tiling)(**preprocessing)
