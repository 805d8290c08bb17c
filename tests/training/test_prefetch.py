import torch

from pointmda_plugin import PointMDAEncoder, ops
from pointmda_plugin.training.prefetch import SAMPLING_ORDER_KEY, add_sampling_orders


def test_orders_computed_together_equal_each_batchs_own():
    batches = [{"pos": torch.rand(*shape, 3)} for shape in ((2, 30), (3, 30), (2, 20))]
    add_sampling_orders(batches, {30: 9})
    for batch in batches[:2]:
        assert torch.equal(batch[SAMPLING_ORDER_KEY], ops.farthest_point_sample(batch["pos"], 9))
    assert SAMPLING_ORDER_KEY not in batches[2]


def test_model_requests_its_sample_and_accepts_a_precomputed_one():
    encoder, pos = PointMDAEncoder(widths=(16, 16, 16)).eval(), torch.rand(2, 64, 3)
    with ops.use_sampling_order(pos, None) as record:
        expected = encoder(pos)
    assert record.requested_count == 32
    with ops.use_sampling_order(pos, ops.farthest_point_sample(pos, 40)):
        assert torch.equal(encoder(pos), expected)


def test_order_applies_only_to_the_unchanged_tensor_and_a_small_enough_sample():
    pos, order = torch.rand(1, 9, 3), torch.tensor([[5, 6, 7]])
    with ops.use_sampling_order(pos, order):
        assert ops.farthest_point_sample(pos, 2).tolist() == [[5, 6]]
        assert ops.farthest_point_sample(pos, 4)[0, 0] == 0
        assert ops.farthest_point_sample(pos.clone(), 2)[0, 0] == 0
        assert ops.farthest_point_sample(pos.mul_(2), 2)[0, 0] == 0
