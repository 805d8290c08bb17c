"""e_ij = x_j + W DA(pos_j - origin_i), optionally with the max over j, forward and backward.

DA is computed for one center at a time and stays in the L1 cache.
"""

from functools import cache
from typing import Any

import numpy as np
import torch
from numba.cpython.unsafe.tuple import tuple_setitem
from torch import Tensor
from torch.nn.functional import pad

from .. import reference
from ..reference import Encoding
from . import matmul, simd
from .compiler import CACHE_LINE, Array, allocate, fill_array, inline, view_as
from .grouping import check_indices
from .kernel import Kernel, as_array, ceil_div
from .matmul import pad_channels
from .simd import LANES, WIDE, Vec, fill_wide, fma, item, load, store, where

_CENTERS_PER_TASK = 512
_ROWS_PER_TASK = 256
_CENTERS_PER_BLOCK = 4
_SHIFT, _RAW = 3, 4  # rows of the table, after the three axes
# sin(2 pi t) / t as a polynomial in t^2 on |t| <= 1/4, least-squares fit, error under 2e-7.
_NODES = np.cos(np.linspace(0, np.pi, 64)) / 4
_SINE = tuple(np.polyfit(_NODES**2, 2 * np.pi * np.sinc(2 * _NODES), 4).astype(np.float32))


@cache
def _build_table(encoding: Encoding, multiple: int = LANES) -> Array:
    """Channel f of DA is cos(2 pi (p . table[:3, f] + table[SHIFT, f])), or that product if RAW."""
    levels, scale, raw = encoding
    table = np.zeros((5, ceil_div(encoding.channels, multiple) * multiple), np.float32)
    turns = scale * 2.0 ** np.arange(levels).repeat(2) / 2
    table[:3, : 6 * levels] = np.kron(np.eye(3), turns)
    table[_SHIFT, : 6 * levels : 2] = -0.25
    table[_RAW, 6 * levels :] = 1
    if raw:
        table[:3, 6 * levels : 6 * levels + 3] = np.eye(3)
    return table


class EdgeWriter:
    """The inputs of one call, packed so that the edges of any range of centers can be written."""

    def __init__(
        self,
        x: Tensor,
        pos: Tensor,
        origin: Tensor,
        idx: Tensor,
        weight: Tensor,
        encoding: Encoding,
    ) -> None:
        check_indices(idx, x.shape[1])
        x = pad_channels(x, WIDE)
        self.channels = x.shape[-1]
        blocks = matmul.pack_weight(pad(weight, (0, 0, 0, self.channels - len(weight))), x.dtype)
        feature = np.empty(0, np.float32 if blocks.is_floating_point() else np.uint16)
        # The block size that pads the neighbors least.
        rows = tuple(range(min((5, 4, 3), key=lambda size: -idx.shape[2] % size)))
        table = _build_table(encoding)
        self.inputs = as_array((x, pos, origin, idx, table, blocks, feature, rows))

    def write(self, first: int, out: Tensor, argmax: Tensor | Array) -> None:
        """Fill `out`, (centers, K or 1, C), from center `first`; pool if `argmax` is not empty."""
        # Large tasks keep a cloud's features in one core's cache.
        step = min(_CENTERS_PER_TASK, ceil_div(len(out), 2 * torch.get_num_threads()))
        compute_edges(ceil_div(len(out), step), step, first, self.inputs, out.flatten(0, 1), argmax)


def encode(p: Tensor, encoding: Encoding, dtype: torch.dtype) -> Tensor:
    """(rows,3) to (rows, channels padded with zeros to a multiple of `reference.LANES`)."""
    table = _build_table(encoding, reference.LANES)
    out = p.new_empty(len(p), table.shape[1], dtype=dtype)
    _encode_rows(ceil_div(len(p), _ROWS_PER_TASK), p, table, out)
    return out


def edges(
    x: Tensor,
    pos: Tensor,
    origin: Tensor,
    idx: Tensor,
    weight: Tensor,
    encoding: Encoding,
    pool: bool,
) -> tuple[Tensor, Tensor]:
    clouds, centers, k = idx.shape
    writer = EdgeWriter(x, pos, origin, idx, weight, encoding)
    out = x.new_empty(clouds, centers, 1 if pool else k, writer.channels)
    argmax = x.new_empty(clouds, centers if pool else 0, writer.channels, dtype=torch.uint8)
    writer.write(0, out.flatten(0, 1), argmax.flatten(0, 1))
    return out[..., : len(weight)].contiguous(), argmax[..., : len(weight)].contiguous()


