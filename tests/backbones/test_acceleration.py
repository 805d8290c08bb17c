import copy
from unittest.mock import Mock

import pytest
import torch
from openpoints.models import build_model_from_cfg
from support import compute_relative_error
from torch import nn
from torch.nn.utils import prune
from torch.profiler import profile

from pointmda_plugin import accelerate, add_detail_activation, load_config, ops, set_ramp
from pointmda_plugin.backbones import aggregation, pooled_linear
from pointmda_plugin.errors import UserError

POINTNET, POINTNEXT = "modelnet40/pointnet++", "modelnet40/pointnext-s"
SMALL = {
    "pointnet++": {
        "num_samples": [8, 8, None],
        "mlps": [[[16, 16, 32]], [[32, 16, 48]], [[32, 64]]],
    },
    "pointnext-s": {"width": 16, "nsample": 8},
}


def build_encoder(name, **options):
    args = load_config(f"cfgs/{name}.yaml").model.encoder_args
    args.update(SMALL[name.split("/")[1]] | options)
    return randomize_norms(build_model_from_cfg(args))


def randomize_norms(model):
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):  # a negative scale selects the minimum
            norm.weight.data.normal_()
            norm.bias.data.normal_(0.2, 0.3)
    return model


def make_batch(channels=3, point_count=128, device="cpu"):
    pos = torch.rand(3, point_count, 3, device=device) * 0.4
    x = torch.randn(3, channels, point_count, device=device)
    return {"pos": pos, "x": x, "cls": torch.arange(3, device=device)[:, None]}


def run_model(model, data):
    """Return the training output, all gradients, the state afterwards and the inference output."""
    forward = getattr(model, "forward_cls_feat", model)
    torch.manual_seed(1)  # for dropout
    out = forward(data)
    grad = torch.linspace(-1, 1, out.numel(), device=out.device).mul(999).sin().view_as(out)
    gradients = torch.autograd.grad(out, list(model.parameters()), grad)
    state = [buffer.flatten().float() for buffer in model.buffers()]
    model.eval()
    with torch.no_grad():
        inferred = forward(data)
    return out, torch.cat([g.flatten() for g in gradients]), torch.cat(state), inferred


def assert_same_function(accelerated, host, data):
    assert list(accelerated.state_dict()) == list(host.state_dict())
    errors = list(map(compute_relative_error, run_model(accelerated, data), run_model(host, data)))
    # Rounding flips some ReLUs and maxima: the host's own gradients are up to 2% from float64's.
    assert errors[1] < 5e-2
    assert max(errors[0], *errors[2:]) < 3e-4


def count_ops(model, data):
    with profile() as profiler:
        model.forward_cls_feat(data)
    return {event.key: event.count for event in profiler.key_averages()}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        (POINTNET, {}),
        (POINTNET, {"group_args": {"NAME": "knn"}, "act_args": {"act": "gelu"}}),
        (POINTNET, {"radius": [[0.1, 0.2], 0.4, None], "mlps": [[[8], [16, 16]], [[24]], [[32]]]}),
        (POINTNEXT, {}),
        (POINTNEXT, {"blocks": [1, 2, 2, 1, 1, 1], "sa_layers": 1, "sa_use_res": False}),
        (POINTNEXT, {"sa_layers": 3, "sampler": "random"}),
    ],
)
def test_encoder_matches_host(name, options, monkeypatch):
    monkeypatch.setattr(pooled_linear, "_TILE_ELEMENTS", 5000)  # several tiles, the last one short
    host = build_encoder(name, **options)
    assert_same_function(accelerate(copy.deepcopy(host)), host, make_batch())


@pytest.mark.parametrize("offset_unit", [None, "cloud", "stage"])
@pytest.mark.parametrize("name", [POINTNET, POINTNEXT])
def test_each_gradient_of_first_stage_matches_host(name, offset_unit, monkeypatch):
    """One stage is small enough that no ReLU or max flips."""
    monkeypatch.setattr(pooled_linear, "_TILE_ELEMENTS", 5000)
    wide = {"mlps": [[[16, 16, 80, 32]], [[8]], [[8]]]} if name == POINTNET else {}
    host, data, gradients = build_encoder(name, **wide), make_batch(point_count=32), []
    if offset_unit:
        add_detail_activation(host, zero_init=False, offset_unit=offset_unit)
    for model in (accelerate(copy.deepcopy(host)), host):
        out = model(data)[1][1 if name == POINTNET else 2]
        (out * torch.arange(out.numel()).sin().view_as(out)).sum().backward()
        gradients.append([p.grad for p in model.parameters() if p.grad is not None])
    for actual, expected in zip(*gradients, strict=True):
        assert (actual - expected).norm() < 1e-4 * (expected.norm() + 1)


