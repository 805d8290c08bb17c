"""The border points of adjoining tiles, which give a tile context at its edges."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from ..data.labels import drop_labels
from ..data.manifest import get_stat_key
from ..errors import UserError
from ..files import compute_digest
from ..formats import Cloud, read_bounds, read_points
from ..geometry.arrays import Array
from ..preprocessing.surveys import Context, SurveyTiling
from ..tasks.scene_segmentation import SceneSegmentation

# Relative to the smaller tile's width. Files that overlap more are other scans of the same area.
_MAX_GAP, _MAX_OVERLAP = 0.05, 0.05


def find_neighbours(paths: Sequence[Path]) -> dict[Path, list[Path]]:
    """For each LAS file, the others that adjoin it, by the bounds in their headers."""
    bounds = {path: b[:, :2] for path in paths if (b := read_bounds(path)) is not None}
    names, (lows, highs) = list(bounds), np.reshape([*bounds.values()], (-1, 2, 2)).swapaxes(0, 1)
    neighbours = {}
    for path, (low, high) in bounds.items():
        overlaps = np.minimum(high, highs) - np.maximum(low, lows)  # negative for a gap
        widths, smallest = np.minimum(high - low, highs - lows).max(1), overlaps.min(1)
        is_adjoining = (-_MAX_GAP * widths < smallest) & (smallest < _MAX_OVERLAP * widths)
        neighbours[path] = [names[i] for i in np.flatnonzero(is_adjoining) if names[i] != path]
    return neighbours


def _is_within(pos: Array, bounds: Array, margin: float) -> Array:
    masks = (
        (pos[:, axis] >= low - margin) & (pos[:, axis] <= high + margin)
        for axis, (low, high) in enumerate(bounds.T[:2])
    )
    return next(masks) & next(masks)


class BorderCache:
    """Reads each file once, and keeps the points near its edges in a temporary directory."""

    def __init__(self, task: SceneSegmentation, tiling: SurveyTiling) -> None:
        self.task, self.tiling = task, tiling

    @cached_property
    def _directory(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="pointmda-borders-")

    def _save_border(self, cloud: Cloud, bounds: Array, cache_path: Path) -> None:
        cloud = drop_labels(cloud, self.task.get_noise_labels(cloud))
        scales = self.tiling.get_units(cloud).compute_axis_scales(bounds[0])
        margin = self.tiling.context_margin / scales[0]
        is_border = ~_is_within(cloud.pos, bounds, -margin)
        features = self.tiling.encode_features(cloud)[0][is_border]
        np.savez(cache_path, pos=cloud.pos[is_border], features=features, margin=margin)

    def load_context(self, path: Path, neighbours: Sequence[Path]) -> list[Context]:
        """The points of `neighbours` near the tile `path`. A file that is damaged gives none."""
        context, bounds = [], read_bounds(path)
        for neighbour in neighbours if bounds is not None and self.tiling.up_axis == "z" else ():
            with suppress(UserError):
                if (own_bounds := read_bounds(neighbour)) is None:
                    continue
                cache_path = Path(
                    self._directory.name, f"{compute_digest(get_stat_key(neighbour))}.npz"
                )
                if not cache_path.exists():
                    self._save_border(read_points(neighbour), own_bounds, cache_path)
                with np.load(cache_path) as border:
                    is_near = _is_within(pos := border["pos"], np.asarray(bounds), border["margin"])
                    context.append(Context(pos[is_near], border["features"][is_near]))
        return context
