"""Lets a caller supply a model's farthest point sample, computed earlier, without changing the model."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from torch import Tensor


@dataclass
class SamplingOrder:
    pos: Tensor
    version: int  # of `pos`, which an in-place change increments
    order: Tensor | None
    requested_count: int = 0  # the largest `m` that was requested for `pos`


_current: ContextVar[SamplingOrder | None] = ContextVar("sampling_order", default=None)


@contextmanager
def use_sampling_order(pos: Tensor, order: Tensor | None) -> Iterator[SamplingOrder]:
    """Within the block, `farthest_point_sample(pos, m)` returns `order[:, :m]` if that has m points.

    Args:
        pos: (B,N,3). Other tensors, and this one after an in-place change, are sampled as usual.
        order: `farthest_point_sample(pos, count)` for any count, or None to only record requests.

    Yields:
        A record whose `requested_count` is the count that would have served every call.
    """
    record = SamplingOrder(pos, pos._version, order)
    token = _current.set(record)
    try:
        yield record
    finally:
        _current.reset(token)


def find_sampling_order(pos: Tensor, m: int) -> Tensor | None:
    record = _current.get()
    if record is None or pos is not record.pos or pos._version != record.version:
        return None
    record.requested_count = max(record.requested_count, m)
    return None if record.order is None or record.order.shape[1] < m else record.order[:, :m]
