"""Short vectors for numba kernels, which LLVM lowers to whatever SIMD the processor has.

numba's auto-vectorizer handles neither an arg-max nor accumulators held across a loop, so the
kernels use explicit vectors. Arithmetic and comparisons are overloaded, and a scalar operand
is broadcast. Nothing is reassociated or contracted: results are those of the scalar expression.

numpy has no bfloat16, so a uint16 array represents one; `load` and `store` convert.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

type Vec = Any

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
HAS_AVX2, HAS_AVX512 = "+avx2" in _FEATURES, "+avx512f" in _FEATURES
HAS_BF16_DOT = "+avx512bf16" in _FEATURES
# The width of one register: LLVM packs and unpacks the masks of wider vectors at every step.
LANES = 16 if HAS_AVX512 else 8
# Five accumulators of this width, and their operands, fit in the register file.
WIDE = 64 if HAS_AVX512 else 16

_BIT, _I32, _F32 = ir.IntType(1), ir.IntType(32), ir.FloatType()
_ELEMENTS = {types.float32: _F32, types.int32: _I32, types.boolean: _BIT}


class _Vector(types.Type):
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Vector({dtype}x{width})")

    @property
    def llvm(self) -> Any:
        return ir.VectorType(_ELEMENTS[self.dtype], self.width)


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


class _BFloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


_BF16 = _BFloat()


def _emit_call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _get_type_suffix(vector: _Vector) -> str:
    return f"v{vector.width}{'f32' if vector.dtype == types.float32 else 'i32'}"


def _make_i32s(values: Any) -> Any:
    values = list(values)
    return ir.Constant(ir.VectorType(_I32, len(values)), values)


def _broadcast(builder: Any, scalar: Any, width: int) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, width), ir.Undefined)
    first = builder.insert_element(empty, scalar, _I32(0))
    return builder.shuffle_vector(first, empty, _make_i32s([0] * width))


def _define_op(
    result: Any, operands: tuple[Any, ...], like: _Vector, emit: Callable[..., Any]
) -> Any:
    """Type an intrinsic whose scalar operands are cast and broadcast to the vector `like`."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = [
            value
            if isinstance(arg_type, _Vector)
            else _broadcast(builder, context.cast(builder, value, arg_type, like.dtype), like.width)
            for arg_type, value in zip(signature.args, values, strict=True)
        ]
        return emit(builder, *vectors)

    return result(*operands), codegen


def _overload_operator(op: Any, on_floats: str, on_ints: str) -> None:
    is_comparison = not on_ints.strip("_").isalpha()

    def define(a: Any, b: Any) -> Any:
        like = a if isinstance(a, _Vector) else b
        is_float = like.dtype == types.float32

        def emit(builder: Any, x: Any, y: Any) -> Any:
            if not is_comparison:
                return getattr(builder, on_floats if is_float else on_ints)(x, y)
            if is_float:
                return getattr(builder, on_floats)(on_ints, x, y)
            return builder.icmp_signed(on_ints, x, y)

        return _define_op(
            _Vector(types.boolean, like.width) if is_comparison else like, (a, b), like, emit
        )

    @type_callable(op)
    def infer(_: Any) -> Any:
        return lambda a, b: define(a, b)[0] if _Vector in (type(a), type(b)) else None

    @lower_builtin(op, _Vector, _Vector)
    @lower_builtin(op, _Vector, types.Number)
    @lower_builtin(op, types.Number, _Vector)
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return define(*signature.args)[1](context, builder, signature, values)


for _operator in [
    (operator.add, "fadd", "add"),
    (operator.sub, "fsub", "sub"),
    (operator.mul, "fmul", "mul"),
    (operator.and_, "", "and_"),
    (operator.or_, "", "or_"),
    (operator.lt, "fcmp_ordered", "<"),
    (operator.le, "fcmp_ordered", "<="),
    (operator.gt, "fcmp_ordered", ">"),
    (operator.eq, "fcmp_ordered", "=="),
    (operator.ne, "fcmp_unordered", "!="),
]:
    _overload_operator(*_operator)


def _get_pointer(context: Any, builder: Any, signature: Any, values: Any, pointee: Any) -> Any:
    """Point at `array[index]`, the first two arguments, with no wraparound or bounds check."""
    arg_type, index_type = signature.args[:2]
    parts = cgutils.unpack_tuple(builder, values[1])
    index = [
        context.cast(builder, i, t, types.intp) for i, t in zip(parts, index_type, strict=True)
    ]
    array = context.make_array(arg_type)(context, builder, values[0])
    item = cgutils.get_item_pointer(context, builder, arg_type, array, index)
    return builder.bitcast(item, pointee.as_pointer())


