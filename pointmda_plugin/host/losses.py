"""Lets the host's losses take class weights as a list, on any device, and any number of classes."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from openpoints.loss.build import LOSS
from openpoints.loss.build import Poly1CrossEntropyLoss as HostPoly1Loss
from openpoints.loss.build import SmoothCrossEntropy as HostSmoothLoss
from torch import Tensor, nn

_WEIGHT_ARGUMENTS = ("weight", "pos_weight")


def _set_weight(loss: nn.Module, name: str, values: Any) -> None:
    """As a buffer that follows the device, and stays out of checkpoints."""
    delattr(loss, name)
    loss.register_buffer(name, torch.as_tensor(values).float().flatten(), persistent=False)


class SmoothCrossEntropy(HostSmoothLoss):
    """As in the host, the ignored label has no logit: the labels above it move down by one."""

    def __init__(
        self,
        label_smoothing: float = 0.2,
        ignore_index: int | None = None,
        num_classes: int | None = None,
        weight: Any = None,
        return_valid: bool = False,
    ) -> None:
        super().__init__(label_smoothing, return_valid=return_valid)
        self.ignore_index = ignore_index
        if ignore_index is not None:
            if num_classes is None:
                raise ValueError("ignore_index needs num_classes")
            labels = torch.arange(num_classes + 1)
            logit_indices = labels - ((labels > ignore_index) & (ignore_index >= 0)).long()
            self.register_buffer("reducing_list", logit_indices, persistent=False)
        if weight is not None:
            _set_weight(self, "weight", weight)


class Poly1CrossEntropyLoss(HostPoly1Loss):
    """The class count is that of the logits, where the host's default is 50."""

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        self.num_classes = logits.shape[1]
        return super().forward(logits, labels)


def _accept_weight_lists(build: Callable[..., nn.Module]) -> Callable[..., nn.Module]:
    """Wrap the registry's build function, so that the registered classes stay torch's and the host's."""

    @wraps(build)
    def build_loss(cfg: Any, registry: Any, **options: Any) -> nn.Module:
        weights = {k: v for k, v in cfg.items() if k in _WEIGHT_ARGUMENTS and isinstance(v, list)}
        parameters = inspect.signature(registry.get(cfg["NAME"])).parameters if weights else {}
        weights = {name: values for name, values in weights.items() if name in parameters}
        loss = build(
            {k: v for k, v in cfg.items() if k not in weights}, registry=registry, **options
        )
        for name, values in weights.items():
            _set_weight(loss, name, values)
        return loss

    return build_loss


def patch_losses() -> None:
    for loss in (SmoothCrossEntropy, Poly1CrossEntropyLoss):
        LOSS.register_module(module=loss, force=True)
    LOSS.build_func = _accept_weight_lists(LOSS.build_func)
