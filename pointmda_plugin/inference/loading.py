"""Loads a checkpoint for prediction."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..checkpoints.migrations import Checkpoint
from ..checkpoints.paths import resolve_checkpoint_path
from ..checkpoints.storage import load_checkpoint
from ..checkpoints.weights import build_model, load_weights
from ..config import resolve_config
from ..config.stored import check_eval_keys
from ..errors import UserError
from ..formats import Cloud, Columns, convert_to_cloud
from ..geometry.arrays import Array
from ..hardware import select_device, select_precision
from ..tasks import TASKS, Task
from .inference_model import InferenceModel

Source = str | Path | Cloud | Array | Tensor


class LoadedCheckpoint(NamedTuple):
    """A checkpoint that has a cfg and class names."""

    path: Path
    content: Checkpoint

    @property
    def task_type(self) -> type[Task]:
        return TASKS[self.content["preprocessing"]["task"]]


def open_checkpoint(path: str | Path | LoadedCheckpoint) -> LoadedCheckpoint:
    """Read a checkpoint file, a run directory, or the shipped model by its name."""
    if isinstance(path, LoadedCheckpoint):
        return path
    content = load_checkpoint(path := resolve_checkpoint_path(path))
    if "cfg" not in content:
        raise UserError(
            f"{path} holds weights but no cfg or class names. "
            "`pointmda run --cfg FILE mode=test` saves them as a complete checkpoint."
        )
    return LoadedCheckpoint(path, content)


def build_inference_model(
    checkpoint: Checkpoint, device_name: str, precision: str, settings: Mapping[str, Any]
) -> InferenceModel:
    """`settings` replace entries of the checkpoint's `preprocessing`, where they are set."""
    check_eval_keys(checkpoint["cfg"])
    cfg, device = resolve_config([checkpoint["cfg"]]), select_device(device_name)
    preprocessing = checkpoint["preprocessing"] | {k: v for k, v in settings.items() if v}
    task = TASKS[preprocessing["task"]](cfg, checkpoint["classes"], preprocessing)
    with torch.random.fork_rng([]):  # initialisation must not consume the caller's random numbers
        network = build_model(cfg)
    load_weights(network, checkpoint["model"])
    return InferenceModel(
        network.to(device).eval(), task, device, select_precision(precision, device)
    )


def convert_array(points: Source, columns: Columns) -> Cloud:
    return convert_to_cloud(
        points.detach().cpu() if isinstance(points, Tensor) else points, columns
    )
