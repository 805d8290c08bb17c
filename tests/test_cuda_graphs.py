import math

import pytest
import torch

from pointmda_plugin.cuda_graphs import EAGER_CALL_COUNT, GraphedFunction, compare_effects

DEVICE = torch.device("cuda", 0)


@pytest.mark.parametrize(
    ("increment", "result", "expected"),
    [(1, 5.0, None), (2, 5.0, "total"), (1, math.nan, "output")],
)
def test_comparison_names_a_difference_and_keeps_only_the_calls_effect(increment, result, expected):
    total = torch.tensor([1000.0])

    def add(value, output):
        total.add_(value)
        return torch.tensor(output)

    output, difference = compare_effects(
        lambda: add(increment, result), lambda: add(1, 5.0), {"total": [total]}
    )
    assert (output, difference, total) == (5, expected, 1001)


@pytest.mark.cuda
def test_each_shape_and_constant_gets_a_graph_that_reads_new_inputs():
    function = GraphedFunction(lambda inputs, factor: inputs["x"] * factor, "Scaling", DEVICE)
    for _ in range(EAGER_CALL_COUNT + 3):
        for size, factor in ((3, 2), (3, 5), (4, 2)):
            x = torch.rand(size, device=DEVICE)
            assert torch.equal(function({"x": x}, factor), x * factor)
    assert function.graph_count == 3


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("side_effect", "reason"),
    [
        (lambda x: x.sum().item(), "synchronises"),
        (lambda x: torch.rand(1), "random numbers"),
        (lambda x: torch.cuda.is_current_stream_capturing() and x.sum().item(), "capture failed"),
    ],
)
def test_a_function_that_cannot_be_captured_runs_eagerly(side_effect, reason, caplog):
    def double(inputs):
        torch.rand_like(inputs["x"])
        side_effect(inputs["x"])
        return inputs["x"] * 2

    function = GraphedFunction(double, "Doubling", DEVICE)
    for _ in range(EAGER_CALL_COUNT + 3):
        x = torch.rand(3, device=DEVICE)
        assert torch.equal(function({"x": x}), x * 2)
    assert (function.graph_count, caplog.text.count(reason)) == (0, 1)
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    torch.cuda.empty_cache()
