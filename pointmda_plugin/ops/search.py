"""Sampling and neighbour search: (B,N,3) positions in, int64 indices out.

Distances are float32 sums of squared differences, and ties go to the lowest index.
"""

import torch
from torch import Tensor

from . import reference
from .dispatch import get_backend, get_kernel, has_kernel, is_eager
from .precomputed import find_sampling_order

MAX_POINTS = 2**30


def _convert_positions(*clouds: Tensor) -> list[Tensor]:
    first = clouds[0]
    for pos in clouds:
        if pos.dim() != 3 or pos.shape[2] != 3 or pos.shape[0] != first.shape[0]:
            shapes = " and ".join(str(tuple(pos.shape)) for pos in clouds)
            raise ValueError(f"expected (B, N, 3) positions with one batch size, got {shapes}")
        if pos.device != first.device:
            raise ValueError(f"positions are on both {first.device} and {pos.device}")
    if not 0 < first.shape[1] <= MAX_POINTS:
        raise ValueError(f"a cloud needs 1 to {MAX_POINTS:,} points, got {first.shape[1]:,}")
    if first.dtype == torch.float64:
        clouds = tuple(pos - first[:, :1] for pos in clouds)
    return [pos.detach().float().contiguous() for pos in clouds]


def _check_count(name: str, value: int) -> None:
    if value < 1:
        raise ValueError(f"{name} must be at least 1, got {value}")


def farthest_point_sample(pos: Tensor, m: int) -> Tensor:
    """Sample `m` points of `pos` (B,N,3): point 0, then always the farthest from those selected.

    Returns (B,m) int64 indices. Raises ValueError for a wrong shape, or `m` outside 0..N.
    """
    if is_eager(pos) and m >= 0 and (order := find_sampling_order(pos, m)) is not None:
        return order
    (pos,) = _convert_positions(pos)
    if not 0 <= m <= pos.shape[1]:
        raise ValueError(f"cannot sample {m} of {pos.shape[1]} points")
    # An export keeps the op whole, for the ONNX translation to write as a loop.
    if m and (has_kernel("farthest_point_sample", pos) or torch.compiler.is_exporting()):
        return (_call_sampling if is_eager(pos) else _farthest_point_sample)(pos, m)
    return reference.farthest_point_sample(pos, m)


def knn(support: Tensor, query: Tensor, k: int) -> Tensor:
    """Find the `k` points of `support` (B,N,3) nearest to each point of `query` (B,M,3).

    Returns (B,M,k) int64 indices, nearest first; they repeat if N < k. Raises ValueError for
    wrong shapes, mixed devices or k < 1.
    """
    support, query = _convert_positions(support, query)
    _check_count("k", k)
    distinct_count = min(k, support.shape[1])
    is_op = has_kernel("knn", query) or torch.compiler.is_exporting()
    if is_op or (distinct_count == 3 and has_kernel("three_nn", query)):
        idx: Tensor = (_call_knn if is_eager(query) else _knn)(support, query, distinct_count)
    else:
        idx = reference.knn(support, query, distinct_count)
    return (
        idx
        if distinct_count == k
        else idx[..., torch.arange(k, device=idx.device) % distinct_count]
    )


def ball_query(support: Tensor, query: Tensor, radius: float, k: int) -> Tensor:
    """Find the first `k` points of `support` strictly within `radius` of each point of `query`.

    Returns (B,M,k) int64 indices, padded with the first; 0 for an empty ball. Shapes and
    exceptions are those of `knn`.
    """
    support, query = _convert_positions(support, query)
    _check_count("k", k)
    if not has_kernel("ball_query", query):
        return reference.ball_query(support, query, radius, k)
    return (_call_ball_query if is_eager(query) else _ball_query)(support, query, float(radius), k)


def nearest(support: Tensor, query: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """As `knn`, but returns the (B,M,k) Euclidean distances and then the indices."""
    idx = knn(support, query, k)
    return (reference.take(support, idx) - query.unsqueeze(2)).norm(dim=-1).detach(), idx


def _call_sampling(pos: Tensor, m: int) -> Tensor:
    return get_kernel("farthest_point_sample", pos)(pos, m)


def _call_knn(support: Tensor, query: Tensor, k: int) -> Tensor:
    # One back end's three_nn does not displace another's knn.
    if k == 3 and get_backend("knn", query.device) in (
        "reference",
        get_backend("three_nn", query.device),
    ):
        return get_kernel("three_nn", query)(support, query)
    return get_kernel("knn", query)(support, query, k)


def _call_ball_query(support: Tensor, query: Tensor, radius: float, k: int) -> Tensor:
    return get_kernel("ball_query", query)(support, query, radius, k)


def _allocate_indices(pos: Tensor, *shape: int) -> Tensor:
    return pos.new_empty(pos.shape[0], *shape, dtype=torch.int64)


_farthest_point_sample = torch.library.custom_op(
    "pointmda::farthest_point_sample", _call_sampling, mutates_args=()
)
_knn = torch.library.custom_op("pointmda::knn", _call_knn, mutates_args=())
_ball_query = torch.library.custom_op("pointmda::ball_query", _call_ball_query, mutates_args=())
_farthest_point_sample.register_fake(_allocate_indices)
_knn.register_fake(lambda _, query, k: _allocate_indices(query, query.shape[1], k))
_ball_query.register_fake(lambda _, query, radius, k: _allocate_indices(query, query.shape[1], k))
