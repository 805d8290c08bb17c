"""Patches to OpenPoints, which `plugin` applies."""

from .. import plugin  # noqa: F401  # first: it imports this package's modules
