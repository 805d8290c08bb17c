"""Compiles each Triton kernel for a GPU that need not be present, as the real wrappers call it.

Usage: compile_kernels.py CAPABILITY. Prints the name of each kernel that it compiles.
"""

import sys
from pathlib import Path
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

sys.path.insert(0, str(Path(__file__).parents[2]))
from pointmda_plugin.ops import Encoding, gpu

MAX_SHARED_BYTES = 64 * 1024  # the limit of older cards


def compile_kernel(kernel, grid, *args, **options):
    compiled = kernel.warmup(*args, grid=grid, **options)
    assert compiled.asm["cubin"]
    assert compiled.metadata.shared <= MAX_SHARED_BYTES
    print(kernel.__name__)


triton.runtime.driver.set_active(
    SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", int(sys.argv[1]), 32),
    )
)
for name, module in list(sys.modules.items()):
    if name.startswith(f"{gpu.__name__}.") and hasattr(module, "launch"):
        module.launch = compile_kernel

for point_count in (1024, 24000):
    pos = torch.zeros(2, point_count, 3)
    gpu.farthest_point_sample(pos, 64)
    gpu.knn(pos, pos, 20 if point_count == 1024 else 40)
gpu.ball_query(pos, pos, 0.1, 32)

idx = torch.zeros(2, 64, 20, dtype=torch.int64)
gpu.group_backward(gpu.group(pos.mT.half(), idx), idx, point_count)
gpu.interpolate(pos.mT, idx[..., :3], pos[:, :64])
for dtype, levels, pool in ((torch.bfloat16, 10, True), (torch.float32, 0, False)):
    encoding = Encoding(levels, 1.0, levels == 0)
    x, weight = torch.zeros(2, point_count, 64, dtype=dtype), torch.zeros(64, encoding.channels)
    out, argmax = gpu.edges(x, pos, pos, idx, weight, encoding, pool)
    gpu.edges_backward(out, argmax, pos, pos, idx, encoding)

e, weights, norms = torch.zeros(8, 20, 64).bfloat16(), torch.zeros(1, 64, 64), torch.zeros(3, 2, 64)
constants = ([1.0, 0.0, 1.0, 1.0], 1e-5)
out, stats, *saved = gpu.stack_train(e, weights, norms, *constants)
gpu.stack_backward(out, e, weights, norms, stats, *saved, *constants)
gpu.stack_infer(e, weights, norms, stats, *constants)