def _get_register_dtype(array: Any) -> Any:
    return types.float32 if array.dtype in (types.float32, types.uint16) else types.int32


def _make_load(width: int) -> Any:
    @intrinsic
    def load(_: Any, array: Any, index: Any) -> Any:
        vector = _Vector(_get_register_dtype(array), width)

        def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            stored = ir.VectorType(context.get_data_type(array.dtype), width)
            value = builder.load(_get_pointer(context, builder, signature, values, stored), align=1)
            if array.dtype.bitwidth < 32:
                value = builder.zext(value, ir.VectorType(_I32, width))
            if array.dtype == types.uint16:
                value = builder.bitcast(builder.shl(value, _make_i32s([16] * width)), vector.llvm)
            return value

        return vector(array, index), codegen

    return load


def _make_fill(width: int) -> Any:
    @intrinsic
    def fill(_: Any, value: Any) -> Any:
        vector = _Vector(types.float32 if isinstance(value, types.Float) else types.int32, width)
        return _define_op(vector, (value,), vector, lambda _, broadcast: broadcast)

    return fill


load, load_wide = _make_load(LANES), _make_load(WIDE)
fill, fill_wide = _make_fill(LANES), _make_fill(WIDE)


@intrinsic
def make_zero_block(_: Any, rows: Any) -> Any:
    """Return a tuple of `len(rows)` wide vectors of 0.0."""
    block = types.UniTuple(_Vector(types.float32, WIDE), len(rows))
    return block(rows), lambda context, *_: context.get_constant_null(block)


def _to_bfloat(builder: Any, value: Any, width: int) -> Any:
    """Round to nearest even."""
    halves = ir.VectorType(ir.IntType(16), width)
    if HAS_BF16_DOT:
        return builder.bitcast(builder.fptrunc(value, ir.VectorType(_BF16, width)), halves)
    bits, half = builder.bitcast(value, ir.VectorType(_I32, width)), _make_i32s([16] * width)
    odd = builder.and_(builder.lshr(bits, half), _make_i32s([1] * width))
    rounded = builder.add(bits, builder.add(odd, _make_i32s([0x7FFF] * width)))
    return builder.trunc(builder.lshr(rounded, half), halves)


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> None:
        value = values[2]
        if array.dtype == types.uint16:
            value = _to_bfloat(builder, value, vector.width)
        elif array.dtype == types.uint8:
            value = builder.trunc(value, ir.VectorType(ir.IntType(8), vector.width))
        builder.store(value, _get_pointer(context, builder, signature, values, value.type), align=1)

    return types.void(array, index, vector), codegen


@intrinsic
def item(_: Any, array: Any, index: Any) -> Any:
    """Read one element, converted as `load` converts."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        stored = context.get_data_type(array.dtype)
        value = builder.load(_get_pointer(context, builder, signature, values, stored))
        if array.dtype == types.uint16:
            return builder.bitcast(builder.shl(builder.zext(value, _I32), _I32(16)), _F32)
        return value

    return (types.float32 if array.dtype == types.uint16 else array.dtype)(array, index), codegen


@intrinsic
def get_item_size(_: Any, array: Any) -> Any:
    """`array.itemsize` as a compile-time constant, so that loops that depend on it are unrolled."""
    size = array.dtype.bitwidth // 8
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, size)


@intrinsic
def create_lane_indices(_: Any) -> Any:
    """The vector 0, 1, 2, ..."""
    return _Vector(types.int32, LANES)(), lambda *_: _make_i32s(range(LANES))


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    like = a if isinstance(a, _Vector) else b
    return _define_op(like, (mask, a, b), like, lambda builder, *args: builder.select(*args))


def _define_llvm_call(name: str, like: _Vector, *operands: Any) -> Any:
    name = f"llvm.{name}.{_get_type_suffix(like)}"
    return _define_op(like, operands, like, lambda b, *args: _emit_call(b, name, like.llvm, *args))


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, fused if the processor supports FMA."""
    return _define_llvm_call("fmuladd", a, a, b, c)


@intrinsic
def rint(_: Any, a: Any) -> Any:
    return _define_llvm_call("rint", a, a)


@intrinsic
def absolute(_: Any, a: Any) -> Any:
    return _define_llvm_call("fabs", a, a)


