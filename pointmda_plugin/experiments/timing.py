"""Interleaved timing, so that drift in the machine's speed affects every call equally."""

import time
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import torch

from ..cuda_graphs import EAGER_CALL_COUNT
from ..hardware import synchronize_device

_MIN_SAMPLE_SECONDS = 0.3
_MIN_SAMPLE_COUNT, _MAX_TOTAL_SECONDS = 3, 12  # a slow call stops once it has reached both


def _measure_seconds(call: Callable[[], Any], repeat_count: int, device: torch.device) -> float:
    synchronize_device(device)
    start_time = time.perf_counter()
    for _ in range(repeat_count):
        call()
    synchronize_device(device)
    return (time.perf_counter() - start_time) / repeat_count


def time_interleaved[Key: Hashable](
    calls: Mapping[Key, Callable[[], Any]], rounds: int, device: torch.device
) -> dict[Key, dict[str, float]]:
    """Milliseconds for each call: the median over the rounds, and the quartiles."""
    repeat_counts = {}
    for key, call in calls.items():
        # The first call compiles and fills caches; on a GPU, the last one captures the graph.
        for _ in range(EAGER_CALL_COUNT + 2 if device.type == "cuda" else 1):
            call()
        repeat_counts[key] = max(1, int(_MIN_SAMPLE_SECONDS / _measure_seconds(call, 1, device)))
    samples: dict[Key, list[float]] = {key: [] for key in calls}
    for _ in range(rounds):
        for key, call in calls.items():
            total_seconds = sum(samples[key]) * repeat_counts[key] / 1000
            if len(samples[key]) < _MIN_SAMPLE_COUNT or total_seconds < _MAX_TOTAL_SECONDS:
                samples[key].append(1000 * _measure_seconds(call, repeat_counts[key], device))
    quartiles = {
        key: np.percentile(values, (25, 50, 75)).tolist() for key, values in samples.items()
    }
    return {key: dict(zip(("q1", "median", "q3"), q, strict=True)) for key, q in quartiles.items()}
