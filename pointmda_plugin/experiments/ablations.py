"""The paper's ablations, and ours, as labelled overrides of a Point-MDA cfg."""

from collections.abc import Callable, Mapping
from itertools import product
from typing import Any

from ..errors import UserError

Variants = dict[str, dict[str, Any]]
Config = Mapping[str, Any]  # not imported, since the argument parser loads this module

_LEVELS = ([2, 6, 10], [3, 7, 11], [1, 5, 9], [6, 6, 6], [10, 6, 2], [4, 3, 2])
# At depth 2, dense connections differ from residual ones only by a second x_0.
_DEPTH = {"depth": 3}
_DISABLED: Variants = {
    "DA": {"levels": 0},
    "ResDMLP": {"connection": "none"},
    "skips": {"skips": False},
}


def _prefix_keys(encoder_args: dict[str, Any]) -> dict[str, Any]:
    return {f"model.encoder_args.{name}": value for name, value in encoder_args.items()}


def _vary_levels(cfg: Config) -> Variants:
    """The cfg's own DA, the paper's form with each triple, and the cfg's control without bands."""
    encoder = cfg["model"]["encoder_args"]
    own = (encoder.get("levels", _LEVELS[0]), encoder.get("offset_unit", "cloud"))
    choices = (own, *((levels, "cloud") for levels in _LEVELS), (0, own[1]))
    return {
        f"levels={levels}".replace(" ", "")
        + f" offset_unit={unit}" * (unit != own[1]): _prefix_keys(
            {"levels": levels, "offset_unit": unit}
        )
        for levels, unit in choices
    }


def _vary_components(_: Config) -> Variants:
    variants = {}
    for flags in product((False, True), repeat=len(_DISABLED)):
        names = [name for name, is_disabled in zip(_DISABLED, flags, strict=True) if is_disabled]
        settings = {key: value for name in names for key, value in _DISABLED[name].items()}
        label = f"without {', '.join(names)}" if names else "complete"
        variants[label] = _prefix_keys(_DEPTH | settings)
    return variants


def _vary_connections(_: Config) -> Variants:
    return {c: _prefix_keys(_DEPTH | {"connection": c}) for c in ("dense", "residual", "none")}


def _vary_ramp(cfg: Config) -> Variants:
    fraction = cfg["ramp_fraction"] or 0.2
    return {"with ramp": {"ramp_fraction": fraction}, "without ramp": {"ramp_fraction": 0}}


ABLATIONS: dict[str, Callable[[Config], Variants]] = {
    "levels": _vary_levels,
    "components": _vary_components,
    "connections": _vary_connections,
    "ramp": _vary_ramp,
}


def build_variants(ablation: str, cfg: Config) -> Variants:
    if ablation != "ramp" and cfg["model"].get("encoder_args", {}).get("NAME") != "PointMDAEncoder":
        raise UserError(f"The {ablation} ablation needs a cfg whose encoder is PointMDAEncoder.")
    return ABLATIONS[ablation](cfg)
