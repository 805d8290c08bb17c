"""Runs a stack of normed layers (see `ops.stack`): the order of its passes, forward and backward."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..reference import Encoding, get_argmax_dtype
from . import rowwise
from .compiler import Array, allocate, inline
from .edges import EdgeWriter, compute_edges
from .kernel import Kernel, as_array, ceil_div
from .linear import FusedLinear, create_linear, get_tile_row_count, iterate_tiles
from .matmul import multiply_packed
from .rowwise import (
    LINEAR,
    RELU,
    ROWS_PER_TASK,
    SCALE,
    BackwardArguments,
    ForwardArguments,
    count_tasks,
)

_FUSED_TILE_BYTES = 2**16  # of each layer's activations in one task
_MIN_FUSED_TILE_ROWS = 64  # amortizes loading a wide layer's weights
_ONE = np.ones(1, np.float32)
_NO_ARGMAX = np.empty((0, 0), np.uint8)


class _Stack:
    """A stack's parameters as the kernels take them, and the steps that use them."""

    def __init__(
        self, weights: Tensor, norms: Tensor, mixing: list[float], eps: float, dtype: torch.dtype
    ) -> None:
        self.depth, self.channels, self.eps = len(weights), norms.shape[-1], eps
        self.linears = [create_linear(weight, dtype) for weight in weights]
        self.mixing = np.array(mixing, np.float32).reshape(self.depth + 1, -1)
        self.norms = as_array(norms)
        self.has_output_norm = len(norms) > self.depth + 1
        # Without an output norm, the last entry stays the identity.
        self.affine = np.zeros((self.depth + 2, 4, self.channels), np.float32)
        self.affine[-1, SCALE] = 1
        # The output norm is monotonic, so it can follow the max, or the min where it decreases.
        last_weight = self.norms[-1, 0] if self.has_output_norm else self.affine[-1, SCALE]
        self.sign = np.copysign(_ONE, last_weight)

    @np.errstate(all="ignore")
    def fold_norms(self, stats: Array | Tensor) -> "_Stack":
        """Convert the (mean, variance) of the first `len(stats)` layers to scales and shifts."""
        mean, variance = as_array(stats).swapaxes(0, 1)
        weight, bias = self.norms[: len(mean)].swapaxes(0, 1)
        inverse_std = (variance + np.float64(self.eps)) ** -0.5
        scale = weight * inverse_std
        self.affine[: len(mean)].swapaxes(0, 1)[:] = scale, bias - mean * scale, mean, inverse_std
        return self

    def allocate_sums(self, task_count: int) -> Array:
        return np.zeros((task_count, 2, self.channels), np.float32)

    def get_forward_arguments(self, hs: tuple[Array, ...]) -> ForwardArguments:
        return ForwardArguments(hs, self.affine, self.mixing[len(hs) - 1])

    def pool_groups(
        self, hs: tuple[Array, ...], pivot: Array, out: Tensor, argmax: Tensor | Array
    ) -> Array:
        group_size, inputs = len(hs[0]) // len(out), self.get_forward_arguments(hs)
        task_count = ceil_div(len(out), rowwise.count_groups_per_task.__wrapped__(group_size))
        sums = self.allocate_sums(task_count if len(argmax) else 0)
        rowwise.mix_and_pool(task_count, inputs, self.sign, pivot, out, argmax, sums)
        return sums

    def apply_output_norm(self, pooled: Tensor, out: Tensor) -> None:
        if self.has_output_norm:
            inputs = (pooled,), self.affine[-1:], _ONE
            rowwise.mix_activations(count_tasks(out), inputs, LINEAR, 0, out)

    def infer_fused(self, kernel: Kernel, source: Any, k: int, out: Tensor) -> bool:
        """Run `kernel` on `source`. Return False instead if the layers or `k` need tiles."""
        weights = tuple(layer.packed for layer in self.linears if isinstance(layer, FusedLinear))
        if not weights or k > ROWS_PER_TASK:
            return False
        rows = max(_FUSED_TILE_BYTES // out[0].nbytes, _MIN_FUSED_TILE_ROWS)
        step = max(1, min(rows, ROWS_PER_TASK) // k)
        parameters = weights, self.affine, self.mixing, self.sign
        kernel(ceil_div(len(out), step), step, k, source, parameters, out)
        return True

    def infer_tile(self, e: Tensor, buffers: Tensor, out: Tensor) -> None:
        """One tile, (groups, K, C) to (groups, C), without the output norm."""
        hs: tuple[Array, ...] = (as_array(e).reshape(-1, self.channels),)
        for layer, h in zip(self.linears, buffers[:, : len(hs[0])], strict=True):
            layer.forward(self.get_forward_arguments(hs), h, self.allocate_sums(0))
            hs += (as_array(h),)
        self.pool_groups(hs, self.sign, out, _NO_ARGMAX)


def stack_infer(
    e: Tensor, weights: Tensor, norms: Tensor, stats: Tensor, mixing: list[float], eps: float
) -> Tensor:
    groups, k, channels = e.shape
    stack = _Stack(weights, norms, mixing, eps, e.dtype).fold_norms(stats)
    out = e.new_empty(groups, channels)
    if not stack.infer_fused(_infer_rows, e.flatten(0, 1), k, out):
        step = min(get_tile_row_count(e, k) // k, groups) if stack.depth else groups
        buffers = e.new_empty(stack.depth, step * k, channels)
        for tile in iterate_tiles(groups, step):
            stack.infer_tile(e[tile], buffers, out[tile])
    stack.apply_output_norm(out, out)
    return out


def edge_stack_infer(
    edges: tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Encoding],
    weights: Tensor,
    norms: Tensor,
    stats: Tensor,
    mixing: list[float],
    eps: float,
) -> Tensor:
    """`stack_infer` on edges that are materialized one tile at a time."""
    x, (clouds, centers, k) = edges[0], edges[3].shape
    writer = EdgeWriter(*edges)
    stack = _Stack(weights, norms, mixing, eps, x.dtype).fold_norms(stats)
    out = x.new_empty(clouds * centers, stack.channels)
    if not stack.infer_fused(_infer_edges, writer.inputs, k, out):
        step = min(get_tile_row_count(x, k) // k, len(out))
        e = x.new_empty(step, k, writer.channels)
        buffers = x.new_empty(stack.depth, step * k, stack.channels)
        for tile in iterate_tiles(len(out), step):
            part = e[: tile.stop - tile.start]
            writer.write(tile.start, part, _NO_ARGMAX)
            stack.infer_tile(part[..., : stack.channels].contiguous(), buffers, out[tile])
    stack.apply_output_norm(out, out)
    return out.view(clouds, centers, -1)


@Kernel
def _infer_rows(
    task: int, step: int, k: int, e: Array, parameters: tuple[Any, ...], out: Array
) -> None:
    """Every layer and the max for `step` groups, whose activations stay in the L2 cache."""
    weights, affine, mixing, sign = parameters
    e, out = e[task * step * k : (task + 1) * step * k], out[task * step : (task + 1) * step]
    buffers = allocate((len(weights) + 1, len(e), e.shape[1]), e.dtype)
    hs = _append_layers((e,), weights, affine, mixing, buffers)
    no_argmax, no_sums = allocate((0, 0), np.uint8), allocate((0, 0, 0), np.float32)
    rowwise.mix_and_pool(0, (hs, affine, mixing[len(weights)]), sign, sign, out, no_argmax, no_sums)


@Kernel
def _infer_edges(
    task: int, step: int, k: int, edges: tuple[Any, ...], parameters: tuple[Any, ...], out: Array
) -> None:
    out = out[task * step : (task + 1) * step]
    e = allocate((len(out) * k, out.shape[1]), out.dtype)
    compute_edges(0, step, task * step, edges, e, allocate((0, 0), np.uint8))
    _infer_rows(0, step, k, e, parameters, out)


@inline
def _append_layers(
    hs: tuple[Array, ...], weights: tuple[Array, ...], affine: Array, mixing: Array, buffers: Array
) -> tuple[Array, ...]:
    """Extend `hs` by each layer's activations. It recurses because a tuple's length is static."""
    if len(weights) == 0:
        return hs
    x, h = buffers[0], buffers[len(hs)]
    rowwise.mix_activations(0, (hs, affine, mixing[len(hs) - 1]), RELU, 0, x)
    multiply_packed(x, weights[0], h, (h,), 0)
    return _append_layers(hs + (h,), weights[1:], affine, mixing, buffers)  # noqa: RUF005


def _reduce_and_reset_sums(sums: Array) -> Array:
    total = sums.sum(0, np.float64)
    sums.fill(0)
    return total


@np.errstate(all="ignore")
def stack_train(
    e: Tensor, weights: Tensor, norms: Tensor, mixing: list[float], eps: float
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    groups, k, channels = e.shape
    rows, stack = groups * k, _Stack(weights, norms, mixing, eps, e.dtype)
    hidden, stats = e.new_empty(stack.depth, rows, channels), torch.empty_like(norms)
    hs: tuple[Array, ...] = (as_array(e).reshape(rows, channels),)
    stats_array, sums = as_array(stats), stack.allocate_sums(count_tasks(hs[0]))

    def update_norm(layer: int, sums: Array, pivot: Array) -> None:
        """Fold the statistics in `sums`: moments around `pivot`, which avoids cancellation."""
        first, second = _reduce_and_reset_sums(sums) / rows
        stats_array[layer] = pivot + first, np.maximum(second - first * first, 0)
        stack.fold_norms(stats_array[: layer + 1])

    # The input can be far from zero; a linear map of normalized channels is not.
    pivot = as_array(e[0, 0].float())
    rowwise.accumulate_moments(len(sums), hs[0], pivot, sums)
    update_norm(0, sums, pivot)
    pivot = np.zeros_like(pivot)
    for layer, h in zip(stack.linears, hidden, strict=True):
        layer.forward(stack.get_forward_arguments(hs), h, sums)
        update_norm(len(hs), sums, pivot)
        hs += (as_array(h),)

    out = e.new_empty(groups, channels)
    argmax = torch.empty_like(out, dtype=get_argmax_dtype(k))
    pooled = e.new_empty(groups if stack.has_output_norm else 0, channels)
    # A channel whose norms have small weights stays close to their biases.
    pivot = stack.mixing[-1] @ np.maximum(stack.norms[: stack.depth + 1, 1], 0)
    sums = stack.pool_groups(hs, pivot, pooled if stack.has_output_norm else out, argmax)
    if stack.has_output_norm:
        update_norm(len(hs), sums, pivot)
    stack.apply_output_norm(pooled, out)
    return out, stats, hidden, pooled, argmax


@np.errstate(all="ignore")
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
    stack = _Stack(weights, norms, mixing, eps, e.dtype).fold_norms(stats)
    hs = (as_array(e).reshape(-1, stack.channels), *as_array(hidden))
    (rows, channels), task_count = hs[0].shape, count_tasks(hs[0])
    grad_e, grad_weights, grad_norms = map(torch.empty_like, (e, weights, norms))
    stats_grad, sums = np.zeros((2, channels), np.float32), stack.allocate_sums(task_count)

    def compute_norm_gradients(layer: int) -> None:
        scale, _, _, inverse_std = stack.affine[layer]
        grad_bias, covariance = _reduce_and_reset_sums(sums)
        as_array(grad_norms)[layer] = covariance * inverse_std, grad_bias
        stats_grad[:] = np.array([grad_bias, covariance * inverse_std**2]) * scale / -rows

    def get_backward_arguments(layer: int) -> BackwardArguments:
        factors = stack.mixing[layer:, layer][::-1].copy()
        return BackwardArguments(grads, factors, hs[layer], stack.affine[layer:])

    if stack.has_output_norm:
        norm = (grad,), _ONE, pooled, stack.affine[-1:]
        rowwise.accumulate_gradient_sums(count_tasks(grad), norm, LINEAR, 0, sums)
        compute_norm_gradients(-1)
    # grads[i] is the gradient at x_{depth - i}, excluding the skip connections' terms.
    grads: tuple[Array, ...] = (as_array(grad_e).reshape(rows, channels),)
    arguments = stack.get_forward_arguments(hs), stack.affine[-1:], stats_grad, grad, argmax
    rowwise.backpropagate_pool(task_count, *arguments, grads[0], sums)
    for layer in range(stack.depth, 0, -1):
        compute_norm_gradients(layer)
        output_norm, grad_x = get_backward_arguments(layer), e.new_empty(rows, channels)
        grads += (as_array(grad_x),)
        inputs = stack.get_forward_arguments(hs[:layer])
        grad_weights[layer - 1] = stack.linears[layer - 1].backward(
            inputs, output_norm, stats_grad, grad_x, get_backward_arguments(layer - 1), sums
        )
    compute_norm_gradients(0)
    rowwise.backpropagate_norm(task_count, get_backward_arguments(0), stats_grad, 0, grads[0])
    return grad_e, grad_weights, grad_norms