@pytest.mark.parametrize("dataset", ["shapenetpart", "s3dis"])
@pytest.mark.parametrize("name", ["pointnet++", "pointnext-s"])
def test_segmentation_model_matches_host(dataset, name):
    cfg = load_config(f"cfgs/{dataset}/{name}.yaml").model
    host, data = build_model_from_cfg(cfg), make_batch(cfg.encoder_args.in_channels, 512)
    assert_same_function(accelerate(copy.deepcopy(host)), host, data)


@pytest.mark.parametrize("name", [POINTNET, POINTNEXT])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"append_raw": True},
        {"levels": 0},
        {"levels": 3, "offset_unit": "stage"},
        {"levels": 0, "offset_unit": "stage"},
        {"levels": 3, "offset_unit": "centre"},
    ],
)
def test_encoder_with_da_matches_host(name, options):
    host = add_detail_activation(build_encoder(name), zero_init=False, **{"levels": 4} | options)
    set_ramp(host, 0.6)
    accelerated, data = accelerate(copy.deepcopy(host)), make_batch()
    assert "aten::conv2d" not in count_ops(copy.deepcopy(accelerated), data)
    assert_same_function(accelerated, host, data)


def test_da_can_be_added_afterwards():
    host = build_encoder(POINTNEXT)
    accelerated = add_detail_activation(accelerate(accelerate(copy.deepcopy(host))))
    accelerated.load_state_dict(add_detail_activation(host, zero_init=False).state_dict())
    assert_same_function(accelerated, host, make_batch())


@pytest.mark.parametrize("name", [POINTNET, POINTNEXT])
def test_one_fps_serves_all_stages_and_no_neighbour_convolution_runs(name, monkeypatch):
    monkeypatch.setattr(ops, "farthest_point_sample", Mock(wraps=ops.farthest_point_sample))
    counts = count_ops(accelerate(build_encoder(name)), make_batch())
    assert ops.farthest_point_sample.call_count == 1
    assert "aten::conv2d" not in counts
    assert "aten::batch_norm" not in counts


def test_duplicate_points_and_unordered_input_of_later_stage():
    host, data = build_encoder(POINTNEXT).eval(), make_batch()
    accelerated, x = accelerate(copy.deepcopy(host)), torch.randn(3, 32, 128)
    torch.testing.assert_close(*(m.encoder[2]([data["pos"], x]) for m in (accelerated, host)))
    data["pos"][:, 10:] = data["pos"][:, :1]
    torch.testing.assert_close(accelerated(data), host(data))


@pytest.mark.parametrize("name", [POINTNET, POINTNEXT])
def test_gradients_of_inputs_and_with_frozen_norms(name):
    host, data = build_encoder(name).eval(), make_batch()
    inputs = [data["pos"].requires_grad_(), data["x"].requires_grad_()]
    gradients = [
        torch.autograd.grad(m.forward_cls_feat(data).square().sum(), [*inputs, *m.parameters()])
        for m in (accelerate(copy.deepcopy(host)), host)
    ]
    assert max(map(compute_relative_error, *gradients)) < 1e-3


