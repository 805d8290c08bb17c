"""FLOP formulas, so that `FlopCounterMode` counts a fused op as it counts the reference.

Only matrix products count, as in torch. The formulas receive each tensor's shape in its place.
"""

from math import prod
from typing import Any

import torch
from torch import Size
from torch.utils.flop_counter import register_flop_formula

from . import edges, stack  # noqa: F401  # they define the ops

_OPS = torch.ops.pointmda


@register_flop_formula(_OPS.edges)
def _count_edges(
    x: Size, pos: Size, origin: Size, idx: Size, weight: Size, *_: Any, **__: Any
) -> int:
    return 2 * prod(idx) * prod(weight)


@register_flop_formula(_OPS.edges_backward)
def _count_edges_backward(*args: Any, out_shape: tuple[Size, Size]) -> int:
    return 2 * prod(args[4]) * prod(out_shape[1])


@register_flop_formula(_OPS.stack_train)
def _count_stack_train(e: Size, weights: Size, *_: Any, **__: Any) -> int:
    return 2 * prod(e[:2]) * prod(weights)


@register_flop_formula(_OPS.stack_backward)
def _count_stack_backward(grad: Size, saved: list[Size], *_: Any, **__: Any) -> int:
    return 4 * prod(saved[0][:2]) * prod(saved[1])


@register_flop_formula(_OPS.stack_infer)
def _count_stack_infer(e: Size, stats: Size, weights: Size, *_: Any, **__: Any) -> int:
    return 2 * prod(e[:2]) * prod(weights)


@register_flop_formula(_OPS.edge_stack_infer)
def _count_edge_stack_infer(*args: Any, **_: Any) -> int:
    idx, weight, weights = args[3], args[4], args[9]
    return 2 * prod(idx) * (prod(weight) + prod(weights))
