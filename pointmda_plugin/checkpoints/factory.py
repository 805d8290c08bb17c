"""Builds a classifier by name, as timm does."""

from pathlib import Path

from torch import nn

from ..config import read_config, resolve_config, update_config
from ..config.loading import SHIPPED_CFGS
from ..config.sections import find_input_section, find_output_section
from ..config.stored import check_eval_keys
from ..constants import SHIPPED_MODEL
from ..errors import UserError, build_choice_error
from .paths import resolve_checkpoint_path
from .storage import load_checkpoint
from .transfer import transfer_weights
from .weights import build_model

_CFG_DIRECTORY = SHIPPED_CFGS / "modelnet40"
_PRETRAINED_NAMES = ("pointmda-fast", SHIPPED_MODEL)


def list_models(pretrained: bool = False) -> list[str]:
    """The names that `create_model` takes; with `pretrained`, only those that have weights."""
    names = {path.stem for path in _CFG_DIRECTORY.glob("*.yaml")} - {"default"}
    return sorted({*_PRETRAINED_NAMES, *(() if pretrained else names)})


def create_model(
    name: str | Path,
    pretrained: bool = False,
    num_classes: int | None = None,
    in_channels: int | None = None,
) -> nn.Module:
    """A classifier from (B,N,3) positions, or a dict of `pos` and (B,C,N) `x`, to (B,classes) logits.

    Args:
        name: one of `list_models()`, or the path of a classifier's checkpoint or run directory.
        pretrained: load the weights. They expect y-up clouds in the unit sphere.
        num_classes: gives a new head if it differs from the model's. With 0, the model returns the
            (B,C) features that enter the head.
        in_channels: of `x`. Channels after the pretrained ones start with zero weights.

    Raises:
        UserError: for an unknown name, or one without pretrained weights.
    """
    if name not in list_models() and not Path(name).expanduser().exists():
        raise build_choice_error("model", name, list_models())
    if name in list_models() and pretrained and name not in _PRETRAINED_NAMES:
        raise UserError(
            f"'{name}' has no pretrained weights; {' and '.join(_PRETRAINED_NAMES)} do."
        )
    if name in list_models() and name != SHIPPED_MODEL and not pretrained:
        cfg, checkpoint = read_config(_CFG_DIRECTORY / f"{name}.yaml"), {}
    else:
        path = resolve_checkpoint_path(SHIPPED_MODEL if name in _PRETRAINED_NAMES else name)
        checkpoint = load_checkpoint(path)
        if checkpoint.get("preprocessing", {}).get("task") != "classification":
            raise UserError(f"{path} is not the complete checkpoint of a classifier.")
        check_eval_keys(checkpoint["cfg"])
        cfg = resolve_config([checkpoint["cfg"]], {"mode": "finetune", "freeze_encoder": False})
    sizes = {
        f"{find_output_section(cfg)}.num_classes": num_classes,
        f"{find_input_section(cfg)}.in_channels": in_channels,
    }
    cfg = update_config(cfg, {key: value for key, value in sizes.items() if value})
    model = build_model(cfg)
    if pretrained:
        stored = checkpoint["preprocessing"] | {"input_keys": []}  # channels match by index
        preprocessing = stored | {"in_channels": in_channels or stored["in_channels"]}
        checkpoint |= {"preprocessing": stored}
        transfer_weights(model, cfg, checkpoint, checkpoint["classes"], preprocessing)
    if num_classes == 0:
        model.prediction = nn.Identity()
    return model
