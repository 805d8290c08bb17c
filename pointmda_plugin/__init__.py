"""Point-MDA for OpenPoints.

Importing it loads neither torch nor the host. Its classes are registered, and the host is patched,
as soon as both packages have been imported, in either order.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import wrapt

from .version import __version__ as __version__

if TYPE_CHECKING:
    from . import ops as ops
    from .backbones.acceleration import accelerate as accelerate
    from .backbones.with_da import Call as Call
    from .backbones.with_da import Site as Site
    from .backbones.with_da import add_detail_activation as add_detail_activation
    from .backbones.with_da import register_adapter as register_adapter
    from .checkpoints.factory import create_model as create_model
    from .checkpoints.factory import list_models as list_models
    from .config import load_config as load_config
    from .formats import read_points as read_points
    from .inference import Detector as Detector
    from .inference import Predictor as Predictor
    from .inference import Segmenter as Segmenter
    from .layers import DetailActivation as DetailActivation
    from .layers import ResDMLP as ResDMLP
    from .layers import set_ramp as set_ramp
    from .models import PointMDAEncoder as PointMDAEncoder
    from .training.modes import run as run

_EXPORTS = {
    "backbones.acceleration": ("accelerate",),
    "backbones.with_da": ("Call", "Site", "add_detail_activation", "register_adapter"),
    "checkpoints.factory": ("create_model", "list_models"),
    "config": ("load_config",),
    "inference": ("Detector", "Predictor", "Segmenter"),
    "formats": ("read_points",),
    "layers": ("DetailActivation", "ResDMLP", "set_ramp"),
    "models": ("PointMDAEncoder",),
    "training": ("run",),
}
_MODULE_BY_NAME = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = ["__version__", "ops", *_MODULE_BY_NAME]  # noqa: PLE0604


def __getattr__(name: str) -> Any:
    if name == "ops":
        return import_module(".ops", __name__)
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULE_BY_NAME[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


wrapt.register_post_import_hook(lambda _: import_module(".plugin", __name__), "openpoints")
