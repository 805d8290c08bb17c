"""Adds Detail Activation to another backbone: its first convolution becomes conv(x) + W DA(offset)."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from openpoints.models import build_model_from_cfg
from torch import Tensor, nn

from ..errors import UserError
from ..layers import DetailActivation
from ..layers.equivalence import list_hook_owners
from ..layers.fusion import compute_da_factors
from ..models.encoder import expand_per_stage


class Call(NamedTuple):
    """One forward call of a site's `source`."""

    module: Any
    args: tuple[Any, ...]
    output: Any
    carried: Any  # the first argument of the site's `carrier`, if it has one


class Site(NamedTuple):
    """The injection point of DA in one stage.

    conv: the first Conv1d, Conv2d or Linear on the neighbours, with rows in (B,M,K) order.
    source: a module that runs before it, whose call determines the offsets.
    offsets: returns those (B,M,K,3) offsets, in the cloud's own units.
    carrier: an earlier module that has the positions as its first argument, if `source` does not.
    width: for a stage with no such layer, the width of the features that `conv`, a grouper, returns.
    """

    conv: nn.Module
    source: nn.Module
    offsets: Callable[[Call], Tensor]
    carrier: nn.Module | None = None
    width: int | None = None


Adapter = Callable[[Any], Sequence[Site | list[Site]]]
_ADAPTERS: dict[type, tuple[Adapter, Sequence[int]]] = {}


def register_adapter(backbone: type, levels: Sequence[int] = ()) -> Callable[[Adapter], Adapter]:
    """Register a function that returns, for each stage of a backbone or its subclass, its `Site`s."""

    def register(adapter: Adapter) -> Adapter:
        _ADAPTERS[backbone] = adapter, levels
        return adapter

    return register


def _get_adapter(backbone: nn.Module) -> tuple[Adapter, Sequence[int]]:
    for cls in type(backbone).__mro__:
        if cls in _ADAPTERS:
            return _ADAPTERS[cls]
    names = ", ".join(sorted(cls.__name__ for cls in _ADAPTERS))
    raise UserError(
        f"{type(backbone).__name__} has no DA adapter. There are adapters for {names} and their "
        "subclasses; pointmda_plugin.register_adapter adds one."
    )


def _find_sites(backbone: nn.Module, sites_per_stage: int | None) -> list[tuple[int, Site]]:
    """Return each site with the index of its stage."""
    stages = [[s] if isinstance(s, Site) else s for s in _get_adapter(backbone)[0](backbone)]
    return [
        (stage_index, site)
        for stage_index, sites in enumerate(stages)
        for site in sites[:sites_per_stage]
    ]


class _OffsetFunction:
    """A site's `offsets`, which a copy or an unpickled instance requests from the adapter again.

    The function may be a closure: pickle rejects those, and a deep copy would stay bound to the
    original backbone.
    """

    def __init__(self, backbone: nn.Module, site: Site) -> None:
        self.backbone, self.conv = backbone, site.conv
        self.function: Callable[[Call], Tensor] | None = site.offsets

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"function": None}

    def resolve(self) -> Callable[[Call], Tensor]:
        if self.function is None:
            sites = (site for _, site in _find_sites(self.backbone, None))
            self.function = next(site.offsets for site in sites if site.conv is self.conv)
        return self.function


class _HookState(threading.local):
    """What one hook passes to the next, separately for each thread. A copy starts empty."""

    carried: Any = None
    offsets: Any = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()


