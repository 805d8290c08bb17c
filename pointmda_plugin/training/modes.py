"""The modes: which cfg, weights and directory a command refers to."""

import json
import logging
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from .. import ops
from ..checkpoints.migrations import Checkpoint
from ..checkpoints.paths import LAST_CHECKPOINT, resolve_checkpoint_path
from ..checkpoints.storage import load_checkpoint
from ..config import Config, format_config, update_config
from ..config.loading import Overrides, parse_overrides
from ..config.request import ConfigRequest, read_request
from ..config.schema import Settings
from ..config.stored import build_stored_request, resolve_resume_config, resolve_transfer_config
from ..config.syntax import read_yaml
from ..constants import SHIPPED_MODEL
from ..distributed import initialize_world
from ..errors import UserError
from ..files import write_text
from ..inference.loading import open_checkpoint
from .recorder import Recorder
from .run_directory import (
    CONFIG_FILE,
    LOG_FILE,
    MANIFEST_FILE,
    RESULTS_FILE,
    check_unused,
    create_run_directory,
    lock_run_directory,
    log_to_file,
)
from .trainer import Callback, Trainer

log = logging.getLogger(__name__)


class RunPlan(NamedTuple):
    cfg: Config
    checkpoint: Checkpoint | None = None
    is_resumed: bool = False  # whether `checkpoint` is this run's own state


def _expand_path(text: str | None) -> Path | None:
    return Path(text).expanduser() if text else None


def _load_pretrained(request: ConfigRequest, path: str) -> RunPlan:
    checkpoint = load_checkpoint(resolve_checkpoint_path(path))
    has_config = "cfg" in checkpoint
    return RunPlan(
        resolve_transfer_config(request, checkpoint) if has_config else request.cfg, checkpoint
    )


def _plan_training(request: ConfigRequest) -> RunPlan:
    if request.cfg.pretrained_path:
        raise UserError("mode=train ignores pretrained_path. Use mode=finetune, resume or test.")
    return RunPlan(request.cfg)


def _plan_finetuning(request: ConfigRequest) -> RunPlan:
    if not (path := request.cfg.pretrained_path):
        raise UserError(
            f"mode={request.cfg.mode} needs pretrained_path. The shipped model is {SHIPPED_MODEL}."
        )
    plan = _load_pretrained(request, path)
    is_edited = plan.cfg.ramp_fraction != Settings().ramp_fraction
    if is_edited or request.is_explicit("ramp_fraction"):
        return plan
    # A ramp would disable bands that are already trained.
    return plan._replace(cfg=update_config(plan.cfg, {"ramp_fraction": 0}))


def _plan_testing(request: ConfigRequest) -> RunPlan:
    if not (path := request.cfg.pretrained_path or request.cfg.run_dir):
        raise UserError("mode=test needs pretrained_path, or the run_dir of a run.")
    return _load_pretrained(request, path)


def _find_resume_checkpoint(cfg: Config, overrides: dict[str, Any]) -> Path:
    """`run_dir` has priority, since `pretrained_path` may be what the run was fine-tuned from."""
    directory, pretrained = _expand_path(cfg.run_dir), _expand_path(cfg.pretrained_path)
    is_explicit = "pretrained_path" in overrides and "run_dir" not in overrides
    has_run = directory and (directory / CONFIG_FILE).exists()
    if (path := pretrained if pretrained and (is_explicit or not has_run) else directory) is None:
        raise UserError(
            "mode=resume needs the run_dir of a run, or its last.pth as pretrained_path."
        )
    return path / LAST_CHECKPOINT if path.is_dir() or path == directory else path


def _plan_resuming(request: ConfigRequest) -> RunPlan:
    path = _find_resume_checkpoint(request.cfg, request.overrides)
    cfg = update_config(
        request.cfg, {"run_dir": request.overrides.get("run_dir") or str(path.parent)}
    )
    request = request._replace(cfg=cfg)
    if (directory := Path(cfg.run_dir).expanduser()).resolve() != path.parent.resolve():
        check_unused(directory)

    if path.name == LAST_CHECKPOINT and not path.exists() and (path.parent / CONFIG_FILE).exists():
        log.info("The run stopped before its first checkpoint, so it restarts.")
        cfg = resolve_resume_config(request, {"cfg": read_yaml(path.parent / CONFIG_FILE)})
        source = cfg.pretrained_path
        return RunPlan(cfg, load_checkpoint(resolve_checkpoint_path(source)) if source else None)

    checkpoint = load_checkpoint(path)
    if "history" not in checkpoint:
        raise UserError(f"{path} holds weights only. Resume from a last.pth, or use mode=finetune.")
    cfg = resolve_resume_config(request, checkpoint)
    if cfg.epochs < (completed := checkpoint["epoch"]):
        raise UserError(f"The run has completed {completed} epochs, more than epochs={cfg.epochs}.")
    return RunPlan(cfg, checkpoint, is_resumed=True)


