"""The DA adapters of the host's backbone families."""

from itertools import compress
from typing import Any

from openpoints.models.backbone import (
    DGCNN,
    DeepGCN,
    PointMLPEncoder,
    PointNet2Encoder,
    PointNextEncoder,
)
from openpoints.models.layers.group import GroupAll, KNNGroup
from openpoints.models.layers.local_aggregation import ASSA
from torch import Tensor, nn

from .. import ops
from .with_da import Call, Site, register_adapter


def _find_conv(block: nn.Module) -> nn.Module:
    return next(m for m in block.modules() if isinstance(m, nn.Conv1d | nn.Conv2d))


def _compute_knn_offsets(pos: Tensor, centres: Tensor, k: int) -> Tensor:
    """The search is deterministic, so repeating it finds the neighbours that were discarded."""
    return ops.take(pos, ops.knn(pos, centres, k)) - centres.unsqueeze(2)


def get_grouper_offsets(call: Call) -> Tensor:
    grouper, (centres, pos, *_) = call.module, call.args
    if isinstance(grouper, KNNGroup):
        return _compute_knn_offsets(pos, centres, grouper.nsample)
    grouped = call.output[0].movedim(1, -1)
    if not grouper.relative_xyz:
        return grouped - centres.unsqueeze(2)
    return grouped * grouper.radius if grouper.normalize_dp else grouped


def _create_site(layer: Any) -> Site:
    if not isinstance(layer, ASSA):
        return Site(_find_conv(layer.convs), layer.grouper, get_grouper_offsets)
    # It weights the neighbours' features by their offsets, and has no convolution on them.
    width: Any = _find_conv(layer.convs[layer.num_preconv - 1]).out_channels
    return Site(layer.grouper, layer.grouper, get_grouper_offsets, width=width)


def _find_grouping_sites(stage: nn.Module) -> list[Site]:
    """A layer with no grouper is a stem, and one that groups everything has no offsets."""
    layers = (
        m for m in stage.modules() if not isinstance(getattr(m, "grouper", GroupAll()), GroupAll)
    )
    return [_create_site(layer) for layer in layers]


@register_adapter(PointNet2Encoder, levels=(2, 6))
def _find_pointnet2_sites(backbone: Any) -> list[list[Site]]:
    return [sites for stage in backbone.SA_modules if (sites := _find_grouping_sites(stage))]


@register_adapter(PointNextEncoder, levels=(2, 4, 6, 10))
def _find_pointnext_sites(backbone: Any) -> list[list[Site]]:
    """Blocks after the stem, or after the global stage, count towards the nearest sampling stage."""
    is_sampling = [bool(_find_grouping_sites(stage[0])) for stage in backbone.encoder]
    stages = [_find_grouping_sites(stage) for stage in backbone.encoder]
    result = list(compress(stages, is_sampling))
    for index, sites in enumerate(stages):
        if result and not is_sampling[index]:
            result[max(0, sum(is_sampling[:index]) - 1)].extend(sites)
    return result


def _get_pointmlp_offsets(call: Call) -> Tensor:
    return _compute_knn_offsets(call.args[0], call.output[0], call.module.kneighbors)


@register_adapter(PointMLPEncoder, levels=(2, 4, 6, 10))
def _find_pointmlp_sites(backbone: Any) -> list[Site]:
    stages = zip(backbone.pre_blocks_list, backbone.local_grouper_list, strict=True)
    return [Site(_find_conv(block), grouper, _get_pointmlp_offsets) for block, grouper in stages]


def _get_graph_offsets(call: Call) -> Tensor:
    return ops.take(call.carried, call.output) - call.carried.unsqueeze(2)


@register_adapter(DeepGCN, levels=(2, 4, 6, 10))
@register_adapter(DGCNN, levels=(2, 4, 6, 10))
def _find_dgcnn_sites(backbone: Any) -> list[Site]:
    """Later graphs join neighbours in feature space; their offsets are still spatial."""
    graph_layers = (m for m in backbone.backbone.modules() if hasattr(m, "dilated_knn_graph"))
    layers = [(backbone.head, backbone.knn), *((m, m.dilated_knn_graph) for m in graph_layers)]
    return [Site(_find_conv(m), graph, _get_graph_offsets, backbone.knn) for m, graph in layers]
