"""Single passes over (rows, C) activations: all of a normed MLP except its matrix products.

`hs` is a tuple of pre-norm activations. `affine[i]` is layer i's BatchNorm as four rows: SCALE,
SHIFT, MEAN and INVERSE_STD. A task adds its sums to its own row of `sums`.
"""

from collections.abc import Sized
from typing import NamedTuple

import numpy as np

from .compiler import Array, inline
from .edges import get_max, update_argmax
from .kernel import Kernel, ceil_div
from .simd import LANES, Vec, absolute, fill, fma, item, load, prefetch, store, where

ROWS_PER_TASK = 256
SCALE, SHIFT, MEAN, INVERSE_STD = range(4)
RELU, LINEAR = np.float32(0), np.float32(-np.inf)  # values of `floor`


class ForwardArguments(NamedTuple):
    """Defines a layer's input: sum_i mixing[i] max(norm_i(hs[i]), floor)."""

    hs: tuple[Array, ...]
    affine: Array
    mixing: Array


class BackwardArguments(NamedTuple):
    """Defines the gradient at max(norm_0(h), floor): sum_i mixing[i] grads[i]."""

    grads: tuple[Array, ...]
    mixing: Array
    h: Array
    affine: Array


def count_tasks(rows: Sized) -> int:
    return ceil_div(len(rows), ROWS_PER_TASK)


@inline
def _get_task_rows(task: int, total: int) -> range:
    return range(task * ROWS_PER_TASK, min((task + 1) * ROWS_PER_TASK, total))


@inline
def count_groups_per_task(size: int) -> int:
    return max(1, ROWS_PER_TASK // size)


@inline
def _normalize(h: Vec, affine: Array, layer: int, c: int) -> Vec:
    return fma(h, load(affine, (layer, SCALE, c)), load(affine, (layer, SHIFT, c)))


@inline
def _mix_vector(inputs: ForwardArguments, floor: float, r: int, c: int) -> Vec:
    hs, affine, mixing = inputs
    total = fill(0.0)
    for i in range(len(hs)):
        z = _normalize(load(hs[i], (r, c)), affine, i, c)
        total = fma(where(z < floor, floor, z), item(mixing, (i,)), total)
    return total


@inline
def _add_to_sums(sums: Array, task: int, c: int, first: Vec, second: Vec) -> None:
    store(sums, (task, 0, c), load(sums, (task, 0, c)) + first)
    store(sums, (task, 1, c), load(sums, (task, 1, c)) + second)


@Kernel
def accumulate_moments(task: int, h: Array, pivot: Array, sums: Array) -> None:
    """Sums of h - pivot and of its square."""
    for r in _get_task_rows(task, len(h)):
        for c in range(0, h.shape[1], LANES):
            value = load(h, (r, c)) - load(pivot, (c,))
            _add_to_sums(sums, task, c, value, value * value)


@Kernel
def mix_activations(
    task: int, inputs: ForwardArguments, floor: float, first: int, out: Array
) -> None:
    """Write the rows of `inputs` from `first` on to `out`."""
    for r in _get_task_rows(task, len(out)):
        for c in range(0, out.shape[1], LANES):
            store(out, (r, c), _mix_vector(inputs, floor, first + r, c))


@Kernel
def mix_and_pool(
    task: int,
    inputs: ForwardArguments,
    sign: Array,
    pivot: Array,
    out: Array,
    argmax: Array,
    sums: Array,
) -> None:
    """Pool each group of mixed rows (max if `sign` is 1, else min), and sum all rows' moments."""
    size = len(inputs[0][0]) // len(out)
    step = count_groups_per_task(size)
    for g in range(task * step, min((task + 1) * step, len(out))):
        for c in range(0, out.shape[1], LANES):
            direction, center = load(sign, (c,)), load(pivot, (c,))
            # The first row is peeled: many groups have no other.
            y = _mix_vector(inputs, RELU, g * size, c)
            state, first = (y * direction, fill(0), absolute(y)), y - center
            second = first * first
            for j in range(1, size):
                if len(
                    argmax
                ):  # training reads from memory, in an order that hardware cannot predict
                    for h in inputs[0]:
                        prefetch(h, ((g + 1) * size + j, c))
                y = _mix_vector(inputs, RELU, g * size + j, c)
                state = update_argmax(state, y * direction, j)
                y = y - center
                first, second = first + y, fma(y, y, second)
            store(out, (g, c), get_max(state) * direction)
            if len(argmax):
                store(argmax, (g, c), state[1])
                _add_to_sums(sums, task, c, first, second)


@inline
def _compute_input_gradient(grad: Vec, h: Vec, affine: Array, stats_grad: Array, c: int) -> Vec:
    """BatchNorm's input gradient; `stats_grad` is the batch statistics' term."""
    centered = h - load(affine, (0, MEAN, c))
    correction = fma(centered, load(stats_grad, (1, c)), load(stats_grad, (0, c)))
    return fma(grad, load(affine, (0, SCALE, c)), correction)


@inline
def _compute_output_gradient(norm: BackwardArguments, h: Vec, floor: float, r: int, c: int) -> Vec:
    grads, mixing, _, affine = norm
    total = fill(0.0)
    for i in range(len(grads)):
        total = fma(load(grads[i], (r, c)), item(mixing, (i,)), total)
    return where(_normalize(h, affine, 0, c) <= floor, 0.0, total)


@Kernel
def accumulate_gradient_sums(
    task: int, norm: BackwardArguments, floor: float, first_task: int, sums: Array
) -> None:
    """Sums of the gradient at one norm's output, and of its product with h - mean."""
    _, _, h, affine = norm
    task += first_task
    for r in _get_task_rows(task, len(h)):
        for c in range(0, h.shape[1], LANES):
            value = load(h, (r, c))
            grad = _compute_output_gradient(norm, value, floor, r, c)
            _add_to_sums(sums, task, c, grad, grad * (value - load(affine, (0, MEAN, c))))


@Kernel
def backpropagate_pool(
    task: int,
    inputs: ForwardArguments,
    output_affine: Array,
    stats_grad: Array,
    grad: Array,
    argmax: Array,
    out: Array,
    sums: Array,
) -> None:
    """The gradient of every mixed row, from `grad`, that of the pooled rows after the output norm.

    While the rows are in cache, it also accumulates the last layer's gradient sums.
    """
    size = len(out) // len(grad)
    for r in _get_task_rows(task, len(out)):
        g, j = divmod(r, size)
        for c in range(0, out.shape[1], LANES):
            grad_y = where(load(argmax, (g, c)) == j, load(grad, (g, c)), 0.0)
            y = _mix_vector(inputs, RELU, r, c)
            store(out, (r, c), _compute_input_gradient(grad_y, y, output_affine, stats_grad, c))
    hs, affine, mixing = inputs
    last = len(hs) - 1
    norm = (out,), mixing[last:], hs[last], affine[last:]
    accumulate_gradient_sums(task, norm, RELU, 0, sums)


@Kernel
def backpropagate_norm(
    task: int, norm: BackwardArguments, stats_grad: Array, first: int, out: Array
) -> None:
    """The gradient at h, for the rows from `first` on. `out` may be one of `grads`."""
    _, _, h, affine = norm
    for r in _get_task_rows(task, len(out)):
        for c in range(0, h.shape[1], LANES):
            value = load(h, (first + r, c))
            grad = _compute_output_gradient(norm, value, RELU, first + r, c)
            store(out, (r, c), _compute_input_gradient(grad, value, affine, stats_grad, c))
