"""The lengths by which Detail Activation can divide its offsets p, each as a module of p."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

MIN_LENGTH = 1e-12
MEASURING_PASS_COUNT = 3


class CloudLength(nn.Module):
    """The mean length of the (B,...,3) offsets of each cloud, or of all (N,3) offsets."""

    def forward(self, p: Tensor) -> Tensor:
        dims = tuple(range(1 if p.dim() > 2 else 0, p.dim()))
        return p.norm(dim=-1, keepdim=True).mean(dims, keepdim=True).clamp_min(MIN_LENGTH)


class CentreLength(nn.Module):
    """The mean length of the non-zero offsets of each centre: (...,K,3) to (...,1,1)."""

    def forward(self, p: Tensor) -> Tensor:
        lengths = p.norm(dim=-1, keepdim=True)
        nonzero_count = (lengths > 0).sum(-2, keepdim=True).clamp_min(1)
        return (lengths.sum(-2, keepdim=True) / nonzero_count).clamp_min(MIN_LENGTH)


class StageLength(nn.Module):
    """One length for all clouds: the median, over a training batch, of each cloud's mean offset.

    The first training batch with a non-zero offset sets the buffer `length`, which is 1 until then.
    Zero offsets (a centre itself, its duplicates) are excluded. Distributed ranks average their
    medians, so all of them must run the first `MEASURING_PASS_COUNT` training passes.
    """

    length: Tensor
    cloud_count: Tensor  # of the clouds that `length` was measured on

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("length", torch.ones(()))
        self.register_buffer("cloud_count", torch.zeros((), dtype=torch.int64))
        # Counted in Python, since reading `cloud_count` would synchronise with the device.
        self.remaining_passes = MEASURING_PASS_COUNT

    @property
    def is_measuring(self) -> bool:
        return self.training and self.remaining_passes > 0

    def forward(self, p: Tensor) -> Tensor:
        return self._measure(p) if self.is_measuring else self.length

    @torch.no_grad()
    def _measure(self, p: Tensor) -> Tensor:
        lengths = p.float().norm(dim=-1).nan_to_num(0, 0).reshape(len(p) if p.dim() > 2 else 1, -1)
        means = lengths.sum(1) / (lengths > 0).sum(1)  # NaN for a cloud without a non-zero offset
        count = means.isfinite().sum()
        totals = torch.stack([means.nanmedian().nan_to_num(0) * count, count])
        if dist.is_available() and dist.is_initialized():
            dist.all_reduce(totals)
        is_new = (self.cloud_count == 0) & (totals[1] > 0)
        length = torch.where(is_new, totals[0] / totals[1], self.length).to(self.length.dtype)
        self.length.copy_(length)
        self.cloud_count.add_(is_new * totals[1].long())
        # torch.compile would compile once for each value of the counter.
        self.remaining_passes = 0 if torch.compiler.is_compiling() else self.remaining_passes - 1
        return length

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        if self.remaining_passes < MEASURING_PASS_COUNT and self.cloud_count == 0:
            self.remaining_passes = MEASURING_PASS_COUNT
