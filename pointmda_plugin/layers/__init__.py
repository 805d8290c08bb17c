"""Point-MDA's building blocks, as plain torch modules. Features are channels last."""

from .detail_activation import DetailActivation, set_ramp
from .resdmlp import ResDMLP
from .stage import PooledLayer, Stage

__all__ = ["DetailActivation", "PooledLayer", "ResDMLP", "Stage", "set_ramp"]
