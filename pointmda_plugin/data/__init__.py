"""Data sets, splits, batches and augmentation."""

from .. import plugin  # noqa: F401  # first: it imports this package's modules
