"""Runs numba kernels on torch's own OpenMP threads.

numba's `parallel=True` starts a second pool, whose busy-waiting competes with torch's, and which
aborts forked loader workers. Sharing torch's pool avoids both, and obeys `torch.set_num_threads`.
"""

import ctypes
import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import FunctionType
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, typeof_impl

from ...startup import pause_garbage_collection
from .cache import create_cache
from .compiler import KernelCompiler, compile_to_ir, inline


@ctypes.CFUNCTYPE(
    None, ctypes.CFUNCTYPE(None, ctypes.c_void_p), ctypes.c_void_p, *[ctypes.c_uint] * 2
)
def _run_python_threads(worker: Callable[[int], None], shared: int, threads: int, _: int) -> None:
    """`GOMP_parallel` for builds of torch that do not export it."""
    with ThreadPoolExecutor(threads) as pool:
        pool.map(worker, [shared] * threads)


_LAUNCHER = ctypes.cast(
    getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", _run_python_threads), ctypes.c_void_p
).value


def _strip_meminfo(context: Any, builder: Any, value_type: Any, value: Any) -> Any:
    """Clear each array's meminfo, so that threads do not contend for its reference count."""
    if isinstance(value_type, types.Array):
        array = context.make_array(value_type)(context, builder, value)
        array.meminfo = cgutils.get_null_value(array.meminfo.type)
        return array._getvalue()
    if isinstance(value_type, types.BaseTuple):
        parts = zip(value_type, cgutils.unpack_tuple(builder, value, len(value_type)), strict=True)
        return context.make_tuple(
            builder, value_type, [_strip_meminfo(context, builder, *part) for part in parts]
        )
    return value


def _define_parallel_loop(body: Callable[..., None], arg_types: tuple[Any, ...]) -> Any:
    """Type a call of `body(task, *args)` for every task, on threads that share an atomic counter.

    The call returns whether every task succeeded.
    """
    args = arg_types[-1]
    compiled = compile_to_ir(body, (types.int64, *args))
    pointer, i32, i64 = cgutils.voidptr_t, ir.IntType(32), ir.IntType(64)

    def emit_worker(context: Any, module: Any, layout: Any) -> Any:
        worker = ir.Function(module, ir.FunctionType(ir.VoidType(), [pointer]), "work")
        worker.linkage = "internal"
        # A processor's own tuning unrolls more loops, which takes longer to compile. llvmlite's
        # `add` accepts no string attributes.
        set.update(worker.attributes, {"noinline", '"tune-cpu"="generic"'})
        entry, fetch, run, done = (worker.append_basic_block() for _ in range(4))
        builder = ir.IRBuilder(entry)
        shared = builder.load(builder.bitcast(worker.args[0], layout.as_pointer()))
        counter, succeeded, total, packed = cgutils.unpack_tuple(builder, shared, 4)
        builder.branch(fetch)
        builder.position_at_end(fetch)
        task = builder.atomic_rmw("add", counter, i64(1), "monotonic")
        builder.cbranch(builder.icmp_signed("<", task, total), run, done)
        builder.position_at_end(run)
        values = [task, *cgutils.unpack_tuple(builder, packed, len(args))]
        status, _ = context.call_internal_no_propagate(
            builder, compiled.fndesc, compiled.signature, values
        )
        with cgutils.if_unlikely(builder, status.is_error):
            builder.store(cgutils.false_bit, succeeded)
        builder.branch(fetch)
        builder.position_at_end(done)
        builder.ret_void()
        return worker

    def codegen(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address, team_size, total, packed = values
        packed = _strip_meminfo(context, builder, args, packed)
        context.add_linking_libs([compiled.library])
        counter = cgutils.alloca_once_value(builder, i64(0))
        succeeded = cgutils.alloca_once_value(builder, cgutils.true_bit)
        shared = cgutils.make_anonymous_struct(builder, [counter, succeeded, total, packed])
        worker = emit_worker(context, builder.module, shared.type)
        data = builder.bitcast(cgutils.alloca_once_value(builder, shared), pointer)
        with builder.if_else(builder.icmp_signed(">", team_size, i64(1))) as (parallel, serial):
            with parallel:
                launch = ir.FunctionType(ir.VoidType(), [worker.type, pointer, i32, i32])
                target = builder.inttoptr(address, launch.as_pointer())
                builder.call(target, [worker, data, builder.trunc(team_size, i32), i32(0)])
            with serial:
                builder.call(worker, [data])
        return builder.load(succeeded)

    return types.boolean(*arg_types), codegen


_run_tasks: Any = None  # each kernel's copy of `_launch` has its own


def _launch(launcher: int, thread_count: int, task_count: int, args: tuple[Any, ...]) -> bool:
    return _run_tasks(launcher, thread_count, task_count, args)


def as_array(value: Any) -> Any:
    """Share a tensor's memory with numpy, inside tuples too. Other values pass through."""
    if type(value) is np.ndarray:  # the most frequent case, and `isinstance` on a Tensor is slow
        return value
    if isinstance(value, torch.Tensor):
        value = value.detach() if value.requires_grad else value
        return (value.view(torch.uint16) if value.dtype == torch.bfloat16 else value).numpy()
    return tuple(map(as_array, value)) if isinstance(value, tuple) else value


class Kernel:
    """Turns `body(task, *args)` into `kernel(tasks, *args)`: threaded, and cached on disk.

    A body can fail only in `allocate`, which raises MemoryError. Tasks write to separate memory, so
    their order does not matter. Other kernels call it as they would call `body`.
    """

    def __init__(self, body: Any) -> None:
        @intrinsic
        def run_tasks(_: Any, launcher: Any, thread_count: Any, task_count: Any, args: Any) -> Any:
            return _define_parallel_loop(body, (launcher, thread_count, task_count, args))

        # numba keys its cache on a function's file and name, and cannot cache a closure.
        self.__name__ = name = body.__name__
        source_path = inspect.getfile(body)
        code = _launch.__code__.replace(co_filename=source_path, co_name=name, co_qualname=name)
        launch = FunctionType(code, {"__name__": body.__module__, "_run_tasks": run_tasks})
        jit = numba.njit(nogil=True, no_cfunc_wrapper=True, pipeline_class=KernelCompiler)
        self._launch = jit(launch)
        self._launch._cache = create_cache(launch)
        self._launch.compile = pause_garbage_collection()(self._launch.compile)
        self._inlined = inline(body)

    def __call__(self, task_count: int, *args: Any) -> None:
        thread_count = torch.get_num_threads() if task_count > 1 else 1
        if not self._launch(_LAUNCHER, thread_count, task_count, as_array(args)):
            raise MemoryError(f"the CPU kernel {self.__name__} cannot allocate its buffers")


typeof_impl.register(Kernel)(
    lambda kernel, _: cpu_target.typing_context.resolve_value_type(kernel._inlined)
)


def ceil_div(total: int, size: int) -> int:
    """Return `total / size`, rounded up."""
    return -(-total // size)
