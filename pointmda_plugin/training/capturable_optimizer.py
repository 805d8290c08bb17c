"""An optimizer step that a CUDA graph can capture."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import torch


class CapturableOptimizer:
    """Lets a CUDA graph replay an optimizer's step with a changing learning rate.

    Schedulers and checkpoints see plain floats in `param_groups`; only the step sees tensors.
    """

    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self._optimizer, groups = optimizer, optimizer.param_groups
        self._rates = torch.zeros(
            len(groups), device=next(g["params"][0] for g in groups if g["params"]).device
        ).unbind()

    @classmethod
    def create(cls, optimizer: torch.optim.Optimizer) -> Self | None:
        """None unless `optimizer` is torch's fused Adam or AdamW."""
        is_adam = type(optimizer) in (torch.optim.Adam, torch.optim.AdamW)
        return (
            cls(optimizer) if is_adam and all(g["fused"] for g in optimizer.param_groups) else None
        )

    def upload_learning_rates(self) -> None:
        for rate, group in zip(self._rates, self._optimizer.param_groups, strict=True):
            rate.fill_(group["lr"])

    @contextmanager
    def use_device_learning_rates(self) -> Iterator[None]:
        groups = self._optimizer.param_groups
        previous = [{key: group[key] for key in ("lr", "capturable")} for group in groups]
        for rate, group in zip(self._rates, groups, strict=True):
            group.update(lr=rate, capturable=torch.cuda.is_current_stream_capturing())
        try:
            yield
        finally:
            for values, group in zip(previous, groups, strict=True):
                group.update(values)
