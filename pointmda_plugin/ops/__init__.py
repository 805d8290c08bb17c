"""Point-cloud ops. Each checks its input, then runs on the back end that `dispatch` selects."""

from importlib import import_module

import wrapt

from .dispatch import BackendError, get_backends, use_backend
from .edges import Edges, encode_padded
from .grouping import group, interpolate
from .precomputed import use_sampling_order
from .reference import Encoding, encode, take
from .search import ball_query, farthest_point_sample, knn, nearest

# The FLOP formulas are registered only if they can be used: torch's counter imports Triton.
wrapt.register_post_import_hook(
    lambda _: import_module(".flops", __name__), "torch.utils.flop_counter"
)

__all__ = [
    "BackendError",
    "Edges",
    "Encoding",
    "ball_query",
    "encode",
    "encode_padded",
    "farthest_point_sample",
    "get_backends",
    "group",
    "interpolate",
    "knn",
    "nearest",
    "take",
    "use_backend",
    "use_sampling_order",
]
