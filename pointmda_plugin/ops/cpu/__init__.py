"""The numba back end."""

from .edges import edges, edges_backward, encode
from .grouping import group, group_backward, interpolate, interpolate_backward
from .neighbors import ball_query, knn
from .sampling import farthest_point_sample
from .stack import edge_stack_infer, stack_backward, stack_infer, stack_train
from .three_nearest import three_nn

OPS = (
    "farthest_point_sample",
    "knn",
    "three_nn",
    "ball_query",
    "group",
    "interpolate",
    "encode",
    "edges",
    "stack",
)
__all__ = [
    "ball_query",
    "edge_stack_infer",
    "edges",
    "edges_backward",
    "encode",
    "farthest_point_sample",
    "group",
    "group_backward",
    "interpolate",
    "interpolate_backward",
    "knn",
    "stack_backward",
    "stack_infer",
    "stack_train",
    "three_nn",
]
