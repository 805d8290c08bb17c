"""Replays a function of a batch as one CUDA graph, which removes its per-kernel launch cost."""

import gc
import logging
import pickle
import random
import warnings
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .ops.dispatch import get_backend_setting, needs_default_stream

log = logging.getLogger(__name__)

EAGER_CALL_COUNT = 4  # before capture: they compile kernels and create lazily built state
_MAX_GRAPH_COUNT = 8  # of one function; further input shapes run eagerly


_REPLAY_TOLERANCE = 0.25  # relative to a call's own change; Adam amplifies the rounding of atomics

State = dict[str, list[Tensor]]


class _Capture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: dict[str, Tensor]
    output: Any


@cache
def get_stream(device: torch.device, purpose: str) -> torch.cuda.Stream:
    """One side stream for each `purpose`, since the allocator caches memory for each stream."""
    return torch.cuda.Stream(device)


def _get_host_rng_state() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))


def _flatten(tensors: list[Tensor]) -> Tensor:
    return torch.cat([x.detach().flatten().float() for x in tensors]).nan_to_num(0, 0, 0)


def compare_effects(
    trial: Callable[[], Tensor | None], call: Callable[[], Tensor | None], state: State
) -> tuple[Tensor | None, str | None]:
    """Run `trial`, undo its changes to `state`, and run `call`.

    Returns the output of `call`, and the name of a group of `state`, or `output`, in which the two
    differ; None if they agree.
    """
    state = {name: [x.detach() for x in tensors] for name, tensors in state.items() if tensors}
    initial = {name: [x.clone() for x in tensors] for name, tensors in state.items()}
    trial_output = trial()
    actual = {name: _flatten(tensors) for name, tensors in state.items()}
    for name, tensors in state.items():
        for tensor, value in zip(tensors, initial[name], strict=True):
            tensor.copy_(value)
    output = call()
    if output is not None and trial_output is not None:
        actual["output"], state["output"] = _flatten([trial_output]), [output]
        initial["output"] = [torch.zeros_like(output)]
    for name, tensors in state.items():
        expected = _flatten(tensors)
        change = (expected - _flatten(initial[name])).norm()
        if (actual[name] - expected).norm() > _REPLAY_TOLERANCE * change:
            return output, name
    return output, None


