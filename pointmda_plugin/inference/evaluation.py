"""Scores a model on a split."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ..config import Config
from ..console import create_progress_bar
from ..data.augmentation import transform_batch
from ..data.batches import BatchLoader
from ..data.splits import build_vote_transform
from ..distributed import World
from ..errors import DivergenceError
from ..metrics import Metric
from ..preprocessing.inputs import Batch
from ..seeds import derive_seed, seed_everything
from .inference_model import InferenceModel

_DEFAULT_VOTE_COUNT = 10

# Takes a batch's logits, predictions and inputs, whose `index` numbers the samples.
Observer = Callable[[Tensor, Tensor, Batch], None]


def compute_global_scores(metric: Metric, world: World) -> dict[str, Any]:
    """The scores over the updates of all processes."""
    metric.state = {name: world.all_reduce_sum(value) for name, value in metric.state.items()}
    return metric.compute()


def get_vote_count(cfg: Config) -> int:
    return cfg.num_votes or _DEFAULT_VOTE_COUNT * cfg.use_voting


def _compute_vote(model: InferenceModel, batch: Batch, transform: Any, rng: Any) -> Tensor:
    """The logits for one augmented copy of a batch."""
    points: Batch = {key: batch[key] for key in ("pos", "normals", "x") if key in batch}
    return model.compute_logits(
        model.task.prepare_batch(batch | transform_batch(transform, points, rng))
    )


def evaluate_model(
    model: InferenceModel,
    loader: BatchLoader,
    vote_count: int = 0,
    criterion: nn.Module | None = None,
    prepare: Callable[[Batch], Batch] | None = None,
    observe: Observer | None = None,
) -> dict[str, Any]:
    """The task's scores and the number of `shapes`.

    Args:
        model, loader: what to score, and on what.
        vote_count: the logits are averaged with those of this many augmented copies.
        criterion: adds the mean `loss`.
        prepare: replaces the task's `prepare_batch`.
        observe: is called for each batch.
    """
    vote_transform = build_vote_transform(model.task.cfg) if vote_count else None
    task, world = model.task, loader.world
    seed_everything(task.cfg.seed, 0, world.rank)
    loader.rng.manual_seed(derive_seed(task.cfg.seed, world.rank))
    metric, totals = task.create_metric(world.device), torch.zeros(2, device=world.device)
    is_finite = torch.ones((), dtype=torch.bool, device=world.device)

    def compute_outputs(batch: Batch) -> tuple[Tensor, Batch]:
        batch = {key: values.to(world.device) for key, values in batch.items()}
        logits = model.compute_logits(inputs := (prepare or task.prepare_batch)(batch))
        for _ in range(vote_count):
            logits = logits + _compute_vote(model, batch, vote_transform, loader.rng)
        return logits / (1 + vote_count), inputs

    total = len(loader.split.indices)
    with create_progress_bar(total, world.is_main_process, desc="evaluating", delay=1) as bar:
        for logits, inputs in task.iterate_outputs(loader, compute_outputs):
            metric.update(predicted := model.decode_logits(logits, inputs), inputs)
            is_finite &= logits.isfinite().all()
            if criterion:
                totals[0] += len(logits) * task.compute_loss(criterion, logits, inputs)
                totals[1] += len(logits)
            if observe:
                observe(logits, predicted, inputs)
            bar.update(min(len(logits) * world.size, total - bar.n))
    if world.all_reduce_sum((~is_finite).int()):
        raise DivergenceError("The model's output is not finite.")
    loss = {"loss": torch.div(*world.all_reduce_sum(totals)).item()} if criterion else {}
    return compute_global_scores(metric, world) | loss | {"shapes": loader.split.cloud_count}
