"""One set-abstraction stage of Point-MDA."""

from torch import Tensor, nn

from .. import ops
from ..errors import build_choice_error
from .detail_activation import DetailActivation
from .fusion import run_fused_pooled_layer, run_fused_stage, with_fast_path
from .resdmlp import Layer, ResDMLP

PLACEMENTS = ("paper", "fast")
COORDINATES = ("relative", "absolute")


class PooledLayer(Layer):
    """H on every member of a group, then the max: (...,K,C_in) to (...,C_out)."""

    @with_fast_path(run_fused_pooled_layer)
    def forward(self, x: Tensor) -> Tensor:
        return self.activate(self.linear(x)).max(-2).values


class Stage(nn.Module):
    """Computes a feature for each centre i from its k nearest neighbours j.

    e_ij = W_x x_j + W_g DA(pos_j - pos_i)         with `coordinates="absolute"`, DA(pos_j)
    paper:  f_i = max_j ResDMLP(act(norm(e_ij)))
    fast:   f_i = ResDMLP(act(norm(max_j e_ij)))
    """

    def __init__(
        self,
        in_channels: int,
        da: DetailActivation,
        entry: Layer,
        mlp: ResDMLP,
        neighbours: int,
        placement: str,
        coordinates: str = "relative",
    ) -> None:
        super().__init__()
        if placement not in PLACEMENTS:
            raise build_choice_error("placement", placement, PLACEMENTS)
        if coordinates not in COORDINATES:
            raise build_choice_error("coordinates", coordinates, COORDINATES)
        self.neighbours, self.placement, self.coordinates = neighbours, placement, coordinates
        self.da = da
        self.point_map = nn.Linear(in_channels, mlp.out_channels, bias=False)  # W_x
        self.detail_map = nn.Linear(da.out_channels, mlp.out_channels, bias=False)  # W_g
        self.entry, self.mlp = entry, mlp  # entry is act(norm(.))

    @with_fast_path(run_fused_stage)
    def forward(self, pos: Tensor, x: Tensor, pos_i: Tensor, skip: Tensor | None = None) -> Tensor:
        """Map pos (B,N,3), x (B,N,C_in) and centres pos_i (B,M,3) to (B,M,C_out).

        `skip`, (B,M,C_out), is added to every e_ij of its centre.
        """
        j = ops.knn(pos, pos_i, self.neighbours)
        pos_j, e = ops.take(pos, j), ops.take(self.point_map(x), j)
        p = pos_j - pos_i.unsqueeze(2) if self.coordinates == "relative" else pos_j
        e = e + self.detail_map(self.da(p).to(e.dtype))
        if self.placement == "fast":
            e = e.max(2, keepdim=True).values
        if skip is not None:
            e = e + skip.unsqueeze(2)
        return self.mlp(self.entry(e)).max(2).values

    def extra_repr(self) -> str:
        return f"neighbours={self.neighbours}, placement={self.placement}"