class GraphedFunction:
    """`function(inputs, *constants)`, captured once for each set of input shapes and constants.

    A replay repeats the function's device work and none of its Python side effects. The function
    runs eagerly, and the log says why, if it synchronises, draws random numbers on the host, cannot
    be captured, or if the first replay differs from an eager call. It returns a tensor or None.

    Args:
        function: takes a dict of tensors on `device`, then hashable constants.
        name: what the log calls it.
        device: on anything but a CUDA device, the function is called directly.
        enabled: False has the same effect.
        get_state: the tensors that `function` changes in place, in named groups.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        device: torch.device,
        enabled: bool = True,
        get_state: Callable[[], State] = dict,
    ) -> None:
        self._function, self._name, self._device = function, name, device
        self._get_state = get_state
        self.enabled = enabled and device.type == "cuda"
        self._captures: dict[Hashable, _Capture] = {}
        self._call_counts: Counter[Hashable] = Counter()

    @property
    def graph_count(self) -> int:
        return len(self._captures)

    def __call__(self, inputs: dict[str, Tensor], *constants: Hashable) -> Any:
        """The function's result. The next call may overwrite its tensors."""
        # An enclosing autocast caches its casts of the weights, and frees them when it ends.
        if not self.enabled or torch.is_autocast_enabled("cuda"):
            return self._function(inputs, *constants)
        key = (
            get_backend_setting(),
            torch.is_inference_mode_enabled(),
            constants,
            *((name, x.shape, x.dtype) for name, x in inputs.items()),
        )
        with torch.cuda.device(self._device):
            if key not in self._captures:
                if needs_default_stream(self._device):
                    self.disable("it uses the OpenPoints extension", is_expected=True)
                if not self.enabled or self.graph_count == _MAX_GRAPH_COUNT:
                    return self._function(inputs, *constants)
                self._call_counts[key] += 1
                if self._call_counts[key] <= EAGER_CALL_COUNT:
                    is_last = self._call_counts[key] == EAGER_CALL_COUNT
                    return self._warm_up(
                        self._probe if is_last else self._function, inputs, constants
                    )
                try:
                    self._captures[key] = self._capture(inputs, constants)
                except Exception as error:  # the eager call repeats any other failure
                    self.disable(f"capture failed: {repr(error)[:200]}")
                    return self._function(inputs, *constants)
                return self._verify(self._captures[key], inputs, constants)
            capture = self._captures[key]
            for name, tensor in inputs.items():
                capture.inputs[name].copy_(tensor)
            capture.graph.replay()
        return capture.output

    def disable(self, reason: str, is_expected: bool = False) -> None:
        """Run eagerly from now on, and log `reason`: as a warning unless it `is_expected`."""
        if self.enabled:
            level = logging.INFO if is_expected else logging.WARNING
            log.log(level, "%s runs without a CUDA graph, because %s.", self._name, reason)
        self.enabled = False

    def _warm_up(self, function: Callable[..., Any], inputs: Any, constants: Any) -> Any:
        """Call `function` on the capture stream, since libraries keep a workspace for each stream."""
        stream, current = get_stream(self._device, "capture"), torch.cuda.current_stream()
        stream.wait_stream(current)
        try:
            with torch.cuda.stream(stream):
                return function(inputs, *constants)
        finally:
            current.wait_stream(stream)

    def _verify(self, capture: _Capture, inputs: dict[str, Tensor], constants: Any) -> Any:
        """Call the function eagerly, and disable replay unless it has the same effect."""
        rng_state = torch.cuda.get_rng_state()

        def replay() -> Tensor | None:
            capture.graph.replay()
            torch.cuda.set_rng_state(rng_state)
            return capture.output

        call = partial(self._warm_up, self._function, inputs, constants)
        output, difference = compare_effects(replay, call, self._get_state())
        if difference:
            self.disable(f"a replay differs from an eager call in its {difference}")
        return output

    def _probe(self, *args: Any) -> Any:
        """Call the function, and disable capture if it does what a graph cannot repeat."""
        rng_state, previous_mode = _get_host_rng_state(), torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                output = self._function(*args)
            finally:
                torch.cuda.set_sync_debug_mode(previous_mode)
        for warning in caught:
            if "called a synchronizing" in str(warning.message):
                self.disable(f"it synchronises at {warning.filename}:{warning.lineno}")
        if rng_state != _get_host_rng_state():
            self.disable("it draws random numbers on the CPU")
        # Each graph reserves its own peak memory, and a step this large is not bound by launches.
        if torch.cuda.max_memory_allocated() > torch.cuda.mem_get_info()[1] / 3:
            self.disable("it needs over a third of the device's memory", is_expected=True)
        return output

    def _capture(self, inputs: dict[str, Tensor], constants: Any) -> _Capture:
        gc.collect()  # destroying an unreachable graph during the capture would invalidate it
        static_inputs = {name: tensor.clone() for name, tensor in inputs.items()}
        graph, stream = torch.cuda.CUDAGraph(), get_stream(self._device, "capture")
        pool = torch.cuda.graph_pool_handle()
        # Other threads, such as a data loader's, may go on using the device.
        options: Any = {"stream": stream, "capture_error_mode": "thread_local"}
        with torch.cuda.stream(torch.cuda.current_stream()):  # restores it if capture raises
            try:
                with torch.cuda.graph(graph, pool, **options):
                    return _Capture(graph, static_inputs, self._function(static_inputs, *constants))
            except Exception:
                # An invalidated capture leaves the allocator and the generator in capture mode.
                with suppress(RuntimeError):
                    torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)
                with torch.cuda.graph(torch.cuda.CUDAGraph(), **options):
                    torch.zeros((), device=self._device)
                raise
