"""The device, the precision and the memory allocator."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import torch

from .errors import UserError
from .version import __version__

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def select_device(name: str) -> torch.device:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    try:
        device = (accelerator or torch.device("cpu")) if name == "auto" else torch.device(name)
    except RuntimeError as error:
        raise UserError(f"Unknown device '{name}'. Use auto, cpu, cuda, cuda:N or mps.") from error
    if device.type == "cpu":
        return torch.device("cpu")
    index = int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index
    if (
        not accelerator
        or accelerator.type != device.type
        or index >= torch.accelerator.device_count()
    ):
        raise UserError(f"Device {device.type}:{index} is not available. Use device=auto or cpu.")
    torch.accelerator.set_device_index(index)
    return torch.device(device.type, index)


def select_precision(name: str, device: torch.device) -> str:
    """`auto` is bf16 only where the hardware multiplies it natively."""
    if name != "auto":
        return name
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    features = torch.cpu.get_capabilities() if device.type == "cpu" else {}
    return "bf16" if features.get("avx512_bf16") or features.get("amx_bf16") else "fp32"


def create_autocast(precision: str, device: torch.device) -> torch.autocast:
    dtype = None if precision == "fp32" else DTYPES[precision]
    return torch.autocast(device.type, dtype, enabled=dtype is not None)


@contextmanager
def match_convolution_precision(device: torch.device) -> Iterator[None]:
    """Let float32 convolutions use TF32 only if matrix products do, which by default they do not."""
    if device.type != "cuda":
        yield
        return
    previous = torch.backends.cudnn.allow_tf32
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.fp32_precision == "tf32"
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = previous


def synchronize_device(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def retain_freed_memory() -> bool:
    """Stop glibc from returning large blocks to the system, which costs page faults at every step.

    It affects the whole process, so only commands call it. Returns whether it took effect.
    """
    if platform.libc_ver()[0] != "glibc":
        return False
    trim_threshold, mmap_max = -1, -4  # from malloc.h
    libc = ctypes.CDLL(None)
    return bool(libc.mallopt(mmap_max, 0) and libc.mallopt(trim_threshold, -1))


def describe_machine(device: torch.device) -> dict[str, Any]:
    """The hardware and package versions, to record beside a measurement."""
    packages = ("openpoints", "torch", "numba", "numpy")
    features = torch.cpu.get_capabilities()
    extensions = [
        name for name in ("avx2", "avx512_f", "avx512_bf16", "amx_bf16") if features.get(name)
    ]
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "cpu": f"{features.get('cpu_name') or platform.machine()} ({', '.join(extensions)})",
        "threads": torch.get_num_threads(),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": {
            "pointmda": __version__,
            "python": platform.python_version(),
            **{p: version(p) for p in packages},
        },
    }