@intrinsic
def min_nonnegative(_: Any, a: Any, b: Any) -> Any:
    """The lane-wise minimum of floats without a sign bit, which order as their bits do.

    LLVM would compile a stored `where(b < a, b, a)` to a masked store, which is slow on AMD.
    """
    integers = _Vector(types.int32, a.width)

    def emit(builder: Any, *vectors: Any) -> Any:
        bits = [builder.bitcast(vector, integers.llvm) for vector in vectors]
        name = f"llvm.smin.{_get_type_suffix(integers)}"
        return builder.bitcast(_emit_call(builder, name, integers.llvm, *bits), a.llvm)

    return _define_op(a, (a, b), a, emit)


@intrinsic
def compress(_: Any, a: Any, mask: Any) -> Any:
    """Move the lanes selected by `mask` to the front; the other lanes are undefined."""
    name, rest = f"llvm.experimental.vector.compress.{_get_type_suffix(a)}", a.llvm(ir.Undefined)

    def emit(builder: Any, value: Any, selected: Any) -> Any:
        if HAS_AVX512 or not HAS_AVX2:
            return _emit_call(builder, name, a.llvm, value, selected, rest)
        # LLVM would scalarize it: look up each mask's permutation in a table.
        is_clear = ~np.arange(2**LANES)[:, None] >> np.arange(LANES) & 1
        orders = bytearray(is_clear.argsort(stable=True).astype(np.uint8))
        table = cgutils.global_constant(builder, "orders", cgutils.make_bytearray(orders))
        table = builder.bitcast(table, ir.VectorType(ir.IntType(8), LANES).as_pointer())
        bits = builder.zext(builder.bitcast(selected, ir.IntType(LANES)), _I32)
        order = builder.load(builder.gep(table, [bits]), align=1)
        integers = ir.VectorType(_I32, LANES)
        operands = builder.bitcast(value, integers), builder.zext(order, integers)
        return builder.bitcast(
            _emit_call(builder, "llvm.x86.avx2.permd", integers, *operands), a.llvm
        )

    return _define_op(a, (a, mask), a, emit)


@intrinsic
def count_true(_: Any, mask: Any) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        bits = builder.zext(builder.bitcast(value, ir.IntType(mask.width)), ir.IntType(64))
        return builder.ctpop(bits)

    return _define_op(types.int64, (mask,), mask, emit)


def _make_reduction(comparison: str) -> Any:
    @intrinsic
    def reduce(_: Any, a: Any) -> Any:
        def emit(builder: Any, value: Any) -> Any:
            compare = builder.fcmp_ordered if a.dtype == types.float32 else builder.icmp_signed
            for step in a.width >> np.arange(1, a.width.bit_length()):
                partners = _make_i32s(lane ^ int(step) for lane in range(a.width))
                other = builder.shuffle_vector(value, value, partners)
                value = builder.select(compare(comparison, value, other), value, other)
            return builder.extract_element(value, _I32(0))

        return _define_op(a.dtype, (a,), a, emit)

    return reduce


reduce_max, reduce_min = _make_reduction(">"), _make_reduction("<")


@intrinsic
def multiply_add(_: Any, weights: Any, factor: Any, total: Any) -> Any:
    """total + weights * factor. An int32 holds two bfloat16, and both products are added."""
    if weights.dtype == types.float32:
        return _define_llvm_call("fmuladd", total, weights, factor, total)

    def emit(builder: Any, *vectors: Any) -> Any:
        pairs, part = ir.VectorType(_BF16, 2 * LANES), ir.VectorType(_F32, LANES)
        sums = []
        for start in range(0, total.width, LANES):
            a, b, c = (
                builder.shuffle_vector(v, v, _make_i32s(range(start, start + LANES)))
                for v in vectors
            )
            a, b = builder.bitcast(a, pairs), builder.bitcast(b, pairs)
            sums.append(_emit_call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", part, c, a, b))
        while len(sums) > 1:
            joined = _make_i32s(range(2 * sums[0].type.count))
            sums = [
                builder.shuffle_vector(*sums[i : i + 2], joined) for i in range(0, len(sums), 2)
            ]
        return sums[0]

    return _define_op(total, (weights, factor, total), weights, emit)


@intrinsic
def interleave(_: Any, a: Any, b: Any) -> Any:
    """Two vectors loaded from bfloat16, as the pairs that `multiply_add` takes."""
    pairs = _Vector(types.int32, a.width)

    def emit(builder: Any, *vectors: Any) -> Any:
        low, high = (builder.bitcast(vector, pairs.llvm) for vector in vectors)
        return builder.or_(builder.lshr(low, _make_i32s([16] * a.width)), high)

    return _define_op(pairs, (a, b), a, emit)


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Prefetch `array[index]` into the cache. An out-of-range `index` does not fault."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _get_pointer(context, builder, signature, values, ir.IntType(8))
        _emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))

    return types.void(array, index), codegen
