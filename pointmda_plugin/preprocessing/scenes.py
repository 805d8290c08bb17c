"""From a scene of any size to tiles of a model's size, and from their predictions back."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import torch
from pydantic import PositiveFloat

from ..formats import Cloud
from ..geometry.arrays import Array
from ..geometry.axes import convert_up_axis
from ..validation import AS_TUPLE
from .features import FeatureLayout
from .scene_steps import Inverse, Scene, Step, apply_steps, normalize_positions, voxel_downsample

# Scenes are scaled to this voxel size, S3DIS's in metres, so that a model's radii suit any units.
MODEL_VOXEL_SIZE = 0.04
_INNER_FRACTION = 0.7  # every point is within this fraction of some tile, by rank from its centre


class Tile(NamedTuple):
    indices: Array  # into the scene
    weights: Array  # of its prediction for each of them


class SceneBlock(NamedTuple):
    """A part of a cloud that is labelled at once."""

    scene: Scene
    point_indices: Array | slice  # into the cloud
    scene_indices: Array  # for each of those points, the point of `scene` that represents it


class Tiling(FeatureLayout):
    """Heights are above each tile's lowest point, and each point is labelled by one tile.

    `voxel_size` is in the files' units.
    """

    features: Annotated[tuple[Literal["normals", "colors"], ...], AS_TUPLE] = ()
    voxel_size: PositiveFloat
    rescale: bool = True

    @property
    def height_channel_count(self) -> int:
        return 1

    def prepare_scene(
        self, cloud: Cloud, y: Array | None = None, class_count: int = 0
    ) -> tuple[Scene, Inverse]:
        """The scene as the model sees it, and the map from its points' values to the cloud's."""
        columns = [
            self.get_feature(cloud, name, slice(None), "z") for name in self.ordered_features
        ]
        features = np.concatenate([np.empty((len(cloud.pos), 0), np.float32), *columns], 1)
        pos, size = convert_up_axis(cloud.pos, self.up_axis, "z"), self.voxel_size
        scale = MODEL_VOXEL_SIZE / size if self.rescale else 1
        steps: list[Step] = [
            partial(voxel_downsample, voxel_size=size, origin=pos.min(0), class_count=class_count),
            partial(normalize_positions, origin=None, scale=scale),
        ]
        return apply_steps(Scene(pos, features, y), steps)

    def prepare_blocks(self, cloud: Cloud, context: Sequence[Any] = ()) -> Iterator[SceneBlock]:
        scene, invert = self.prepare_scene(cloud)
        yield SceneBlock(scene, slice(None), invert(np.arange(len(scene.pos))))

    def find_nearest_points(self, scene: Scene, centre_index: int, point_count: int) -> Array:
        """The indices of the points nearest to point `centre_index`, nearest first."""
        count = min(point_count, len(scene.pos))
        return np.atleast_1d(scene.tree.query(scene.pos[centre_index], count)[1])

    def compute_tiles(self, scene: Scene, targets: Array | None = None) -> list[Tile]:
        """Overlapping tiles that cover the points `targets` at least. Each point counts in one tile."""
        size, point_count = self.num_points, len(scene.pos)
        inner_count = size if point_count <= size else _INNER_FRACTION * size
        ranks, owners = np.full(point_count, size, np.int32), np.empty(point_count, np.int32)
        tiles: list[Array] = []
        order = np.random.default_rng(0).permutation(point_count)
        for candidates in np.array_split(order, 1 + point_count // size):
            while len(candidates := candidates[ranks[candidates] >= inner_count]):
                indices = self.find_nearest_points(scene, candidates[0], size)
                closer = np.flatnonzero(np.arange(len(indices)) < ranks[indices])
                ranks[indices[closer]], owners[indices[closer]] = closer, len(tiles)
                tiles.append(indices.astype(np.int32))
        return [Tile(indices, owners[indices] == number) for number, indices in enumerate(tiles)]

    @cached_property
    def _sample_order(self) -> Array:
        """The tile rank of each point of a sample. Shuffled, since a ball query takes its first hits."""
        return np.random.default_rng(0).permutation(self.num_points)

    @cached_property
    def _sample_indices(self) -> Array:
        """The index in a sample of each tile rank."""
        return self._sample_order.argsort()

    def _gather_points(self, scene: Scene, rows: Array) -> tuple[Array, Array, Array | None]:
        """The positions, features and any height channels of a sample's points."""
        return scene.pos[rows], scene.features[rows], None

    def build_sample(self, scene: Scene, indices: Array, transform: Any) -> dict[str, Any]:
        """The points at `indices` as a loader's sample, with `y` if the scene is labelled.

        Fewer than `num_points` are repeated side by side, which preserves every neighbourhood.
        """
        copy_indices, ranks = np.divmod(self._sample_order, len(indices))
        pos, features, heights = self._gather_points(scene, rows := indices[ranks])
        pos -= [column.min() for column in pos.T]
        if len(indices) < self.num_points:
            pos[:, 0] += copy_indices * 2 * max(pos.max(), MODEL_VOXEL_SIZE)
        sample = self.split_channels(np.concatenate([pos, features], 1, dtype=np.float32))
        if self.features_as_x:
            sample["x"] = sample["x"] * 255  # the host's colour transforms expect 0 to 255
        sample = transform(sample) if transform else sample
        if heights is not None or "heights" not in sample:
            sample["heights"] = pos[:, 2:].astype(np.float32) if heights is None else heights
        if scene.y is not None:
            sample["y"] = scene.y[rows].astype(np.int64)
        return {key: torch.as_tensor(values) for key, values in sample.items()}

    def build_training_sample(
        self, scene: Scene, centre_index: int, transform: Any
    ) -> dict[str, Any]:
        indices = self.find_nearest_points(scene, centre_index, self.num_points)
        return self.build_sample(scene, indices, transform)

    def merge_tiles(self, scene: Scene, tiles: list[Tile], probabilities: Iterable[Array]) -> Array:
        """The inverse of tiling: from (num_points,C) for each tile's sample to (N,C) for `scene`."""
        sums = np.empty(0)
        for tile, values in zip(tiles, probabilities, strict=True):
            sums = sums if sums.size else np.zeros((len(scene.pos), values.shape[1]), np.float32)
            ranked = values[self._sample_indices[: len(tile.indices)]]
            sums[tile.indices] += ranked * tile.weights[:, None]
        sums /= np.maximum(sums.sum(1, keepdims=True), 1e-30)
        return sums
