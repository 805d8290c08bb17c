"""The Triton back end. Importing this fails where Triton is not installed."""

from .edges import edges, edges_backward
from .grouping import group, group_backward, interpolate, interpolate_backward
from .neighbors import ball_query, knn
from .sampling import farthest_point_sample
from .stack import edge_stack_infer, stack_backward, stack_infer, stack_train

__all__ = [
    "ball_query",
    "edge_stack_infer",
    "edges",
    "edges_backward",
    "farthest_point_sample",
    "group",
    "group_backward",
    "interpolate",
    "interpolate_backward",
    "knn",
    "stack_backward",
    "stack_infer",
    "stack_train",
]
