"""Registers the plugin's classes with OpenPoints and patches it, when this module is imported."""

import warnings

from .host.deferred_imports import defer_host_imports
from .startup import pause_garbage_collection

# The host's data sets disable every warning of the process as they are imported.
with pause_garbage_collection(), defer_host_imports(), warnings.catch_warnings():
    warnings.simplefilter("ignore")
    from .host.registry import patch_registry

    patch_registry()  # before the host creates its registries

    from openpoints.dataset.build import DATASETS
    from openpoints.models.build import MODELS
    from openpoints.transforms import DataTransforms

with pause_garbage_collection():
    from .backbones import adapters  # noqa: F401  # registers the DA adapters
    from .backbones.detector import BoxDetector
    from .backbones.pointmlp_variants import PointMLPResDMLPEncoder, PointNormEncoder
    from .backbones.with_da import WithDetailActivation
    from .data.box_layouts import SUNRGBD, BoxFolder
    from .data.generated import GeneratedShapes
    from .data.modelnet import ModelNet40Ply2048
    from .data.object_directory import PointCloudFolder
    from .data.part_directory import PartFolder
    from .data.s3dis import S3DIS
    from .data.scan_transforms import (
        AlignHeading,
        RandomHeading,
        RandomNoise,
        RandomSubset,
        RandomView,
    )
    from .data.scanobjectnn import ScanObjectNNHardest
    from .data.scene_directory import SceneFolder
    from .data.shapenetpart import ShapeNetPartNormal
    from .host.decoders import patch_decoders
    from .host.losses import patch_losses
    from .host.point_ops import patch_point_ops
    from .host.transforms import patch_transforms
    from .layers import DetailActivation, ResDMLP
    from .models import PointMDADecoder, PointMDAEncoder

for patch in (patch_point_ops, patch_transforms, patch_losses, patch_decoders):
    patch()

for model in (
    *(DetailActivation, ResDMLP, PointMDAEncoder, PointMDADecoder),
    *(PointMLPResDMLPEncoder, PointNormEncoder, WithDetailActivation, BoxDetector),
):
    MODELS.register_module(module=model)

for dataset in (
    *(GeneratedShapes, PointCloudFolder, PartFolder, SceneFolder, BoxFolder),
    *(ModelNet40Ply2048, ScanObjectNNHardest, S3DIS, ShapeNetPartNormal, SUNRGBD),
):
    DATASETS.register_module(module=dataset, force=True)

for transform in (AlignHeading, RandomHeading, RandomNoise, RandomSubset, RandomView):
    DataTransforms.register_module(module=transform)
