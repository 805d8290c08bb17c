"""Every op in plain torch: the definition that kernels are tested against, and the fallback."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

LANES = 16  # CPU kernels work on this many channels or points at once
_PAIRS_PER_CHUNK = 2**24


class Encoding(NamedTuple):
    """The shape of a Detail Activation: its bands, their frequency scale, and whether p follows."""

    levels: int
    scale: float
    raw: bool

    @property
    def channels(self) -> int:
        return 6 * self.levels + 3 * self.raw


def get_argmax_dtype(candidates: int) -> torch.dtype:
    """What a kernel stores the index of a max in."""
    return torch.uint8 if candidates <= 256 else torch.int32


def take(x: Tensor, idx: Tensor) -> Tensor:
    """Rows of each cloud: (B,N,C) and (B,...) give (B,...,C)."""
    if torch.compiler.is_exporting():  # onnxruntime gathers whole rows much faster than elements
        starts = torch.arange(x.shape[0]) * x.shape[1]
        flat = (idx.flatten(1) + starts[:, None]).flatten()
        return x.flatten(0, 1).index_select(0, flat).view(*idx.shape, x.shape[-1])
    rows = idx.flatten(1).long().unsqueeze(-1).expand(-1, -1, x.shape[-1])
    return x.gather(1, rows).view(*idx.shape, x.shape[-1])


def _compute_squared_distances(support: Tensor, query: Tensor) -> Tensor:
    """(B,M,N), from differences: expanding the square loses all precision far from the origin."""
    dx, dy, dz = (support[:, None, :, axis] - query[:, :, None, axis] for axis in range(3))
    return dx * dx + dy * dy + dz * dz


def _search_in_chunks(support: Tensor, query: Tensor, select: Callable[[Tensor], Tensor]) -> Tensor:
    if torch.compiler.is_exporting():  # the batch size is free, so chunks cannot depend on it
        return select(_compute_squared_distances(support, query))
    step = max(1, _PAIRS_PER_CHUNK // max(1, support.shape[0] * support.shape[1]))
    return torch.cat(
        [select(_compute_squared_distances(support, q)) for q in query.split(step, 1)], 1
    )


def farthest_point_sample(pos: Tensor, m: int) -> Tensor:
    out = pos.new_zeros(pos.shape[0], m, dtype=torch.int64)
    min_distance = torch.full_like(pos[..., 0], math.inf)
    for step in range(1, m):
        min_distance = min_distance.minimum(
            _compute_squared_distances(pos, take(pos, out[:, step - 1 : step]))[:, 0]
        )
        out[:, step] = min_distance.argmax(1)
    return out


def knn(support: Tensor, query: Tensor, k: int) -> Tensor:
    index = torch.arange(support.shape[1], device=support.device)

    def select_nearest(distance: Tensor) -> Tensor:
        # Non-negative floats order as their bits do, which leaves room for the index to break ties.
        keys = distance.view(torch.int32).long() << 32 | index
        return keys.topk(k, largest=False).indices

    return _search_in_chunks(support, query, select_nearest)


def three_nn(support: Tensor, query: Tensor) -> Tensor:
    return knn(support, query, 3)


def compute_squared_radius(radius: float) -> float:
    return float(np.square(np.float32(radius)))


def ball_query(support: Tensor, query: Tensor, radius: float, k: int) -> Tensor:
    point_count = support.shape[1]
    index = torch.arange(max(point_count, k), device=support.device)
    bound = compute_squared_radius(radius)

    def select_first_hits(distance: Tensor) -> Tensor:
        distance = torch.nn.functional.pad(distance, (0, len(index) - point_count), value=math.inf)
        hits = torch.where(distance < bound, index, point_count).topk(k, largest=False).values
        return torch.where(hits < point_count, hits, hits[..., :1] % point_count)

    return _search_in_chunks(support, query, select_first_hits)


def group(x: Tensor, idx: Tensor) -> Tensor:
    columns = idx.flatten(1).long().unsqueeze(1).expand(-1, x.shape[1], -1)
    return x.gather(2, columns).view(*x.shape[:2], *idx.shape[1:])


def group_backward(grad: Tensor, idx: Tensor, point_count: int) -> Tensor:
    values = grad.flatten(2).to(torch.promote_types(grad.dtype, torch.float32))
    columns = idx.flatten(1).long().unsqueeze(1).expand_as(values)
    return values.new_zeros(*grad.shape[:2], point_count).scatter_add_(2, columns, values)


def interpolate(x: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    return (group(x, idx) * weight.unsqueeze(1)).sum(-1)


def interpolate_backward(grad: Tensor, idx: Tensor, weight: Tensor, point_count: int) -> Tensor:
    return group_backward(grad.unsqueeze(-1) * weight.unsqueeze(1), idx, point_count)


def encode(p: Tensor, encoding: Encoding) -> Tensor:
    """(...,3) to (...,channels): for x, y and z in turn, sin and cos of each band; then p itself."""
    p = p.to(torch.promote_types(p.dtype, torch.float32))
    octaves = torch.arange(encoding.levels, dtype=p.dtype, device=p.device).exp2()
    phase = p.unsqueeze(-1) * (math.pi * encoding.scale) * octaves
    bands = torch.stack([phase.sin(), phase.cos()], -1).flatten(-3)
    return torch.cat([bands, p], -1) if encoding.raw else bands


def edges(
    x: Tensor,
    pos: Tensor,
    origin: Tensor,
    idx: Tensor,
    weight: Tensor,
    encoding: Encoding,
    pool: bool,
) -> Tensor:
    detail = encode(take(pos, idx) - origin.unsqueeze(2), encoding)
    e = take(x, idx) + linear(detail.to(x.dtype), weight.to(x.dtype))
    return e.max(2, keepdim=True).values if pool else e


def stack(
    e: Tensor, weights: Tensor, norms: Tensor, mixing: list[float], eps: float
) -> tuple[Tensor, Tensor]:
    """`ops.stack` on batch statistics, before its max: (G,K,C) values and (norms,2,C) statistics."""
    stats: list[Tensor] = []

    def normalize(h: Tensor) -> Tensor:
        variance, mean = torch.var_mean(h, (0, 1), correction=0)
        scale, bias = norms[len(stats)]
        stats.append(torch.stack([mean, variance]).detach())
        return (h - mean) * (variance + eps).rsqrt() * scale + bias

    x = normalize(e).relu()
    outputs = [x]
    for layer, weight in enumerate(weights, 1):
        outputs.append(normalize(linear(x, weight)).relu())
        factors = mixing[layer * (len(weights) + 1) :]
        x = torch.stack([factor * r for factor, r in zip(factors, outputs, strict=False)]).sum(0)
    return normalize(x) if len(norms) > len(stats) else x, torch.stack(stats)
