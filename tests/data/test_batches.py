import numpy as np
import pytest
import torch
from support import DEMO, TINY, write_scanobjectnn

from pointmda_plugin import load_config
from pointmda_plugin.data import splits
from pointmda_plugin.data.batches import BatchLoader
from pointmda_plugin.distributed import World

CPU = World(torch.device("cpu"))


@pytest.mark.parametrize(
    "transforms", [["PointsToTensor"], ["PointsToTensor", "PointCloudCenterAndNormalize"]]
)
def test_batches_from_memory_equal_the_hosts_samples(tmp_path, transforms):
    write_scanobjectnn(tmp_path, points=50)
    overrides = {"dataset.common.data_dir": tmp_path, "datatransforms.val": transforms}
    cfg = load_config("cfgs/scanobjectnn/pointmda.yaml", overrides)
    batches = BatchLoader(splits.load_evaluation_split(cfg), cfg, CPU, training=False)
    (resident,) = batches.iterate_epoch()
    batches.arrays = None
    (loaded,) = batches.iterate_epoch()
    for key in ("pos", "heights", "y"):
        torch.testing.assert_close(resident[key], loaded[key])


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_transform_without_batched_implementation_runs(workers):
    overrides = {
        "datatransforms.train": ["RandomShift", "PointsToTensor"],
        "dataloader.num_workers": workers,
    }
    cfg = load_config(DEMO, TINY | overrides | {"datatransforms.kwargs.shift": [9, 0, 0]})
    batches = BatchLoader(splits.load_training_splits(cfg)[0], cfg, CPU, training=True)
    centres = torch.cat([data["pos"].mean(1) for data in batches.iterate_epoch(1)])
    assert centres.shape == (32, 3)
    assert centres[:, 0].std() > 3 > centres[:, 1:].abs().max()


def test_epochs_differ_are_reproducible_and_do_not_modify_the_data():
    cfg = load_config(DEMO, TINY)
    batches = BatchLoader(splits.load_training_splits(cfg)[0], cfg, CPU, training=True)
    before = batches.arrays["pos"].clone()
    first, second, again = (next(batches.iterate_epoch(epoch))["pos"] for epoch in (1, 2, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, second)
    assert torch.equal(batches.arrays["pos"], before)


def test_validation_is_stratified_disjoint_unaugmented_and_seed_independent():
    cfgs = [load_config(DEMO, TINY | {"val_fraction": 0.25, "seed": seed}) for seed in (1, 2)]
    (train, val), (_, other) = map(splits.load_training_splits, cfgs)
    assert sorted([*train.indices, *val.indices]) == list(range(32))
    assert sorted(val.dataset.arrays["y"][val.indices]) == list(range(8))
    np.testing.assert_array_equal(val.indices, other.indices)
    np.testing.assert_array_equal(val.dataset[0]["pos"], val.dataset.arrays["pos"][0])


def test_a_set_smaller_than_a_batch_still_trains():
    cfg = load_config(DEMO, TINY | {"train_subset": 5})
    batches = BatchLoader(splits.load_training_splits(cfg)[0], cfg, CPU, training=True)
    assert [len(data["y"]) for data in batches.iterate_epoch(1)] == [5]
