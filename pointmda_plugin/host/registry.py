"""Speeds up the host's registries, each of which searches every module for its own package."""

import sys

from openpoints.utils.registry import Registry


def _get_caller_package() -> str:
    """Two frames up, past `Registry.__init__`."""
    return sys._getframe(2).f_globals["__name__"].partition(".")[0]


def patch_registry() -> None:
    Registry.infer_scope = staticmethod(_get_caller_package)
