"""The order of the passes of `ops.stack` on a GPU. Matrix products are torch's; the rest is fused."""

from typing import Any

import torch
import triton
from torch import Tensor

from ..reference import Encoding, get_argmax_dtype
from . import stack_kernels as kernels
from .edges import edges as compute_edges
from .launch import launch

_BLOCK_R, _BLOCK_G, _BLOCK_C = 32, 16, 64  # rows or groups, and channels, of one tile
_MAX_PROGRAMS = 1024
_WARPS = 4
_MAX_INFERENCE_ELEMENTS = 2**27  # of the edges that exist at one time


class _Passes:
    """The tensors of one call, and the kernel launches over their (rows, C) activations."""

    def __init__(
        self,
        e: Tensor,
        hidden: Tensor,
        norms: Tensor,
        stats: Tensor,
        mixing: list[float],
        eps: float,
    ) -> None:
        self.group_count, self.k, self.channel_count = e.shape
        self.row_count, self.depth = self.group_count * self.k, len(hidden)
        self.e, self.hidden = e.view(self.row_count, -1), hidden
        self.norms, self.stats, self.eps = norms.contiguous(), stats.contiguous(), eps
        self.inputs = [self.e, *hidden]  # of each norm but the closing one
        self.has_closing_norm = len(norms) > self.depth + 1
        size = self.depth + 1
        self.mixing = [tuple(mixing[k * size : k * size + k + 1]) for k in range(size)]

    def _compute_grid(self, row_count: int, block: int = 0) -> tuple[int, int]:
        channel_blocks = triton.cdiv(self.channel_count, _BLOCK_C)
        row_blocks = triton.cdiv(row_count, block or _BLOCK_R)
        return min(row_blocks, triton.cdiv(_MAX_PROGRAMS, channel_blocks)), channel_blocks

    def _launch(
        self, kernel: Any, row_count: int, *args: Any, block: int = 0, **options: Any
    ) -> None:
        options |= {"BLOCK_R": block or _BLOCK_R, "BLOCK_C": _BLOCK_C, "num_warps": _WARPS}
        grid = self._compute_grid(row_count, block)
        launch(kernel, grid, *args, row_count, self.channel_count, **options)

    def _allocate_sums(self, row_count: int, block: int = 0) -> Tensor:
        return self.norms.new_empty(self._compute_grid(row_count, block)[0], 2, self.channel_count)

    def _reduce_sums(self, sums: Tensor, out: Tensor, moments: bool) -> None:
        sizes = (len(sums), self.row_count, self.channel_count)
        grid = (triton.cdiv(self.channel_count, kernels.REDUCED_CHANNELS.value),)
        launch(kernels.reduce_sums, grid, sums, out, *sizes, MOMENTS=moments)

    def _get_norms(self, first: int = 0) -> tuple[Tensor, Tensor, float]:
        return self.norms[first:], self.stats[first:], self.eps

    def measure_statistics(self, layer: int) -> None:
        sums = self._allocate_sums(self.row_count)
        self._launch(
            kernels.sum_moments, self.row_count, self.inputs[layer], sums, self.stats[layer]
        )
        self._reduce_sums(sums, self.stats[layer], moments=True)

    def mix(self, layer: int) -> Tensor:
        """x_layer, from the inputs of the norms up to `layer`."""
        out = torch.empty_like(self.e)
        arguments = (self.e, self.hidden, *self._get_norms(), out)
        self._launch(kernels.mix, self.row_count, *arguments, FACTORS=self.mixing[layer], RELU=True)
        return out

    def forward(self, weights: Tensor, training: bool) -> tuple[Tensor, Tensor, Tensor]:
        """The output, the closing norm's input at each max, and the index of that max."""
        weights = weights.to(self.e.dtype)
        for layer in range(self.depth + 1):
            if training:
                self.measure_statistics(layer)
            if layer < self.depth:
                torch.mm(self.mix(layer), weights[layer].T, out=self.hidden[layer])
        groups, is_deferred = self.group_count, training and self.has_closing_norm
        out = self.e.new_empty(groups, self.channel_count)
        pooled = out.new_empty(groups if is_deferred else 0, self.channel_count)
        argmax = out.new_empty(
            groups * training, self.channel_count, dtype=get_argmax_dtype(self.k)
        )
        sums = self._allocate_sums(groups, _BLOCK_G)
        arguments = (self.e, self.hidden, *self._get_norms(), pooled if is_deferred else out)
        options: dict[str, Any] = {
            "FACTORS": self.mixing[-1],
            "CLOSING": self.has_closing_norm,
            "TRAINING": training,
        }
        self._launch(
            kernels.pool, groups, *arguments, argmax, sums, self.k, block=_BLOCK_G, **options
        )
        if is_deferred:
            self._reduce_sums(sums, self.stats[-1], moments=True)
            arguments = (pooled, pooled, *self._get_norms(-1), out)
            self._launch(kernels.mix, groups, *arguments, FACTORS=(1.0,), RELU=False)
        return out, pooled, argmax

    def _sum_gradients(
        self, grads: Tensor, h: Tensor, layer: int, out: Tensor, **options: Any
    ) -> None:
        sums = self._allocate_sums(len(h))
        arguments = (grads, h, *self._get_norms(layer), sums, sums)
        self._launch(kernels.backpropagate, len(h), *arguments, SUMS=True, **options)
        self._reduce_sums(sums, out, moments=False)

    def backward(
        self, grad: Tensor, weights: Tensor, pooled: Tensor, argmax: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        weights, grad_norms = weights.to(self.e.dtype), torch.empty_like(self.norms)
        grad_weights, grad_h = torch.empty_like(weights), torch.empty_like(self.e)
        if self.has_closing_norm:
            self._sum_gradients(grad, pooled, -1, grad_norms[-1], FACTORS=(1.0,), RELU=False)
        # grads[i] is the gradient of x_{depth - i} through the max or the next linear map alone.
        grads = self.e.new_empty(self.depth + 1, *self.e.shape)
        inputs = (self.e, self.hidden, *self._get_norms())
        arguments = (*inputs, grad_norms, grad, argmax, grads, self.k)
        options: dict[str, Any] = {"FACTORS": self.mixing[-1], "CLOSING": self.has_closing_norm}
        self._launch(kernels.unpool, self.row_count, *arguments, block=_BLOCK_G, **options)
        for layer in range(self.depth, -1, -1):
            h, factors = self.inputs[layer], tuple(row[layer] for row in self.mixing[layer:][::-1])
            options = {"FACTORS": factors, "RELU": True}
            self._sum_gradients(grads, h, layer, grad_norms[layer], **options)
            tensors = (grads, h, *self._get_norms(layer), grad_norms[layer], grad_h)
            self._launch(kernels.backpropagate, self.row_count, *tensors, SUMS=False, **options)
            if layer:
                torch.mm(grad_h.T, self.mix(layer - 1), out=grad_weights[layer - 1])
                torch.mm(grad_h, weights[layer - 1], out=grads[self.depth - layer + 1])
        return grad_h, grad_weights.float(), grad_norms


def _allocate_hidden(e: Tensor, weights: Tensor) -> Tensor:
    return e.new_empty(len(weights), e.shape[0] * e.shape[1], e.shape[2])


def stack_infer(
    e: Tensor, weights: Tensor, norms: Tensor, stats: Tensor, mixing: list[float], eps: float
) -> Tensor:
    passes = _Passes(e, _allocate_hidden(e, weights), norms, stats, mixing, eps)
    return passes.forward(weights, training=False)[0]


def edge_stack_infer(
    edges: tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Encoding], *stack: Any
) -> Tensor:
    """`stack_infer` on edges that are computed for one chunk of centres at a time."""
    x, pos, origin, idx, weight, encoding = edges
    chunk_size = max(1, _MAX_INFERENCE_ELEMENTS // (len(idx) * idx.shape[2] * x.shape[2]))
    chunks = []
    for chunk in zip(origin.split(chunk_size, 1), idx.split(chunk_size, 1), strict=True):
        centres, neighbors = (tensor.contiguous() for tensor in chunk)
        e = compute_edges(x, pos, centres, neighbors, weight, encoding, False)[0]
        chunks.append(stack_infer(e.flatten(0, 1), *stack).unflatten(0, e.shape[:2]))
    return torch.cat(chunks, 1) if len(chunks) > 1 else chunks[0]


def stack_train(
    e: Tensor, weights: Tensor, norms: Tensor, mixing: list[float], eps: float
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    passes = _Passes(e, _allocate_hidden(e, weights), norms, torch.empty_like(norms), mixing, eps)
    out, pooled, argmax = passes.forward(weights, training=True)
    return out, passes.stats, passes.hidden, pooled, argmax


def stack_backward(
    grad: Tensor,
    e: Tensor,
    weights: Tensor,
    norms: Tensor,
    stats: Tensor,
    hidden: Tensor,
    pooled: Tensor,
    argmax: Tensor,
    mixing: list[float],
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    passes = _Passes(e, hidden, norms, stats, mixing, eps)
    grad_e, grad_weights, grad_norms = passes.backward(grad, weights, pooled, argmax)
    return grad_e.view_as(e), grad_weights, grad_norms
