"""Files and overrides in, one validated and immutable cfg out."""

from .. import plugin  # noqa: F401  # cfgs name the classes that it registers
from .frozen import Config
from .loading import format_config, load_config, read_config, resolve_config, update_config

__all__ = [
    "Config",
    "format_config",
    "load_config",
    "read_config",
    "resolve_config",
    "update_config",
]
