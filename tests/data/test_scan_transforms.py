import pytest
import torch
from torch.nn.functional import normalize

from pointmda_plugin import ops
from pointmda_plugin.data import scan_transforms as transforms
from pointmda_plugin.data.augmentation import transform_batch

BOXES = (torch.rand(8, 2000, 3, generator=torch.Generator().manual_seed(0)) - 0.5) * torch.tensor(
    [3, 2, 1]
)


def apply_transform(transform, **batch):
    return transform_batch(transform, batch, torch.Generator().manual_seed(0))


def test_alignment_undoes_a_rotation_up_to_a_quarter_turn():
    angles = torch.tensor([0, 0.3, -0.7, 1.2, 2, 3, 4, 5])[:, None]
    rotated = transforms.rotate_heading({"pos": BOXES, "normals": BOXES}, angles)
    result = apply_transform(transforms.AlignHeading(), **rotated)
    extents = result["pos"].amax(1) - result["pos"].amin(1)
    torch.testing.assert_close(
        extents.sort().values, torch.tensor([[1.0, 2, 3]] * 8), atol=0.08, rtol=0
    )
    torch.testing.assert_close(result["pos"][:3], BOXES[:3], atol=0.04, rtol=0)
    torch.testing.assert_close(result["normals"], result["pos"])


def test_random_heading_changes_its_share_of_clouds_and_keeps_heights():
    pos = BOXES[:, :9].repeat(100, 1, 1)
    result = apply_transform(transforms.RandomHeading(0.3), pos=pos)["pos"]
    assert (result != pos).any((1, 2)).float().mean() == pytest.approx(0.3, abs=0.05)
    torch.testing.assert_close(result.norm(dim=2), pos.norm(dim=2))
    assert torch.equal(result[..., 1], pos[..., 1])
    assert (result[:, :3].det() * pos[:, :3].det() < 0).float().mean() == pytest.approx(
        0.15, abs=0.04
    )


def test_only_the_far_side_of_a_sphere_is_hidden():
    sphere = normalize(torch.randn(1, 2000, 3, generator=torch.Generator().manual_seed(0)), dim=2)
    is_hidden = transforms.find_hidden_points(sphere, torch.tensor([[[1.0, 0, 0]]]))
    assert not is_hidden[sphere[..., 0] > 0.45].any()
    assert is_hidden[sphere[..., 0] < -0.2].float().mean() > 0.85


def test_a_view_keeps_count_radius_and_labels_with_their_points():
    sphere, labels = normalize(BOXES, dim=2), torch.arange(2000).repeat(8, 1)
    result = apply_transform(transforms.RandomView(0.5), pos=sphere, y=labels)
    pos = result["pos"]
    assert (pos != sphere).any((1, 2)).tolist() == [True] * 4 + [False] * 4
    assert len(pos[0].unique(dim=0)) == 2000
    assert len(result["y"][0].unique()) < 1300
    torch.testing.assert_close(pos.norm(dim=2).amax(1), torch.ones(8), atol=0.05, rtol=0)
    assert torch.corrcoef(torch.stack([pos[0, :, 0], sphere[0, result["y"][0], 0]]))[0, 1] > 0.98


def test_the_interpolated_points_of_a_view_form_no_tight_clusters():
    def compute_spacing_ratio(pos):
        distances = ops.nearest(pos, pos, 31)[0].mean((0, 1))
        return distances[1] / distances[30]

    sphere = normalize(torch.randn(8, 2000, 3, generator=torch.Generator().manual_seed(0)), dim=2)
    view = apply_transform(transforms.RandomView(1), pos=sphere)["pos"]
    assert compute_spacing_ratio(view) > 0.75 * compute_spacing_ratio(sphere)


def test_noise_is_relative_to_the_radius():
    small, large = (
        apply_transform(transforms.RandomNoise(1), pos=BOXES * s)["pos"] for s in (1, 64)
    )
    torch.testing.assert_close(small * 64, large)
    assert 0 < (small - BOXES).abs().median() < 0.03 * 1.9


def test_a_subset_applies_to_single_samples_of_the_hosts_data_sets():
    sample = {"pos": BOXES[0].numpy(), "x": BOXES[0].numpy() * 2, "y": 7}
    result = transforms.RandomSubset([50])(sample)
    assert (result["pos"].shape, result["y"]) == ((50, 3), 7)
    assert torch.equal(result["x"], result["pos"] * 2)
