"""Batches, and the one function that builds a model's input from them."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from ..errors import UserError

Batch = dict[str, Tensor]


@dataclass(frozen=True)
class InputSpec:
    """What a model takes.

    Attributes:
        keys: the batch entries that are concatenated into `x`.
        channel_count: the model's `in_channels`.
        allows_surplus_channels: use only the first channels, as the host's classifiers do.
    """

    keys: tuple[str, ...]
    channel_count: int
    allows_surplus_channels: bool = False


def select_points(batch: Batch, idx: Tensor) -> Batch:
    """Keep the points `idx`, (B,M), of every per-point entry."""
    shape, cloud_idx = batch["pos"].shape[:2], torch.arange(len(idx), device=idx.device)[:, None]
    return {k: v[cloud_idx, idx] if v.shape[:2] == shape else v for k, v in batch.items()}


def build_model_input(batch: Mapping[str, Tensor], spec: InputSpec) -> Batch:
    """From (B,N,C) entries, `pos` (B,N,3), `x` (B,channel_count,N) and, if present, `cls` (B,1).

    Raises:
        UserError: if `batch` lacks an entry of `spec.keys`, or has another number of channels.
    """
    if missing := [key for key in spec.keys if key not in batch]:
        raise UserError(
            f"The model's {spec.channel_count} input channels are {', '.join(spec.keys)}, but the "
            f"data has no '{missing[0]}', only {', '.join(batch)}. Check in_channels and feature_keys."
        )
    pos, x = batch["pos"].float(), torch.cat([batch[key].float() for key in spec.keys], 2)
    if spec.allows_surplus_channels:
        x = x[..., : spec.channel_count]
    if x.shape[2] != spec.channel_count:
        raise UserError(
            f"The model has in_channels={spec.channel_count}, but the data gives {x.shape[2]} "
            f"channels ({', '.join(spec.keys)})."
        )
    inputs = {"pos": pos.contiguous(), "x": x.mT.contiguous()}
    return inputs | ({"cls": batch["cls"].long().view(-1, 1)} if "cls" in batch else {})
