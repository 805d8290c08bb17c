"""The one training loop, and the run directory."""

from .modes import run

__all__ = ["run"]