_PLANNERS = {
    "train": _plan_training,
    "finetune": _plan_finetuning,
    "finetune_encoder": _plan_finetuning,
    "test": _plan_testing,
    "resume": _plan_resuming,
}


def plan_run(request: ConfigRequest) -> RunPlan:
    if request.cfg.freeze_encoder and request.cfg.mode == "train":
        raise UserError(
            "freeze_encoder needs trained weights: use mode=finetune or finetune_encoder."
        )
    return _PLANNERS[request.cfg.mode](request)


def read_run_request(overrides: dict[str, Any]) -> ConfigRequest:
    """The request of a command that names an existing run, and no cfg."""
    name = overrides.get("pretrained_path") or overrides.get("run_dir")
    if not name or overrides.get("mode") not in ("resume", "test"):
        raise UserError("--cfg is required, except with mode=resume or mode=test and a run_dir.")
    path = resolve_checkpoint_path(name)
    if not path.exists() and (path.parent / CONFIG_FILE).exists():
        return build_stored_request(read_yaml(path.parent / CONFIG_FILE), overrides)
    return build_stored_request(open_checkpoint(path).content["cfg"], overrides)


def _select_run_directory(cfg: Config, cfg_path: Path) -> Path:
    if (directory := _expand_path(cfg.run_dir)) is None:
        name = cfg_path.stem + ("-test" if cfg.mode == "test" else "")
        return create_run_directory(Path(cfg.root_dir).expanduser() / cfg_path.parent.name, name)
    if cfg.mode == "test" and (directory / CONFIG_FILE).exists():
        return create_run_directory(directory, "test")
    return directory


@contextmanager
def _open_run_directory(directory: Path, trainer: Trainer, is_resuming: bool) -> Iterator[None]:
    with lock_run_directory(directory):
        if not is_resuming:
            check_unused(directory)
        if len(trainer.history) < trainer.cfg.epochs:
            (directory / RESULTS_FILE).unlink(missing_ok=True)
        write_text(directory / CONFIG_FILE, format_config(trainer.cfg))
        write_text(directory / MANIFEST_FILE, json.dumps(trainer.manifest, indent=1) + "\n")
        with log_to_file(directory / LOG_FILE):
            log.info("Run directory: %s", directory)
            trainer.log_setup()
            yield


def run(
    cfg_path: str | Path | None = None,
    overrides: Overrides = (),
    callbacks: Sequence[Callback] = (),
) -> dict[str, Any]:
    """Train, test, resume or fine-tune, as `pointmda run` does.

    Args:
        cfg_path, overrides: as for `load_config`. To resume or test a run, the cfg is optional.
        callbacks: each is called after every epoch, in the main process, with that epoch's metrics.
            If one returns True, training stops and the run is tested.

    Returns:
        The content of the run's results.json.

    Raises:
        UserError: for an invalid cfg, data set or checkpoint, or if training diverges.
    """
    request = (
        read_request(cfg_path, overrides)
        if cfg_path
        else read_run_request(parse_overrides(overrides))
    )
    requested = request.cfg
    if requested.mode not in ("test", "resume") and requested.run_dir:
        check_unused(Path(requested.run_dir).expanduser())
    cfg, checkpoint, is_resumed = plan_run(request)

    with initialize_world(cfg.device) as world, ops.use_backend(cfg.backend):
        is_main = world.is_main_process
        seed = world.broadcast_object(secrets.randbelow(2**31) if cfg.seed is None else cfg.seed)
        trainer = Trainer(
            update_config(cfg, {"seed": seed}), request, world, checkpoint, is_resumed
        )
        world.barrier()  # every process has now inspected the directory before any write
        directory = world.broadcast_object(
            is_main and _select_run_directory(cfg, Path(cfg_path or "run"))
        )
        trainer.cfg = update_config(trainer.cfg, {"run_dir": str(directory)})
        is_resuming = requested.mode == "resume"
        with _open_run_directory(directory, trainer, is_resuming) if is_main else nullcontext():
            recorder = Recorder(directory, trainer.title, trainer.task.score_name)
            if cfg.mode != "test":
                trainer.fit(directory, recorder, callbacks)
            elif checkpoint and "cfg" not in checkpoint and is_main:
                trainer.save(directory / LAST_CHECKPOINT, 0)  # complete, so that `predict` takes it
            results = trainer.compute_results()
            if is_main:
                recorder.record_results(results, trainer.history)
    return results
