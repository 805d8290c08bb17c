"""Squared distances as int32 keys, which one warp reduces in a single instruction from sm_80 on.

A non-negative float32 orders like its bit pattern. Kernels that use these keys are launched with
`enable_fp_fusion=False`, so that distances round, and ties break, as in the reference.
"""

import triton
import triton.language as tl

INT32_MAX = tl.constexpr(2**31 - 1)
INFINITY_KEY = tl.constexpr(0x7F800000)


@triton.jit
def load_points(pos: tl.tensor, index: tl.tensor, mask: tl.tensor) -> tuple[tl.tensor, ...]:
    address = pos + index.to(tl.int64) * 3
    x, y = tl.load(address, mask, 0.0), tl.load(address + 1, mask, 0.0)
    return x, y, tl.load(address + 2, mask, 0.0)


@triton.jit
def compute_key(dx: tl.tensor, dy: tl.tensor, dz: tl.tensor) -> tl.tensor:
    return (dx * dx + dy * dy + dz * dz).to(tl.int32, bitcast=True) & INT32_MAX


@triton.jit
def compute_box_key(point: tl.tensor, lower: tl.tensor, upper: tl.tensor) -> tl.tensor:
    """A lower bound on the key of any point in a box; each argument is an (x, y, z) tuple."""
    dx = tl.maximum(tl.maximum(lower[0] - point[0], point[0] - upper[0]), 0.0)
    dy = tl.maximum(tl.maximum(lower[1] - point[1], point[1] - upper[1]), 0.0)
    dz = tl.maximum(tl.maximum(lower[2] - point[2], point[2] - upper[2]), 0.0)
    return compute_key(dx, dy, dz)


@triton.jit
def find_first_index(keys: tl.tensor, key: tl.tensor, index: tl.tensor) -> tl.tensor:
    """The lowest `index` at which `keys` equals `key`."""
    return tl.min(tl.where(keys == key, index, INT32_MAX), 0)
