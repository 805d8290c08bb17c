"""Merges a checkpoint's cfg. An explicit setting has priority, then the checkpoint, then a default.

A stored cfg is untrusted, since the host passes some strings to `eval`.
"""

import logging
import os
from collections.abc import Mapping
from typing import Any

from ..errors import UserError
from .frozen import Config, copy_as_builtins, flatten_config
from .imports import select_trusted_imports
from .loading import (
    nest_keys,
    resolve_config,
    resolve_trusted_config,
    serialize_config,
    update_config,
)
from .request import ConfigRequest
from .schema import Settings

log = logging.getLogger(__name__)

# The keys that reach `eval`, and the only values that a stored cfg may give them.
_EVAL_KEYS = {
    "block": ("InvResMLP", "ResBlock", "PointTransformerBlock"),
    "compose_fn": ("Compose", "ListCompose"),
    "collate_fn": ("concat_collate_fn",),
    "sample_fn": ("furthest_point_sample", "random_sample"),
}
_DATA_LOCATION_KEYS = ("data_dir", "data_root")
_DOWNLOAD_KEYS = ("url", "checksum")
# These select where and how a run executes, not what it computes.
RUNTIME_KEYS = (
    *("mode", "pretrained_path", "run_dir", "root_dir", "device", "backend", "compile"),
    *("cuda_graphs", "accelerate", "val_batch_size", "dataloader.num_workers", "imports"),
    *(f"dataset.common.{key}" for key in (*_DATA_LOCATION_KEYS, *_DOWNLOAD_KEYS)),
)
_INPUT_KEYS = (
    "num_points",
    "feature_keys",
    "datatransforms",
    "split_seed",
    "ignore_index",
    "refine",
    "score",
)
_KEYS_CHANGEABLE_ON_RESUME = {"epochs", "val_freq", "precision", "save_freq"}


def check_eval_keys(stored: Any, is_in_model: bool = False) -> None:
    """Reject a stored cfg in which any value could be evaluated as code."""
    if isinstance(stored, dict):
        for name, value in stored.items():
            if not (isinstance(value, dict | None) or value in _EVAL_KEYS.get(name, [value])):
                raise UserError(f"The stored cfg sets {name}={value!r}, which could run code.")
            check_eval_keys(value, is_in_model or name == "model")
    elif isinstance(stored, list | tuple):
        for value in stored:
            # Where the host's models merge a section, they parse a list as `key=value` overrides.
            if is_in_model and isinstance(value, str) and any(key in value for key in _EVAL_KEYS):
                raise UserError(f"The stored cfg lists {value!r}, which could run code.")
            check_eval_keys(value, is_in_model)


def _find_differing_keys(a: Mapping[str, Any], b: Mapping[str, Any]) -> list[str]:
    a, b = flatten_config(a), flatten_config(b)
    return sorted(k for k in a.keys() | b.keys() if a.get(k) != b.get(k) and k not in RUNTIME_KEYS)


def _remove_download_keys(stored: dict[str, Any]) -> None:
    """Only the user may supply a download address."""
    for section in (stored.get("dataset") or {}).values():
        for key in _DOWNLOAD_KEYS if isinstance(section, dict) else ():
            section.pop(key, None)


def _merge_stored_config(
    request: ConfigRequest, stored: dict[str, Any], explicit: dict[str, Any]
) -> Config:
    """The overrides, then the `explicit` file values, then the top-level keys of `stored`."""
    check_eval_keys(stored)
    requested = serialize_config(request.cfg)
    merged = requested | copy_as_builtins(stored) | {"imports": []}
    flat_requested, flat_merged = flatten_config(requested), flatten_config(merged)
    differing_keys = _find_differing_keys(requested, merged)
    for key in differing_keys:
        if key.startswith(("model.", "dataset.")) and key.endswith(".NAME"):
            raise UserError(
                f"The checkpoint was trained with {key}={flat_merged.get(key)}, but the cfg has "
                f"{flat_requested.get(key)}. Pass the run's own cfg.yaml as --cfg."
            )
    overrides = {k: v for k, v in request.overrides.items() if (k, v) != ("seed", None)}
    if inherited := [key for key in differing_keys if key not in explicit | overrides]:
        values = ", ".join(f"{key}={flat_merged.get(key)}" for key in inherited)
        log.info("From the checkpoint's cfg: %s", values)
    runtime_keys = (k for k in RUNTIME_KEYS if not k.endswith(_DATA_LOCATION_KEYS))
    runtime = {key: flat_requested[key] for key in runtime_keys if key in flat_requested}
    _remove_download_keys(merged)
    merged = {k: v for k, v in merged.items() if v is not None or k in Settings.model_fields}
    return resolve_config([merged, nest_keys(runtime | explicit)], overrides)


