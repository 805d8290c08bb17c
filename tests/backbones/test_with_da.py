import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from openpoints.models import build_model_from_cfg
from support import write_modelnet
from torch import nn

from pointmda_plugin import (
    DetailActivation,
    ResDMLP,
    Site,
    add_detail_activation,
    load_config,
    ops,
    register_adapter,
    run,
    set_ramp,
)
from pointmda_plugin.backbones import with_da as with_da_module
from pointmda_plugin.backbones.pointmlp_variants import DualNormGrouper, PointNormEncoder
from pointmda_plugin.checkpoints.weights import load_weights
from pointmda_plugin.errors import UserError

FAMILIES = ["pointnet++", "pointnext-s", "pointmlp", "dgcnn", "pointnorm"]


def build_model(name, *overrides):
    return build_model_from_cfg(load_config(f"cfgs/modelnet40/{name}.yaml", overrides).model)


def make_batch():
    pos = torch.rand(2, 64, 3) / 2
    return {"pos": pos, "x": pos.mT.contiguous()}


@pytest.mark.parametrize(
    ("name", "offset_unit"),
    [*((name, "cloud") for name in FAMILIES), ("pointnext-s", "stage"), ("dgcnn", "centre")],
)
def test_host_weights_give_same_logits_until_da_is_trained(name, offset_unit):
    plain, data = build_model(name), make_batch()
    plain(data)  # moves the running statistics
    section = "model" if name == "pointmlp" else "model.encoder_args"
    with_da = build_model(f"{name}-da", f"{section}.offset_unit={offset_unit}")
    load_weights(with_da, plain.state_dict())
    with_da = copy.deepcopy(with_da).eval()
    before = with_da(data)
    torch.testing.assert_close(before, plain.eval()(data), atol=1e-6, rtol=0)

    added = [p for key, p in with_da.named_parameters() if "detail." in key]
    assert len(added) == (2 if name == "pointnet++" else 4)
    for weight, gradient in zip(added, torch.autograd.grad(before[:, 0].sum(), added), strict=True):
        assert gradient.abs().sum() > 0
        weight.data += gradient.sign()
    assert (with_da(data) - before).abs().max() > 1e-4


@pytest.mark.parametrize(
    ("name", "overrides", "conv", "search"),
    [
        (
            "pointnext-s",
            [],
            "encoder.encoder.1.0.convs.0.0",
            lambda p, c: ops.ball_query(p, c, 0.15, 32),
        ),
        (
            "pointnext-s",
            ["model.encoder_args.backbone.group_args={NAME: knn, normalize_dp: true}"],
            "encoder.encoder.1.0.convs.0.0",
            lambda p, c: ops.knn(p, c, 32),
        ),
        (
            "pointnet++",
            [],
            "encoder.SA_modules.0.local_aggregations.0.SA_CONFIG_operator.convs.0.0",
            lambda p, c: ops.ball_query(p, c, 0.2, 32),
        ),
        ("pointmlp", [], "pre_blocks_list.0.transfer.net.0", lambda p, c: ops.knn(p, c, 24)),
        ("dgcnn", [], "encoder.head.gconv.nn.0", lambda p, c: ops.knn(p, c, 20)),
    ],
)
def test_first_convolution_adds_da_of_unnormalised_offsets(name, overrides, conv, search):
    model, data, differences = build_model(f"{name}-da", *overrides), make_batch(), []
    branch, conv = getattr(model, "encoder", model).detail[0], model.get_submodule(conv)
    branch.weight.data.normal_()
    set_ramp(model, 0.5)
    conv.register_forward_hook(lambda m, args, out: differences.append(out - m.forward(*args)))
    model(data)
    pos = data["pos"]
    centres = pos if name == "dgcnn" else ops.take(pos, ops.farthest_point_sample(pos, 32))
    da = DetailActivation(3, offset_unit="stage")
    set_ramp(da, 0.5)
    expected = da(ops.take(pos, search(pos, centres)) - centres[:, :, None]) @ branch.weight.T
    torch.testing.assert_close(
        differences[0].movedim(1, -1).reshape(expected.shape), expected, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.encoder_args.levels=[2,6,10]", "PointNet2Encoder needs 2 integers"),
        (
            "model.encoder_args.backbone={NAME: PointNetEncoder, in_channels: 3}",
            "no DA adapter.*DGCNN",
        ),
    ],
)
def test_invalid_backbone_or_levels_raises(override, message):
    with pytest.raises(UserError, match=message):
        build_model("pointnet++-da", override)