def edges_backward(
    grad: Tensor, argmax: Tensor, pos: Tensor, origin: Tensor, idx: Tensor, encoding: Encoding
) -> tuple[Tensor, Tensor]:
    clouds, channels = len(grad), grad.shape[-1]
    table = _build_table(encoding)
    grad = pad_channels(grad, LANES)
    grad_x = grad.new_empty(*pos.shape[:2], grad.shape[-1])
    if argmax.numel():
        partial_sums = pos.new_empty(clouds, channels, table.shape[1])
        _backpropagate_pooled(clouds, grad, argmax, pos, origin, idx, table, grad_x, partial_sums)
    else:
        features = grad.new_empty(*idx.shape, table.shape[1])
        _backpropagate_edges(clouds, grad, pos, origin, idx, table, grad_x, features)
        partial_sums = (features.flatten(1, 2).mT @ grad.flatten(1, 2)).mT
    grad_weight = partial_sums.sum(0, dtype=torch.float32)[:channels, : encoding.channels]
    return grad_x[..., :channels].contiguous(), grad_weight.contiguous()


@inline
def _encode_offsets(offsets: Array, table: Array, out: Array) -> None:
    for f in range(0, table.shape[1], LANES):
        fx, fy, fz = load(table, (0, f)), load(table, (1, f)), load(table, (2, f))
        shift, raw = load(table, (_SHIFT, f)), load(table, (_RAW, f)) > 0
        for j in range(len(offsets)):
            turns = fma(fz, item(offsets, (j, 2)), shift)
            turns = fma(fx, item(offsets, (j, 0)), fma(fy, item(offsets, (j, 1)), turns))
            t = 0.25 - simd.absolute(turns - simd.rint(turns))
            square = t * t
            series = fma(square, _SINE[0], _SINE[1])
            series = fma(fma(fma(series, square, _SINE[2]), square, _SINE[3]), square, _SINE[4])
            store(out, (j, f), where(raw, turns, series * t))


@inline
def _encode_neighbors(
    pos: Array, origin: Array, idx: Array, table: Array, offsets: Array, out: Array
) -> None:
    """Write DA for the neighbors `idx` of one center."""
    ox, oy, oz = origin[0], origin[1], origin[2]
    for j in range(len(idx)):
        n = np.uint64(idx[j])
        offsets[j, 0], offsets[j, 1], offsets[j, 2] = pos[n, 0] - ox, pos[n, 1] - oy, pos[n, 2] - oz
    _encode_offsets(offsets, table, out)


@Kernel
def _encode_rows(task: int, offsets: Array, table: Array, out: Array) -> None:
    rows = slice(task * _ROWS_PER_TASK, (task + 1) * _ROWS_PER_TASK)
    _encode_offsets(offsets[rows], table, out[rows])


@inline
def update_argmax(state: tuple[Vec, Vec, Vec], value: Vec, j: int) -> tuple[Vec, Vec, Vec]:
    """Update (max, argmax, sum of magnitudes). The sum detects NaN faster than a comparison."""
    best, best_j, total = state
    is_max = value > best
    return where(is_max, value, best), where(is_max, j, best_j), total + simd.absolute(value)


@inline
def get_max(state: tuple[Vec, Vec, Vec]) -> Vec:
    """Return the max of `update_argmax`'s values: NaN if any of them is, as in torch."""
    best, _, total = state
    return where(total != total, total, best)  # noqa: PLR0124


