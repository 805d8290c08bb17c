"""Compares a back end's ops with the reference, on small inputs, on the current machine."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import reference
from .reference import Encoding


class Target(NamedTuple):
    """A back-end module, with the device and feature dtype to check it on."""

    backend: Any
    device: torch.device
    dtype: torch.dtype = torch.float32

    def call(self, function: str, *args: Any) -> Any:
        return getattr(self.backend, function)(*map(self.move, args))

    def move(self, value: Any) -> Any:
        return value.detach().to(self.device).contiguous() if torch.is_tensor(value) else value

    def compare(self, function: str, *args: Any) -> None:
        expected = getattr(reference, function)(*args)
        torch.testing.assert_close(self.call(function, *args).cpu(), expected)

    def assert_near(
        self, actual: Iterable[Tensor], expected: Iterable[Tensor], tolerance: float = 0
    ) -> None:
        tolerance += 2e-3 if self.dtype == torch.float32 else 2e-2  # float32 may mean TF32
        for value, exact in zip(actual, expected, strict=True):
            if not (error := (value.cpu().float() - exact).norm() / exact.norm()) < tolerance:
                raise AssertionError(f"relative error {error:.2g} exceeds {tolerance}")


def list_dtypes(device: torch.device) -> list[torch.dtype]:
    """The feature dtypes that are checked on `device`."""
    if device.type != "cuda":
        return [torch.float32]
    has_bfloat16 = torch.cuda.get_device_capability(device) >= (8, 0)
    return [torch.float32, torch.float16, *[torch.bfloat16] * has_bfloat16]


def _sample_uniform(*shape: int) -> Tensor:
    """Values in [0, 1) that depend on `shape` alone, and leave the global generator unchanged."""
    return torch.rand(shape, generator=torch.Generator().manual_seed(sum(shape)))


def _sample_indices() -> Tensor:
    return (_sample_uniform(2, 20, 3) * 250).long()


def check_sampling(target: Target) -> None:
    target.compare("farthest_point_sample", _sample_uniform(2, 250, 3), 20)
    target.compare("farthest_point_sample", _sample_uniform(1, 9000, 3), 4)


def check_knn(target: Target) -> None:
    target.compare("knn", _sample_uniform(2, 250, 3), _sample_uniform(2, 3, 3), 20)
    target.compare("knn", _sample_uniform(1, 17000, 3), _sample_uniform(1, 2, 3), 5)


def check_three_nn(target: Target) -> None:
    target.compare("three_nn", _sample_uniform(2, 250, 3), _sample_uniform(2, 20, 3))


def check_ball_query(target: Target) -> None:
    target.compare("ball_query", _sample_uniform(2, 250, 3), _sample_uniform(2, 20, 3), 0.25, 16)


def check_group(target: Target) -> None:
    x, grad = _sample_uniform(2, 4, 250), _sample_uniform(2, 4, 20, 3)
    target.compare("group", x.to(target.dtype), _sample_indices())
    target.compare("group_backward", grad.to(target.dtype), _sample_indices(), 250)


def check_interpolate(target: Target) -> None:
    x, grad = _sample_uniform(2, 4, 250).to(target.dtype), _sample_uniform(2, 4, 20)
    idx, weight = _sample_indices(), _sample_uniform(1, 2, 20, 3)[0]
    target.compare("interpolate", x, idx, weight)
    target.compare("interpolate_backward", grad, idx, weight, 250)


def check_encode(target: Target) -> None:
    p, encoding = _sample_uniform(50, 3), Encoding(3, 1.0, True)
    out = target.call("encode", p, encoding, torch.float32)
    padding = (0, out.shape[1] - encoding.channels)
    target.assert_near([out], [torch.nn.functional.pad(reference.encode(p, encoding), padding)])


def _build_edges(channel_count: int) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Encoding]:
    pos, encoding = _sample_uniform(2, 250, 3), Encoding(3, 1.0, True)
    # Distinct integers are exact in every dtype, and leave the max no near ties.
    x = _sample_uniform(2, 250, channel_count).argsort(1) - 128.0
    weight = (_sample_uniform(channel_count, encoding.channels) - 0.5) / 30
    return x, pos, pos[:, :70], reference.knn(pos, pos[:, :70], 5), weight, encoding


def check_edges(target: Target) -> None:
    x, pos, origin, idx, weight, encoding = _build_edges(64)
    inputs, geometry = (x.requires_grad_(), weight.requires_grad_()), (pos, origin, idx)
    for pool in (True, False):
        # With x at zero, nothing hides an error in DA.
        for features in (x * 0, x):
            expected = reference.edges(features, *geometry, weight, encoding, pool)
            cast = features.to(target.dtype)
            out, argmax = target.call("edges", cast, *geometry, weight, encoding, pool)
            target.assert_near([out], [expected])
        grad = _sample_uniform(*out.shape) - 0.5
        actual = target.call("edges_backward", grad.to(target.dtype), argmax, *geometry, encoding)
        target.assert_near(actual, torch.autograd.grad(expected, inputs, grad))


def check_stack(target: Target) -> None:
    x, *rest = _build_edges(64)
    weights = (_sample_uniform(2, 64, 64) - 0.5) / 4
    norms = _sample_uniform(4, 2, 64) - 0.5
    norms[:, 0] += norms[:, 0].sign() / 2
    mixing, eps = [1.0, 0, 0, 1, 1, 0, 2, 1, 1], 1e-5
    all_edges = reference.edges(x, *rest, False).flatten(0, 1)  # type: ignore[call-arg,arg-type]
    for e in (all_edges.to(target.dtype), all_edges[:, :1].to(target.dtype)):
        out, stats, *saved = target.call("stack_train", e, weights, norms, mixing, eps)
        inputs = [tensor.float().detach().requires_grad_() for tensor in (e, weights, norms)]
        values, exact_stats = reference.stack(inputs[0], inputs[1], inputs[2], mixing, eps)
        inferred = target.call("stack_infer", e, weights, norms, exact_stats, mixing, eps)
        expected = values.amax(1)
        target.assert_near([out, inferred, *stats], [expected, expected, *exact_stats])
        # The gradient follows the kernel's own argmax, since near ties can go either way.
        pooled = values.gather(1, saved[-1].cpu().long().unsqueeze(1))[:, 0]
        grad = (_sample_uniform(*out.shape) - 0.5).to(target.dtype)
        arguments = (grad, e, weights, norms, stats, *saved, mixing, eps)
        actual = target.call("stack_backward", *arguments)
        # Rounding flips a fraction f of the ReLUs, which changes a gradient by about sqrt(f).
        target.assert_near(
            actual,
            torch.autograd.grad(pooled, inputs, grad.float()),
            0.15 if target.dtype == torch.bfloat16 else 0.05,
        )
    values, stats = reference.stack(all_edges, weights, norms, mixing, eps)
    edges = tuple(map(target.move, (x.to(target.dtype), *rest)))
    out = target.call("edge_stack_infer", edges, weights, norms, stats, mixing, eps)
    target.assert_near([out.flatten(0, 1)], [values.amax(1)])


def run_check(check: Callable[[Target], None], target: Target) -> str | None:
    """The exception that `check(target)` raises, as one line, or None if it passes."""
    # A new thread has none of the caller's modes: no autocast, no_grad, or tracing.
    with ThreadPoolExecutor(1) as pool:
        error = pool.submit(check, target).exception()
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}" if error else None
