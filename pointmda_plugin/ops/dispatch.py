"""Selects the back end that runs each op."""

import importlib
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import Any

import torch
import wrapt

from ..errors import build_choice_error
from . import reference, selfcheck
from .registry import OPS, list_ops

log = logging.getLogger(__name__)

_MODULES = {"numba": "cpu", "host": "host_cuda", "triton": "gpu"}
_BY_DEVICE = {"cpu": ("numba",), "cuda": ("triton", "host")}  # in order of preference
BACKENDS = ("auto", *_MODULES, "reference")

_preferred, _strict = "auto", False


class BackendError(RuntimeError):
    """In strict mode, a kernel is missing or has failed its self-check."""


@contextmanager
def use_backend(name: str, strict: bool = False) -> Iterator[None]:
    """Prefer one back end within a `with` block.

    Args:
        name: one of `BACKENDS`. Ops that it lacks are selected as usual; `reference` lacks none.
        strict: an op whose kernel is missing or fails its self-check raises `BackendError` instead
            of falling back. Inputs that no kernel accepts, such as float64, still use the reference.

    Raises:
        UserError: `name` is unknown.
    """
    global _preferred, _strict  # torch.compile can guard on a global
    if name not in BACKENDS:
        raise build_choice_error("back end", name, BACKENDS)
    previous, _preferred, _strict = (_preferred, _strict), name, strict
    try:
        yield
    finally:
        _preferred, _strict = previous


def get_backend_setting() -> tuple[str, bool]:
    """The arguments of the innermost `use_backend`."""
    return _preferred, _strict


@cache
def _import_backend(name: str) -> ModuleType | None:
    try:
        return importlib.import_module(f".{_MODULES[name]}", __package__)
    except Exception as error:  # a broken build can raise anything
        is_absent = isinstance(error, ModuleNotFoundError) and name == "host"
        level = logging.INFO if is_absent else logging.WARNING
        log.log(level, "The %s back end is not available: %s", name, error)
        return None


@cache
def _list_candidates(op: str, device_type: str, preferred: str) -> list[str]:
    names = _BY_DEVICE.get(device_type, ())
    if (device_type, preferred) == ("cpu", "triton") and os.environ.get("TRITON_INTERPRET") == "1":
        names = ("triton",)
    ordered = sorted(names, key=lambda name: name != preferred)
    return [name for name in ordered if op in list_ops(_import_backend(name))]


@cache
def find_failure(name: str, op: str, device: torch.device, dtype: torch.dtype) -> str | None:
    """Why back end `name` fails the self-check of `op`, or None. The result is cached."""
    target = selfcheck.Target(_import_backend(name), device, dtype)
    if reason := selfcheck.run_check(OPS[op].check, target):
        log.warning("The %s kernel for %s failed its check, and is not used: %s", name, op, reason)
    return reason


def _select_backend(
    op: str, device: torch.device, dtype: torch.dtype, preferred: str, strict: bool
) -> str:
    if preferred == "reference":
        return preferred
    names = _list_candidates(op, device.type, preferred)
    if strict and preferred != "auto":
        names = [name for name in names if name == preferred]
    for name in names:
        if name == "numba":  # its self-check would compile kernels that the caller may not need
            return name
        # The host's kernels always launch on the default stream, which graph capture never uses.
        if name == "host" and torch.accelerator.current_stream(device).stream_id != 0:
            continue
        if not (reason := find_failure(name, op, device, dtype)):
            return name
        if strict:
            raise BackendError(f"The {name} kernel for {op} failed its check: {reason}")
    if strict and not OPS[op].optional:
        raise BackendError(f"Back end '{preferred}' has no kernel for {op} on {device}.")
    return "reference"


def _select_constant_backend(*args: Any) -> str:
    return _select_backend(*args)


# As a decorator, this would import torch._dynamo, which takes as long as importing torch.
wrapt.register_post_import_hook(
    lambda _: torch.compiler.assume_constant_result(_select_constant_backend), "torch._dynamo"
)


def get_backend(op: str, device: torch.device, dtype: torch.dtype = torch.float32) -> str:
    """The name of the back end that runs `op` on tensors of this `device` and `dtype`."""
    return _select_constant_backend(op, device, dtype, _preferred, _strict)


def get_backends(device: torch.device, dtype: torch.dtype = torch.float32) -> dict[str, str]:
    """The name of the back end of each op on `device`, for features of `dtype`."""
    return {op: get_backend(op, device, dtype) for op in OPS}


def needs_default_stream(device: torch.device) -> bool:
    """Whether the host's extension is in use, so that another stream would get the slow reference."""
    return get_backend("farthest_point_sample", device) == "host"


def check_op(op: str, device: torch.device) -> dict[str, str | None]:
    """For each back end that offers `op` on `device`, why it fails its self-check, or None."""
    dtypes = selfcheck.list_dtypes(device)
    return {
        name: next(filter(None, (find_failure(name, op, device, d) for d in dtypes)), None)
        for name in _list_candidates(op, device.type, _preferred)
    }


def is_eager(x: torch.Tensor) -> bool:
    """Whether nothing traces or intercepts ops on `x`, so that a kernel can be called directly.

    A `torch.library` op costs more time to dispatch than a small GPU kernel takes to run.
    """
    return not (
        torch.compiler.is_compiling()
        or type(x) is not torch.Tensor
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


def has_kernel(op: str, x: torch.Tensor) -> bool:
    """Whether `op` runs as a kernel on a tensor like `x`, rather than as plain torch."""
    if x.dtype not in (torch.float32, torch.bfloat16, torch.float16) or x.numel() == 0:
        return False
    backend = get_backend(op, x.device, x.dtype)
    return backend != "reference" and (backend != "numba" or x.dtype != torch.float16)


def get_kernel(op: str, x: torch.Tensor, function: str = "") -> Callable[..., Any]:
    """`function` (by default `op` itself) of the back end that runs `op` on a tensor like `x`."""
    # A backward pass can run after the `use_backend("reference")` block of another call has begun.
    preferred = "auto" if _preferred == "reference" else _preferred
    name = _select_backend(op, x.device, x.dtype, preferred, _strict)
    return getattr(reference if name == "reference" else _import_backend(name), function or op)
