"""Launches a Triton kernel on its tensors' own device and that device's current stream."""

from typing import Any

import torch
from torch import Tensor


def launch(
    kernel: Any, grid: tuple[int, ...], first: Tensor, /, *args: Any, **options: Any
) -> None:
    with torch.cuda.device_of(first):
        kernel[grid](first, *args, **options)
