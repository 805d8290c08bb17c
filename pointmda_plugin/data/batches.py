"""Batches of a split, on the device. Their order and augmentation depend only on seed and epoch."""

import os
import sys
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from openpoints.dataset import build as host_build
from torch import Generator, Tensor
from torch.utils.data import DataLoader, Dataset, default_collate, get_worker_info

from ..config import Config
from ..distributed import World
from ..errors import UserError
from ..preprocessing.inputs import Batch, select_points
from ..seeds import derive_seed, seed_everything
from .augmentation import has_batched_implementation, transform_batch
from .splits import Split

_BatchRequest = tuple[tuple[int, int], list[int]]  # a seed and step, and the sample indices


def _load_arrays(dataset: Any, device: torch.device) -> Batch | None:
    """The whole data set as tensors, if its samples can be produced a batch at a time."""
    # A subclass that overrides only `__getitem__` must be read through that method.
    owner = next(cls for cls in type(dataset).__mro__ if "__getitem__" in vars(cls))
    if "get_arrays" not in vars(owner) or not has_batched_implementation(dataset.transform):
        return None
    arrays = dataset.get_arrays()
    byte_count = sum(array.nbytes for array in arrays.values())
    fits = device.type != "cuda" or byte_count < torch.cuda.mem_get_info(device)[0] / 4
    return {k: torch.from_numpy(v).to(device if fits else "cpu") for k, v in arrays.items()}


class _BatchReader(Dataset[Any]):
    """Reads and collates a whole batch. A worker is seeded for each, so resuming is exact."""

    def __init__(self, dataset: Any, collate: Callable[[list[Any]], Any]) -> None:
        self.dataset, self.collate = dataset, collate

    def __getitem__(self, request: _BatchRequest) -> Any:
        seed_parts, indices = request
        if get_worker_info():
            seed_everything(*seed_parts)
        return self.collate([self.dataset[index] for index in indices])


class BatchLoader:
    """This process's share of a split. In evaluation every sample occurs exactly once overall."""

    def __init__(self, split: Split, cfg: Config, world: World, training: bool) -> None:
        self.split, self.cfg, self.world, self.training = split, cfg, world, training
        self.rng, sample_count = Generator(world.device), len(split.indices)
        if training:
            self.batch_size = min(cfg.batch_size, sample_count // world.size)
            if self.batch_size < 2:
                raise UserError("BatchNorm needs a training batch of at least 2 in each process.")
            self.step_count = cfg.steps_per_epoch or sample_count // (self.batch_size * world.size)
        else:
            self.batch_size = cfg.val_batch_size or cfg.batch_size
        self.arrays = _load_arrays(split.dataset, world.device)
        self._requests: list[_BatchRequest] = []

    def get_epoch_indices(self, epoch: int = 0) -> Tensor:
        indices, world = torch.from_numpy(self.split.indices), self.world
        if not self.training:
            return indices[world.rank :: world.size]
        rng = np.random.default_rng([self.cfg.seed, epoch])
        count = self.step_count * self.batch_size * world.size
        permutations = [rng.permutation(len(indices)) for _ in range(0, count, len(indices))]
        return indices[np.concatenate(permutations)[world.rank : count : world.size]]

    def iterate_epoch(self, epoch: int = 0) -> Iterator[Batch]:
        self.rng.manual_seed(seed := derive_seed(self.cfg.seed, epoch, self.world.rank, 1))
        if not len(indices := self.get_epoch_indices(epoch)):
            return iter(())
        if self.arrays is None:
            return self._iterate_data_loader(indices, seed)
        return self._iterate_arrays(self.arrays, indices)

    def _iterate_arrays(self, arrays: Batch, indices: Tensor) -> Iterator[Batch]:
        device = self.world.device
        for batch_indices in indices.to(arrays["pos"].device).split(self.batch_size):
            batch = {key: values[batch_indices].to(device) for key, values in arrays.items()}
            if self.training:
                keys = torch.rand(batch["pos"].shape[:2], generator=self.rng, device=device)
                batch = select_points(batch, keys.argsort(1))
            yield transform_batch(self.split.dataset.transform, batch, self.rng)

    @cached_property
    def _data_loader(self) -> DataLoader[Any]:
        """One for all epochs, so that its workers start once."""
        dataset = self.split.dataset
        collate = self.cfg.dataloader.get("collate_fn") or getattr(dataset, "collate_fn", None)
        collate = getattr(host_build, collate) if isinstance(collate, str) else collate
        worker_count = min(self.cfg.dataloader.get("num_workers", 0), os.cpu_count() or 1)
        return DataLoader(
            _BatchReader(dataset, collate or default_collate),
            batch_size=None,
            sampler=self._requests,
            num_workers=worker_count,
            persistent_workers=worker_count > 0,
            # Forked workers share the data and the loaded modules; others copy and import them.
            multiprocessing_context="fork" if worker_count and sys.platform == "linux" else None,
            pin_memory=self.world.device.type == "cuda",
            generator=Generator(),
        )

    def _iterate_data_loader(self, indices: Tensor, seed: int) -> Iterator[Batch]:
        parts, device = indices.split(self.batch_size), self.world.device
        self._requests[:] = [((seed, step), part.tolist()) for step, part in enumerate(parts)]
        for batch in self._data_loader:
            yield {
                k: v.to(device, non_blocking=True) for k, v in batch.items() if torch.is_tensor(v)
            }
