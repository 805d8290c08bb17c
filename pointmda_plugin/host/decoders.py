"""Lets the host's part decoders take any number of categories, and its models a wrapped encoder."""

import copy
from functools import wraps
from typing import Any

import torch
from openpoints.models.backbone.pointnetv2 import PointNet2Decoder, PointNet2PartDecoder
from openpoints.models.backbone.pointnext import PointNextPartDecoder
from openpoints.models.segmentation.base_seg import BaseSeg
from torch import Tensor, nn

SHAPENET_CATEGORY_COUNT = 16


def _resize_category_input(block: nn.Module, category_count: int) -> None:
    """Resize a block's first convolution, whose input holds the category as one-hot channels."""
    conv = next(m for m in block.modules() if isinstance(m, nn.Conv1d))
    if category_count != SHAPENET_CATEGORY_COUNT:
        conv.in_channels += category_count - SHAPENET_CATEGORY_COUNT
        conv.weight = nn.Parameter(torch.empty(conv.out_channels, conv.in_channels, 1))
        conv.reset_parameters()


def _add_num_categories(decoder: Any, get_block: Any) -> None:
    original_init = decoder.__init__

    @wraps(original_init)
    def __init__(self: Any, *args: Any, num_categories: int | None = None, **kwargs: Any) -> None:
        original_init(self, *args, **kwargs)
        self.num_classes = num_categories or getattr(self, "num_classes", SHAPENET_CATEGORY_COUNT)
        if block := get_block(self):
            _resize_category_input(block, self.num_classes)

    decoder.__init__ = __init__


def _get_pointnext_block(decoder: Any) -> nn.Module | None:
    if decoder.cls_map == "curvenet":
        return decoder.decoder[0]
    return decoder.convc if decoder.cls_map == "pointnet2" else None


def _forward_pointnet2_parts(
    self: Any, l_xyz: list[Tensor], l_features: Any, cls_label: Tensor
) -> Tensor:
    features = l_features[0]
    one_hot = features.new_zeros(len(features), self.num_classes).scatter_(1, cls_label, 1)
    features = torch.cat([one_hot.unsqueeze(2).expand(-1, -1, features.shape[2]), features], 1)
    return PointNet2Decoder.forward(self, l_xyz, [features, *l_features[1:]])


def patch_decoders() -> None:
    _add_num_categories(PointNextPartDecoder, _get_pointnext_block)
    _add_num_categories(PointNet2PartDecoder, lambda decoder: decoder.FP_modules[0])
    PointNet2PartDecoder.forward = _forward_pointnet2_parts
    original_init = BaseSeg.__init__

    @wraps(original_init)
    def __init__(
        self: Any, encoder_args: Any = None, decoder_args: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        # A decoder inherits its encoder's arguments, which a wrapper holds as `backbone`.
        if decoder_args and (backbone := encoder_args.get("backbone")):
            decoder_args = {**copy.deepcopy(backbone), **decoder_args}
        original_init(self, encoder_args, decoder_args, *args, **kwargs)

    BaseSeg.__init__ = __init__
