"""One training epoch. No step synchronises with the device."""

import math
import time
from typing import Any

import torch
import torch.distributed as dist

from ..data.batches import BatchLoader
from ..errors import DivergenceError
from ..inference.evaluation import compute_global_scores
from ..layers import DetailActivation
from ..seeds import seed_everything
from .engine import Engine
from .optimization import Schedule
from .prefetch import prefetch_batches

_LOSS_POLL_INTERVAL_SECONDS = 2.0


def _check_loss(loss: float, epoch: int) -> float:
    if not math.isfinite(loss):
        raise DivergenceError(f"The loss is not finite in epoch {epoch}.")
    return loss


def train_epoch(
    engine: Engine, schedule: Schedule, loader: BatchLoader, epoch: int, bar: Any
) -> dict[str, float]:
    """Train epoch number `epoch`, counted from 1, and return its row of metrics."""
    cfg, task, world = engine.cfg, engine.task, engine.world
    seed_everything(cfg.seed, epoch, world.rank)
    ramps = [m.progress for m in engine.model.modules() if isinstance(m, DetailActivation)]
    engine.reset_metrics()
    metric, loss_sum = engine.metric, engine.loss_sum
    step_count, clouds_per_step = loader.step_count, loader.batch_size * world.size
    start_time = poll_time = time.perf_counter()

    batches = (task.prepare_batch(batch, loader.rng) for batch in loader.iterate_epoch(epoch))
    for step, inputs in enumerate(prefetch_batches(batches, engine.sample_counts, world.device), 1):
        schedule.set_progress(epoch - 1 + (step - 1) / step_count)
        for ramp in ramps:
            ramp.fill_(schedule.get_ramp(epoch - 1 + step / step_count))
        engine.train_step(inputs, step % cfg.step_per_update == 0 or step == step_count)
        bar.update(clouds_per_step)
        # Reading the loss synchronises with a GPU, so there it is read once an epoch.
        is_due = time.perf_counter() - poll_time > _LOSS_POLL_INTERVAL_SECONDS
        if world.device.type == "cpu" and is_due:
            poll_time = time.perf_counter()
            bar.set_postfix(loss=f"{_check_loss(loss_sum.item(), epoch) / step:.3f}", refresh=False)

    mean_loss = _check_loss(world.all_reduce_sum(loss_sum).item(), epoch) / (
        step_count * world.size
    )
    seconds = time.perf_counter() - start_time
    if world.size > 1:  # every process evaluates with the BatchNorm statistics that are saved
        for buffer in engine.evaluated_model.buffers():
            dist.broadcast(buffer, 0)
    if not torch.cat([v.flatten() for v in engine.model.state_dict().values()]).isfinite().all():
        raise DivergenceError(f"The weights are not finite after epoch {epoch}.")
    name = task.score_name
    return {
        "lr": float(max(group["lr"] for group in engine.optimizer.param_groups)),
        "seconds": seconds,
        "clouds_per_second": step_count * clouds_per_step / seconds,
        "train_loss": mean_loss,
    } | (
        {f"train_{name}": compute_global_scores(metric, world)[name]}
        if task.has_training_score
        else {}
    )
