"""The Point-MDA encoder and decoder, as plain torch modules."""

from .decoder import PointMDADecoder
from .encoder import PointMDAEncoder

__all__ = ["PointMDADecoder", "PointMDAEncoder"]