class DetailBranch(nn.Module):
    """W DA(offset), added to a convolution's output through hooks."""

    def __init__(
        self, site: Site, offset_function: _OffsetFunction, da: DetailActivation, zero_init: bool
    ) -> None:
        super().__init__()
        weight: Any = (
            next(offset_function.backbone.parameters()) if site.width else site.conv.weight
        )
        self.da = da.to(weight.device).train(site.conv.training)
        self.offset_function, self._hook_state = offset_function, _HookState()
        self.weight = nn.Parameter(weight.new_zeros(site.width or len(weight), da.out_channels))
        if not zero_init:
            nn.init.uniform_(self.weight, -(da.out_channels**-0.5), da.out_channels**-0.5)
        if site.carrier is not None:
            site.carrier.register_forward_pre_hook(self._capture_positions)
        site.source.register_forward_hook(self._capture_offsets)
        site.conv.register_forward_hook(self._add_detail)

    def forward(self, out: Tensor, offsets: Tensor, channels_last: bool) -> Tensor:
        """Add to `out`, which is (B,M,K,C) if `channels_last`, else (B,C,M,K) or (B*M,C,K)."""
        bands, weight = compute_da_factors(self.da, offsets, self.weight, out.dtype)
        if channels_last:
            return out + nn.functional.linear(bands, weight).view_as(out)
        if out.dim() == 4:  # one product for each cloud, with no transposing
            weights = weight.expand(out.shape[0], -1, -1)
            return torch.baddbmm(out.flatten(2), weights, bands.flatten(1, 2).mT).view_as(out)
        return out + nn.functional.linear(bands, weight).view(out.shape[0], -1, len(weight)).mT

    def _capture_positions(self, _: nn.Module, args: tuple[Any, ...]) -> None:
        self._hook_state.carried = args[0]

    def _capture_offsets(self, module: nn.Module, args: tuple[Any, ...], output: Any) -> None:
        state = self._hook_state
        call, state.carried = Call(module, args, output, state.carried), None
        state.offsets = self.offset_function.resolve()(call)

    def _add_detail(self, conv: nn.Module, _: Any, out: Any) -> Any:
        offsets, self._hook_state.offsets = self._hook_state.offsets, None
        if offsets is None:
            raise RuntimeError("DA has no offsets: the site's `source` must run before its `conv`.")
        if isinstance(out, tuple):  # a grouper's offsets and features
            return out[0], self(out[1], offsets, False)
        return self(out, offsets, isinstance(conv, nn.Linear))


def find_branch(conv: nn.Module) -> DetailBranch | None:
    """Return the branch that adds to the output of `conv`, if any."""
    branches = [owner for owner in list_hook_owners(conv) if isinstance(owner, DetailBranch)]
    return branches[0] if branches else None


def add_detail_activation(
    backbone: nn.Module,
    levels: int | Sequence[int] | None = None,
    frequency_scale: float | Sequence[float] = 1.0,
    append_raw: bool = False,
    zero_init: bool = True,
    offset_unit: str = "cloud",
    sites_per_stage: int | None = None,
) -> nn.Module:
    """Add a `detail` branch for each site of `backbone`, in place, and return `backbone`.

    `levels` defaults to the adapter's; `zero_init` starts W at zero; `sites_per_stage` limits each
    stage to its first sites; the other arguments are `DetailActivation`'s.
    Raises `UserError` if there is no adapter, or `detail` exists already.
    """
    name = type(backbone).__name__
    if hasattr(backbone, "detail"):
        raise UserError(f"{name} already has an attribute named `detail`.")
    if not (sites := _find_sites(backbone, sites_per_stage)):
        raise UserError(f"{name} has no stage that groups neighbours, so DA has no offsets.")
    stage_count = sites[-1][0] + 1
    if len(defaults := _get_adapter(backbone)[1]) not in (0, stage_count):
        defaults = np.linspace(defaults[0], defaults[-1], stage_count).round().astype(int).tolist()
    levels = defaults if levels is None else levels
    levels = expand_per_stage(f"levels for {name}", levels, stage_count, 0)
    scales = expand_per_stage("frequency_scale", frequency_scale, stage_count)
    das = [DetailActivation(levels[n], scales[n], append_raw, False, offset_unit) for n, _ in sites]
    branches = nn.ModuleList(
        DetailBranch(site, _OffsetFunction(backbone, site), das[i], zero_init)
        for i, (_, site) in enumerate(sites)
    )
    if isinstance(backbone, nn.Sequential):  # it would call, count and index a child as a layer
        sites[0][1].conv.detail = vars(backbone)["detail"] = branches
    else:
        backbone.detail = branches
    return backbone


class WithDetailActivation:
    """The registered form of `add_detail_activation`: it builds `backbone` and returns it with DA."""

    def __new__(
        cls,
        backbone: dict[str, Any],
        levels: int | Sequence[int] | None = None,
        frequency_scale: float | Sequence[float] = 1.0,
        append_raw: bool = False,
        zero_init: bool = True,
        criterion_args: dict[str, Any] | None = None,  # for a backbone that is a whole model
        offset_unit: str = "cloud",
        sites_per_stage: int | None = None,
    ) -> Any:
        loss = {"criterion_args": criterion_args} if criterion_args else None
        model = build_model_from_cfg(backbone, default_args=loss)
        return add_detail_activation(
            model, levels, frequency_scale, append_raw, zero_init, offset_unit, sites_per_stage
        )


def get_neutral_branch_state(model: nn.Module) -> dict[str, Tensor]:
    """Return the `state_dict` entries with which every DA branch of `model` outputs zero."""
    return {
        f"{name}.{key}": torch.zeros_like(value) if key == "weight" else value
        for name, module in model.named_modules()
        if isinstance(module, DetailBranch)
        for key, value in module.state_dict().items()
    }
