"""The decoder that upsamples an encoder's feature pyramid to every point."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from ..layers import DetailActivation, ResDMLP, Stage
from ..layers.resdmlp import Layer
from .encoder import expand_per_stage


class PointMDADecoder(nn.Module):
    """Fast stages run backwards, from each level's points j to the finer level's points i.

        f_i = ResDMLP(act(norm(W_s skip_i + max_j (W_x f_j + W_g DA(pos_j - pos_i)))))

    For parts, each level also gets the shape's category and the max over its coarsest features.

    Args:
        encoder_channel_list: the encoder's widths, finest first. The host passes them.
        decoder_widths: output width of each stage, finest first; by default the encoder's.
        decoder_levels: DA bands, for all stages or for each; none where the encoder has none.
        decoder_neighbours: k, the coarser points that each point aggregates.
        decoder_depth: ResDMLP layers.
        num_categories: number of shape categories, for `BasePartSeg`. A run takes it from the data.
        levels, frequency_scale, append_raw, connection, norm, act, offset_unit: the encoder's. The
            host passes all of the encoder's arguments, and the others are not read.
    """

    def __init__(
        self,
        encoder_channel_list: Sequence[int],
        decoder_widths: int | Sequence[int] | None = None,
        decoder_levels: int | Sequence[int] = 2,
        decoder_neighbours: int | Sequence[int] = 3,
        decoder_depth: int | Sequence[int] = 1,
        num_categories: int = 0,
        levels: int | Sequence[int] = 1,
        frequency_scale: float | Sequence[float] = 1.0,
        append_raw: bool = False,
        connection: str = "dense",
        norm: str = "bn",
        act: str = "relu",
        offset_unit: str = "cloud",
        **_: Any,
    ) -> None:
        super().__init__()
        *skip_widths, top_width = encoder_channel_list
        count = len(skip_widths)
        widths = expand_per_stage("decoder_widths", decoder_widths or skip_widths, count, 1)
        bands = expand_per_stage("decoder_levels", decoder_levels, count, 0)
        neighbours = expand_per_stage("decoder_neighbours", decoder_neighbours, count, 1)
        depth = expand_per_stage("decoder_depth", decoder_depth, count, 1)
        encoder_levels = expand_per_stage("levels", levels, count, 0)
        scales = expand_per_stage("frequency_scale", frequency_scale, count)
        self.in_widths = in_widths = [*widths[1:], top_width]
        self.out_channels = widths[0]

        self.stages, self.skips = nn.ModuleList(), nn.ModuleList()
        for n, width in enumerate(widths):
            band_count = bands[n] if encoder_levels[n] else 0
            da = DetailActivation(band_count, scales[n], append_raw, offset_unit=offset_unit)
            entry = Layer(None, width, norm, act)
            mlp = ResDMLP(width, width, depth[n], connection, norm, act)
            self.stages.append(Stage(in_widths[n], da, entry, mlp, neighbours[n], "fast"))
            self.skips.append(nn.Linear(skip_widths[n], width, bias=False))
        self.category = nn.Embedding(num_categories, sum(in_widths)) if num_categories else None
        self.shape = nn.Linear(top_width, sum(in_widths)) if num_categories else None

    def forward(
        self, pos: Sequence[Tensor], x: Sequence[Tensor], category: Tensor | None = None
    ) -> Tensor:
        """Map an encoder's `forward_seg_feat` and (B,1) categories to (B, out_channels, N)."""
        level_count = len(self.stages) + 1
        pos, x = pos[-level_count:], [features.mT for features in x[-level_count:]]
        f, context = x[-1], None
        if self.category and self.shape:
            embedding = self.category(category).flatten(1) + self.shape(f.amax(1))
            context = embedding.to(f.dtype).unsqueeze(1).split(self.in_widths, -1)
        for n in reversed(range(len(self.stages))):
            f = f + context[n] if context else f
            f = self.stages[n](pos[n + 1], f, pos[n], self.skips[n](x[n]))
        return f.mT
