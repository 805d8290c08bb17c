"""Decides whether a fast path may skip a module's call and read its parameters instead."""

from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensor
from torch.autograd import forward_ad
from torch.nn.modules import module as torch_module

_PLAIN_TENSOR_TYPES = (nn.Parameter, Tensor, FakeTensor)


def is_fusion_allowed() -> bool:
    """False under a global module hook, a `torch.func` transform or forward-mode autograd."""
    return not (
        torch_module._global_forward_pre_hooks
        or torch_module._global_forward_hooks
        or torch_module._global_backward_pre_hooks
        or torch_module._global_backward_hooks
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


def list_hook_owners(module: nn.Module) -> list[Any]:
    """Return the object to which each forward hook is bound; None for a plain function."""
    return [getattr(hook, "__self__", None) for hook in module._forward_hooks.values()]


def is_unmodified(module: Any, *classes: type, hook_owner: nn.Module | None = None) -> bool:
    """Whether calling `module` would run the `forward` of one of `classes`, and nothing else.

    Pruning and weight norm install hooks; `parametrize` and most LoRA layers change the class.
    Forward hooks that are methods of `hook_owner` are ignored, for a caller that applies them itself.
    """
    return (
        type(module) in classes
        and "forward" not in module.__dict__
        and not module._forward_pre_hooks
        and (
            not module._forward_hooks
            or (hook_owner is not None and all(o is hook_owner for o in list_hook_owners(module)))
        )
        and not module._backward_pre_hooks
        and not module._backward_hooks
    )


def is_plain_linear(module: Any, *classes: type, hook_owner: nn.Module | None = None) -> bool:
    """Whether `module` is an unmodified product with its weight: no bias, no tensor subclass."""
    return (
        is_unmodified(module, *classes, hook_owner=hook_owner)
        and module.bias is None
        and type(module.weight) in _PLAIN_TENSOR_TYPES
    )


def is_plain_batch_norm(module: Any, *classes: type) -> bool:
    """Whether `module` is an unmodified float32 BatchNorm with the default kind of state."""
    return (
        is_unmodified(module, *classes)
        and module.track_running_stats
        and module.momentum is not None
        and all(
            type(tensor) in _PLAIN_TENSOR_TYPES and tensor.dtype == torch.float32
            for tensor in (module.weight, module.bias, module.running_mean, module.running_var)
        )
    )
