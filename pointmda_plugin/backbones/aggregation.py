"""The host's grouper, convolutions and max over neighbours, computed with the fused ops."""

from typing import Any

import torch
from openpoints.models.layers.conv import Conv2d
from openpoints.models.layers.group import GroupAll, KNNGroup, QueryAndGroup
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from .. import ops
from ..layers import fusion
from ..layers.equivalence import (
    is_fusion_allowed,
    is_plain_batch_norm,
    is_plain_linear,
    is_unmodified,
)
from ..layers.offset_units import CloudLength
from .adapters import get_grouper_offsets
from .pooled_linear import can_pool_linear, pool_linear_norm
from .with_da import DetailBranch, find_branch


def _is_pointwise(conv: Any, owner: nn.Module | None = None) -> bool:
    return (
        is_plain_linear(conv, Conv2d, nn.Conv2d, hook_owner=owner)
        and (conv.kernel_size, conv.stride, conv.padding) == ((1, 1), (1, 1), (0, 0))
        and conv.groups == 1
    )


def is_supported_grouper(grouper: Any) -> bool:
    """Whether `grouper` returns the offsets pos_j - pos_i times a constant, or all positions."""
    if type(grouper) in (QueryAndGroup, KNNGroup):
        return grouper.relative_xyz and not (type(grouper) is KNNGroup and grouper.normalize_dp)
    return type(grouper) is GroupAll


def can_aggregate(layer: Any) -> bool:
    """Whether `aggregate` equals the modules of `layer` in their current state."""
    grouper, convs = layer.grouper, layer.convs
    if not (is_fusion_allowed() and all(is_unmodified(m, nn.Sequential) for m in (convs, *convs))):
        return False
    branch = find_branch(convs[0][0])
    return (
        _is_pointwise(convs[0][0], branch)
        and is_supported_grouper(grouper)
        and is_unmodified(grouper, type(grouper), hook_owner=branch)
        and all(is_unmodified(child, type(child)) for child in grouper.children())
        and (branch is None or branch.offset_function.resolve() is get_grouper_offsets)
    )


def aggregate(layer: Any, centres: Tensor, pos: Tensor, x: Tensor) -> Tensor:
    """Map centres (B,M,3), pos (B,N,3) and x (B,C,N) to the pooled features (B,C_out,M)."""
    conv, *modules = (module for block in layer.convs for module in block)
    weight, grouper = conv.weight.flatten(1), layer.grouper
    if isinstance(grouper, GroupAll):
        e = linear(torch.cat([pos, x.mT], -1), weight).unsqueeze(1)
    else:
        if isinstance(grouper, KNNGroup):
            idx = ops.knn(pos, centres, grouper.nsample)
        else:
            idx = ops.ball_query(pos, centres, grouper.radius, grouper.nsample)
        offset_weight = weight[:, :3] / grouper.radius if grouper.normalize_dp else weight[:, :3]
        # The convolution is linear, so its feature columns can be applied before gathering.
        mapped = linear(x.mT, weight[:, 3:])
        edges = ops.Edges(mapped, pos, centres, idx, offset_weight, ops.Encoding(0, 1.0, True))
        branch = find_branch(conv)
        e = edges.all() if branch is None else _compute_edges_with_da(edges, branch)
    return _pool_modules(e, modules).mT.contiguous()


def _compute_edges_with_da(edges: ops.Edges, branch: Any) -> Tensor:
    x, pos, centres, idx, offset_weight, _ = edges
    da = branch.da
    if not (
        is_unmodified(branch, DetailBranch)
        and fusion.can_fuse_da(da)
        and not isinstance(da.unit, CloudLength)
    ):
        return branch(edges.all(), ops.take(pos, idx) - centres.unsqueeze(2), channels_last=True)
    pos, centres = fusion.normalize_positions(da, pos, centres, idx)
    if da.unit is not None:
        offset_weight = offset_weight * da.unit.length.clone()  # measuring writes to the buffer
    # The convolution's offset columns join those of DA's raw channels, which come last.
    weight = branch.weight * da.compute_channel_weights()
    weight = weight if da.encoding.raw else pad(weight, (0, 3))
    weight = weight + pad(offset_weight, (weight.shape[1] - 3, 0))
    encoding = ops.Encoding(da.encoding.levels, da.encoding.scale, True)
    return ops.Edges(x, pos, centres, idx, weight, encoding).all()


def _pool_modules(h: Tensor, modules: list[Any]) -> Tensor:
    """Apply `modules` to (B,M,K,C) and take the max over K, fusing each sequence that allows it."""
    while modules:
        if _is_poolable_block(h, modules):
            conv, norm, *act = modules
            h = pool_linear_norm(h, conv.weight.flatten(1), norm)
            return h.relu() if act else h
        if count := _count_stack_modules(h, modules):
            norms, convs, modules = modules[:count:3], modules[2:count:3], modules[count:]
            weights = [conv.weight.flatten(1) for conv in convs]
            h = fusion.run_stack(h.unsqueeze(3) if modules else h, norms, weights, [])
            if not modules:
                return h
        elif _is_pointwise(modules[0]):
            h, modules = linear(h, modules[0].weight.flatten(1)), modules[1:]
        else:
            h, modules = modules[0](h.permute(0, 3, 1, 2)).permute(0, 2, 3, 1), modules[1:]
    return h.max(2).values


def _is_poolable_block(h: Tensor, modules: list[Any]) -> bool:
    """Whether `modules` are just a convolution, a BatchNorm and optionally a ReLU."""
    return (
        (len(modules) == 2 or (len(modules) == 3 and is_unmodified(modules[2], nn.ReLU)))
        and can_pool_linear(h)
        and _is_pointwise(modules[0])
        and is_plain_batch_norm(modules[1], nn.BatchNorm2d)
    )


def _count_stack_modules(h: Tensor, modules: list[Any]) -> int:
    """The length of the longest prefix norm, ReLU, [conv, norm, ReLU, ...] of constant width."""
    count = 0
    for end in range(2, len(modules) + 1, 3):
        if not (
            (end == 2 or _is_pointwise(modules[end - 3]))
            and is_unmodified(modules[end - 1], nn.ReLU)
            and fusion.can_fuse_norms(h, modules[:end:3], nn.BatchNorm2d)
        ):
            break
        count = end
    return count
