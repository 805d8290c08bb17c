"""From files and overrides to a validated cfg."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

from openpoints.utils import EasyConfig

from ..errors import UserError, find_closest_name
from .frozen import Config, copy_as_builtins, flatten_config, freeze_config, is_section
from .imports import import_modules, resolve_imports
from .key_validation import check_keys, check_override, check_parents_are_sections
from .schema import SchedulerSettings, Settings, UnsupportedSettings
from .syntax import find_empty_keys, format_yaml, parse_arguments, read_yaml

Overrides = Iterable[str] | Mapping[str, Any]

_WRAPPER_NAME = "WithDetailActivation"
# Arguments that every class of a section takes, and that therefore survive a change of NAME.
_SHARED_ARGUMENTS = {"optimizer": ("weight_decay", "filter_bias_and_bn", "filter_by_modules_names")}
_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel has the cfgs inside the package; a checkout has them beside it.
SHIPPED_CFGS = next(p / "cfgs" for p in (_PACKAGE, _PACKAGE.parent) if (p / "cfgs").is_dir())


def _find_config(path: str | Path, directory: Path = Path()) -> Path:
    """`path` relative to `directory` or, if there is no such file, among the shipped cfgs."""
    for parent in (directory, SHIPPED_CFGS.parent, SHIPPED_CFGS):
        if (candidate := parent / Path(path).expanduser()).is_file():
            return candidate.resolve()
    names = [p.relative_to(SHIPPED_CFGS.parent).as_posix() for p in SHIPPED_CFGS.rglob("*.yaml")]
    match = find_closest_name(path, names)
    raise UserError(f"There is no cfg at {path}." + (f" Did you mean {match}?" if match else ""))


def _find_default_files(path: Path) -> list[Path]:
    """Each default.yaml from the `cfgs` directory down; outside one, those of consecutive parents."""
    is_inside_cfgs = "cfgs" in path.parts[:-1]
    paths: list[Path] = []
    for directory in path.parents:
        if (directory / "default.yaml").is_file():
            paths.insert(0, directory / "default.yaml")
        elif not is_inside_cfgs:
            break
        if directory.name == "cfgs":
            break
    return paths


def is_shipped(path: Path) -> bool:
    return path.is_relative_to(SHIPPED_CFGS)


def _expand_dotted_keys(section: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """`a.b: 1` means what it does on the command line."""
    expanded: dict[str, Any] = {}
    for key, value in section.items():
        is_nested = is_section(key.rpartition(".")[2], value)
        layer = nest_keys({key: _expand_dotted_keys(value, path) if is_nested else value})
        if duplicates := flatten_config(expanded).keys() & flatten_config(layer).keys():
            raise UserError(f"Cannot read {path}: '{min(duplicates)}' is set twice.")
        _merge_layer(expanded, layer)
    return expanded


def _read_layer(path: Path) -> dict[str, Any]:
    layer = _expand_dotted_keys(read_yaml(path), path)
    return layer | (
        {"imports": resolve_imports(layer["imports"], path.parent)} if "imports" in layer else {}
    )


def _keep_empty_sections(layers: dict[Path, dict[str, Any]]) -> dict[Path, dict[str, Any]]:
    """YAML reads a section whose keys are commented out as null, which would delete inherited keys."""
    inherited = Settings().model_dump()
    for path, layer in layers.items():
        for key in find_empty_keys(path):
            if any(name.startswith(f"{key}.") for name in flatten_config(inherited)):
                _merge_layer(layer, nest_keys({key: {}}))
        _merge_layer(inherited, layer)
    return layers


def read_layers(name: str | Path) -> dict[Path, dict[str, Any]]:
    """In merge order: the default files, the chain of `base` files, and the named file itself."""
    chain = {(path := _find_config(name)): _read_layer(path)}
    while (base := chain[path].pop("base", None)) is not None:
        path = _find_config(str(base), path.parent)
        if path in chain:
            raise UserError(f"{path} is its own base.")
        chain[path] = _read_layer(path)
    owner = next((p for p in chain if (p.parent / "default.yaml").is_file()), next(iter(chain)))
    defaults = {p: _read_layer(p) for p in _find_default_files(owner) if p not in chain}
    return _keep_empty_sections(defaults | dict(reversed(chain.items())))


def _merge_layer(target: dict[str, Any], layer: Mapping[str, Any]) -> None:
    """A section with a new NAME replaces the old one, or for the DA wrapper has it as `backbone`."""
    for name, value in layer.items():
        if not isinstance(value, Mapping):
            target[name] = copy_as_builtins(value)
            continue
        if not isinstance(old := target.get(name), dict):
            target[name] = {}
        elif "NAME" in old and value.get("NAME", old["NAME"]) != old["NAME"]:
            shared = {key: old[key] for key in _SHARED_ARGUMENTS.get(name, ()) if key in old}
            target[name] = {"backbone": old} if value["NAME"] == _WRAPPER_NAME else shared
        _merge_layer(target[name], value)


def nest_keys(values: Mapping[str, Any]) -> dict[str, Any]:
    """All dotted keys as one layer, so that their order does not matter."""
    layer: dict[str, Any] = {}
    for key, value in values.items():
        _merge_layer(layer, reduce(lambda inner, name: {name: inner}, key.split(".")[::-1], value))
    return layer


def translate_aliases(layer: Mapping[str, Any]) -> dict[str, Any]:
    """Move the host's and PointNeXt's other spellings of a setting to its one key."""
    layer = copy_as_builtins(layer)
    for section, key in ((layer, "criterion"), (layer.get("model"), "criterion_args")):
        if isinstance(section, dict) and isinstance(section.get(key), dict):
            layer["criterion_args"] = section.pop(key)
    if isinstance(loss := layer.get("criterion_args"), dict) and "ignore_index" in loss:
        layer["ignore_index"] = loss.pop("ignore_index")
    if "use_amp" in layer:
        layer.setdefault("precision", "auto" if layer["use_amp"] else "fp32")
    return layer


def _apply_layer(cfg: dict[str, Any], layer: Mapping[str, Any]) -> None:
    """`imports` accumulate. Inherited `decay_epochs` shrink, if the run would end before them."""
    old_epochs, milestones = cfg["epochs"], cfg.get("decay_epochs")
    imports = [*dict.fromkeys(cfg["imports"] + resolve_imports(layer.get("imports")))]
    _merge_layer(cfg, translate_aliases(layer) | {"imports": imports})
    with suppress(TypeError, ValueError):  # validation reports wrong types
        if "decay_epochs" not in layer and cfg["epochs"] <= max(milestones or ()) < old_epochs:
            scaled = (epoch * cfg["epochs"] / old_epochs for epoch in milestones or ())
            cfg["decay_epochs"] = [max(1, round(epoch)) for epoch in scaled]


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    """Command-line arguments or a mapping, as values by dotted key."""
    parsed = dict(overrides) if isinstance(overrides, Mapping) else parse_arguments(overrides)
    # The loss is stored once, at the top level, and copied into the model last.
    parsed = {key.replace("model.criterion_args", "criterion_args"): v for key, v in parsed.items()}
    return {key: str(v) if isinstance(v, Path) else v for key, v in parsed.items()}


def resolve_config(
    layers: Sequence[Mapping[str, Any]], overrides: Overrides = (), validate: bool = True
) -> Config:
    """Merge `layers` over the defaults, apply `overrides`, validate and freeze. It has no effects."""
    cfg = Settings().model_dump()
    for layer in layers:
        _apply_layer(cfg, layer)
    before, overrides = copy_as_builtins(cfg), parse_overrides(overrides)
    for key in overrides:
        check_parents_are_sections(before, key)
    _apply_layer(cfg, nest_keys(overrides))
    if validate:
        for schema in (Settings, SchedulerSettings, UnsupportedSettings):
            schema(**{name: cfg[name] for name in schema.model_fields if name in cfg})
        for key in overrides:
            check_override(before, cfg, key)
        check_keys(cfg)
        if cfg["model"] is None:
            raise UserError("The cfg has no `model` section.")
        cfg["model"]["criterion_args"] = cfg["criterion_args"]
    return freeze_config(cfg)


def resolve_trusted_config(layers: Sequence[Mapping[str, Any]], overrides: Overrides) -> Config:
    """As `resolve_config`, after importing the `imports` of layers that the user has chosen."""
    overrides = parse_overrides(overrides)
    for layer in (*layers, overrides):
        import_modules(resolve_imports(layer.get("imports")))
    return resolve_config(layers, overrides)


def read_config(path: str | Path, overrides: Overrides = ()) -> Config:
    return resolve_trusted_config(list(read_layers(path).values()), overrides)


def load_config(path: str | Path, overrides: Overrides = ()) -> EasyConfig:
    """Read a cfg with the files that it inherits, apply overrides, and validate it.

    Args:
        path: a YAML file, or a shipped cfg such as `cfgs/modelnet40/pointmda.yaml`.
        overrides: `key=value` strings, or a mapping from dotted keys to values.

    Returns:
        The caller's own editable copy, whose `.model` goes to the host's `build_model_from_cfg`.

    Raises:
        UserError: for an unreadable file, an unknown key or an invalid value.
    """
    return copy.deepcopy(read_config(path, overrides))


def update_config(cfg: Config, values: Mapping[str, Any]) -> Config:
    """A copy of `cfg` with values that the run derived, by dotted key. They are not validated."""
    updated = copy_as_builtins(cfg)
    _merge_layer(updated, nest_keys(values))
    return freeze_config(updated)


def serialize_config(cfg: Config) -> dict[str, Any]:
    """Plain data, with the loss stated once."""
    plain: dict[str, Any] = copy_as_builtins(cfg)
    plain["model"].pop("criterion_args", None)
    return plain


def format_config(cfg: Config) -> str:
    return format_yaml(serialize_config(cfg))
