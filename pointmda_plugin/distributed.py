"""The processes of a distributed run."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from .hardware import select_device


class World(NamedTuple):
    """This process's device and rank among the `size` processes that `torchrun` started."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    def all_reduce_sum(self, value: Tensor) -> Tensor:
        if self.size > 1:
            value = value.clone()
            dist.all_reduce(value)
        return value

    def barrier(self) -> None:
        if self.size > 1:
            dist.barrier()

    def gather_objects(self, value: Any) -> list[Any]:
        """Every process's `value`."""
        objects = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(objects, value)
        return objects

    def broadcast_object(self, value: Any) -> Any:
        """The main process's `value`."""
        objects = [value]
        if self.size > 1:
            dist.broadcast_object_list(objects)
        return objects[0]


@contextmanager
def initialize_world(device_name: str) -> Iterator[World]:
    device = select_device(device_name)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield World(device)
        return
    dist.init_process_group(dist.get_default_backend_for_device(device))
    try:
        yield World(device, dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()