def test_checkpoint_without_da_is_tested_and_finetuned_with_da(tmp_path):
    write_modelnet(tmp_path)
    shared = {
        "dataset.common.data_dir": tmp_path,
        "epochs": 1,
        "num_points": 64,
        "precision": "fp32",
    }
    plain = run("cfgs/modelnet40/pointnext-s.yaml", shared | {"run_dir": "a"})
    shared["pretrained_path"] = "a/last.pth"
    assert (
        run("cfgs/modelnet40/pointnext-s-da.yaml", shared | {"mode": "test"})["test"]
        == plain["test"]
    )
    run("cfgs/modelnet40/pointnext-s-da.yaml", shared | {"mode": "finetune", "run_dir": "b"})
    assert torch.load("b/last.pth")["model"]["encoder.detail.3.weight"].abs().sum() > 0


class Neighbours(nn.Module):
    scale = 1

    def forward(self, pos):
        return ops.take(pos, ops.knn(pos, pos, 4))


@pytest.fixture
def sequential(monkeypatch):
    """An nn.Sequential with DA, from an adapter whose `offsets` is a closure over the backbone."""
    monkeypatch.setattr(with_da_module, "_ADAPTERS", {})

    @register_adapter(nn.Sequential, levels=[2])
    def find_sites(backbone):
        def get_offsets(call):
            return (call.output - call.args[0].unsqueeze(2)) * backbone[0].scale

        return [Site(backbone[1], backbone[0], get_offsets)]

    backbone = nn.Sequential(Neighbours(), nn.Linear(3, 8), nn.Tanh())
    return add_detail_activation(backbone, zero_init=False, offset_unit="stage")


def test_sequential_gets_da_and_keeps_its_layers(sequential):
    pos, (branch,) = torch.rand(2, 20, 3), sequential.detail
    out, pos_j = sequential(pos), Neighbours()(pos)
    expected = sequential[1].forward(pos_j) + branch.da(pos_j - pos[:, :, None]) @ branch.weight.T
    torch.testing.assert_close(out, expected.tanh())
    assert [type(layer) for layer in sequential] == [Neighbours, nn.Linear, nn.Tanh]
    assert branch.weight in set(sequential.parameters())
    assert branch.da.unit.cloud_count == 2


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copy_is_equal_and_independent(sequential, clone):
    pos = torch.rand(2, 20, 3)
    expected, duplicate = sequential(pos), clone(sequential)
    sequential[0].scale = 5
    sequential.detail[0].weight.data.zero_()
    torch.testing.assert_close(duplicate(pos), expected)


def test_threads_do_not_share_offsets(sequential):
    pos = torch.rand(2, 20, 3)
    expected, pos_j = sequential(pos), sequential[0](pos)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(sequential, torch.rand(2, 20, 3)).result()
    torch.testing.assert_close(sequential[1:](pos_j), expected)
    with pytest.raises(RuntimeError, match="must run before"):
        sequential[1](pos_j)


def test_model_with_da_compiles_to_one_graph(sequential):
    torch.compiler.reset()
    compiled = torch.compile(sequential.eval(), fullgraph=True, backend="eager")
    for pos in torch.rand(2, 2, 20, 3):
        torch.testing.assert_close(compiled(pos), sequential(pos))


