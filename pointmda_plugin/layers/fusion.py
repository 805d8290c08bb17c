"""Fast paths: the layers' equations as fused ops. Each returns None where it does not apply."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor, nn

from .. import ops
from ..ops.dispatch import has_kernel
from ..ops.stack import Stack, is_fusable
from .detail_activation import DetailActivation
from .equivalence import is_fusion_allowed, is_plain_batch_norm, is_plain_linear, is_unmodified
from .offset_units import CloudLength, StageLength
from .resdmlp import Layer, ResDMLP

type Forward = Callable[..., Tensor]


def with_fast_path(fast_path: Callable[..., Tensor | None]) -> Callable[[Forward], Forward]:
    """Decorate a `forward` so that it runs only if `fast_path` returns None for its arguments."""

    def decorate(forward: Forward) -> Forward:
        @wraps(forward)
        def dispatch(*args: Any, **kwargs: Any) -> Tensor:
            out = fast_path(*args, **kwargs) if is_fusion_allowed() else None
            return forward(*args, **kwargs) if out is None else out

        return dispatch

    return decorate


def run_fused_pooled_layer(layer: Layer, x: Tensor) -> Tensor | None:
    if type(layer).activate is not Layer.activate:
        return None
    h = layer.linear(x)
    if _can_fuse_layers(h, [layer], []):
        return run_stack(h, [layer.norm], [], [])
    return _pool(layer.activate(h))


def run_fused_stage(
    stage: Any, pos: Tensor, x: Tensor, pos_i: Tensor, skip: Tensor | None = None
) -> Tensor | None:
    da, detail_map = stage.da, stage.detail_map
    if not (has_kernel("edges", x) and can_fuse_da(da) and is_plain_linear(detail_map, nn.Linear)):
        return None
    idx = ops.knn(pos, pos_i, stage.neighbours)
    origin = pos_i if stage.coordinates == "relative" else torch.zeros_like(pos_i)
    pos, origin = normalize_positions(da, pos, origin, idx)
    weight = detail_map.weight * da.compute_channel_weights()
    edges = ops.Edges(stage.point_map(x), pos, origin, idx, weight, da.encoding)
    if stage.placement == "paper" and skip is None:
        return pool_mlp(edges, stage.entry, stage.mlp)
    e = edges.all() if stage.placement == "paper" else edges.max()
    return pool_mlp(e if skip is None else e + skip.unsqueeze(2), stage.entry, stage.mlp)


def can_fuse_da(da: Any) -> bool:
    """Whether `da` is its `encoding` of the offsets between `normalize_positions`' results."""
    return (
        is_unmodified(da, DetailActivation)
        and not da.channels_first
        and (da.unit is None or is_unmodified(da.unit, CloudLength, StageLength))
    )


def normalize_positions(da: Any, pos: Tensor, origin: Tensor, idx: Tensor) -> tuple[Tensor, Tensor]:
    """Rescale pos (B,N,3) and origin (B,M,3), so that pos[idx] - origin is in `da`'s unit."""
    if da.unit is None:
        return pos, origin
    if isinstance(da.unit, StageLength) and not da.unit.is_measuring:
        length = da.unit.length
    else:
        length = da.unit(ops.take(pos, idx) - origin.unsqueeze(2)).reshape(-1, 1, 1)
    # Dividing large coordinates would round away their small differences.
    return (pos - origin[:, :1]) / length, (origin - origin[:, :1]) / length


