"""FPS and kNN as ONNX loops.

The reference's FPS would be unrolled into thousands of nodes, and its kNN would hold the distances
of all pairs of points at once.
"""

from typing import Any

import torch
from onnxscript import DOUBLE, FLOAT, INT64, script
from onnxscript import opset18 as op

OPSET = 18


@script()
def _sample_in_loop(pos: FLOAT, m: INT64) -> INT64:
    axis = op.Constant(value_ints=[2])
    x, y, z = op.Split(op.Transpose(pos, perm=[0, 2, 1]), axis=1, num_outputs=3)  # (B,1,N) each
    min_distances = op.Abs(x) + 3e38
    selected = op.ArgMax(x * 0.0, axis=2)  # (B,1,1), the first point
    order = selected
    for _ in range(m - 1):
        dx = x - op.GatherElements(x, selected, axis=2)
        dy = y - op.GatherElements(y, selected, axis=2)
        dz = z - op.GatherElements(z, selected, axis=2)
        min_distances = op.Min(min_distances, dx * dx + dy * dy + dz * dz)
        selected = op.ArgMax(min_distances, axis=2)
        order = op.Concat(order, selected, axis=1)
    return op.Squeeze(order, axis)


@script()
def _search_in_loop(support: FLOAT, query: FLOAT, k: INT64) -> INT64:
    """Ranks by |s|^2 - 2 q.s, which is one matrix product. float64 keeps it precise."""
    axis, last_axis = op.Constant(value_ints=[1]), op.Constant(value_ints=[2])
    s, q = op.Cast(support, to=DOUBLE.dtype), op.Cast(query, to=DOUBLE.dtype)
    columns = op.Transpose(op.Concat(s, op.ReduceSum(s * s, last_axis), axis=2), perm=[0, 2, 1])
    rows = op.Concat(-2 * q, op.ReduceSum(q * 0, last_axis) + 1, axis=2)
    step = 262144 / op.ReduceProd(op.Shape(support, end=2)) + 1  # queries; their pairs fit a cache
    chunk_count = op.Squeeze((op.Shape(query, start=1, end=2) + step - 1) / step)
    chunks = op.SequenceEmpty(dtype=INT64.dtype)
    for index in range(chunk_count):
        chunk = op.Slice(rows, index * step, (index + 1) * step, axis)
        _, nearest = op.TopK(op.MatMul(chunk, columns), k, largest=0)
        chunks = op.SequenceInsert(chunks, nearest)
    return op.ConcatFromSequence(chunks, axis=1)


def _convert_integer(value: Any, shape: list[int]) -> Any:
    """`value` is an integer or, if it depends on the input's shape, a node of the graph."""
    node = op.Constant(value_int=value) if isinstance(value, int) else value
    return op.Reshape(node, shape) if shape else op.Squeeze(node)


def _translate_sampling(pos: Any, m: int) -> Any:
    return _sample_in_loop(pos, _convert_integer(m, []))


def _translate_knn(support: Any, query: Any, k: int) -> Any:
    return _search_in_loop(support, query, _convert_integer(k, [1]))


def _translate_squeeze(x: Any, dim: int) -> Any:
    """The default translation also squeezes a dimension of another size, as torch does not."""
    return op.Squeeze(x, [dim]) if x.shape[dim] == 1 else op.Identity(x)


TRANSLATIONS: dict[Any, Any] = {
    torch.ops.aten.squeeze.dim: _translate_squeeze,
    torch.ops.pointmda.farthest_point_sample.default: _translate_sampling,
    torch.ops.pointmda.knn.default: _translate_knn,
}