def test_host_backbone_with_da_pickles():
    model, data = build_model("pointmlp-da", "model.zero_init=false").eval(), make_batch()
    torch.testing.assert_close(pickle.loads(pickle.dumps(model))(data), model(data))


@pytest.mark.parametrize("name", ["", "da", "da.unit"])
def test_hooks_in_branch_are_called(sequential, name):
    pos = torch.rand(2, 20, 3)
    before = sequential(pos)
    sequential.detail[0].get_submodule(name).register_forward_hook(lambda m, args, out: 2 * out)
    assert (sequential(pos) - before).abs().max() > 0.01


def test_pointnorm_grouper_matches_reference():
    pos, x = torch.rand(2, 30, 3), torch.randn(2, 30, 5) * torch.tensor([1.0, 9]).view(2, 1, 1)
    _, out = DualNormGrouper(5, 2, 4)(pos, x)
    for b, order in enumerate(ops.farthest_point_sample(pos, 15)):
        idx = torch.cdist(pos[b, order], pos[b]).topk(4, largest=False).indices
        first = x[b, idx] - x[b, order, None]
        first = first / (first.std() + 1e-5)
        second = x[b, order] - first.mean(1)
        second = second / (second.std() + 1e-5)
        torch.testing.assert_close(out[b], torch.cat([first, second[:, None].expand(-1, 4, -1)], 2))


def test_pointnorm_widths():
    def get_widths(encoder):
        return [block.transfer.net[0].out_channels for block in encoder.pre_blocks_list]

    assert get_widths(PointNormEncoder()) == [128, 256, 512, 1024]
    assert get_widths(build_model("pointnorm-tiny").encoder) == [64, 128, 256, 256]


def test_resdmlp_replaces_pointmlp_blocks_and_accepts_da():
    model = build_model("pointmlp-resdmlp", "model.encoder_args.NAME=WithDetailActivation")
    assert sum(isinstance(m, ResDMLP) for m in model.modules()) == 8
    assert not any("Res1D" in type(m).__name__ for m in model.modules())
    nn.functional.cross_entropy(model(make_batch()), torch.arange(2)).backward()
    assert all(p.grad is not None for p in model.parameters())


ASSA_ARGUMENTS = {"NAME": "assa", "feature_type": "assa", "reduction": "mean"}
OTHER_BACKBONES = {  # a cfg, its overrides, and the number of groupers
    "pointnext-b": ("s3dis/pointnext-s", {"blocks": [1, 2, 3, 2, 2], "sa_layers": 1}, 9),
    "blocks after the stem": ("s3dis/pointnext-s", {"blocks": [2, 1, 1, 1, 1]}, 5),
    "four stages": ("s3dis/pointnet++", {}, 4),
    "assanet": ("s3dis/pointnet++", {"aggr_args": ASSA_ARGUMENTS}, 4),
    "deepgcn": (
        "modelnet40/dgcnn",
        {"NAME": "DeepGCN", "n_blocks": 3, "k": 4, "in_channels": 4},
        3,
    ),
}


@pytest.mark.parametrize("name", OTHER_BACKBONES)
def test_every_grouper_gets_a_branch_that_starts_neutral_and_learns(name):
    path, arguments, count = OTHER_BACKBONES[name]
    cfg = load_config(
        f"cfgs/{path}.yaml", {f"model.encoder_args.{k}": v for k, v in arguments.items()}
    )
    backbone, pos = build_model_from_cfg(cfg.model.encoder_args).eval(), torch.rand(2, 512, 3) / 3
    inputs = {"pos": pos, "x": torch.rand(2, 4, 512)}
    expected = backbone.forward_cls_feat(inputs)
    actual = add_detail_activation(backbone).forward_cls_feat(inputs)
    torch.testing.assert_close(actual, expected)
    actual.square().sum().backward()
    assert [bool(branch.weight.grad.any()) for branch in backbone.detail] == [True] * count
