"""Rejects unknown keys and names. A section accepts the parameters of the class that it names."""

import inspect
import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from openpoints.dataset.build import DATASETS
from openpoints.loss.build import LOSS
from openpoints.models.build import MODELS
from openpoints.transforms import DataTransforms

from ..errors import UserError, build_choice_error, find_closest_name
from .schema import SchedulerSettings, Settings, UnsupportedSettings

KeyPath = tuple[str, ...]

_MISSPELLING_SIMILARITY = 0.8
_SPLITS = ("common", "train", "val", "test")
# Sections that name a registered model. Others, such as `group_args`, have their own names.
_MODEL_SECTIONS = ("model", "encoder_args", "decoder_args", "cls_args", "backbone")
_FIXED_KEYS = {
    (): (
        *Settings.model_fields,
        *SchedulerSettings.model_fields,
        *UnsupportedSettings.model_fields,
        "use_amp",
    ),
    ("dataset",): _SPLITS,
    ("datatransforms",): ("train", "val", "test", "vote", "kwargs", "compose_fn"),
    ("dataloader",): ("num_workers", "collate_fn"),
    ("optimizer",): (
        *("NAME", "weight_decay", "momentum", "betas", "eps", "amsgrad", "fused", "foreach"),
        *("filter_bias_and_bn", "filter_by_modules_names"),
    ),
}
# Unused keys of PointNeXt's cfgs that resemble misspellings of ours.
_UNUSED_KEYS = ("epoch", "criterion", "log_dir", "start_epoch", "val_fn", "ckpt_dir")
# PointNeXt's cfgs repeat these arguments at the top level, for its scripts.
_TOP_LEVEL_COPIES = (
    "num_classes",
    "in_channels",
    "gravity_dim",
    "variable",
    "test",
    "val",
    "train",
)


def _get_registered_class(registry: Any, kind: str, name: Any) -> type:
    if not isinstance(name, str) or name not in registry.module_dict:
        error = build_choice_error(kind, name, registry.module_dict)
        raise UserError(f"{error} For your own class, name its file in `imports` or with --import.")
    return registry.get(name)


def _get_transform_classes(cfg: dict[str, Any]) -> list[type]:
    lists = [(cfg["datatransforms"] or {}).get(split) or [] for split in _SPLITS[1:]]
    if not all(isinstance(names, list) for names in lists):
        raise UserError("datatransforms takes a list of names for each split, such as [A,B].")
    return [_get_registered_class(DataTransforms, "transform", n) for names in lists for n in names]


def _get_section_classes(cfg: dict[str, Any], path: KeyPath, section: dict[str, Any]) -> list[type]:
    """The classes that receive `section` as their arguments."""
    if len(path) == 2 and path[0] == "dataset" and path[1] in _SPLITS:
        name = (cfg["dataset"].get("common") or {}).get("NAME")
        return [_get_registered_class(DATASETS, "data set", name)]
    if path == ("datatransforms", "kwargs"):
        return _get_transform_classes(cfg)
    if path == ("criterion_args",):
        return [_get_registered_class(LOSS, "loss", section.get("NAME"))]
    if path[:1] == ("model",) and path[-1] in _MODEL_SECTIONS:
        if "NAME" not in section:
            raise UserError(f"{'.'.join(path)} has no NAME.")
        return [_get_registered_class(MODELS, "model", section["NAME"])]
    return []


@cache
def _inspect_parameters(cls: type) -> tuple[frozenset[str], bool]:
    """The arguments that `cls` reads, and whether it accepts **kwargs."""
    parameters = inspect.signature(cls).parameters.values()
    names = {p.name for p in parameters if p.kind is not p.VAR_KEYWORD} | {"NAME"}
    accepts_kwargs = any(p.kind is p.VAR_KEYWORD for p in parameters)
    if accepts_kwargs and cls.__module__.startswith("openpoints"):
        source = inspect.getsource(vars(cls).get("__init__", cls))
        names |= set(re.findall(r"kwargs\.(?:get|pop)\(['\"](\w+)", source))
    return frozenset(names), accepts_kwargs


def _build_key_error(path: KeyPath, name: str, known: set[str]) -> UserError:
    prefix = "".join(f"{part}." for part in path)
    match = find_closest_name(name, known)
    hint = f"Did you mean '{prefix}{match}'?" if match else f"Known: {', '.join(sorted(known))}."
    return UserError(f"Unknown key '{prefix}{name}'. {hint}")


def _walk_sections(section: dict[str, Any], path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    yield path, section
    for name, value in section.items():
        if isinstance(value, dict):
            yield from _walk_sections(value, (*path, name))


def check_keys(cfg: dict[str, Any]) -> None:
    """Unknown keys are allowed where the host accepts **kwargs, unless they resemble a known key."""
    _get_transform_classes(cfg)
    for path, section in _walk_sections(cfg):
        known, is_strict = set(_FIXED_KEYS.get(path, ())), False
        for cls in _get_section_classes(cfg, path, section) if path[-1:] != ("kwargs",) else []:
            parameters, accepts_kwargs = _inspect_parameters(cls)
            if not (accepts_kwargs and cls.__module__.startswith("openpoints")):
                known, is_strict = set(parameters), not accepts_kwargs
        for name in section.keys() - known:
            is_misspelt = find_closest_name(name, known, _MISSPELLING_SIMILARITY)
            if is_strict or (is_misspelt and name not in _UNUSED_KEYS):
                raise _build_key_error(path, name, known)


def check_parents_are_sections(cfg: dict[str, Any], key: str) -> None:
    section: Any = cfg
    for depth, name in enumerate(names := key.split(".")[:-1], 1):
        if not isinstance(section := (section or {}).get(name), dict | None):
            raise UserError(f"Cannot set {key}: {'.'.join(names[:depth])} is not a section.")


def check_override(before: dict[str, Any], after: dict[str, Any], key: str) -> None:
    """An override must set a key that `before` has, or one that a class or the trainer reads."""
    old: Any = before
    section: Any = after
    path: KeyPath = ()
    for name in key.split("."):
        present = set(old) - set(_UNUSED_KEYS) if isinstance(old, dict) else set()
        known = set(_FIXED_KEYS.get(path, ())) | (
            {"ignore_index"} if path == ("criterion_args",) else set()
        )
        for cls in _get_section_classes(after, path, section):
            known |= _inspect_parameters(cls)[0]
        is_unknown = name not in known | present
        if is_unknown and (known or find_closest_name(name, present, _MISSPELLING_SIMILARITY)):
            owner = next((p for p, other in _walk_sections(before) if p and name in other), None)
            if owner and not path:
                raise UserError(f"Unknown key '{key}'. Did you mean '{'.'.join(owner)}.{name}'?")
            raise _build_key_error(path, name, known | present)
        old = old.get(name) if isinstance(old, dict) else None
        section, path = section.get(name), (*path, name)
        if not isinstance(section, dict):
            return


def check_top_level_keys(cfg: dict[str, Any], names: Iterable[str]) -> None:
    """Reject a key of a section, such as `weight_decay`, at the top level, where nothing reads it."""
    for name in sorted({*names} - {*_FIXED_KEYS[()], *_TOP_LEVEL_COPIES}):
        for path, section in _walk_sections(cfg):
            known = {*_FIXED_KEYS.get(path, ())}
            for cls in _get_section_classes(cfg, path, section):
                known |= _inspect_parameters(cls)[0]
            if path and name in known:
                raise UserError(f"Unknown key '{name}'. Did you mean '{'.'.join(path)}.{name}'?")
