"""An exponential moving average of a model's weights and buffers."""

import torch
from torch import Tensor, nn

from ..layers import DetailActivation


class WeightAverage:
    """Averages `source` into `model`, a second instance of the same network, without synchronising.

    Update number n, counted from 1, uses the decay min(`decay`, (1 + n) / (10 + n)), so that the
    initial weights are soon forgotten. Integer buffers, and DA's ramp and lengths, are copied.
    """

    def __init__(self, source: nn.Module, model: nn.Module, decay: float) -> None:
        state = source.state_dict()
        model.load_state_dict(state)
        self.model, self.decay = model.eval().requires_grad_(False), decay
        self.update_count = torch.zeros(
            (), dtype=torch.int64, device=next(source.parameters()).device
        )
        schedules = tuple(
            f"{name}."
            for name, layer in source.named_modules()
            if isinstance(layer, DetailActivation)
        )
        self._averaged: tuple[list[Tensor], list[Tensor]] = ([], [])
        self._copied: dict[torch.dtype, tuple[list[Tensor], list[Tensor]]] = {}
        # A tensor that several modules share has several names, and must be updated once.
        unique = {value.data_ptr(): (name, value) for name, value in model.state_dict().items()}
        for name, value in unique.values():
            is_averaged = value.is_floating_point() and not name.startswith(schedules)
            lists = (
                self._averaged if is_averaged else self._copied.setdefault(value.dtype, ([], []))
            )
            lists[0].append(value)
            lists[1].append(state[name])

    @torch.no_grad()
    def update(self) -> None:
        count = self.update_count.add_(1)
        averages, values = self._averaged
        steps = torch._foreach_sub(values, averages)
        torch._foreach_mul_(steps, (9 / (10 + count)).clamp_min(1 - self.decay))
        torch._foreach_add_(averages, steps)
        for copies, originals in self._copied.values():
            torch._foreach_copy_(copies, originals)