@inline
def _prefetch_block(x: Array, row: int, c: int) -> None:
    for offset in range(0, WIDE, CACHE_LINE // simd.get_item_size(x)):
        simd.prefetch(x, (row, c + offset))


@Kernel
def compute_edges(
    task: int, step: int, first: int, inputs: tuple[Any, ...], out: Array, argmax: Array
) -> None:
    """`EdgeWriter.write` for `step` centers. `out` has K rows per center, or one if pooled."""
    x, pos, origin, idx, table, weight, feature, block_rows = inputs
    _, centers, k = idx.shape
    features = allocate((k, table.shape[1]), feature.dtype)
    factors, offsets = view_as(features, weight.dtype), allocate((k, 3), np.float32)
    for row in range(task * step, min((task + 1) * step, len(argmax) or len(out) // k)):
        b, i = divmod(first + row, centers)
        x_cloud = x[b]
        for j in range(k):
            _prefetch_block(x_cloud, item(idx, (b, i, j)), 0)
        _encode_neighbors(pos[b], origin[b, i], idx[b, i], table, offsets, features)
        for block in range(len(weight)):
            c = block * WIDE
            state = fill_wide(-np.inf), fill_wide(0), fill_wide(0.0)
            for j0 in range(0, k, len(block_rows)):
                points = js = matmul.get_block_rows(block_rows, j0, k)
                for r in range(len(js)):
                    points = tuple_setitem(points, r, item(idx, (b, i, js[r])))
                    _prefetch_block(x_cloud, points[r], c + WIDE)
                e = matmul.load_block(x_cloud, points, c)
                e = matmul.accumulate_block(e, factors, js, weight[block])
                if len(argmax):
                    for r in range(len(js)):
                        state = update_argmax(state, e[r], js[r])
                else:
                    matmul.store_block(out[row * k :], js, c, e)
            if len(argmax):
                store(out, (row, c), get_max(state))
                store(argmax, (row, c), state[1])


@inline
def _copy_rows(source: Array, out: Array) -> None:
    for n in range(len(source)):
        for c in range(0, source.shape[1], LANES):
            store(out, (n, c), load(source, (n, c)))


@Kernel
def _backpropagate_pooled(
    b: int,
    grad: Array,
    argmax: Array,
    pos: Array,
    origin: Array,
    idx: Array,
    table: Array,
    grad_x: Array,
    grad_weight: Array,
) -> None:
    _, centers, k = idx.shape
    channels, width = argmax.shape[2], table.shape[1]
    features, offsets = (
        allocate((_CENTERS_PER_BLOCK * k, width), np.float32),
        allocate((k, 3), np.float32),
    )
    # For each center of a block and each channel: the gradient, and the argmax row of `features`.
    g, rows = (
        allocate((_CENTERS_PER_BLOCK, grad.shape[3]), np.float32),
        allocate((_CENTERS_PER_BLOCK, channels), np.int32),
    )
    total = allocate((pos.shape[1], grad.shape[3]), np.float32)
    fill_array(total, 0)
    fill_array(grad_weight[b], 0)
    for first in range(0, centers, _CENTERS_PER_BLOCK):
        for slot in range(_CENTERS_PER_BLOCK):
            i = first + slot
            if i >= centers:
                fill_array(g[slot], 0)
                fill_array(rows[slot], 0)
                continue
            _encode_neighbors(pos[b], origin[b, i], idx[b, i], table, offsets, features[slot * k :])
            for c in range(0, channels, LANES):
                store(g, (slot, c), load(grad, (b, i, 0, c)))
            for c in range(channels):
                j = item(argmax, (b, i, c))
                rows[slot, c] = slot * k + j
                total[np.uint64(item(idx, (b, i, j))), c] += g[slot, c]
        for c in range(channels):
            r0, r1, r2, r3 = rows[0, c], rows[1, c], rows[2, c], rows[3, c]
            g0, g1, g2, g3 = g[0, c], g[1, c], g[2, c], g[3, c]
            for f in range(0, width, LANES):
                sums = fma(load(features, (r0, f)), g0, load(grad_weight, (b, c, f)))
                sums = fma(load(features, (r2, f)), g2, fma(load(features, (r1, f)), g1, sums))
                store(grad_weight, (b, c, f), fma(load(features, (r3, f)), g3, sums))
    _copy_rows(total, grad_x[b])


@Kernel
def _backpropagate_edges(
    b: int,
    grad: Array,
    pos: Array,
    origin: Array,
    idx: Array,
    table: Array,
    grad_x: Array,
    features: Array,
) -> None:
    _, centers, k, channels = grad.shape
    total, offsets = allocate((pos.shape[1], channels), np.float32), allocate((k, 3), np.float32)
    fill_array(total, 0)
    for i in range(centers):
        _encode_neighbors(pos[b], origin[b, i], idx[b, i], table, offsets, features[b, i])
        for j in range(k):
            n = item(idx, (b, i, j))
            for c in range(0, channels, LANES):
                store(total, (n, c), load(total, (n, c)) + load(grad, (b, i, j, c)))
    _copy_rows(total, grad_x[b])
