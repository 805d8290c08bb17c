"""Puts the detection head on any encoder in the host's registry."""

from collections.abc import Mapping
from typing import Any

from openpoints.models import build_model_from_cfg
from torch import Tensor, nn

from ..errors import UserError
from ..models.box_head import BoxHead


class BoxDetector(nn.Module):
    """The seeds are the points of the encoder's first sampling stage.

    Args:
        encoder_args: an encoder with `forward_seg_feat` and `channel_list`.
        num_classes: a run takes it from the data.
        head_width, head_neighbours: `BoxHead`'s `width` and `neighbours`.
    """

    def __init__(
        self,
        encoder_args: dict[str, Any],
        num_classes: int = 1,
        head_width: int = 96,
        head_neighbours: int = 24,
        criterion_args: Any = None,  # a run passes it to every model
    ) -> None:
        super().__init__()
        self.encoder = build_model_from_cfg(encoder_args)
        if len(widths := getattr(self.encoder, "channel_list", ())[1:]) < 2:
            raise UserError(
                "BoxDetector needs an encoder with a `channel_list` of two or more stages."
            )
        self.head = BoxHead(widths, num_classes, head_width, head_neighbours)

    def forward(self, data: Mapping[str, Tensor]) -> Tensor:
        return self.head(*self.encoder.forward_seg_feat(data))
