"""Loads, augments and samples batches on a second CUDA stream, ahead of the steps that use them."""

from collections import deque
from collections.abc import Iterator, Mapping
from itertools import groupby, islice

import torch

from .. import ops
from ..cuda_graphs import get_stream
from ..ops.dispatch import needs_default_stream
from ..preprocessing.inputs import Batch

SAMPLING_ORDER_KEY = "sampling_order"
# Sampling occupies one multiprocessor for each cloud, so that many clouds take as long as one.
_CLOUDS_PER_CHUNK, _MAX_BATCHES_PER_CHUNK = 128, 8
_MAX_PENDING_CHUNKS = 2


def add_sampling_orders(batches: list[Batch], sample_counts: Mapping[int, int]) -> None:
    """Sample all `batches` in one call. `sample_counts` maps a cloud's size to its sample's."""
    for point_count, group in groupby(batches, lambda batch: batch["pos"].shape[1]):
        if sample_count := sample_counts.get(point_count):
            members = list(group)
            order = ops.farthest_point_sample(torch.cat([b["pos"] for b in members]), sample_count)
            for batch, part in zip(
                members, order.split([len(b["pos"]) for b in members]), strict=True
            ):
                batch[SAMPLING_ORDER_KEY] = part


def prefetch_batches(
    batches: Iterator[Batch], sample_counts: Mapping[int, int], device: torch.device
) -> Iterator[Batch]:
    """The same batches in the same order, with their sampling orders on a CUDA device.

    Nothing in a step synchronises, so the CPU runs ahead and one chunk is prepared while the
    previous one trains. `sample_counts` may be filled in by the first step.
    """
    if device.type != "cuda" or needs_default_stream(device):
        yield from batches
        return
    main, side = torch.cuda.current_stream(device), get_stream(device, "prefetch")
    side.wait_stream(main)
    pending: deque[torch.cuda.Event] = deque()
    chunk_size = 1
    while True:
        if len(pending) == _MAX_PENDING_CHUNKS:
            pending.popleft().synchronize()
        with torch.cuda.stream(side):
            chunk = list(islice(batches, chunk_size))
            add_sampling_orders(chunk, sample_counts)
        main.wait_stream(side)
        if not chunk:
            return
        for batch in chunk:
            for tensor in batch.values():
                tensor.record_stream(main)
            yield batch
        pending.append(main.record_event())
        chunk_size = max(1, min(_CLOUDS_PER_CHUNK // len(chunk[0]["pos"]), _MAX_BATCHES_PER_CHUNK))
