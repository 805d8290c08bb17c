"""Speeds up the host's PointNet++ and PointNeXt in place, by changing the class of their layers."""

from typing import Any

import torch
from openpoints.models.backbone import pointnetv2, pointnext
from openpoints.models.layers import furthest_point_sample, local_aggregation
from torch import Tensor, nn

from .. import ops
from ..errors import UserError
from .aggregation import aggregate, can_aggregate, is_supported_grouper

_ENCODERS = (pointnetv2.PointNet2Encoder, pointnext.PointNextEncoder)


def _sample_prefix(pos: Tensor, m: int) -> Tensor:
    """FPS, which on points that an earlier FPS has ordered selects the first `m`."""
    if not getattr(pos, "is_fps_ordered", False):
        return ops.farthest_point_sample(pos, m)
    return torch.arange(m, device=pos.device).expand(pos.shape[0], -1)


def _uses_fps(layer: nn.Module) -> bool:
    sample = getattr(layer, "sample_fn", None)
    return sample is ops.farthest_point_sample or sample is _sample_prefix


def _mark_fps_order(layer: nn.Module, centres: Any) -> Tensor:
    if _uses_fps(layer):
        centres.is_fps_ordered = True
    return centres


class FusedSetAbstraction(pointnext.SetAbstraction):
    def forward(self, pf: Any) -> tuple[Tensor, Tensor]:
        if self.is_head or not can_aggregate(self):
            return super().forward(pf)
        pos, x = pf
        if self.all_aggr:
            return pos, aggregate(self, pos, pos, x)
        idx = self.sample_fn(pos, pos.shape[1] // self.stride).long()
        centres = ops.take(pos, idx)
        out = aggregate(self, centres, pos, x)
        if self.use_res:
            out = self.act(
                out + self.skipconv(x.gather(2, idx[:, None].expand(-1, x.shape[1], -1)))
            )
        return _mark_fps_order(self, centres), out


class FusedLocalAggregation(pointnext.LocalAggregation):
    def forward(self, pf: Any) -> Tensor:
        return aggregate(self, pf[0], *pf) if can_aggregate(self) else super().forward(pf)


class FusedConvPool(local_aggregation.ConvPool):
    def forward(
        self, query_xyz: Tensor, support_xyz: Tensor, features: Tensor, query_idx: Any = None
    ) -> Tensor:
        if can_aggregate(self):
            return aggregate(self, query_xyz, support_xyz, features)
        return super().forward(query_xyz, support_xyz, features, query_idx)


class FusedSAModule(pointnetv2.PointNetSAModuleMSG):
    def forward(
        self, support_xyz: Tensor, support_features: Any = None, query_xyz: Any = None
    ) -> tuple[Tensor, Tensor]:
        centres, x = super().forward(support_xyz, support_features, query_xyz)
        return centres if centres is support_xyz else _mark_fps_order(self, centres), x


_FUSED_CLASSES: dict[type, type] = {
    cls.__mro__[1]: cls
    for cls in (FusedSetAbstraction, FusedLocalAggregation, FusedConvPool, FusedSAModule)
}


def _find_unsupported_option(layer: Any) -> str | None:
    if type(layer) not in (*_FUSED_CLASSES, *_FUSED_CLASSES.values()):
        return f"its class is {type(layer).__name__}"
    if not hasattr(layer, "grouper"):
        return None
    is_conv_pool = isinstance(layer, local_aggregation.ConvPool)
    # The host stores its reduction only as a lambda.
    pool, first = layer.reduction_layer if is_conv_pool else layer.pool, layer.convs[0][0]
    requirements = {
        "aggr_args.feature_type=dp_fj": layer.feature_type == "dp_fj",
        "aggr_args.reduction=max": pool(torch.tensor([1.0, 3.0], device="cpu")) == 3,
        "use_res=false": not (is_conv_pool and layer.use_res),
        "a norm, and conv_args.order=conv-norm-act": isinstance(first, nn.Conv2d)
        and first.bias is None,
        "group_args with relative_xyz, and for knn without normalize_dp": is_supported_grouper(
            layer.grouper
        ),
    }
    return next((f"it needs {name}" for name, is_met in requirements.items() if not is_met), None)


def accelerate[Model: nn.Module](model: Model) -> Model:
    """Speed up every PointNet++ and PointNeXt encoder in `model`, in place, and return `model`.

    The function, the `state_dict` and the BatchNorm statistics stay the same, up to rounding. DA
    may be added before or afterwards. A layer with other hooks or replaced modules runs them.

    Raises:
        UserError: `model` has no such encoder, or uses an unsupported option. It is left unchanged.
    """
    encoders = [module for module in model.modules() if isinstance(module, _ENCODERS)]
    if not encoders:
        name = type(getattr(model, "encoder", model)).__name__
        raise UserError(f"accelerate supports PointNet2Encoder and PointNextEncoder, got {name}.")
    layers: list[Any] = []
    for encoder in encoders:
        for name, layer in encoder.named_modules(prefix=type(encoder).__name__):
            if isinstance(layer, (*_FUSED_CLASSES, local_aggregation.ASSA)):
                if reason := _find_unsupported_option(layer):
                    raise UserError(f"accelerate does not support {name}: {reason}.")
                layers.append(layer)
    for layer in layers:
        layer.__class__ = _FUSED_CLASSES.get(type(layer), type(layer))
    for encoder in encoders:
        sample: Any = ops.farthest_point_sample  # the caller's positions are in any order
        for layer in encoder.modules():
            if getattr(layer, "sample_fn", None) == furthest_point_sample and layer.stride != 1:
                layer.sample_fn, sample = sample, _sample_prefix
    return model
