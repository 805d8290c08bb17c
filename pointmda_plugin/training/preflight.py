"""Checks, before a run writes anything, that its settings, model, loss and transforms fit its data."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from ..config import Config
from ..config.request import ConfigRequest
from ..data.augmentation import has_batched_implementation, list_transform_steps
from ..data.splits import Split
from ..errors import UserError, is_out_of_memory
from .engine import Engine

_TRANSFORM_TRIAL_COUNT = 40  # a step that is applied with probability 0.2 is missed 1 time in 7,500


@contextmanager
def _report_failure(subject: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the host's and users' code may raise anything
        if isinstance(error, UserError) or is_out_of_memory(error):
            raise
        cause = " ".join(str(error).split())[:200].rstrip(".")
        raise UserError(f"{subject} ({type(error).__name__}: {cause}).") from error


def check_derived_values(request: ConfigRequest, values: dict[str, Any], is_fixed: bool) -> None:
    """Reject a setting that the data's `values` would replace.

    A file may hold a placeholder, unless the data set's classes are fixed.
    """
    for key, value in values.items():
        is_set = key in request.overrides or (is_fixed and key in request.user_keys)
        requested = (request.file_values | request.overrides).get(key)
        if is_set and requested not in (None, value):
            raise UserError(f"{key}={requested} conflicts with the data, which gives {value}.")


def check_transform(cfg: Config, split: Split) -> None:
    """Apply each step to copies of one sample. A batch needs every sample to keep its size."""
    transform = getattr(split.dataset, "transform", None)  # a host data set may have none
    if has_batched_implementation(transform):
        return

    def try_transform(sample: dict[str, Any]) -> dict[str, Any]:
        for _ in range(_TRANSFORM_TRIAL_COUNT):
            result = copy.deepcopy(sample)
            for step in list_transform_steps(transform):
                subject = f"The transform {type(step).__name__}"
                with _report_failure(f"{subject} cannot be applied to {cfg.dataset.common.NAME}"):
                    result = step(result)
                is_batched = not cfg.dataloader.get("collate_fn")
                if is_batched and len(result["pos"]) != len(sample["pos"]):
                    raise UserError(
                        f"{subject} changes the point count, which a batch cannot hold."
                    )
        return result

    probe = copy.copy(split.dataset)
    probe.transform = try_transform
    probe[0]


def check_model_and_loss(engine: Engine, split: Split) -> None:
    """Run two copies of one sample forward, in evaluation mode, and compute their loss."""
    task, device = engine.task, engine.world.device
    sample = {k: v for k, v in split.dataset[0].items() if np.ndim(v) or k in ("y", "cls")}
    inputs = task.prepare_batch({k: v.to(device) for k, v in default_collate([sample] * 2).items()})
    with _report_failure(f"The model cannot run on this data with device={device}"):
        logits = engine.get_inference_model().compute_logits(inputs)
    with _report_failure(f"criterion_args cannot be used with {len(task.classes)} classes"):
        loss = task.compute_loss(engine.criterion, logits, inputs | {"y": inputs["y"].clamp_min(0)})
        if not torch.is_tensor(loss) or loss.dim():
            raise TypeError("the loss is not one number")