def build_stored_request(stored: dict[str, Any], overrides: dict[str, Any]) -> ConfigRequest:
    """What a command without a cfg requests: a run's own settings, except where and how it ran."""
    check_eval_keys(stored)
    layer = {
        k: v
        for k, v in copy_as_builtins(stored).items()
        if k not in RUNTIME_KEYS or k == "accelerate"
    }
    _remove_download_keys(layer)
    layer["imports"] = select_trusted_imports(stored.get("imports"))
    return ConfigRequest(resolve_trusted_config([layer], overrides), overrides, "", {}, frozenset())


def _match_encoder(requested: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    """The requested model around the stored encoder, whose stages its decoder follows."""
    if not (requested.get("encoder_args") and stored.get("encoder_args")):
        raise UserError("mode=finetune_encoder needs two models that have `encoder_args`.")
    encoder = _match_da_wrapper(requested["encoder_args"], stored["encoder_args"])
    if "embed_dim" in requested["encoder_args"] and encoder["NAME"] == "PointMDAEncoder":
        embed_dim = requested["encoder_args"]["embed_dim"]
        encoder["embed_dim"] = embed_dim and (encoder.get("embed_dim") or embed_dim)
    decoder = requested.get("decoder_args") or {}
    if decoder.get("NAME") == "PointMDADecoder" and (count := len(encoder.get("widths", ()))):
        lists = {key: value for key, value in decoder.items() if isinstance(value, list)}
        decoder = decoder | {
            key: (value + value[-1:] * count)[:count] for key, value in lists.items()
        }
    return requested | {"encoder_args": encoder} | ({"decoder_args": decoder} if decoder else {})


def _match_da_wrapper(requested: Any, stored: Any) -> Any:
    """A model's stored section, inside the DA wrapper where only `requested` has one."""
    if not (isinstance(requested, dict) and isinstance(stored, dict)):
        return stored
    if "backbone" in requested and "backbone" not in stored:
        return requested | {"backbone": stored}
    return {name: _match_da_wrapper(requested.get(name), value) for name, value in stored.items()}


def resolve_transfer_config(request: ConfigRequest, checkpoint: dict[str, Any]) -> Config:
    """To test or fine-tune: the checkpoint gives the network and, for its kind of data, the input."""
    requested, stored = serialize_config(request.cfg), checkpoint["cfg"]
    is_test = requested["mode"] == "test"
    match_model = _match_encoder if requested["mode"] == "finetune_encoder" else _match_da_wrapper
    inherited = {"model": match_model(requested["model"], stored["model"])}
    requested_dataset, stored_dataset = (
        (c.get("dataset") or {}).get("common", {}) for c in (requested, stored)
    )
    is_same_type = requested_dataset.get("NAME") == stored_dataset.get("NAME")
    if is_test or is_same_type:
        inherited |= {key: stored[key] for key in _INPUT_KEYS if key in stored}
    if requested_dataset and is_same_type:
        # New data may have other classes, so fine-tuning gets these from the data's history.
        # A new model also drops outliers by default, whatever its ancestor did.
        excluded = () if is_test else ("labels", "names", "drop_outliers")
        common = requested_dataset | {k: v for k, v in stored_dataset.items() if k not in excluded}
        for key in _DATA_LOCATION_KEYS:  # the checkpoint's directory may be on another machine
            if requested_dataset.get(key) and not os.path.isdir(str(common.get(key))):
                common[key] = requested_dataset[key]
        inherited["dataset"] = requested["dataset"] | {"common": common}
    explicit = request.find_explicit_values(checkpoint.get("cfg_source"))
    if is_test and "cfg_source" not in checkpoint:  # a difference may be an override of that run
        explicit = {key: value for key, value in explicit.items() if not key.startswith("model.")}
    return _merge_stored_config(request, inherited, explicit)


def resolve_resume_config(request: ConfigRequest, checkpoint: dict[str, Any]) -> Config:
    """The stored cfg, in its original mode. Settings may relocate or extend the run, nothing more."""
    source, stored = checkpoint.get("cfg_source"), checkpoint["cfg"]
    explicit = request.find_explicit_values(source) if source else {}
    if explicit.get("seed", 0) is None:
        del explicit["seed"]
    check_eval_keys(stored)
    original = serialize_config(resolve_config([stored]))
    unset = dict.fromkeys(request.cfg.keys() - original.keys())  # the cfg's other keys do not apply
    resumed = _merge_stored_config(request, original | unset, explicit)
    changed = {
        *_find_differing_keys(serialize_config(resumed), original)
    } - _KEYS_CHANGEABLE_ON_RESUME
    if "decay_epochs" not in explicit | request.overrides:  # they follow `epochs`
        changed.discard("decay_epochs")
    if changed:
        raise UserError(
            f"A resumed run cannot change {', '.join(sorted(changed))}. "
            "Use mode=finetune to continue with other settings."
        )
    return update_config(resumed, {key: original[key] for key in ("mode", "pretrained_path")})
