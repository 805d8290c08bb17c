"""Postpones the host's imports of libraries that take seconds to load and are rarely used."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

import wrapt

# The host imports these names at module level, and only ever calls them.
_DEFERRED_NAMES = {
    "sklearn.decomposition": ("FactorAnalysis",),
    "sklearn.metrics": ("confusion_matrix",),
    "sklearn.neighbors": ("KDTree",),
    "torchvision.datasets.utils": ("check_integrity", "extract_archive"),
    "scipy.linalg": ("expm", "norm"),
}


@contextmanager
def defer_host_imports() -> Iterator[None]:
    """Within the block, importing one of those names gives a proxy that loads it when called."""
    module_names = [name for name in _DEFERRED_NAMES if name not in sys.modules]
    for module_name in module_names:
        sys.modules[module_name] = placeholder = ModuleType(module_name)
        for name in _DEFERRED_NAMES[module_name]:
            setattr(placeholder, name, wrapt.lazy_import(module_name, name))
    try:
        yield
    finally:
        for module_name in module_names:
            del sys.modules[module_name]
