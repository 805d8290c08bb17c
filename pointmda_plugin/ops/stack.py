"""A stack of linear maps, BatchNorms and ReLUs with summed connections, then a max, as one op.

    r_0 = relu(norm_0(e))      x_k = sum_i mixing[k][i] r_i      r_k = relu(norm_k(W_k x_{k-1}))
    out = max over K of x_depth, after a closing norm if there is one

`layers.fusion` translates modules into a `Stack`; `reference.stack` is its definition.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .dispatch import get_kernel, has_kernel
from .edges import Edges
from .reference import LANES, Encoding, get_argmax_dtype


def is_fusable(x: Tensor) -> bool:
    return has_kernel("stack", x) and x.shape[-1] % LANES == 0


class Stack(NamedTuple):
    weights: Tensor  # (depth, C, C)
    norms: Tensor  # (depth + 1 or + 2, 2, C): each norm's weight and bias
    mixing: list[float]  # (depth + 1, depth + 1), flattened
    eps: float

    def train(self, e: Tensor) -> tuple[Tensor, Tensor]:
        """(G,K,C) to (G,C) on batch statistics, which come second: mean and biased variance."""
        out, stats, *_ = _train(e.contiguous(), *self)
        return out, stats

    def infer(self, e: Tensor, stats: Tensor) -> Tensor:
        """(G,K,C) to (G,C) on given statistics, with no gradient."""
        return _infer(e.contiguous(), stats, *self)

    def infer_edges(self, edges: Edges, stats: Tensor) -> Tensor:
        """(B,M,C): `infer` on `edges.all()`, which is never held whole."""
        return _infer_edges(*edges.get_arguments(), stats, *self)


def _call_kernel(op: str, like: Tensor, *args: Any) -> Any:
    with torch.autocast(like.device.type, enabled=False):
        return get_kernel("stack", like, op)(*args)


@torch.library.custom_op("pointmda::stack_train", mutates_args=())
def _train(
    e: Tensor, weights: Tensor, norms: Tensor, mixing: list[float], eps: float
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    return _call_kernel("stack_train", e, e, weights, norms, mixing, eps)


@torch.library.custom_op("pointmda::stack_backward", mutates_args=())
def _compute_gradients(
    grad: Tensor, saved: list[Tensor], mixing: list[float], eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    return _call_kernel("stack_backward", grad, grad.contiguous(), *saved, mixing, eps)


@torch.library.custom_op("pointmda::stack_infer", mutates_args=())
def _infer(
    e: Tensor, stats: Tensor, weights: Tensor, norms: Tensor, mixing: list[float], eps: float
) -> Tensor:
    return _call_kernel("stack_infer", e, e, weights, norms, stats, mixing, eps)


@torch.library.custom_op("pointmda::edge_stack_infer", mutates_args=())
def _infer_edges(
    x: Tensor,
    pos: Tensor,
    origin: Tensor,
    idx: Tensor,
    weight: Tensor,
    levels: int,
    scale: float,
    raw: bool,
    stats: Tensor,
    weights: Tensor,
    norms: Tensor,
    mixing: list[float],
    eps: float,
) -> Tensor:
    edges = (x, pos, origin, idx, weight, Encoding(levels, scale, raw))
    return _call_kernel("edge_stack_infer", x, edges, weights, norms, stats, mixing, eps)


@_train.register_fake
def _(e: Tensor, weights: Tensor, norms: Tensor, *_: Any) -> tuple[Tensor, ...]:
    g, k, c = e.shape
    hidden = e.new_empty(weights.shape[0], g * k, c)
    pooled = e.new_empty(g if norms.shape[0] > weights.shape[0] + 1 else 0, c)
    argmax = e.new_empty(g, c, dtype=get_argmax_dtype(k))
    return e.new_empty(g, c), torch.empty_like(norms), hidden, pooled, argmax


_compute_gradients.register_fake(lambda grad, saved, *_: tuple(map(torch.empty_like, saved[:3])))
_infer.register_fake(lambda e, *_: e.new_empty(e.shape[0], e.shape[2]))
_infer_edges.register_fake(lambda x, pos, origin, *_: x.new_empty(*origin.shape[:2], x.shape[2]))


def _save_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:3], *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.constants = inputs[3:]


def _backward(ctx: Any, grad: Tensor, *_: None) -> tuple[Tensor | None, ...]:
    return *_compute_gradients(grad, list(ctx.saved_tensors), *ctx.constants), None, None


_train.register_autograd(_backward, setup_context=_save_context)
