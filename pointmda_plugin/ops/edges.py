"""The fused first layer of a stage: DA, its linear map, the gather, the add and the max."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import reference
from .dispatch import get_kernel, has_kernel
from .reference import LANES, Encoding


class Edges(NamedTuple):
    """e_ij = x_j + weight @ DA(pos_j - origin_i) for each j in idx_i, not yet computed.

    x is (B,N,C), pos (B,N,3), origin (B,M,3), idx (B,M,K) and weight (C, DA's channels). The result
    has x's dtype; offsets and phases are never narrower than float32.
    """

    x: Tensor
    pos: Tensor
    origin: Tensor
    idx: Tensor
    weight: Tensor
    encoding: Encoding

    def all(self) -> Tensor:
        """(B,M,K,C)."""
        return self._compute(pool=False)

    def max(self) -> Tensor:
        """(B,M,1,C): the max over j. The kernels keep no tensor with both a K and a C axis."""
        return self._compute(pool=True)

    def is_fusable(self) -> bool:
        x, pos, origin, idx, weight, encoding = self
        (b, n, c), m = x.shape, idx.shape[1]
        expected = [(b, n, 3), (b, m, 3), (b, m, idx.shape[-1]), (c, encoding.channels)]
        if [pos.shape, origin.shape, idx.shape, weight.shape] != expected:
            shapes = ", ".join(str(tuple(t.shape)) for t in self[:5])
            raise ValueError(f"x, pos, origin, idx and weight do not fit together: {shapes}")
        return (
            has_kernel("edges", x)
            and idx.numel() > 0
            and reference.get_argmax_dtype(idx.shape[2]) == torch.uint8
            and all(p.dtype == torch.float32 and not p.requires_grad for p in (pos, origin))
        )

    def get_arguments(self) -> tuple[Any, ...]:
        """As the custom ops take them."""
        tensors = (self.x, self.pos, self.origin, self.idx.long(), self.weight.float())
        return *(tensor.contiguous() for tensor in tensors), *self.encoding

    def _compute(self, pool: bool) -> Tensor:
        return (
            _edges(*self.get_arguments(), pool)[0]
            if self.is_fusable()
            else reference.edges(*self, pool)
        )


def encode_padded(p: Tensor, encoding: Encoding, dtype: torch.dtype) -> Tensor:
    """`encode` in `dtype`, as a factor for a product: channels of zeros may follow its own."""
    use_kernel = has_kernel("encode", p) and dtype in (torch.float32, torch.bfloat16)
    if use_kernel and p.dtype == torch.float32 and not p.requires_grad:
        return _encode(p.reshape(-1, 3).contiguous(), *encoding, dtype).view(*p.shape[:-1], -1)
    return reference.encode(p, encoding).to(dtype)


@torch.library.custom_op("pointmda::encode", mutates_args=())
def _encode(p: Tensor, levels: int, scale: float, raw: bool, dtype: torch.dtype) -> Tensor:
    return get_kernel("encode", p)(p, Encoding(levels, scale, raw), dtype)


@_encode.register_fake
def _(p: Tensor, levels: int, scale: float, raw: bool, dtype: torch.dtype) -> Tensor:
    return p.new_empty(
        p.shape[0], -(-Encoding(levels, scale, raw).channels // LANES) * LANES, dtype=dtype
    )


@torch.library.custom_op("pointmda::edges", mutates_args=())
def _edges(
    x: Tensor,
    pos: Tensor,
    origin: Tensor,
    idx: Tensor,
    weight: Tensor,
    levels: int,
    scale: float,
    raw: bool,
    pool: bool,
) -> tuple[Tensor, Tensor]:
    with torch.autocast(x.device.type, enabled=False):
        encoding = Encoding(levels, scale, raw)
        return get_kernel("edges", x)(x, pos, origin, idx, weight, encoding, pool)


@torch.library.custom_op("pointmda::edges_backward", mutates_args=())
def _edges_backward(
    grad: Tensor,
    argmax: Tensor,
    pos: Tensor,
    origin: Tensor,
    idx: Tensor,
    levels: int,
    scale: float,
    raw: bool,
) -> tuple[Tensor, Tensor]:
    with torch.autocast(grad.device.type, enabled=False):
        backward = get_kernel("edges", grad, "edges_backward")
        return backward(grad.contiguous(), argmax, pos, origin, idx, Encoding(levels, scale, raw))


@_edges.register_fake
def _(x: Tensor, pos: Tensor, origin: Tensor, idx: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    (b, m, k), c, pool = idx.shape, x.shape[2], rest[-1]
    argmax = x.new_empty(b, m if pool else 0, c, dtype=torch.uint8)
    return x.new_empty(b, m, 1 if pool else k, c), argmax


@_edges_backward.register_fake
def _(grad: Tensor, argmax: Tensor, pos: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    c = grad.shape[-1]
    return grad.new_empty(*pos.shape[:2], c), pos.new_empty(c, Encoding(*rest[2:]).channels)


def _save_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(output[1], *inputs[1:4])
    ctx.set_materialize_grads(False)
    ctx.encoding = inputs[5:8]


def _backward(ctx: Any, grad: Tensor, _: None) -> tuple[Tensor | None, ...]:
    grad_x, grad_weight = _edges_backward(grad, *ctx.saved_tensors, *ctx.encoding)
    return grad_x, None, None, None, grad_weight, None, None, None, None


_edges.register_autograd(_backward, setup_context=_save_context)
