"""Routes the host's point ops to ours.

Its models hold bound `Function.apply` methods, so the autograd classes themselves are changed: that
reaches models built before this import too.
"""

from collections.abc import Callable
from typing import Any

import torch
from openpoints.models.backbone import pointmlp
from openpoints.models.layers import group, knn, subsample, upsampling
from torch import Tensor

from .. import ops
from ..ops.grouping import scatter


def _sample(ctx: Any, xyz: Tensor, npoint: int) -> Tensor:
    idx = ops.farthest_point_sample(xyz, min(npoint, xyz.shape[1]))
    return torch.nn.functional.pad(idx.int(), (0, npoint - idx.shape[1]))


def _query_ball(ctx: Any, radius: float, nsample: int, xyz: Tensor, new_xyz: Tensor) -> Tensor:
    return ops.ball_query(xyz, new_xyz, radius, nsample).int()


def _find_three_nearest(ctx: Any, unknown: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    distance, idx = ops.nearest(known, unknown, 3)
    ctx.mark_non_differentiable(distance)
    return distance, idx.int()


def _group(ctx: Any, features: Tensor, idx: Tensor) -> Tensor:
    ctx.source = (idx, None, features.shape[2])
    return ops.group(features, idx)


def _gather(ctx: Any, features: Tensor, idx: Tensor) -> Tensor:
    return _group(ctx, features, idx.unsqueeze(2)).squeeze(3).clone()


def _interpolate(ctx: Any, features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    ctx.source = (idx, weight, features.shape[2])
    return ops.interpolate(features, idx, weight.detach())


def _scatter(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return scatter(grad, *ctx.source), *[None] * (len(ctx.needs_input_grad) - 1)


def _gather_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return _scatter(ctx, grad.unsqueeze(3))


def _patch_knn() -> None:
    """Searches among positions become exact; those in feature space stay the host's."""
    grouping_knn, layer_knn, mlp_knn = group.KNN.forward, knn.KNN.forward, pointmlp.knn_point

    def search_in_grouping(self: Any, support: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        if support.shape[-1] != 3:
            return grouping_knn(self, support, query)
        distance, idx = ops.nearest(support, query, self.neighbors)
        return distance.mT, idx.int()

    def search_in_layer(
        self: Any, query: Tensor, support: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        if query.shape[-1] != 3 or self.farthest:
            return layer_knn(self, query, support)
        distance, idx = ops.nearest(query if support is None else support, query, self.neighbors)
        return distance, idx.int()

    def search_in_pointmlp(nsample: int, xyz: Tensor, new_xyz: Tensor) -> Tensor:
        return (
            ops.knn(xyz, new_xyz, nsample) if xyz.shape[-1] == 3 else mlp_knn(nsample, xyz, new_xyz)
        )

    group.KNN.forward, knn.KNN.forward, pointmlp.knn_point = (
        search_in_grouping,
        search_in_layer,
        search_in_pointmlp,
    )


def patch_point_ops() -> None:
    """Replace the forward and backward methods of the host's seven point ops, and its kNN."""
    patches: list[tuple[Any, Callable[..., Any], Callable[..., Any] | None]] = [
        (subsample.FurthestPointSampling, _sample, None),
        (subsample.GatherOperation, _gather, _gather_backward),
        (group.GatherOperation, _gather, _gather_backward),
        (group.GroupingOperation, _group, _scatter),
        (group.BallQuery, _query_ball, None),
        (upsampling.ThreeNN, _find_three_nearest, None),
        (upsampling.ThreeInterpolate, _interpolate, _scatter),
    ]
    for function, forward, backward in patches:
        function.forward = staticmethod(forward)
        if backward:
            function.backward = staticmethod(backward)
    _patch_knn()
