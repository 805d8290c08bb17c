"""The list of ops. A back end is a module, and offers each op whose functions it defines."""

from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

from . import selfcheck


class Op(NamedTuple):
    functions: tuple[str, ...]
    check: Callable[[selfcheck.Target], None]
    optional: bool = False  # callers compose it from other ops where a back end lacks it


OPS = {
    "farthest_point_sample": Op(("farthest_point_sample",), selfcheck.check_sampling),
    "knn": Op(("knn",), selfcheck.check_knn),
    "three_nn": Op(("three_nn",), selfcheck.check_three_nn, optional=True),
    "ball_query": Op(("ball_query",), selfcheck.check_ball_query),
    "group": Op(("group", "group_backward"), selfcheck.check_group),
    "interpolate": Op(("interpolate", "interpolate_backward"), selfcheck.check_interpolate),
    "encode": Op(("encode",), selfcheck.check_encode, optional=True),
    "edges": Op(("edges", "edges_backward"), selfcheck.check_edges),
    "stack": Op(
        ("stack_train", "stack_backward", "stack_infer", "edge_stack_infer"),
        selfcheck.check_stack,
    ),
}


def list_ops(backend: ModuleType | None) -> list[str]:
    """The names of the ops that the module `backend` offers."""
    return [
        name
        for name, op in OPS.items()
        if all(callable(getattr(backend, function, None)) for function in op.functions)
    ]
