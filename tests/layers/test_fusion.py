"""A modified model computes the same with the fast paths as with the reference back end."""

import copy

import pytest
import torch
from support import compute_relative_error
from torch import nn
from torch.nn.modules import module as torch_module
from torch.nn.utils import parametrizations, prune
from torch.profiler import profile

from pointmda_plugin import DetailActivation, PointMDAEncoder, ResDMLP, ops
from pointmda_plugin.layers.resdmlp import Layer

LINEARS = [
    "stem.linear",
    "stages.0.point_map",
    "stages.0.detail_map",
    "stages.0.mlp.layers.1.linear",
]
HOOK_KINDS = ["forward_pre", "forward", "full_backward_pre", "full_backward"]


def build_encoder(placement="paper"):
    sizes = {"stem_width": 16, "widths": [16], "strides": 2, "neighbours": 4, "embed_dim": 16}
    return PointMDAEncoder(levels=2, placement=placement, offset_unit="stage", **sizes)


def assert_matches_reference(encoder):
    pos, grad, results = torch.rand(2, 24, 3), torch.randn(2, 16), []
    initial_state = copy.deepcopy(encoder.state_dict())
    for backend in ("numba", "reference"):
        encoder.load_state_dict(initial_state)
        with ops.use_backend(backend):
            out = encoder.train()(pos)
            gradients = torch.autograd.grad(out, list(encoder.parameters()), grad)
            with torch.no_grad():
                results.append(
                    (out, torch.cat([g.flatten() for g in gradients]), encoder.eval()(pos))
                )
    assert max(map(compute_relative_error, *results)) < 1e-3


class LoRALinear(nn.Linear):
    def __init__(self, in_features, out_features):
        super().__init__(in_features, out_features, bias=False)
        self.down, self.up = nn.Linear(in_features, 2), nn.Linear(2, out_features)

    def forward(self, x):
        return super().forward(x) + self.up(self.down(x))


class DoubledWeight(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            out = function(*args, **(kwargs or {}))
        return 2 * out if function is nn.functional.linear else out


def override_forward(module):
    forward = module.forward
    module.forward = lambda x: forward(x).tanh()
    return module


def subclass_weight(linear):
    weight = linear.weight.detach().as_subclass(DoubledWeight)
    del linear.weight
    linear.weight = weight
    return linear


MODIFICATIONS = {
    "bias": lambda m: nn.Linear(m.in_features, m.out_features),
    "lora": lambda m: LoRALinear(m.in_features, m.out_features),
    "wrapper": lambda m: nn.Sequential(m, nn.Tanh()),
    "prune": lambda m: prune.l1_unstructured(m, "weight", 0.5),
    "parametrize": parametrizations.weight_norm,
    "forward": override_forward,
    "tensor_subclass": subclass_weight,
}


@pytest.mark.parametrize("modification", MODIFICATIONS)
@pytest.mark.parametrize("name", LINEARS)
def test_modified_linear(name, modification):
    encoder = build_encoder()
    encoder.set_submodule(name, MODIFICATIONS[modification](encoder.get_submodule(name)))
    assert_matches_reference(encoder)


class ScaledDA(DetailActivation):
    def forward(self, p):
        return 2 * super().forward(p)


class ShiftedResDMLP(ResDMLP):
    def forward(self, x):
        return super().forward(x) + 1


@pytest.mark.parametrize("placement", ["paper", "fast"])
@pytest.mark.parametrize(
    ("name", "build_replacement"),
    [
        ("stages.0.da", lambda: ScaledDA(2, append_raw=True)),
        ("stages.0.entry", lambda: Layer(16, 16, "bn", "relu")),
        ("stages.0.entry", nn.Tanh),
        ("stages.0.mlp", lambda: ShiftedResDMLP(16)),
        ("stages.0.mlp", lambda: nn.Linear(16, 16)),
        ("stages.0.mlp.project", nn.Tanh),
        ("stages.0.mlp.layers.0", nn.Tanh),
        ("stages.0.mlp.layers.0.act", nn.ReLU6),
        ("stages.0.mlp.norm", nn.Identity),
        ("stages.0.mlp.norm", lambda: nn.BatchNorm1d(16, affine=False)),
        ("stages.0.mlp.norm", lambda: nn.BatchNorm1d(16, eps=0.5)),
        ("embed.norm", lambda: nn.BatchNorm1d(16, momentum=None)),
        ("embed.norm", lambda: nn.BatchNorm1d(16, track_running_stats=False)),
    ],
)
def test_replaced_module(name, build_replacement, placement):
    encoder = build_encoder(placement)
    encoder.set_submodule(name, build_replacement())
    assert_matches_reference(encoder)


def run_step(encoder):
    encoder(torch.rand(2, 24, 3)).sum().backward()


@pytest.mark.filterwarnings("ignore:Full backward hook", "ignore:For backward hooks")
@pytest.mark.parametrize("kind", HOOK_KINDS)
def test_hook_on_any_module_is_called_as_without_fusion(kind):
    encoder, calls = build_encoder(), []
    for name, module in encoder.named_modules():
        counts = []
        with getattr(module, f"register_{kind}_hook")(lambda *_: calls.append(None)):
            for backend in ("numba", "reference"):
                calls.clear()
                with ops.use_backend(backend):
                    run_step(encoder)
                counts.append(len(calls))
        assert counts[0] == counts[1], name
        if "backward" not in kind and not isinstance(module, nn.ModuleList):
            assert counts[0] == 1, name


@pytest.mark.filterwarnings("ignore:Full backward hook", "ignore:For backward hooks")
@pytest.mark.parametrize("kind", HOOK_KINDS)
def test_global_hook_is_called_for_fusable_modules(kind, monkeypatch):
    monkeypatch.setattr(torch_module, "_global_is_full_backward_hook", None)
    encoder, modules = build_encoder(), set()
    with getattr(torch_module, f"register_module_{kind}_hook")(lambda m, *_: modules.add(m)):
        run_step(encoder)
    assert {encoder.stages[0].detail_map, encoder.stages[0].mlp.norm, encoder.stem.act} <= modules


def test_functional_gradient_and_forward_mode_autograd():
    encoder, pos = build_encoder().eval(), torch.rand(2, 24, 3)
    name, weight = "stages.0.detail_map.weight", encoder.stages[0].detail_map.weight

    def compute_loss(value):
        return torch.func.functional_call(encoder, {name: value}, pos).sum()

    (expected,) = torch.autograd.grad(compute_loss(weight), weight)
    torch.testing.assert_close(torch.func.grad(compute_loss)(weight), expected)
    with torch.autograd.forward_ad.dual_level():
        loss = compute_loss(torch.autograd.forward_ad.make_dual(weight, expected))
        tangent = torch.autograd.forward_ad.unpack_dual(loss).tangent
    torch.testing.assert_close(tangent, expected.square().sum())


@pytest.mark.parametrize("placement", ["paper", "fast"])
def test_unmodified_encoder_is_fused(placement):
    with profile() as profiler:
        run_step(build_encoder(placement))
    names = {event.name for event in profiler.events()}
    assert {"pointmda::edges", "pointmda::stack_train"} <= names
    assert "aten::batch_norm" not in names
