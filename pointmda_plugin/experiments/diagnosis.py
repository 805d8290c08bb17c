"""Checks this machine's kernels against the reference, singly and inside a whole model."""

from importlib.metadata import version
from importlib.util import find_spec
from textwrap import indent

import torch

from .. import ops
from ..hardware import describe_machine, select_device, select_precision
from ..layers.stage import PLACEMENTS
from ..models import PointMDAEncoder
from ..ops import dispatch
from .tables import format_plain_table

_TOLERANCE = 0.02  # a near tie that goes the other way moves a gradient by about a hundredth


def _run_encoder(encoder: PointMDAEncoder, pos: torch.Tensor, backend: str) -> list[torch.Tensor]:
    with ops.use_backend(backend):
        with torch.no_grad():
            inferred = encoder.eval()(pos)
        state = {name: value.clone() for name, value in encoder.state_dict().items()}
        trained = encoder.train()(pos)
    gradients = torch.autograd.grad(trained.square().sum(), list(encoder.parameters()))
    encoder.load_state_dict(state)
    return [inferred, trained.detach(), torch.cat([gradient.flatten() for gradient in gradients])]


def find_model_failure(device: torch.device) -> str | None:
    """Why a small Point-MDA on the selected kernels differs from the reference, or None."""
    for placement in PLACEMENTS:
        torch.manual_seed(0)
        encoder = PointMDAEncoder(widths=(32, 32, 32), embed_dim=32, placement=placement).to(device)
        pos = torch.rand(4, 128, 3).to(device)
        for actual, expected in zip(
            *(_run_encoder(encoder, pos, b) for b in ("auto", "reference")), strict=True
        ):
            if not (error := (actual - expected).norm() / expected.norm()) < _TOLERANCE:
                return f"the {placement} placement has a relative error of {error:.2g}"
    return None


def run_checks(device: torch.device) -> dict[str, dict[str, str | None]]:
    """For each op and each back end that offers it, why it fails, or None."""
    checks = {op: dispatch.check_op(op, device) for op in dispatch.OPS}
    return checks | {"whole model": {"all": find_model_failure(device)}}


def list_devices(name: str | None) -> list[torch.device]:
    """The device called `name`, or if that is None, the CPU and every accelerator."""
    if name:
        return [select_device(name)]
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    indices = range(torch.accelerator.device_count())
    return [
        torch.device("cpu"),
        *(torch.device(accelerator.type, i) for i in indices if accelerator),
    ]


def format_versions() -> str:
    versions = describe_machine(torch.device("cpu"))["versions"]
    versions["triton"] = version("triton") if find_spec("triton") else "absent"
    versions["pointnet2_batch_cuda"] = "present" if find_spec("pointnet2_batch_cuda") else "absent"
    return ", ".join(f"{name} {value}" for name, value in versions.items())


def _format_advice(device: torch.device, backends: dict[str, str]) -> str:
    if device.type == "cpu" and torch.accelerator.is_available():
        return "Commands use the GPU unless device=cpu is given."
    if device.type == "cpu":
        build = "has no CUDA support" if torch.version.cuda is None else "detects no GPU"
        return f"numba is the fastest back end on a CPU. This torch {build}."
    if device.type != "cuda":
        return "Only the plain torch reference runs on this device; device=cpu may be faster."
    if backends["edges"] != "triton":
        return "For the fused kernels: pip install triton. It needs a C compiler, but no nvcc."
    return "Triton is the fastest back end on a GPU."


def format_report(device: torch.device, checks: dict[str, dict[str, str | None]]) -> str:
    """A heading for `device`, a table of the result of `run_checks`, and advice on speed."""
    machine, backends = describe_machine(device), ops.get_backends(device)
    is_cpu = device.type == "cpu"
    name = f"{machine['cpu']}, {machine['threads']} threads" if is_cpu else machine["device"]
    rows = [["op", "back end", "check"]]
    for op, reasons in checks.items():
        notes = [f"{n} {f'FAILED: {reason}' if reason else 'ok'}" for n, reason in reasons.items()]
        rows.append([op, backends.get(op, ""), "; ".join(notes) or "no kernel here"])
    heading = f"{device}: {name}; precision=auto gives {select_precision('auto', device)}"
    return "\n".join(
        [heading, indent(format_plain_table(rows), "  "), _format_advice(device, backends)]
    )
