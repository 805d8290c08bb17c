"""The Point-MDA encoder."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from .. import ops
from ..errors import UserError
from ..layers import DetailActivation, PooledLayer, ResDMLP, Stage
from ..layers.resdmlp import Layer

Input = Tensor | Mapping[str, Tensor]


def expand_per_stage(name: str, value: Any, count: int, minimum: int | None = None) -> list[Any]:
    """Expand a scalar or a list to `count` values: integers >= `minimum`, if that is given."""
    values = list(value) if isinstance(value, Sequence) else [value] * count
    is_valid = minimum is None or all(isinstance(v, int) and v >= minimum for v in values)
    if len(values) != count or not is_valid:
        expected = "numbers" if minimum is None else f"integers >= {minimum}"
        raise UserError(f"{name} needs {count} {expected}, one for each stage; got {value!r}")
    return values


class PointMDAEncoder(nn.Module):
    """A stem, stages of FPS, kNN, DA and ResDMLP with skips between them, and a global max.

    Stage n adds E(f_i) for every i <= n - 2 (Eq. 2), with f_i taken at the remaining centres.

    Args:
        in_channels: features of each input point.
        stem_width: width of the per-point stem.
        widths: output width of each stage; there are as many stages as widths.
        strides: each stage keeps one point in this many.
        levels: DA bands of each stage; 0 is the control without DA.
        neighbours: k, for all stages or for each.
        depth: ResDMLP layers, for all stages or for each.
        placement: `paper` runs ResDMLP on every neighbour, `fast` only on the centres.
        connection: ResDMLP's `dense`, `residual` or `none`.
        skips: whether to add the skips.
        embed_dim: width of the projection before the global max; None for no projection.
        coordinates: DA encodes `relative` offsets or `absolute` positions.
        frequency_scale: multiplies every DA frequency, for all stages or for each.
        append_raw: DA appends its input to the bands.
        norm: `bn` or `ln`.
        act: `relu`, `leakyrelu`, `gelu` or `silu`.
        offset_unit: DA's unit of length: `cloud` (the input's), `stage` or `centre`.

    Raises `UserError` for an invalid argument, and `ValueError` for an input of the wrong shape.
    """

    def __init__(
        self,
        in_channels: int = 3,
        stem_width: int = 32,
        widths: Sequence[int] = (64, 128, 256),
        strides: int | Sequence[int] = (2, 2, 4),
        levels: int | Sequence[int] = (2, 6, 10),
        neighbours: int | Sequence[int] = 20,
        depth: int | Sequence[int] = 2,
        placement: str = "paper",
        connection: str = "dense",
        skips: bool = True,
        embed_dim: int | None = 512,
        coordinates: str = "relative",
        frequency_scale: float | Sequence[float] = 1.0,
        append_raw: bool = False,
        norm: str = "bn",
        act: str = "relu",
        offset_unit: str = "cloud",
    ) -> None:
        super().__init__()
        if not isinstance(widths, Sequence) or not widths:
            raise UserError(f"widths must be a list with one width for each stage; got {widths!r}")
        count = len(widths)
        self.in_channels = in_channels
        self.channel_list = [stem_width, *expand_per_stage("widths", widths, count, 1)]
        self.out_channels = embed_dim or widths[-1]
        self.strides = expand_per_stage("strides", strides, count, 1)
        levels = expand_per_stage("levels", levels, count, 0)
        neighbours = expand_per_stage("neighbours", neighbours, count, 1)
        depth = expand_per_stage("depth", depth, count, 1)
        scales = expand_per_stage("frequency_scale", frequency_scale, count)

        self.stem = PooledLayer(in_channels, stem_width, norm, act)
        self.stages, self.skips = nn.ModuleList(), nn.ModuleList()
        for n, width in enumerate(widths):
            da = DetailActivation(levels[n], scales[n], append_raw, offset_unit=offset_unit)
            entry = Layer(None, width, norm, act)
            mlp = ResDMLP(width, width, depth[n], connection, norm, act)
            self.stages.append(
                Stage(self.channel_list[n], da, entry, mlp, neighbours[n], placement, coordinates)
            )
            sources = widths[: max(n - 1, 0)] if skips else []
            self.skips.append(nn.ModuleList(nn.Linear(w, width, bias=False) for w in sources))
        self.embed = PooledLayer(widths[-1], embed_dim, norm, act) if embed_dim else None

    def _compute_pyramid(self, pos: Tensor, x: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Positions and channels-last features: the stem's, then each stage's."""
        positions, features = [pos], [self.stem(x.mT.unsqueeze(2))]
        # A prefix of an FPS order is an FPS sample: one order serves all stages, and a skip is a slice.
        order = ops.farthest_point_sample(pos, max(1, pos.shape[1] // self.strides[0]))
        centres = ops.take(pos, order)
        for stage, skips, stride in zip(self.stages, self.skips, self.strides, strict=True):
            m = max(1, positions[-1].shape[1] // stride)
            centres = centres[:, :m].contiguous()
            f = stage(positions[-1], features[-1], centres)
            for i, skip in enumerate(skips.children(), 1):
                f = f + skip(features[i][:, :m])
            positions.append(centres)
            features.append(f)
        return positions, features

    def _unpack_input(self, pos: Input, x: Tensor | None) -> tuple[Tensor, Tensor]:
        if not isinstance(pos, Tensor):
            x, pos = pos.get("x"), pos["pos"]
        x = pos.mT if x is None else x
        if pos.dim() != 3 or x.shape != (pos.shape[0], self.in_channels, pos.shape[1]):
            raise ValueError(
                f"expected pos (B, N, 3) and x (B, {self.in_channels}, N), "
                f"got {tuple(pos.shape)} and {tuple(x.shape)}"
            )
        return pos, x

    def forward_cls_feat(self, pos: Input, x: Tensor | None = None) -> Tensor:
        """Map pos (B,N,3) and x (B,C,N), or a dict of both, to (B, out_channels)."""
        f = self._compute_pyramid(*self._unpack_input(pos, x))[1][-1]
        return self.embed(f) if self.embed else f.amax(1)

    def forward_seg_feat(
        self, pos: Input, x: Tensor | None = None
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Return positions and (B,C,N) features: the input's, then one for each of `channel_list`."""
        pos, x = self._unpack_input(pos, x)
        positions, features = self._compute_pyramid(pos, x)
        return [pos, *positions], [x, *(f.mT for f in features)]

    forward = forward_cls_feat
