"""The immutable form of the host's `EasyConfig`."""

from collections.abc import Mapping
from typing import Any, NoReturn

from openpoints.utils import EasyConfig


def _reject_mutation(*_: Any, **__: Any) -> NoReturn:
    raise TypeError("A cfg is immutable. Use update_config, or edit a deep copy.")


class _FrozenList(list[Any]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _reject_mutation
    append = extend = insert = pop = remove = clear = sort = reverse = _reject_mutation

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class Config(EasyConfig):
    """A cfg or one of its sections. A deep copy is mutable, as the host's factories require."""

    __setitem__ = __delitem__ = __ior__ = _reject_mutation
    update = setdefault = pop = popitem = clear = _reject_mutation

    def __reduce__(self) -> tuple[Any, ...]:
        return Config, (dict(self),)

    def __deepcopy__(self, _: Any) -> EasyConfig:
        return _convert(self, EasyConfig, list)


def _convert(value: Any, mapping_type: type, list_type: type) -> Any:
    if isinstance(value, Mapping):
        return mapping_type({k: _convert(v, mapping_type, list_type) for k, v in value.items()})
    if isinstance(value, list | tuple):
        return list_type(_convert(item, mapping_type, list_type) for item in value)
    return value


def freeze_config(value: Mapping[str, Any]) -> Config:
    return _convert(value, Config, _FrozenList)


def copy_as_builtins(value: Any) -> Any:
    """A deep copy made of plain dicts and lists."""
    return _convert(value, dict, list)


def is_section(name: str, value: Any) -> bool:
    """The keys of `filter_by_modules_names` are module names, whose dots do not nest."""
    return isinstance(value, Mapping) and name != "filter_by_modules_names"


def flatten_config(section: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Every value under its dotted key."""
    flat: dict[str, Any] = {}
    for name, value in section.items():
        key = f"{prefix}{name}"
        flat |= (
            flatten_config(value, f"{key}.")
            if is_section(name, value)
            else {key: copy_as_builtins(value)}
        )
    return flat
