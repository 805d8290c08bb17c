"""Matrix products on rows that are already in cache, a few rows by WIDE channels at a time."""

import torch
from numba.cpython.unsafe.tuple import tuple_setitem
from torch import Tensor
from torch.nn.functional import pad

from .compiler import CACHE_LINE, Array, inline, view_as
from .simd import (
    HAS_BF16_DOT,
    WIDE,
    Vec,
    fill_wide,
    get_item_size,
    interleave,
    item,
    load_wide,
    make_zero_block,
    multiply_add,
    prefetch,
    store,
)

type Rows = tuple[int, ...]
type Block = tuple[Vec, ...]  # one wide vector per row

# A tuple's length is part of its type, so loops over these are unrolled into registers.
BLOCK_ROWS = 0, 1, 2, 3, 4
_TRANSPOSED_ROWS = 0, 1, 2, 3  # divides WIDE


def pad_channels(tensor: Tensor, multiple: int) -> Tensor:
    padding = -tensor.shape[-1] % multiple
    return pad(tensor, (0, padding)) if padding else tensor


def pack_weight(weight: Tensor, dtype: torch.dtype) -> Tensor:
    """(..., out, in) to (..., out / WIDE, in, WIDE); pairs of bfloat16 in int32 where that is faster."""
    if HAS_BF16_DOT and dtype == torch.bfloat16:
        weight = pad_channels(weight, 2).bfloat16().contiguous().view(torch.int32)
    return weight.unflatten(-2, (-1, WIDE)).mT.contiguous()


@inline
def get_block_rows(offsets: Rows, first: int, total: int) -> Rows:
    """Return `first + offsets`, clamped to `total - 1`."""
    for i in range(len(offsets)):
        offsets = tuple_setitem(offsets, i, min(first + i, total - 1))
    return offsets


@inline
def load_block(array: Array, rows: Rows, c: int) -> Block:
    values = make_zero_block(rows)
    for i in range(len(rows)):
        values = tuple_setitem(values, i, load_wide(array, (rows[i], c)))
    return values


@inline
def store_block(out: Array, rows: Rows, c: int, values: Block) -> None:
    for i in range(len(rows)):
        store(out, (rows[i], c), values[i])


@inline
def accumulate_block(sums: Block, factors: Array, rows: Rows, weights: Array) -> Block:
    """sums[i] + factors[rows[i]] @ weights."""
    for f in range(len(weights)):
        w = load_wide(weights, (f, 0))
        for i in range(len(rows)):
            sums = tuple_setitem(sums, i, multiply_add(w, item(factors, (rows[i], f)), sums[i]))
    return sums


@inline
def multiply_packed(
    x: Array, packed: Array, out: Array, prefetched: tuple[Array, ...], next_row: int
) -> None:
    """out = x @ weight.T. Also prefetch `len(x)` rows of each of `prefetched`, from `next_row`."""
    factors = view_as(x, packed.dtype)
    prefetch_offset = 0
    for block in range(len(packed)):
        for first in range(0, len(x), len(BLOCK_ROWS)):
            for i in range(len(prefetched)):
                for c in range(0, len(BLOCK_ROWS) * WIDE, CACHE_LINE // get_item_size(x)):
                    prefetch(prefetched[i], (next_row, prefetch_offset + c))
            prefetch_offset += len(BLOCK_ROWS) * WIDE
            rows = get_block_rows(BLOCK_ROWS, first, len(x))
            sums = accumulate_block(make_zero_block(rows), factors, rows, packed[block])
            store_block(out, rows, block * WIDE, sums)


@inline
def pack_rows(x: Array, out: Array) -> int:
    """Write (rows, C) in the layout of `pack_weight(x.T)`, and return the packed row count."""
    rows_per_word = 4 // get_item_size(x)
    for r in range(0, len(x), rows_per_word):
        for block in range(len(out)):
            first = load_wide(x, (r, block * WIDE))
            if rows_per_word == 1:
                store(out, (block, r, 0), first)
            else:
                second = load_wide(x, (r + 1, block * WIDE)) if r + 1 < len(x) else fill_wide(0.0)
                store(out, (block, r // 2, 0), interleave(first, second))
    return -(-len(x) // rows_per_word)


@inline
def add_transposed_product(left: Array, right: Array, depth: int, out: Array) -> None:
    """out += a.T @ b, where `left` and `right` are `pack_rows` of a and b."""
    for block in range(len(right)):
        c = block * WIDE
        for left_block in range(len(left)):
            factors, part = left[left_block].T, out[left_block * WIDE :]
            for o in range(0, WIDE, len(_TRANSPOSED_ROWS)):
                rows = get_block_rows(_TRANSPOSED_ROWS, o, o + WIDE)
                sums = load_block(part, rows, c)
                sums = accumulate_block(sums, factors, rows, right[block][:depth])
                store_block(part, rows, c, sums)
