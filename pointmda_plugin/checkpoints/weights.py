"""Builds a cfg's model, and loads a checkpoint's weights into it."""

from openpoints.models import build_model_from_cfg
from torch import Tensor, nn

from ..backbones.acceleration import accelerate
from ..backbones.with_da import get_neutral_branch_state
from ..config import Config
from ..errors import UserError, report_invalid_arguments


def build_model(cfg: Config) -> nn.Module:
    with report_invalid_arguments("the model"):
        model = build_model_from_cfg(cfg.model)
    return accelerate(model) if cfg.accelerate else model


def load_weights(model: nn.Module, weights: dict[str, Tensor]) -> None:
    """Load strictly, except that a backbone saved without DA loads into its DA version."""
    if (neutral_state := get_neutral_branch_state(model)).keys().isdisjoint(weights):
        weights = weights | neutral_state
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        details = " ".join(line.strip()[:200] for line in str(error).splitlines()[1:4])
        raise UserError(f"The checkpoint does not fit the cfg's model. {details}") from error
