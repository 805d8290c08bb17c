"""Backbones made of the host's PointMLP blocks: PointNorm, and PointMLP with ResDMLP."""

from collections.abc import Sequence

import torch
from openpoints.models.backbone import PointMLPEncoder
from torch import Tensor, nn

from .. import ops
from ..layers import ResDMLP
from ..models.encoder import expand_per_stage

Counts = int | Sequence[int]


class CloudNorm(nn.Module):
    """Divides (B,M,K,C) by one standard deviation for each cloud, then scales and shifts channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor) -> Tensor:
        return x / (x.std((1, 2, 3), keepdim=True) + 1e-5) * self.weight + self.bias


class DualNormGrouper(nn.Module):
    """PointNorm's grouper: a_ij = norm(x_j - x_i), joined with b_i = norm(x_i - mean_j a_ij)."""

    def __init__(self, channels: int, stride: int, neighbours: int) -> None:
        super().__init__()
        self.stride, self.kneighbors = stride, neighbours  # the host's spelling
        self.neighbour_norm, self.centre_norm = CloudNorm(channels), CloudNorm(channels)

    def forward(self, pos: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        order = ops.farthest_point_sample(pos, max(1, pos.shape[1] // self.stride))
        centres, x_i = ops.take(pos, order), ops.take(x, order).unsqueeze(2)
        a = self.neighbour_norm(ops.take(x, ops.knn(pos, centres, self.kneighbors)) - x_i)
        b = self.centre_norm(x_i - a.mean(2, keepdim=True))
        return centres, torch.cat([a, b.expand_as(a)], -1)


def _expand_args(dim_expansion: Sequence[int], **counts: Counts) -> dict[str, list[int]]:
    lists = {name: expand_per_stage(name, v, len(dim_expansion), 1) for name, v in counts.items()}
    return {"dim_expansion": list(dim_expansion), **lists}


class PointNormEncoder(PointMLPEncoder):
    """PointMLP's stages with `DualNormGrouper`. The arguments are PointMLP's."""

    def __init__(
        self,
        in_channels: int = 3,
        embed_dim: int = 64,
        dim_expansion: Sequence[int] = (2, 2, 2, 2),
        res_expansion: float = 1.0,
        pre_blocks: Counts = 2,
        pos_blocks: Counts = 2,
        k_neighbors: Counts = 24,
        reducers: Counts = 2,
    ) -> None:
        blocks = {"pre_blocks": pre_blocks, "pos_blocks": pos_blocks}
        args = _expand_args(dim_expansion, k_neighbors=k_neighbors, reducers=reducers, **blocks)
        super().__init__(in_channels, embed_dim, res_expansion=res_expansion, **args)
        for n, grouper in enumerate(self.local_grouper_list):
            channels, stride = grouper.affine_alpha.shape[-1], grouper.sample_ratio
            self.local_grouper_list[n] = DualNormGrouper(channels, stride, grouper.kneighbors)


class PointMLPResDMLPEncoder(PointMLPEncoder):
    """PointMLP with a ResDMLP in place of each run of residual blocks.

    The default depth has as many linear maps as the two blocks that it replaces.
    """

    def __init__(
        self,
        in_channels: int = 3,
        embed_dim: int = 64,
        dim_expansion: Sequence[int] = (2, 2, 2, 2),
        depth: Counts = 4,
        connection: str = "dense",
        k_neighbors: Counts = 24,
        reducers: Counts = 2,
    ) -> None:
        args = _expand_args(dim_expansion, k_neighbors=k_neighbors, reducers=reducers, depth=depth)
        depths, zeros = args.pop("depth"), [0] * len(dim_expansion)
        super().__init__(in_channels, embed_dim, pre_blocks=zeros, pos_blocks=zeros, **args)
        for n, layer_count in enumerate(depths):
            before, after = self.pre_blocks_list[n], self.pos_blocks_list[n]
            width = before.transfer.net[0].out_channels
            for block in (before, after):
                block.operation = ResDMLP(width, None, layer_count, connection, channels_first=True)