def compute_da_factors(
    da: Any, p: Tensor, weight: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """Return two factors in `dtype` whose `linear` equals `linear(da(p), weight)`."""
    if not (is_fusion_allowed() and can_fuse_da(da)):
        return da(p).to(dtype), weight.to(dtype)
    bands = ops.encode_padded(da.normalize(p), da.encoding, dtype)
    folded = (weight * da.compute_channel_weights()).to(dtype)
    return bands, nn.functional.pad(folded, (0, bands.shape[-1] - da.out_channels))


def pool_mlp(e: Tensor | ops.Edges, entry: Any, mlp: Any) -> Tensor:
    """Map (...,K,C) to (...,C): `mlp(entry(e))`, then the max over K."""
    x = e.x if isinstance(e, ops.Edges) else e
    if (
        is_unmodified(entry, Layer)
        and is_unmodified(entry.linear, nn.Identity)
        and is_unmodified(mlp, ResDMLP)
        and is_unmodified(mlp.project, nn.Identity)
        and not mlp.channels_first
        and _can_fuse_layers(x, [entry, *mlp.layers], [mlp.norm])
    ):
        norms = [entry.norm, *(layer.norm for layer in mlp.layers), mlp.norm]
        weights = [layer.linear.weight for layer in mlp.layers]
        return run_stack(e, norms, weights, mlp.summed_indices)
    return _pool(mlp(entry(e.all() if isinstance(e, ops.Edges) else e)))


def _pool(x: Tensor) -> Tensor:
    return x.squeeze(-2) if x.shape[-2] == 1 else x.max(-2).values


def _can_fuse_layers(x: Tensor, layers: list[Any], closing_norms: list[Any]) -> bool:
    return (
        all(is_unmodified(m, Layer) and is_plain_linear(m.linear, nn.Linear) for m in layers[1:])
        and all(is_unmodified(layer.act, nn.ReLU) for layer in layers)
        and can_fuse_norms(x, [layer.norm for layer in layers] + closing_norms, nn.BatchNorm1d)
    )


def can_fuse_norms(x: Tensor, norms: list[Any], cls: type) -> bool:
    """Whether `run_stack` applies to an input like `x`, with `norms` of the class `cls`."""
    first = norms[0]
    return (
        is_fusable(x)
        and (x.numel() > x.shape[-1] if first.training else not torch.is_grad_enabled())
        and all(
            is_plain_batch_norm(norm, cls)
            and (norm.training, norm.eps, norm.momentum, norm.num_features)
            == (first.training, first.eps, first.momentum, x.shape[-1])
            for norm in norms
        )
    )


def run_stack(
    e: Tensor | ops.Edges, norms: list[Any], weights: list[Tensor], summed: list[tuple[int, ...]]
) -> Tensor:
    """Map (...,K,C) to (...,C) by `ops.stack`. `summed` is as ResDMLP's `summed_indices`."""
    stack = _build_stack(norms, weights, summed)
    stats = None if norms[0].training else _stack_pairs(norms, "running_mean", "running_var")
    if isinstance(e, ops.Edges):
        if stats is not None and e.is_fusable():
            return stack.infer_edges(e, stats)
        e = e.all()
    groups = e.flatten(0, -3)
    if stats is None:
        out, stats = stack.train(groups)
        update_running_stats(norms, stats, row_count=groups.shape[0] * groups.shape[1])
    else:
        out = stack.infer(groups, stats)
    return out.view(*e.shape[:-2], -1)


def _stack_pairs(norms: list[Any], *names: str) -> Tensor:
    return torch.stack([getattr(n, name) for n in norms for name in names]).view(len(norms), 2, -1)


def _build_stack(norms: list[Any], weights: list[Tensor], summed: list[tuple[int, ...]]) -> Stack:
    # Row k counts how often each layer's output occurs in x_k.
    layers = range(len(weights) + 1)
    mixing = [[float(i == k) for i in layers] for k in layers]
    for k, earlier in enumerate(summed, 1):
        mixing[k] = [sum([mixing[j][i] for j in (k, *earlier)]) for i in layers]
    parameters = _stack_pairs(norms, "weight", "bias")
    stacked = torch.stack(weights) if weights else parameters.new_empty(0, 0, 0)
    return Stack(stacked, parameters, [count for row in mixing for count in row], norms[0].eps)


@torch.no_grad()
def update_running_stats(norms: list[Any], stats: Tensor, row_count: int) -> None:
    """Update as BatchNorm does, from `stats` (len(norms),2,C): means and biased variances."""
    unbiased = stats[:, 1] * (row_count / (row_count - 1))
    running = [norm.running_mean for norm in norms] + [norm.running_var for norm in norms]
    torch._foreach_lerp_(running, [*stats[:, 0], *unbiased], norms[0].momentum)
    torch._foreach_add_([norm.num_batches_tracked for norm in norms], 1)
