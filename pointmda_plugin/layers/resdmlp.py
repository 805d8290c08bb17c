"""ResDMLP: dense connections, summed instead of concatenated."""

from collections.abc import Callable

from torch import Tensor, nn

from ..errors import UserError, build_choice_error

NORMS = {"bn": nn.BatchNorm1d, "ln": nn.LayerNorm}
ACTIVATIONS = {"relu": nn.ReLU, "leakyrelu": nn.LeakyReLU, "gelu": nn.GELU, "silu": nn.SiLU}
# Which of x_0 ... x_{k-1} are added to H_k(x_{k-1}).
CONNECTIONS: dict[str, Callable[[int], range]] = {
    "dense": range,
    "residual": lambda k: range(k - 1, k),
    "none": lambda k: range(0),
}


class Layer(nn.Module):
    """H: linear, norm, activation, on (...,C). With `in_channels` None, no linear map."""

    def __init__(self, in_channels: int | None, out_channels: int, norm: str, act: str) -> None:
        super().__init__()
        if norm not in NORMS:
            raise build_choice_error("norm", norm, NORMS)
        if act not in ACTIVATIONS:
            raise build_choice_error("act", act, ACTIVATIONS)
        self.linear: nn.Module = (
            nn.Identity() if in_channels is None else nn.Linear(in_channels, out_channels, False)
        )
        self.norm = NORMS[norm](out_channels)
        self.act = ACTIVATIONS[act]()

    def activate(self, h: Tensor) -> Tensor:
        return self.act(self.norm(h.flatten(0, -2))).view_as(h)

    def forward(self, x: Tensor) -> Tensor:
        return self.activate(self.linear(x))


class ResDMLP(nn.Module):
    """x_k = H_k(x_{k-1}) + x_0 + ... + x_{k-1} for k = 1..depth, then a norm.

    Args:
        in_channels: width of the input.
        out_channels: width of the result. x_0 is the input, projected by an H if the widths differ.
        depth: the number of layers H.
        connection: `dense` as above; `residual` adds only x_{k-1}; `none` adds nothing.
        norm: `bn` or `ln`.
        act: `relu`, `leakyrelu`, `gelu` or `silu`.
        channels_first: take (B,C,...) instead of (...,C). The result has the same layout.

    Raises `UserError` for an unknown option or a `depth` below 1.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int | None = None,
        depth: int = 2,
        connection: str = "dense",
        norm: str = "bn",
        act: str = "relu",
        channels_first: bool = False,
    ) -> None:
        super().__init__()
        if connection not in CONNECTIONS:
            raise build_choice_error("connection", connection, CONNECTIONS)
        if depth < 1:
            raise UserError(f"depth must be at least 1, got {depth}")
        self.out_channels = width = out_channels or in_channels
        self.channels_first = channels_first
        self.summed_indices = [tuple(CONNECTIONS[connection](k)) for k in range(1, depth + 1)]
        self.project = (
            nn.Identity() if width == in_channels else Layer(in_channels, width, norm, act)
        )
        self.layers = nn.ModuleList(Layer(width, width, norm, act) for _ in range(depth))
        self.norm = NORMS[norm](width)

    def forward(self, x: Tensor) -> Tensor:
        xs = [self.project(x.movedim(1, -1) if self.channels_first else x)]
        for layer, indices in zip(self.layers, self.summed_indices, strict=True):
            xs.append(sum((xs[i] for i in indices), start=layer(xs[-1])))
        out = self.norm(xs[-1].flatten(0, -2)).view_as(xs[-1])
        return out.movedim(-1, 1) if self.channels_first else out
