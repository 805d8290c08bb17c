"""From one object, with any position, point order and point count, to a fixed-size sample.

An ONNX export traces `sample_batch`, so no shape in it depends on the values of the points.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import ops
from ..errors import UserError
from ..formats import Cloud
from ..geometry.arrays import Array
from ..geometry.axes import convert_up_axis
from ..geometry.voxels import LATTICE_OFFSET, hash_cells
from .features import FeatureLayout
from .outliers import find_outliers

_FPS_CANDIDATE_COUNT = 16_384  # or four times `num_points`, if that is more
_GRID_RESOLUTION = 2**18  # cells along the longest side of the bounding box
_HASH_SHIFT = 6  # low bits dropped before hashing, so that rounding rarely changes the selection
_MAX_KEY = torch.iinfo(torch.int64).max


class ObjectSample(NamedTuple):
    pos: Tensor  # (B,P,3) float32, y up
    indices: Tensor  # (B,P), into the input
    sizes: Tensor  # (B,1,2) float32: log10 of the width and the height, in the input's unit
    cell_sizes: Tensor  # (B,1,1): positive and finite for a usable cloud


def rotate_to_y_up(vectors: Tensor, up_axis: str, dim: int) -> Tensor:
    """`convert_up_axis` for a tensor whose dimension `dim` holds x, y and z."""
    sources = convert_up_axis(np.arange(1, 4), up_axis, "y").tolist()  # signed, counted from 1
    return torch.stack([vectors.select(dim, abs(s) - 1) * (s // abs(s)) for s in sources], dim)


def _quantize(columns: Tensor, is_kept: Tensor) -> tuple[Tensor, Tensor]:
    """(B,N,3) cells of a grid over the kept points' bounding box, and its (B,1,1) cell size."""
    is_kept = is_kept[:, None]
    lower = columns.where(is_kept, math.inf).amin(2, keepdim=True)
    offsets = (columns - lower).where(is_kept, 0)
    cell_sizes = offsets.amax((1, 2), keepdim=True) / _GRID_RESOLUTION
    return (offsets / cell_sizes + LATTICE_OFFSET).long().mT, cell_sizes


def _select_candidates(cells: Tensor, is_kept: Tensor, max_count: int) -> Tensor:
    """The indices of up to `max_count` points, the kept ones first, in an order set by `cells`."""
    count = torch.sym_min(cells.shape[1], max_count)
    keys = hash_cells(cells >> _HASH_SHIFT).where(is_kept, _MAX_KEY)
    is_selected = is_kept & (keys <= keys.topk(count, largest=False).values[:, -1:])
    return hash_cells(cells).where(is_selected, _MAX_KEY).topk(count, largest=False).indices


class Preparation(FeatureLayout):
    """Samples, centres and scales an object. docs/classification.md describes the steps."""

    sampling: str = "even"  # by FPS, or `random`
    unit_sphere: bool = True
    unit_diagonal: bool = False  # ShapeNet's scale, instead of the unit sphere
    drop_outliers: bool = True

    def sample_batch(self, pos: Tensor, point_count: int) -> ObjectSample:
        """A sample of `point_count` points from each cloud of the (B,N,3) float64 `pos`."""
        uses_fps, columns = self.sampling == "even", rotate_to_y_up(pos.mT, self.up_axis, 1)
        is_kept = ~find_outliers(columns) if self.drop_outliers else columns[:, 0].isfinite()
        cells, cell_sizes = _quantize(columns, is_kept)
        max_count = max(_FPS_CANDIDATE_COUNT, 4 * self.num_points) if uses_fps else point_count
        indices = _select_candidates(cells, is_kept, max_count)
        pos, is_kept = ops.take(cells, indices).double(), is_kept.gather(1, indices)[..., None]
        counts = is_kept.sum(1)
        pos = (pos - (pos * is_kept).sum(1, keepdim=True) / counts[..., None]) * is_kept
        radii, outermost = (pos * pos).sum(2).sqrt().max(1, keepdim=True)
        radii = radii.clamp_min(1)[..., None]

        # FPS starts at index 0, so the outermost point goes there. Copies of that point are the
        # padding, since they leave the other neighbourhoods unchanged; FPS pads the same way.
        slots = torch.arange(torch.sym_max(pos.shape[1], point_count))
        order = (outermost + slots * (slots < counts)) % counts
        if uses_fps:
            sample = ops.farthest_point_sample(ops.take(pos, order).float(), point_count)
            order = order.gather(1, sample)
        order = order[:, torch.arange(point_count)]

        extents = pos.amax(1, keepdim=True) - pos.amin(1, keepdim=True)
        unit = (extents * extents).sum(2, keepdim=True).sqrt() if self.unit_diagonal else radii
        widths = 2 * (pos[..., ::2] * pos[..., ::2]).sum(2, keepdim=True).amax(1, True).sqrt()
        sizes = torch.cat([widths, extents[..., 1:2]], 2).maximum(radii / 100) * cell_sizes
        pos = ops.take(pos, order) * (1 / unit if self.unit_sphere else cell_sizes)
        return ObjectSample(
            pos.float(), indices.gather(1, order), sizes.log10().float(), cell_sizes
        )

    def sample_points(self, cloud: Cloud, point_count: int | None = None) -> tuple[Array, Array]:
        """(point_count, 3 + features) float32, and each point's index in `cloud`.

        `point_count` is `num_points` by default; a larger one only appends to an even sample.
        """
        point_count = point_count or self.num_points
        # `asarray` warns about a read-only array, unless it copies.
        pos = torch.asarray(cloud.pos, copy=not cloud.pos.flags.writeable or None)
        sample = self.sample_batch(pos[None], point_count)
        if not 0 < sample.cell_sizes < math.inf:
            raise UserError("the extent is too small or too large for float64")
        indices, sizes = sample.indices[0].numpy(), sample.sizes[0].expand(point_count, 2).numpy()
        features = [
            sizes if name == "size" else self.get_feature(cloud, name, indices, "y")
            for name in self.ordered_features
        ]
        return np.concatenate([sample.pos[0].numpy(), *features], 1, dtype=np.float32), indices
