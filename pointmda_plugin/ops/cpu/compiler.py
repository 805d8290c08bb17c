"""Compiles the kernels' helper functions to LLVM IR only.

`numba.njit` optimizes every function and generates its machine code, and repeats both in each
caller that inlines it. Here that happens once, for the whole kernel.
"""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils, compiler, imputils
from numba.core.codegen import CPUCodeLibrary, JITCodeLibrary
from numba.core.registry import cpu_target
from numba.extending import intrinsic

type Array = np.ndarray[Any, Any]

CACHE_LINE = 64


class _UnoptimizedLibrary(CPUCodeLibrary):
    """LLVM modules that are only ever linked into another library."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _KernelLibrary(JITCodeLibrary):
    """Runs one LLVM pipeline in place of numba's three. -O1 suffices for explicit vectors."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            # The Python wrapper is large, and runs once per call.
            if function.name.startswith("_ZN7cpython"):
                function.add_function_attribute("noinline")
                function.add_function_attribute("optnone")

    def _optimize_final_module(self) -> None:
        manager, builder = self._codegen._module_pass_manager(
            opt=1, loop_vectorize=False, slp_vectorize=False
        )
        manager.run(self._final_module, builder)


class KernelCompiler(compiler.Compiler):
    """The `pipeline_class` of a kernel's entry point."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


def _allocates(function: Callable[..., Any]) -> bool:
    """Other functions only borrow arrays, and skip numba's atomic reference counting."""
    return "allocate" in function.__code__.co_names


@cache
def compile_to_ir(function: Callable[..., Any], arg_types: tuple[Any, ...]) -> Any:
    """Return numba's `CompileResult` of `function` for `arg_types`, without machine code."""
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.forceinline = True
    flags.error_model = "numpy"
    flags.nrt = _allocates(function)
    context = cpu_target.target_context
    library = _UnoptimizedLibrary(context.codegen(), function.__qualname__)
    return compiler.compile_extra(
        cpu_target.typing_context, context, function, arg_types, None, flags, {}, library
    )


def inline(function: Callable[..., Any]) -> Any:
    """Make `function` callable from kernels, which inline it. `__wrapped__` is the original."""

    def define(_: Any, *arg_types: Any) -> Any:
        compiled = compile_to_ir(function, arg_types)

        def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            context.add_linking_libs([compiled.library])
            result = context.call_internal(builder, compiled.fndesc, signature, values)
            if _allocates(function):
                return result
            return imputils.impl_ret_borrowed(context, builder, signature.return_type, result)

        return compiled.signature, codegen

    # numba binds a call's arguments to this signature, after the typing context.
    names = "_", *inspect.signature(function).parameters
    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names]
    vars(define).update(__signature__=inspect.Signature(parameters), __name__=function.__name__)
    result = intrinsic(define)
    result.__wrapped__ = function
    return result


@inline
def fill_array(array: Array, value: float) -> None:
    """`array[:] = value` for a contiguous array. Slice assignment takes far longer to compile."""
    for i in range(array.size):
        array.flat[i] = value


def _make_array(context: Any, builder: Any, array_type: Any, shape: Any, get_memory: Any) -> Any:
    """Emit a contiguous array on the (data, meminfo) that `get_memory(byte_count)` returns."""
    strides = [context.get_constant(types.intp, array_type.dtype.bitwidth // 8)]
    for size in reversed(shape):
        strides.insert(0, builder.mul(strides[0], size))
    array = context.make_array(array_type)(context, builder)
    data, meminfo = get_memory(strides[0])
    data = builder.bitcast(data, array.data.type)
    context.populate_array(
        array, data=data, shape=shape, strides=strides[1:], itemsize=strides[-1], meminfo=meminfo
    )
    return array._getvalue()


@intrinsic
def allocate(_: Any, shape: Any, dtype: Any) -> Any:
    """Allocate an uninitialized array for one task, aligned to a cache line."""
    array_type = types.Array(dtype.dtype, len(shape), "C")

    def codegen(context: Any, builder: Any, _: Any, values: Any) -> Any:
        def get_memory(byte_count: Any) -> Any:
            meminfo = context.nrt.meminfo_alloc_aligned(builder, byte_count, CACHE_LINE)
            return context.nrt.meminfo_data(builder, meminfo), meminfo

        pairs = zip(cgutils.unpack_tuple(builder, values[0]), shape, strict=True)
        sizes = [context.cast(builder, *pair, types.intp) for pair in pairs]
        return _make_array(context, builder, array_type, sizes, get_memory)

    return array_type(shape, dtype), codegen


@intrinsic
def view_as(_: Any, array: Any, dtype: Any) -> Any:
    """`array.view(dtype)` for a contiguous array and a `dtype` at least as wide; compiles faster."""
    view_type = array.copy(dtype=dtype.dtype)

    def codegen(context: Any, builder: Any, _: Any, values: Any) -> Any:
        source = context.make_array(array)(context, builder, values[0])
        shape = cgutils.unpack_tuple(builder, source.shape)
        ratio = shape[-1].type(dtype.dtype.bitwidth // array.dtype.bitwidth)
        shape[-1] = builder.udiv(shape[-1], ratio)
        view = _make_array(
            context, builder, view_type, shape, lambda _: (source.data, source.meminfo)
        )
        return imputils.impl_ret_borrowed(context, builder, view_type, view)

    return view_type(array, dtype), codegen
