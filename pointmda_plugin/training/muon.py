"""The Muon optimizer (Jordan et al., 2024), with AdamW for the parameters that it does not suit.

torch's own Muon takes only 2-D parameters, which excludes the host's convolutions, and computes
in bfloat16, which is slow on most CPUs.
"""

import math
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
_ITERATION_COUNT = 5
_COEFFICIENTS = (3.4445, -4.7750, 2.0315)  # of the quintic Newton-Schulz iteration
_UPDATE_RMS = 0.2  # that of AdamW, so that both take one learning rate (Liu et al., 2025)
_MIN_SIDE, _MAX_SIDE = 16, 256  # of a matrix's shorter side; the cost grows with its square


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Keep the singular vectors of `matrix`, and bring its singular values near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize_matrix(matrix.mT).mT
    a, b, c = _COEFFICIENTS
    x = matrix / matrix.norm().clamp_min(1e-20)
    for _ in range(_ITERATION_COUNT):
        gram = x @ x.mT
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def _is_orthogonalized(parameter: Tensor) -> bool:
    return parameter.dim() > 1 and _MIN_SIDE <= min(parameter.flatten(1).shape) <= _MAX_SIDE


class Muon(torch.optim.AdamW):
    """Orthogonalises the Nesterov momentum of weight matrices. The arguments are AdamW's."""

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        gradients = {}
        for group in self.param_groups:
            for parameter in filter(_is_orthogonalized, group["params"]):
                if parameter.grad is not None:
                    self._update_matrix(parameter, parameter.grad, group)
                    gradients[parameter], parameter.grad = parameter.grad, None  # AdamW skips it
        super().step()
        for parameter, gradient in gradients.items():
            parameter.grad = gradient

    def _update_matrix(self, parameter: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        if not (state := self.state[parameter]):
            # AdamW's `load_state_dict` requires a `step` in every entry.
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(parameter))
        momentum = state["momentum"].lerp_(gradient, 1 - _MOMENTUM)
        update = orthogonalize_matrix(gradient.lerp(momentum, _MOMENTUM).flatten(1))
        step_size = group["lr"] * _UPDATE_RMS * math.sqrt(max(update.shape))
        parameter.mul_(1 - group["lr"] * group["weight_decay"])
        parameter.sub_(update.reshape(parameter.shape), alpha=step_size)
