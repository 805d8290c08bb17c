"""One linear layer of a stack with its adjacent row-wise passes, forward and backward.

`TiledLinear` alternates torch's matmul with the row-wise kernels. `FusedLinear` runs those kernels
and its own matmul in one task, which is faster with AVX2 or AVX-512 unless torch can use AMX.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from . import rowwise
from .compiler import Array, allocate, fill_array
from .kernel import Kernel, as_array
from .matmul import add_transposed_product, multiply_packed, pack_rows, pack_weight
from .rowwise import RELU, ROWS_PER_TASK, BackwardArguments, ForwardArguments, count_tasks
from .simd import HAS_AVX2, HAS_BF16_DOT, WIDE

_TILE_BYTES_PER_THREAD = 2**20
_FUSES = {
    torch.float32: HAS_AVX2,
    torch.bfloat16: HAS_BF16_DOT and not torch.cpu.get_capabilities().get("amx_bf16"),
}


def get_tile_row_count(like: Tensor, multiple: int = ROWS_PER_TASK) -> int:
    rows = _TILE_BYTES_PER_THREAD * torch.get_num_threads() // (like.shape[-1] * like.itemsize)
    return max(1, rows // multiple) * multiple


def iterate_tiles(total: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, total)) for start in range(0, total, size))


class TiledLinear:
    def __init__(self, weight: Tensor, dtype: torch.dtype) -> None:
        self.weight = weight.to(dtype)

    def forward(self, inputs: ForwardArguments, out: Tensor, sums: Array) -> None:
        """Fill `out`, and add its moments around zero to `sums` unless that is empty."""
        buffer = torch.empty_like(out[: get_tile_row_count(out)])
        zero = np.zeros(out.shape[1], np.float32)
        for tile in iterate_tiles(len(out), len(buffer)):
            x = buffer[: tile.stop - tile.start]
            rowwise.mix_activations(count_tasks(x), inputs, RELU, tile.start, x)
            h = torch.mm(x, self.weight.T, out=out[tile])
            if len(sums):
                tile_sums = sums[tile.start // ROWS_PER_TASK :]
                rowwise.accumulate_moments(count_tasks(h), h, zero, tile_sums)

    def backward(
        self,
        inputs: ForwardArguments,
        output_norm: BackwardArguments,
        stats_grad: Array,
        grad_x: Tensor,
        input_norm: BackwardArguments,
        sums: Array,
    ) -> Tensor:
        """Fill `grad_x`, add `input_norm`'s gradient sums to `sums`, and return the weight's gradient."""
        buffers = grad_x.new_empty(2, *grad_x[: get_tile_row_count(grad_x)].shape)
        grad_weight = torch.zeros_like(self.weight, dtype=torch.float32)
        for tile in iterate_tiles(len(grad_x), buffers.shape[1]):
            x, grad_h = buffers[:, : tile.stop - tile.start]
            rowwise.backpropagate_norm(count_tasks(x), output_norm, stats_grad, tile.start, grad_h)
            rowwise.mix_activations(count_tasks(x), inputs, RELU, tile.start, x)
            grad_weight += grad_h.T @ x
            torch.mm(grad_h, self.weight, out=grad_x[tile])
            first_task = tile.start // ROWS_PER_TASK
            rowwise.accumulate_gradient_sums(count_tasks(x), input_norm, RELU, first_task, sums)
        return grad_weight


class FusedLinear(TiledLinear):
    @cached_property
    def packed(self) -> Array:
        return as_array(pack_weight(self.weight, self.weight.dtype))

    def forward(self, inputs: ForwardArguments, out: Tensor, sums: Array) -> None:
        zero = np.zeros(out.shape[1], np.float32)
        _run_forward(count_tasks(out), inputs, self.packed, zero, out, sums)

    def backward(
        self,
        inputs: ForwardArguments,
        output_norm: BackwardArguments,
        stats_grad: Array,
        grad_x: Tensor,
        input_norm: BackwardArguments,
        sums: Array,
    ) -> Tensor:
        task_count = min(count_tasks(grad_x), 4 * torch.get_num_threads())
        partial_sums = grad_x.new_empty(task_count, *self.weight.shape, dtype=torch.float32)
        packed = pack_weight(self.weight.T, grad_x.dtype)
        prefetched = (*inputs.hs, *output_norm.grads, output_norm.h)
        arguments = inputs, output_norm, stats_grad, packed, grad_x, input_norm, sums
        _run_backward(task_count, *arguments, prefetched, partial_sums)
        return partial_sums.sum(0)


def create_linear(weight: Tensor, dtype: torch.dtype) -> TiledLinear:
    is_fused = _FUSES[dtype] and len(weight) % WIDE == 0
    return (FusedLinear if is_fused else TiledLinear)(weight, dtype)


@Kernel
def _run_forward(
    task: int, inputs: ForwardArguments, packed: Array, zero: Array, out: Array, sums: Array
) -> None:
    first = task * ROWS_PER_TASK
    h = out[first : first + ROWS_PER_TASK]
    x = allocate((len(h), h.shape[1]), out.dtype)
    rowwise.mix_activations(0, inputs, RELU, first, x)
    multiply_packed(x, packed, h, inputs[0], first + 2 * ROWS_PER_TASK)
    if len(sums):
        rowwise.accumulate_moments(task, out, zero, sums)


@Kernel
def _run_backward(
    task: int,
    inputs: ForwardArguments,
    output_norm: BackwardArguments,
    stats_grad: Array,
    packed: Array,
    grad_x: Array,
    input_norm: BackwardArguments,
    sums: Array,
    prefetched: tuple[Array, ...],
    partial_sums: Array,
) -> None:
    rows, channels = grad_x.shape
    buffer = allocate((ROWS_PER_TASK, channels), grad_x.dtype)
    depth = ROWS_PER_TASK * grad_x.itemsize // 4
    factors = allocate((2, channels // WIDE, depth, WIDE), packed.dtype)
    fill_array(partial_sums[task], 0)
    tile_count, task_count = -(-rows // ROWS_PER_TASK), len(partial_sums)
    for tile_index in range(task * tile_count // task_count, (task + 1) * tile_count // task_count):
        first = tile_index * ROWS_PER_TASK
        tile = buffer[: min(ROWS_PER_TASK, rows - first)]
        rowwise.mix_activations(0, inputs, RELU, first, tile)
        pack_rows(tile, factors[0])
        rowwise.backpropagate_norm(0, output_norm, stats_grad, first, tile)
        depth = pack_rows(tile, factors[1])
        multiply_packed(tile, packed, grad_x[first:], prefetched, first + ROWS_PER_TASK)
        rowwise.accumulate_gradient_sums(0, input_norm, RELU, tile_index, sums)
        add_transposed_product(factors[1], factors[0], depth, partial_sums[task])
