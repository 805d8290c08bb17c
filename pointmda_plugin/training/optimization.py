"""The optimizer, and the schedules of its learning rate and of DA's ramp."""

import copy
import sys
from typing import Any

import torch
from easydict import EasyDict
from openpoints.optim import build_optimizer_from_cfg
from openpoints.scheduler import build_scheduler_from_cfg
from torch import nn

from ..config import Config
from ..errors import UserError, build_choice_error, report_invalid_arguments
from .muon import Muon

_OPTIMIZERS = (
    *("sgd", "nesterov", "momentum", "sgdp", "adam", "adamw", "adamp", "nadam", "radam", "adamax"),
    *("adabelief", "radabelief", "adadelta", "adagrad", "adafactor", "lamb", "lambc", "larc"),
    *("lars", "nlarc", "nlars", "madgrad", "madgradw", "novograd", "nvnovograd"),
    *("rmsprop", "rmsproptf", "muon"),
)
_DEFAULT_WARMUP_LR = 1e-6  # the host's


def build_optimizer(cfg: Config, model: nn.Module) -> torch.optim.Optimizer:
    arguments = {"lr": cfg.lr, **copy.deepcopy(cfg.optimizer)}
    name = str(arguments.get("NAME")).lower()
    if name.removeprefix("lookahead_") not in _OPTIMIZERS:
        raise build_choice_error("optimizer", name, _OPTIMIZERS)
    if name in ("adam", "adamw") and "foreach" not in arguments:
        arguments.setdefault("fused", True)
    if cfg.encoder_lr_scale != 1:
        filters = arguments["filter_by_modules_names"] = (
            arguments.get("filter_by_modules_names") or {}
        )
        filters.setdefault("encoder", {})["lr_scale"] = cfg.encoder_lr_scale
    for module_name in arguments.get("filter_by_modules_names") or ():
        if not any(module_name in key for key, _ in model.named_parameters()):
            raise UserError(f"optimizer.filter_by_modules_names: no parameter has '{module_name}'.")
        if not arguments.get("filter_bias_and_bn", True):
            raise UserError("optimizer.filter_by_modules_names requires filter_bias_and_bn=true.")
        # The host builds parameter groups only if there is weight decay.
        arguments["weight_decay"] = arguments.get("weight_decay") or sys.float_info.min
    with report_invalid_arguments(f"the optimizer {name}"):
        if name != "muon":
            return build_optimizer_from_cfg(model, **arguments)
        return Muon(build_optimizer_from_cfg(model, **arguments | {"NAME": "adamw"}).param_groups)


def _build_host_scheduler(cfg: Config, optimizer: torch.optim.Optimizer, lr: float) -> Any:
    if cfg.sched == "multistep" and not isinstance(cfg.get("decay_epochs"), list):
        raise UserError("sched=multistep requires a list of epochs, such as decay_epochs=[70,90].")
    if cfg.sched == "step" and isinstance(cfg.get("decay_epochs"), list):
        raise UserError("sched=step requires one number as decay_epochs; multistep takes a list.")
    values = copy.deepcopy(cfg).items()
    arguments = EasyDict(
        {k: v for k, v in values if v is not None and not isinstance(v, dict)}, lr=lr
    )
    if cfg.min_lr == 0:  # the host treats 0 as unset
        arguments.min_lr = sys.float_info.min
    arguments.t_max = min(arguments.get("t_max", cfg.epochs), cfg.epochs)
    if cfg.sched in ("tanh", "poly"):  # they take their length from `epochs`
        arguments.epochs = arguments.t_max
    with report_invalid_arguments(f"the {cfg.sched} schedule"):
        return build_scheduler_from_cfg(arguments, optimizer)


class Schedule:
    """The learning rate and DA's ramp as functions of the completed epochs, with no state to save."""

    def __init__(self, cfg: Config, optimizer: torch.optim.Optimizer) -> None:
        self.cfg, self.optimizer = cfg, optimizer
        self.min_ramp = 0.0  # that of a resumed checkpoint, which a longer run must not fall below
        # The schedulers write to this stand-in, since they ignore each group's lr_scale.
        self._base_lr = cfg.optimizer.get("lr", cfg.lr)
        proxy = torch.optim.SGD([torch.zeros(())], self._base_lr)
        self._proxy_group = proxy.param_groups[0]
        self._epoch_scheduler: Any = None
        self._plateau_scheduler: Any = None
        if cfg.sched == "plateau":  # the host's passes an argument that torch has removed
            factor, patience = cfg.get("decay_rate") or 0.1, cfg.get("patience_epochs")
            with report_invalid_arguments("the plateau schedule"):
                self._plateau_scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(
                    proxy, factor=factor, patience=10 if patience is None else patience
                )
        elif cfg.sched:
            self._epoch_scheduler = _build_host_scheduler(cfg, proxy, self._base_lr)
        self._recorded_epoch_count = 0
        self.set_progress(0)

    def get_learning_rate(self, epochs: float) -> float:
        cfg, scheduler = self.cfg, self._epoch_scheduler
        if cfg.sched_on_epoch or (scheduler and scheduler.noise_range_t is not None):
            epochs = int(epochs)
        if scheduler:
            scheduler.step(epochs)
        if epochs >= cfg.warmup_epochs:
            return max(self._proxy_group["lr"], min(cfg.min_lr or 0, self._base_lr))
        if scheduler:
            return self._proxy_group["lr"]
        start = _DEFAULT_WARMUP_LR if cfg.get("warmup_lr") is None else cfg.warmup_lr
        return start + (self._base_lr - start) * epochs / cfg.warmup_epochs

    def get_ramp(self, epochs: float) -> float:
        ramp_epochs = self.cfg.ramp_fraction * self.cfg.epochs
        return min(1, max(self.min_ramp, epochs / ramp_epochs)) if ramp_epochs else 1

    def set_progress(self, epochs: float) -> None:
        lr = self.get_learning_rate(epochs)
        for group in self.optimizer.param_groups:
            group["lr"] = lr * group.get("lr_scale", 1)

    def record_loss(self, train_loss: float) -> None:
        self._recorded_epoch_count += 1
        if self._plateau_scheduler and self._recorded_epoch_count > self.cfg.warmup_epochs:
            self._plateau_scheduler.step(train_loss)
