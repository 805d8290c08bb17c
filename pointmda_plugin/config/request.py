"""A cfg together with the origin of its values, which decides their priority over a checkpoint's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..version import __version__
from .frozen import Config, flatten_config
from .key_validation import check_top_level_keys
from .loading import (
    Overrides,
    is_shipped,
    parse_overrides,
    read_layers,
    resolve_config,
    resolve_trusted_config,
    translate_aliases,
)


class ConfigRequest(NamedTuple):
    cfg: Config
    overrides: dict[str, Any]
    name: str  # of the file, with its directory
    file_values: dict[str, Any]  # by dotted key, before the overrides
    user_keys: frozenset[str]  # those that the user's own files set

    def describe_source(self) -> dict[str, Any]:
        """The checkpoint entry `cfg_source`."""
        return {"name": self.name, "version": __version__, "values": self.file_values}

    def is_explicit(self, key: str) -> bool:
        return key in self.user_keys or key in flatten_config(self.overrides)

    def find_explicit_values(self, source: Mapping[str, Any] | None) -> dict[str, Any]:
        """The file values that have priority over a checkpoint whose `cfg_source` is `source`.

        They are the user's own, and any edits to a shipped file since that run. A value that the run
        also read is not among them: it is either the checkpoint's too, or the run overrode it.
        """
        current = flatten_config(self.cfg)
        previous = source["values"] if source else {}
        is_same_file = source and (source["name"], source["version"]) == (self.name, __version__)
        return {
            key: value
            for key, value in self.file_values.items()
            if (is_same_file or key in self.user_keys)
            and (key not in previous or previous[key] != value)
            and current.get(key, ...) == value  # not overridden now
        }


def read_request(path: str | Path, overrides: Overrides = ()) -> ConfigRequest:
    layers, overrides = read_layers(path), parse_overrides(overrides)
    cfg = resolve_trusted_config(list(layers.values()), overrides)
    file_values = flatten_config(resolve_config(list(layers.values()), validate=False))
    keys = {
        k
        for p, layer in layers.items()
        if not is_shipped(p)
        for k in flatten_config(translate_aliases(layer))
    }
    check_top_level_keys(cfg, (key for key in keys if "." not in key))
    user_keys = frozenset(key for key in file_values if {key, key.replace(".backbone", "")} & keys)
    return ConfigRequest(cfg, overrides, "/".join([*layers][-1].parts[-2:]), file_values, user_keys)