def test_hook_on_any_module_receives_host_values():
    host, data = build_encoder(POINTNEXT).eval(), make_batch()
    accelerated, outputs = accelerate(copy.deepcopy(host)), []
    for name, _ in host.encoder[1].named_modules(prefix="encoder.1"):
        outputs.clear()
        for model in (accelerated, host):
            module = model.get_submodule(name)
            hook = module.register_forward_hook(
                lambda *call: outputs.append(copy.deepcopy(call[2]))
            )
            with hook, torch.no_grad():
                model(data)
        actual, expected = outputs
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("block", [0, 1])
def test_pruned_convolution(block):
    host = build_encoder(POINTNEXT)
    accelerated = accelerate(copy.deepcopy(host))
    for model in (accelerated, host):
        prune.l1_unstructured(model.encoder[1][0].convs[block][0], "weight", 0.5)
    assert_same_function(accelerated, host, make_batch())


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("name", [POINTNET, POINTNEXT])
def test_autocast_is_as_accurate_as_host(name, device):
    host, data = build_encoder(name).to(device), make_batch(device=device)
    expected = run_model(copy.deepcopy(host), data)
    with torch.autocast(device, torch.bfloat16):
        results = [run_model(model, data) for model in (accelerate(copy.deepcopy(host)), host)]
    for accelerated, plain, exact in zip(*results, expected, strict=True):
        assert accelerated.dtype == plain.dtype
        assert compute_relative_error(accelerated, exact) < 1.5 * compute_relative_error(
            plain, exact
        )


@pytest.mark.skipif(torch.cuda.is_available(), reason="the Triton interpreter is off")
def test_gpu_path_matches_host_in_triton_interpreter(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr(aggregation, "can_pool_linear", lambda _: False)
    options = {"blocks": [1, 1, 1], "strides": [1, 4, 1], "nsample": 4, "sa_layers": 3}
    host = build_encoder(POINTNEXT, **options)
    add_detail_activation(host, 2, zero_init=False, offset_unit="stage")
    accelerated, data = accelerate(copy.deepcopy(host)), make_batch(point_count=16)
    with ops.use_backend("triton", strict=True):
        results = run_model(accelerated, data)
    assert max(map(compute_relative_error, results, run_model(host, data))) < 1e-3


@pytest.mark.cuda
@pytest.mark.parametrize("name", [POINTNET, POINTNEXT])
def test_training_step_replays_as_cuda_graph(name):
    host = add_detail_activation(build_encoder(name), zero_init=False, offset_unit="stage").cuda()
    accelerated, data = accelerate(copy.deepcopy(host)), make_batch(device="cuda")
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    host.forward_cls_feat(data)  # measures the same lengths
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            accelerated.forward_cls_feat(data).square().sum().backward()
    with torch.cuda.graph(graph, stream=stream):
        out = accelerated.forward_cls_feat(data)
        out.square().sum().backward()
    data["pos"].uniform_(0, 0.4)
    graph.replay()
    assert compute_relative_error(out, host.forward_cls_feat(data)) < 2e-2  # TF32 convolutions


def test_compiles_to_one_graph():
    torch.compiler.reset()
    host = add_detail_activation(build_encoder(POINTNET), zero_init=False)
    accelerated, data = accelerate(copy.deepcopy(host)), make_batch()
    out = torch.compile(accelerated.forward_cls_feat, fullgraph=True, backend="eager")(data)
    assert compute_relative_error(out, host.forward_cls_feat(data)) < 1e-4


def test_reference_back_end_matches_host():
    host = build_encoder(POINTNET)
    with ops.use_backend("reference"):
        assert_same_function(accelerate(copy.deepcopy(host)), host, make_batch())


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        (POINTNET, {"aggr_args": {"NAME": "convpool", "reduction": "mean"}}, "reduction=max"),
        (POINTNET, {"aggr_args": {"NAME": "assa", "feature_type": "assa"}}, "class is ASSA"),
        (POINTNET, {"use_res": True}, "SA_modules.0.*use_res=false"),
        (POINTNEXT, {"aggr_args": {"feature_type": "dp_df"}}, "feature_type=dp_fj"),
        (POINTNEXT, {"group_args": {"NAME": "knn", "normalize_dp": True}}, "normalize_dp"),
        (POINTNEXT, {"conv_args": {"order": "norm-act-conv"}}, "conv-norm-act"),
    ],
)
def test_unsupported_option_raises_and_changes_nothing(name, options, message):
    encoder = build_encoder(name, **options)
    classes = [type(module) for module in encoder.modules()]
    with pytest.raises(UserError, match=message):
        accelerate(encoder)
    assert [type(module) for module in encoder.modules()] == classes


def test_other_backbone_raises():
    with pytest.raises(UserError, match="PointNextEncoder, got DGCNN"):
        accelerate(build_model_from_cfg(load_config("cfgs/modelnet40/dgcnn.yaml").model))
