"""For each task, the module that an ONNX export traces: from raw points to logits."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from .. import ops
from ..data.generated import generate_clouds
from ..preprocessing.objects import ObjectSample, Preparation, rotate_to_y_up
from ..preprocessing.scenes import MODEL_VOXEL_SIZE
from .predictor import Predictor
from .segmenter import Segmenter

_RADIUS_TOLERANCE = 1e-5


def _get_size(points: Tensor, dim: int) -> Tensor:
    """As a tensor, since the exporter cannot translate `%` by a symbolic integer."""
    return torch.scalar_tensor(points.shape[dim], dtype=torch.int64)


class ExportedModule(nn.Module, ABC):
    """Attributes: `channel_names` of the input `points`, and any further `metadata`."""

    channel_names: list[str]
    has_dynamic_channels = False

    def __init__(self, source: Predictor | Segmenter) -> None:
        super().__init__()
        self.model, self.network = source.model, source.model.network  # registers the weights
        self.task: Any = source.task
        self.metadata: dict[str, Any] = {}

    def generate_inputs(self, cloud_count: int, point_count: int) -> dict[str, Tensor]:
        pos, rng = generate_clouds(cloud_count, point_count), torch.Generator().manual_seed(0)
        features = torch.rand(*pos.shape[:2], len(self.channel_names) - 3, generator=rng)
        return {"points": torch.cat([pos, features], 2)}

    @abstractmethod
    def forward(self, *inputs: Any) -> Tensor: ...


class _ObjectModule(ExportedModule):
    def __init__(self, source: Predictor | Segmenter) -> None:
        super().__init__(source)
        self.preparation: Preparation = self.task.preparation
        self.widths = {k: v for k, v in self.preparation.feature_widths.items() if k != "size"}
        widths = {"pos": 3} | self.widths
        self.channel_names = [f"{name} {i}" for name, width in widths.items() for i in range(width)]

    def sample_points(self, points: Tensor) -> tuple[Tensor, ObjectSample]:
        """`Preparation.sample_points` for (B,N,channels) points."""
        preparation, start = self.preparation, 3
        sample = preparation.sample_batch(points[..., :3].double(), preparation.num_points)
        features = {"size": sample.sizes.expand(-1, preparation.num_points, -1)}
        for name, width in self.widths.items():
            values = points[..., torch.arange(start, start := start + width)]
            selected = ops.take(values, sample.indices)
            if name == "normals":
                features[name] = rotate_to_y_up(selected, preparation.up_axis, 2)
            else:  # as `normalize_colors` scales them
                maxima = values.amax((1, 2), keepdim=True)
                scales = torch.where(maxima > 255, 65535.0, torch.where(maxima > 1, 255.0, 1.0))
                features[name] = (selected / scales).clamp(0, 1)
        columns = [sample.pos, *(features[name] for name in preparation.ordered_features)]
        return torch.cat(columns, 2), sample


class ClassifierModule(_ObjectModule):
    """Also takes a `Prediction.points`, which must not be preprocessed a second time."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__(predictor)
        self.predictor, self.has_dynamic_channels = predictor, "size" in self.preparation.features
        if predictor.unknown_threshold is not None:
            self.metadata["unknown_threshold"] = predictor.unknown_threshold

    def _find_preprocessed_clouds(self, points: Tensor) -> Tensor:
        """(B,1,1): those with `num_points` points, the first outermost and on any unit sphere."""
        radii = points[..., :3].norm(dim=2, keepdim=True)
        radius = radii.amax(1, keepdim=True)
        errors = 1 - radii[:, :1] / radius
        if self.preparation.unit_sphere:
            errors = errors.maximum((radius - 1).abs())
        has_count = _get_size(points, 1) == self.preparation.num_points
        return has_count & (errors < _RADIUS_TOLERANCE)

    def forward(self, points: Tensor) -> Tensor:
        sampled, _ = self.sample_points(points)
        rows, columns = (
            torch.arange(sampled.shape[dim]) % _get_size(points, dim) for dim in (1, 2)
        )
        given = points[:, rows][..., columns]
        points = torch.where(self._find_preprocessed_clouds(points), given, sampled)
        return self.predictor.compute_logits(points)[0]


class PartModule(_ObjectModule):
    """Each point gets the logits of its nearest sampled point."""

    def __init__(self, segmenter: Segmenter) -> None:
        super().__init__(segmenter)
        self.metadata["categories"] = segmenter.categories

    def generate_inputs(self, cloud_count: int, point_count: int) -> dict[str, Tensor]:
        inputs, count = super().generate_inputs(cloud_count, point_count), len(self.task.categories)
        return inputs | ({"category": torch.arange(cloud_count) % count} if count > 1 else {})

    def forward(self, points: Tensor, category: Tensor | None = None) -> Tensor:
        sampled, sample = self.sample_points(points)
        category = torch.zeros_like(sample.indices[:, 0]) if category is None else category
        inputs = self.task.prepare_batch(self.task.build_batch(sampled, category))
        logits = self.task.mask_logits(self.model.compute_logits(inputs), inputs)
        pos = points[..., :3] - ops.take(points[..., :3], sample.indices[:, :1])
        return ops.take(logits.mT, ops.knn(ops.take(pos, sample.indices), pos, 1)[..., 0])


class TileModule(ExportedModule):
    """A tile's positions, then the network's input channels. Small tiles are repeated side by side."""

    def __init__(self, segmenter: Segmenter, feature_names: list[str]) -> None:
        super().__init__(segmenter)
        self.channel_names = ["pos 0", "pos 1", "pos 2", *feature_names]

    def forward(self, points: Tensor) -> Tensor:
        point_count = _get_size(points, 1)
        slots = torch.arange(torch.sym_max(points.shape[1], self.task.tiling.num_points))
        pos = points[..., :3] - points[..., :3].amin(1, keepdim=True)
        spacings = 2 * pos.amax((1, 2), keepdim=True).clamp_min(MODEL_VOXEL_SIZE)
        shifts = (slots // point_count)[:, None] * torch.tensor([1.0, 0, 0]) * spacings
        repeated = points[:, slots % point_count]
        inputs = {"pos": repeated[..., :3] + shifts, "x": repeated[..., 3:].mT.contiguous()}
        return self.model.compute_logits(inputs).mT[:, torch.arange(points.shape[1])]
