"""A single-stage detection head, in the manner of VoteNet, 3DSSD and IA-SSD."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..layers import DetailActivation, ResDMLP, Stage
from ..layers.resdmlp import Layer
from .decoder import PointMDADecoder

_INITIAL_CLASS_LOGIT = -4.0  # most seeds are background


class Proposals(NamedTuple):
    """One for each seed, as (B,S,...) tensors."""

    seeds: Tensor  # positions
    votes: Tensor  # each seed's estimate of its object's centre
    centres: Tensor
    log_sizes: Tensor  # relative to the mean size of the class
    axes: Tensor  # cos and sin of twice the heading, which are the same for a box turned around
    directions: Tensor  # cos and sin of the heading
    class_logits: Tensor

    @classmethod
    def from_output(cls, output: Tensor) -> "Proposals":
        sizes = [3, 3, 3, 3, 2, 2]
        return cls(*output.mT.split([*sizes, output.shape[1] - sum(sizes)], 2))

    def compute_headings(self) -> Tensor:
        headings = torch.atan2(self.axes[..., 1], self.axes[..., 0]) / 2
        cos, sin = self.directions.unbind(-1)
        return headings + torch.pi * (cos * headings.cos() + sin * headings.sin() < 0)


class BoxHead(nn.Module):
    """Seeds vote for centres, and the seeds around each vote give a proposal.

    Args:
        channel_list: the widths of an encoder's levels, from that of the seeds to the coarsest.
        num_classes: of the boxes.
        width: of the seeds' features.
        neighbours: the seeds that each vote aggregates.
    """

    def __init__(
        self, channel_list: Sequence[int], num_classes: int, width: int, neighbours: int
    ) -> None:
        super().__init__()
        self.upsample = PointMDADecoder(channel_list, width, levels=0, offset_unit="stage")
        self.vote = nn.Linear(width, 3)
        offsets, mlp = DetailActivation(0, offset_unit="stage"), ResDMLP(width, width, 2)
        self.aggregate = Stage(
            width, offsets, Layer(None, width, "bn", "relu"), mlp, neighbours, "fast"
        )
        self.box, self.classify = nn.Linear(width, 10), nn.Linear(width, num_classes)
        for parameter in (*self.vote.parameters(), *self.box.parameters()):
            nn.init.zeros_(parameter)
        nn.init.constant_(self.classify.bias, _INITIAL_CLASS_LOGIT)

    def forward(self, pos: Sequence[Tensor], x: Sequence[Tensor]) -> Tensor:
        """Map an encoder's `forward_seg_feat` to `Proposals`, concatenated as (B,C,S)."""
        seeds, f = pos[-len(self.upsample.stages) - 1], self.upsample(pos, x).mT
        votes = seeds + self.vote(f).float()
        f = self.aggregate(seeds, f, votes.detach(), f)
        shifts, shapes = self.box(f).float().split([3, 7], 2)
        return torch.cat(
            [seeds, votes, votes.detach() + shifts, shapes, self.classify(f).float()], 2
        ).mT
