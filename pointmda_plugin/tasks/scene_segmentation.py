"""One label for each point of a scene."""

from collections.abc import Iterator
from functools import cached_property
from itertools import batched, chain

import numpy as np
import torch
from openpoints.models.segmentation.base_seg import BaseSeg
from torch import Tensor, nn
from torch.utils.data import default_collate
from tqdm import tqdm

from ..data.batches import BatchLoader
from ..data.labels import drop_labels, select_noise_labels
from ..data.scenes import SceneDataset
from ..formats import Cloud, select_densest_points
from ..geometry.arrays import Array
from ..metrics import MeanIoU
from ..preprocessing.inputs import Batch
from ..preprocessing.scene_steps import Scene
from ..preprocessing.scenes import Tiling
from ..preprocessing.surveys import create_tiling
from .base import ComputeOutputs
from .losses import compute_lovasz_loss
from .point_labelling import Labelling, LabellingOptions, PointLabelling

_POINTS_PER_BATCH = 2**16
_SCORED_POINT_COUNT = 2**18  # at a time


class SceneSegmentation(PointLabelling):
    name, model_type, cloud_noun = "scenes", BaseSeg, "scenes"
    own_keys, has_objects = ("lovasz_weight",), False

    @cached_property
    def tiling(self) -> Tiling:
        return create_tiling(self.preprocessing)

    def create_metric(self, device: torch.device) -> MeanIoU:
        return MeanIoU(self.classes, device)

    def compute_loss(self, criterion: nn.Module, logits: Tensor, inputs: Batch) -> Tensor:
        loss, weight = super().compute_loss(criterion, logits, inputs), self.cfg.lovasz_weight
        return loss + weight * compute_lovasz_loss(logits, inputs["y"]) if weight else loss

    def _compute_probabilities(
        self, scene: Scene, compute: ComputeOutputs, targets: Array | None = None
    ) -> Array:
        """(N, classes), for the points `targets` at least."""
        tiling = self.tiling
        tiles = tiling.compute_tiles(scene, targets)
        samples = (tiling.build_sample(scene, t.indices, self.test_transform) for t in tiles)
        batches = batched(samples, max(1, _POINTS_PER_BATCH // tiling.num_points))
        logits = (compute(default_collate([*batch]))[0] for batch in batches)
        probabilities = (values.softmax(1).mT.cpu().numpy() for values in logits)
        return tiling.merge_tiles(scene, tiles, chain.from_iterable(probabilities))

    def iterate_outputs(
        self, loader: BatchLoader, compute: ComputeOutputs
    ) -> Iterator[tuple[Tensor, Batch]]:
        """The tiles that `predict` computes. The labels' `counts` hold every input point once."""
        if not isinstance(dataset := loader.split.dataset, SceneDataset):
            yield from super().iterate_outputs(loader, compute)
            return
        device = loader.world.device
        for index in loader.get_epoch_indices().tolist():
            scene = dataset.scenes[index]
            probabilities = self._compute_probabilities(scene, compute)
            for start in range(0, len(probabilities), _SCORED_POINT_COUNT):
                rows = slice(start, start + _SCORED_POINT_COUNT)
                arrays = {"y": np.asarray(scene.y)[rows], "counts": scene.counts[rows].toarray()}
                labels = {key: torch.tensor(v, device=device)[None] for key, v in arrays.items()}
                logits = torch.tensor(probabilities[rows], device=device).clamp_min(1e-30).log()
                yield logits.T[None], self.prepare_labels(labels) | {"index": torch.tensor([index])}

    def get_noise_labels(self, cloud: Cloud) -> tuple[int, ...]:
        """The labels of the points that stay as they are, and out of the model's input."""
        names = self.get_label_names(None) | dict.fromkeys(
            dict(self.preprocessing.get("class_map", ())), ""
        )
        return select_noise_labels(names) if cloud.has_standard_classes else ()

    def label_cloud(
        self, cloud: Cloud, options: LabellingOptions, compute: ComputeOutputs
    ) -> Labelling:
        noise = self.get_noise_labels(cloud)
        visible = drop_labels(select_densest_points(cloud), noise)
        labels = np.empty(count := len(visible.pos), np.int32)
        confidence = np.empty(count, np.float32)
        bar = tqdm(
            desc="labelling", total=count, unit=" points", disable=None, leave=False, delay=1
        )
        with bar:
            for scene, rows, indices in self.tiling.prepare_blocks(visible, options.context):
                probabilities = self._compute_probabilities(scene, compute, indices)
                decoded = self._decode_probabilities(probabilities, options)
                labels[rows], confidence[rows] = (values[indices] for values in decoded)
                bar.update(len(indices))
        options = options._replace(kept_labels=(*options.kept_labels, *noise))
        return self._build_labelling(cloud, visible, labels, confidence, options)
