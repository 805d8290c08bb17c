"""Loads a checkpoint into a model with other classes, other input channels or another task."""

import logging
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ..config import Config, update_config
from ..config.sections import find_input_section
from ..errors import UserError
from ..preprocessing.features import FeatureLayout
from ..preprocessing.frames import FrameSampling
from ..preprocessing.surveys import create_tiling
from .migrations import Checkpoint
from .weights import build_model, load_weights

log = logging.getLogger(__name__)

Weights = dict[str, Tensor]
_HEAD_PREFIXES = ("prediction.", "classifier.", "head.", "decoder.category.")
ENCODER_PREFIX = "encoder."


def list_channel_names(preprocessing: Mapping[str, Any]) -> list[str]:
    """What each input channel holds; for a data set that does not say, only its index."""
    if "voxel_size" in preprocessing:
        names = create_tiling(preprocessing).get_channel_names()
    else:
        layout = FrameSampling if "mean_sizes" in preprocessing else FeatureLayout
        names = layout(**preprocessing).get_channel_names()
    result = [name for key in preprocessing["input_keys"] for name in names.get(key, [key])]
    count = preprocessing["in_channels"]
    return result if len(result) == count else [*map(str, range(count))]


def _adapt_input_weights(
    weights: Weights, initial: Weights, cfg: Config, old_names: list[str], new_names: list[str]
) -> Weights:
    """Shared channels keep their weights and new ones start at 0, so the output is unchanged."""
    with torch.random.fork_rng([]):
        key = f"{find_input_section(cfg)}.in_channels"
        wider = build_model(update_config(cfg, {key: len(new_names) + 1})).state_dict()
    adapted, old_count, count = {}, len(old_names), len(new_names)
    for name in (name for name in weights.keys() & initial.keys() if initial[name].dim() > 1):
        # A layer may take the channels several times, after some of its own, such as offsets.
        if not (repeat_count := wider[name].shape[1] - initial[name].shape[1]):
            continue
        start = initial[name].shape[1] - repeat_count * count
        adapted[name] = result = initial[name].clone()
        if {*old_names} & {*new_names} and weights[name].shape[
            1
        ] == start + repeat_count * old_count:
            result[:, :start], result[:, start:] = weights[name][:, :start], 0
            for index, channel in enumerate(new_names):
                if channel in old_names:
                    old_start = start + old_names.index(channel)
                    result[:, start + index :: count] = weights[name][:, old_start::old_count]
    return adapted


def transfer_weights(
    model: nn.Module,
    cfg: Config,
    checkpoint: Checkpoint,
    classes: list[str],
    preprocessing: Mapping[str, Any],
) -> None:
    """Load all weights that still apply. With `mode=finetune_encoder`, only the encoder's do."""
    initial, weights = model.state_dict(), checkpoint["model"]
    new_names = list_channel_names(preprocessing)
    old_names = (
        list_channel_names(checkpoint["preprocessing"]) if "cfg" in checkpoint else new_names
    )
    if old_names != new_names:
        added = [name for name in new_names if name not in old_names]
        if added and cfg.freeze_encoder:
            raise UserError(f"A frozen encoder cannot learn its new inputs: {', '.join(added)}.")
        log.info("Input channels that the checkpoint lacks: %s", ", ".join(added) or "none")
        weights = weights | _adapt_input_weights(weights, initial, cfg, old_names, new_names)
    if cfg.mode == "finetune_encoder":
        if not (weights := {k: v for k, v in weights.items() if k.startswith(ENCODER_PREFIX)}):
            raise UserError(
                "mode=finetune_encoder needs a checkpoint of a model with an `encoder`."
            )
        is_new = {  # only a classifier has the projection before the global max
            key: not key.startswith(ENCODER_PREFIX) or (".embed." in key and key not in weights)
            for key in initial
        }
        weights = {k: v for k, v in weights.items() if k in initial or ".embed." not in k}
        return load_weights(model, weights | {k: v for k, v in initial.items() if is_new[k]})
    head = {key: value for key, value in initial.items() if key.startswith(_HEAD_PREFIXES)}
    has_same_shape = all(key in weights and weights[key].shape == head[key].shape for key in head)
    if checkpoint.get("classes", classes) != classes or not has_same_shape:
        log.info("The classes or the head differ from the checkpoint's: initialising a new head.")
        head |= {  # the layers of the host's part decoders that take the category
            key: value
            for key, value in initial.items()
            if key.startswith("decoder.") and weights.get(key, value).shape != value.shape
        }
        weights = {k: v for k, v in weights.items() if not k.startswith(_HEAD_PREFIXES)} | head
    return load_weights(model, weights)
