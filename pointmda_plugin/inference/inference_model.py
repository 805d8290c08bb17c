"""A model with its task, device and precision: the one path from inputs to logits."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor

from ..cuda_graphs import GraphedFunction
from ..errors import DivergenceError
from ..hardware import create_autocast, match_convolution_precision
from ..preprocessing.inputs import Batch
from ..tasks import Task


def check_logits(logits: Tensor) -> Tensor:
    if not logits.isfinite().all():
        raise DivergenceError("The model's output is not finite.")
    return logits


def _call_network(
    network: Callable[[Batch], Tensor], precision: str, device: torch.device, inputs: Batch
) -> Tensor:
    with create_autocast(precision, device), match_convolution_precision(device):
        return network(inputs).float()


@dataclass(frozen=True)
class InferenceModel:
    network: Callable[[Batch], Tensor]  # in evaluation mode, on `device`
    task: Task
    device: torch.device
    precision: str

    @torch.no_grad()
    def compute_logits(self, inputs: Batch) -> Tensor:
        """float32 logits for the result of the task's `prepare_batch`."""
        logits = self.graphed_network(inputs)
        return logits.clone() if self.graphed_network.enabled else logits

    @cached_property
    def graphed_network(self) -> GraphedFunction:
        function = partial(_call_network, self.network, self.precision, self.device)
        return GraphedFunction(function, "Inference", self.device, self.task.cfg.cuda_graphs)

    def decode_logits(self, logits: Tensor, inputs: Batch) -> Tensor:
        return self.task.refine_prediction(self.task.decode_logits(logits, inputs), inputs)

    def compute_outputs(self, batch: Batch) -> tuple[Tensor, Batch]:
        """Finite logits for a loader's batch, and the inputs that the task prepared from it."""
        inputs = self.task.prepare_batch({k: v.to(self.device) for k, v in batch.items()})
        return check_logits(self.compute_logits(inputs)), inputs
