"""The host's networks with Detail Activation, and backbones built from its blocks."""

from .. import plugin  # noqa: F401  # first: it imports this package's modules
