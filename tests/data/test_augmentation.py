import numpy as np
import pytest
import torch
from openpoints.transforms import DataTransforms
from scipy.stats import ks_2samp

from pointmda_plugin.data.augmentation import has_batched_implementation, transform_batch


@pytest.mark.filterwarnings("ignore:To copy construct")
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("PointCloudScaleAndTranslate", {}),
        ("PointCloudScaleAndTranslate", {"anisotropic": False, "shift": [0.1, 0, 0.4]}),
        ("PointCloudScaling", {"mirror": [0.3, -1, 0.9], "scale_xyz": [True, True, False]}),
        ("PointCloudTranslation", {}),
        ("PointCloudJitter", {"jitter_sigma": 0.04}),
        ("PointCloudScaleAndJitter", {"mirror": [1, 0, 0]}),
        ("PointCloudRotation", {"angle": [0.0, 1.0, 0.0]}),
        ("PointCloudRotation", {"angle": [0.2, 0.5, 0.1]}),
        ("PointCloudCenterAndNormalize", {"gravity_dim": 1}),
        ("PointCloudCenterAndNormalize", {"append_xyz": True, "normalize": False}),
        ("PointCloudXYZAlign", {}),
    ],
)
def test_batched_transform_matches_the_host_distribution(name, arguments):
    np.random.seed(0)
    transform, pos, draws = (
        DataTransforms.build({"NAME": name, **arguments}),
        torch.randn(3, 3),
        1500,
    )
    assert has_batched_implementation(transform)
    actual = transform_batch(
        transform, {"pos": pos.repeat(draws, 1, 1)}, torch.Generator().manual_seed(1)
    )
    expected = [transform({"pos": pos.clone()}) for _ in range(draws)]
    assert actual.keys() == expected[0].keys()
    for key, values in actual.items():
        a, b = values.flatten(1), torch.stack([sample[key] for sample in expected]).flatten(1)
        # Random mixtures of the coordinates show their dependence as well as their margins.
        views = torch.cat([torch.eye(a.shape[1]), torch.randn(a.shape[1], 8)], 1)
        for x, y in zip((a @ views).T, (b @ views).T, strict=True):
            if y.std() < 1e-5:
                torch.testing.assert_close(x, y)
            else:
                assert ks_2samp(x, y).pvalue > 1e-4
