"""max_k BatchNorm(W h_k), without storing the product W h or computing its dense gradient.

BatchNorm is monotonic in each channel, so it can follow the max. Its batch statistics follow from
the first two moments of h. The max then passes a gradient to one row in K for each channel.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, max_pool2d

from ..layers.fusion import update_running_stats

_TILE_ELEMENTS = 2**19  # of the product, for each thread, so that a tile stays in cache


def _list_tiles(h: Tensor, weight: Tensor) -> list[slice]:
    step = max(1, _TILE_ELEMENTS * torch.get_num_threads() // (h.shape[1] * len(weight)))
    return [slice(start, start + step) for start in range(0, len(h), step)]


class _MaxAndMoments(torch.autograd.Function):
    """Maps h (G,K,C) and W (D,C) to max_k W h (G,D), and the float64 sums of h and of h h^T."""

    @staticmethod
    def forward(ctx: Any, h: Tensor, weight: Tensor, with_moments: bool) -> tuple[Tensor, ...]:
        _, k, c = h.shape
        block, transposed = max(32, c // 4), weight.T.contiguous()
        out = h.new_empty(len(h), len(weight))
        argmax = torch.empty_like(out, dtype=torch.int32)  # row indices within each tile
        total, gram = h.new_zeros(c, dtype=torch.float64), h.new_zeros(c, c, dtype=torch.float64)
        ctx.tiles, ctx.with_moments = _list_tiles(h, weight), with_moments
        for tile in ctx.tiles:
            rows = h[tile].flatten(0, 1)
            # Channels-last max pooling is vectorised; `max` over a middle dimension is not.
            product = (rows @ transposed).view(1, -1, k, len(weight)).permute(0, 3, 1, 2)
            values, indices = max_pool2d(product, (1, k), return_indices=True)
            out[tile], argmax[tile] = values[0, :, :, 0].T, indices[0, :, :, 0].T
            if with_moments:
                total += rows.sum(0)
                for i in range(0, c, block):  # only the upper blocks: h h^T is symmetric
                    gram[i : i + block, i:] += rows[:, i : i + block].T @ rows[:, i:]
        ctx.save_for_backward(h, weight, argmax)
        return out, total, gram.triu() + gram.triu(1).T

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor, grad_total: Tensor, grad_gram: Tensor) -> Any:
        h, weight, argmax = ctx.saved_tensors
        grad_h, grad_weight = torch.empty_like(h), torch.zeros_like(weight)
        shift, slope = grad_total.to(h.dtype), (grad_gram + grad_gram.T).to(h.dtype)
        channels = torch.arange(len(weight)).repeat(len(h[ctx.tiles[0]]))
        for tile in ctx.tiles:
            rows, indices, factors = h[tile].flatten(0, 1), argmax[tile], grad[tile]
            # `embedding_bag` multiplies a sparse matrix, given row by row, with a dense one.
            grad_weight += embedding_bag(indices.T, rows, mode="sum", per_sample_weights=factors.T)
            # numpy sorts 16-bit keys by radix, several times as fast as torch sorts.
            keys = indices.numpy().ravel().astype(np.min_scalar_type(len(rows) - 1))
            order = torch.from_numpy(keys.argsort(kind="stable"))
            counts = indices.flatten().bincount(minlength=len(rows))
            sparse = embedding_bag(
                channels.take(order),
                weight,
                counts.cumsum(0) - counts,
                mode="sum",
                per_sample_weights=factors.take(order),
            )
            grad_rows = torch.add(sparse, shift, out=grad_h[tile].flatten(0, 1))
            if ctx.with_moments:
                grad_rows.addmm_(rows, slope)
        return grad_h, grad_weight, None


def can_pool_linear(h: Tensor) -> bool:
    """Whether `pool_linear_norm` is faster than dense products, which GPUs and bfloat16 favour."""
    return (
        h.is_cpu
        and h.dtype == torch.float32
        and h.numel() > h.shape[-1]
        and not torch.is_autocast_enabled("cpu")
        and not torch.compiler.is_compiling()
    )


def pool_linear_norm(h: Tensor, weight: Tensor, norm: Any) -> Tensor:
    """Map h (...,K,C) to (...,D), given `weight` (D,C). Updates `norm` as calling it would."""
    sign = torch.where(norm.weight < 0, -1.0, 1.0)  # a negative scale selects the minimum
    groups = h.flatten(0, -3).contiguous()
    out, total, gram = _MaxAndMoments.apply(groups, sign[:, None] * weight, norm.training)
    mean, variance = norm.running_mean, norm.running_var
    if norm.training:
        row_count = h.numel() // h.shape[-1]
        mean_h = total / row_count
        covariance = (gram / row_count - mean_h.outer(mean_h)).float()
        mean = weight @ mean_h.float()
        variance = (weight @ covariance * weight).sum(1).clamp_min(0)
        update_running_stats([norm], torch.stack([mean, variance])[None], row_count)
    out = (sign * out - mean) * (norm.weight * (variance + norm.eps).rsqrt()) + norm.bias
    return out.view(*h.shape[:-2], -1)
