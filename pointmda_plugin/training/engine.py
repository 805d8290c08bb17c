"""A model with its optimizer: one training step. The benchmark times the same step."""

import copy
from collections.abc import Mapping
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import torch
from openpoints.loss import build_criterion_from_cfg
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from .. import ops
from ..checkpoints.weights import build_model
from ..cuda_graphs import GraphedFunction, State
from ..distributed import World
from ..errors import UserError, report_invalid_arguments
from ..hardware import create_autocast, match_convolution_precision, select_precision
from ..inference.inference_model import InferenceModel
from ..preprocessing.inputs import Batch
from ..tasks import Task
from .averaging import WeightAverage
from .capturable_optimizer import CapturableOptimizer
from .optimization import build_optimizer
from .prefetch import SAMPLING_ORDER_KEY


def _freeze_encoder(model: Any) -> None:
    if not hasattr(model, "encoder"):
        raise UserError("freeze_encoder needs a model with an `encoder`.")
    model.encoder.requires_grad_(False)
    for name in ("forward_cls_feat", "forward_seg_feat"):  # lets it use the inference kernels
        if method := getattr(model.encoder, name, None):
            setattr(model.encoder, name, torch.no_grad()(method))


class Engine:
    """On one CUDA device, a whole step is replayed as one graph unless `cuda_graphs` is false.

    Attributes:
        model: the weights that are trained.
        metric, loss_sum: accumulated by each step since `reset_metrics`.
        sample_counts: for each cloud size, how many points the model samples from its input.
    """

    def __init__(self, task: Task, world: World, class_weights: list[float] | None = None) -> None:
        self.task, self.world, self.cfg = task, world, task.cfg
        cfg, device = task.cfg, world.device
        self.precision = select_precision(cfg.precision, device)
        model = build_model(cfg)
        if cfg.sync_bn and world.size > 1:
            if device.type == "cpu":
                raise UserError("sync_bn needs GPUs: torch's SyncBatchNorm does not run on a CPU.")
            model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
        self.model = model.to(device)
        if cfg.freeze_encoder:
            _freeze_encoder(model)
        weight = {"weight": class_weights} if class_weights else {}
        with report_invalid_arguments("criterion_args"):
            self.criterion = build_criterion_from_cfg(
                copy.deepcopy(cfg.criterion_args) | weight
            ).to(device)
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.precision == "fp16")
        self.metric, self.loss_sum = task.create_metric(device), torch.zeros((), device=device)
        self.sample_counts: dict[int, int] = {}
        self.graphed_step = GraphedFunction(
            self._step, "Training", device, cfg.cuda_graphs, self._get_step_state
        )
        if world.size > 1:
            self.graphed_step.disable("it is distributed", is_expected=True)
        self._average: WeightAverage | None = None
        self._keeps_gradients = False  # graphs that share gradients need them at fixed addresses
        self._foreach = device.type in ("cpu", "cuda") or None  # torch would loop on a CPU
        self._inference_model = self._build_inference_model()

    def _compile(self, model: nn.Module) -> Any:
        return torch.compile(model) if self.cfg.compile else model

    def _build_inference_model(self) -> InferenceModel:
        network = self._compile(self.evaluated_model)
        return InferenceModel(network, self.task, self.world.device, self.precision)

    @cached_property
    def optimizer(self) -> torch.optim.Optimizer:
        return build_optimizer(self.cfg, self.model)

    @cached_property
    def _capturable_optimizer(self) -> CapturableOptimizer | None:
        return CapturableOptimizer.create(self.optimizer) if self.graphed_step.enabled else None

    @cached_property
    def _ddp_model(self) -> Any:
        return DistributedDataParallel(self.model) if self.world.size > 1 else self.model

    @cached_property
    def _compiled_train_model(self) -> Any:
        return self._compile(self._ddp_model)

    @cached_property
    def _parameters(self) -> list[Tensor]:
        return list(self.model.parameters())

    @property
    def evaluated_model(self) -> nn.Module:
        """The weights to evaluate and to store: with `ema_decay`, the average once training began."""
        return self._average.model if self._average else self.model

    def get_inference_model(self) -> InferenceModel:
        """`evaluated_model`, switched to evaluation mode."""
        if self.evaluated_model.training:
            self.evaluated_model.eval()
        return self._inference_model

    def _start_average(self, decay: float) -> WeightAverage:
        with torch.random.fork_rng([]):  # the same training run as without averaging
            model = build_model(self.cfg).to(self.world.device)
        self._average = WeightAverage(self.model, model, decay)
        self._inference_model = self._build_inference_model()
        return self._average

    def get_training_state(self) -> dict[str, Any]:
        """The checkpoint entries, besides `evaluated_model`'s weights, that resuming needs."""
        state = {"optimizer": self.optimizer.state_dict(), "scaler": self.scaler.state_dict()}
        if self._average:
            count = int(self._average.update_count)
            state["ema"] = {"trained_model": self.model.state_dict(), "update_count": count}
        return state

    def load_training_state(self, state: Mapping[str, Any]) -> None:
        """Restore `get_training_state`, after the checkpoint's weights were loaded into `model`."""
        self.optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
        if ema := state.get("ema"):
            if self.cfg.ema_decay:
                self._start_average(self.cfg.ema_decay).update_count.fill_(ema["update_count"])
            self.model.load_state_dict(ema["trained_model"])

    def reset_metrics(self) -> None:
        for value in (self.loss_sum, *self.metric.state.values()):
            value.zero_()

    def train_step(self, inputs: Batch, update: bool = True) -> None:
        """Accumulate one batch's gradients, loss and metric and, with `update`, apply the gradients."""
        if not self.model.training:
            self.model.train()
        if self.cfg.freeze_encoder:  # its BatchNorm statistics stay too
            self.model.get_submodule("encoder").eval()
        if self.cfg.ema_decay and not self._average:
            self._start_average(self.cfg.ema_decay)
        is_graphed = self.graphed_step.enabled
        updates_in_step = update and (not is_graphed or self._capturable_optimizer is not None)
        self._keeps_gradients |= is_graphed and not updates_in_step
        if update and self._capturable_optimizer:
            self._capturable_optimizer.upload_learning_rates()
        self.graphed_step(inputs, updates_in_step, self._keeps_gradients)
        if update and not updates_in_step:
            self._apply_gradients(self._keeps_gradients)

    def _get_step_state(self) -> State:
        """Every tensor that `_step` changes in place."""
        moments = [value for entry in self.optimizer.state.values() for value in entry.values()]
        average, scaler = self._average, self.scaler
        return {
            "parameters": self._parameters,
            "buffers": list(self.model.buffers()),
            "gradients": [p.grad for p in self._parameters if p.grad is not None],
            "optimizer state": moments if self._capturable_optimizer else [],
            "loss scale": [x for x in (scaler._scale, scaler._growth_tracker) if x is not None]
            if scaler.is_enabled()
            else [],
            "loss": [self.loss_sum],
            "metric": list(self.metric.state.values()),
            "average": [*average.model.state_dict().values(), average.update_count]
            if average
            else [],
        }

    def _step(self, inputs: Batch, update: bool, keeps_gradients: bool) -> None:
        try:
            self._accumulate_gradients(inputs, synchronizes=update)
            if update:
                self._apply_gradients(keeps_gradients)
        except Exception:
            if not keeps_gradients:  # a failed capture allocates gradients but never computes them
                self.model.zero_grad()
            raise

    def _accumulate_gradients(self, inputs: Batch, synchronizes: bool) -> None:
        inputs, device = dict(inputs), self.world.device
        pos, order = inputs["pos"], inputs.pop(SAMPLING_ORDER_KEY, None)
        with (
            nullcontext() if synchronizes or self.world.size == 1 else self._ddp_model.no_sync(),
            match_convolution_precision(device),
        ):
            with (
                create_autocast(self.precision, device),
                ops.use_sampling_order(pos, order) as record,
            ):
                logits = self._compiled_train_model(inputs).float()
            loss = self.task.compute_loss(self.criterion, logits, inputs)
            self.scaler.scale(loss).backward()
        self.sample_counts[pos.shape[1]] = record.requested_count
        self.loss_sum += loss.detach()
        if self.task.has_training_score:
            self.metric.update(self.task.decode_logits(logits.detach(), inputs), inputs)

    def _apply_gradients(self, keeps_gradients: bool) -> None:
        if max_norm := self.cfg.grad_norm_clip:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self._parameters, max_norm, foreach=self._foreach)
        capturable = self._capturable_optimizer
        with capturable.use_device_learning_rates() if capturable else nullcontext():
            self.scaler.step(self.optimizer)
        self.scaler.update()
        if keeps_gradients:
            torch._foreach_zero_([p.grad for p in self._parameters if p.grad is not None])
        else:
            for parameter in self._parameters:
                parameter.grad = None
        if self._average:
            self._average.update()
