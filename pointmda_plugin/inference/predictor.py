"""A classification checkpoint as a function from files or arrays to classes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..constants import SHIPPED_MODEL
from ..data.reading import read_and_convert
from ..errors import UserError
from ..formats import Cloud, Columns, find_point_files, parse_columns
from ..geometry.arrays import Array
from ..geometry.axes import convert_up_axis
from ..tasks.classification import Classification, Prediction
from .inference_model import InferenceModel, check_logits
from .loading import LoadedCheckpoint, Source, build_inference_model, convert_array, open_checkpoint
from .scored_classifier import (
    CANDIDATE_AXES,
    ScoredClassifier,
    merge_orientations,
    stack_orientations,
)

# Up to this total point count, backend="reference" is faster than loading the numba kernels.
_MAX_REFERENCE_POINT_COUNT = 4096


class Predictor:
    """Classifies clouds with a checkpoint's own network and preprocessing.

    Args:
        path: a checkpoint or a run directory; by default the shipped ModelNet40 model.
        up_axis: the inputs' up axis, if it is not that of the training files. The shipped model
            detects whether it is y or z.
        device: as the cfg key.
        precision: as the cfg key. Below fp32, rounding changes probabilities by about 0.001.
        columns: the names of the inputs' columns, as for `read_points`.

    Raises:
        UserError: if the checkpoint is unreadable, or is not a classifier's.
    """

    def __init__(
        self,
        path: str | Path | LoadedCheckpoint = SHIPPED_MODEL,
        up_axis: str | None = None,
        device: str = "auto",
        precision: str = "fp32",
        columns: Columns = None,
    ) -> None:
        self.columns = parse_columns(columns)
        self.path, checkpoint = open_checkpoint(path)
        self.model = build_inference_model(checkpoint, device, precision, {"up_axis": up_axis})
        if not isinstance(task := self.model.task, Classification):
            raise UserError(
                f"{self.path} does not classify whole clouds. Open it with {task.inference_class}."
            )
        self.task, self.classes = task, task.classes
        self._is_scored = "up_judge" in checkpoint
        self.detects_up_axis = self._is_scored and not up_axis
        self.unknown_threshold: float | None = checkpoint.get("unknown_threshold")
        if self._is_scored:
            network = ScoredClassifier(self.model.network, checkpoint)
            self.model = replace(self.model, network=network.to(self.model.device).eval())

    def select_backend(self, sources: Sequence[str]) -> str:
        """The fastest back end for a process that classifies only these files."""
        file_count = sum(len(find_point_files(p)) if p.is_dir() else 1 for p in map(Path, sources))
        point_count = file_count * self.task.preparation.num_points
        return "reference" if point_count <= _MAX_REFERENCE_POINT_COUNT else "auto"

    def compute_logits(self, points: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        """For preprocessed (B,N,channels) points: class logits, and up-axis logits if detected."""
        points = stack_orientations(points) if self.detects_up_axis else points
        outputs = self.model.compute_logits(self.task.prepare_points(points))
        if self.detects_up_axis:
            return merge_orientations(outputs, len(CANDIDATE_AXES))
        return merge_orientations(outputs, 1)[0] if self._is_scored else outputs, None

    def _sample_points(self, cloud: Cloud) -> Array:
        return self.task.preparation.sample_points(cloud)[0]

    def _preprocess(self, source: Source) -> Prediction:
        file = str(source) if isinstance(source, str | Path) else None
        try:
            if file is not None:
                return Prediction(
                    file, points=read_and_convert(Path(file), self._sample_points, self.columns)
                )
            return Prediction(None, points=self._sample_points(convert_array(source, self.columns)))
        except ValueError as error:
            return Prediction(file, error=str(error) if file else f"Cannot use an array: {error}.")

    def _preprocess_all(self, sources: Iterable[Source]) -> Iterator[Prediction]:
        for source in sources:
            if not (isinstance(source, str | Path) and Path(source).is_dir()):
                yield self._preprocess(source)
            elif files := find_point_files(Path(source)):
                yield from map(self._preprocess, files)
            else:
                yield Prediction(str(source), error=f"{source} holds no point-cloud files.")

    @cached_property
    def _encoder(self) -> InferenceModel:
        network: Any = self.model.network
        if (encoder := getattr(getattr(network, "model", network), "encoder", None)) is None:
            raise UserError(f"The model of {self.path} has no `encoder` to give embeddings.")
        return replace(self.model, network=encoder.forward_cls_feat)

    def _compute_embeddings(self, items: list[Prediction]) -> Array:
        """Of each cloud in the orientation that was detected."""
        points = [np.asarray(item.points) for item in items]
        if self.detects_up_axis:
            points = [
                convert_up_axis(p, str(item.up_axis), "y")
                for p, item in zip(points, items, strict=True)
            ]
        inputs = self.task.prepare_points(torch.from_numpy(np.stack(points)).to(self.model.device))
        return self._encoder.compute_logits(inputs).cpu().numpy()

    def _classify(self, items: list[Prediction], embeddings: bool) -> Iterator[Prediction]:
        points = torch.from_numpy(np.stack([np.asarray(item.points) for item in items]))
        logits, axis_logits = self.compute_logits(points.to(self.model.device))
        check_logits(logits)
        if axis_logits is not None:
            axes = (CANDIDATE_AXES[index] for index in axis_logits.argmax(1).tolist())
            items = [replace(item, up_axis=axis) for item, axis in zip(items, axes, strict=True)]
        vectors: Any = self._compute_embeddings(items) if embeddings else [None] * len(items)
        for item, vector, row in zip(items, vectors, logits, strict=True):
            prediction = self.task.add_probabilities(replace(item, embedding=vector), row)
            if self.unknown_threshold and (confidence := row.max().exp()) < self.unknown_threshold:
                prediction = replace(prediction, unknown_probability=1 - confidence.item())
            yield prediction

    def stream(
        self, sources: Iterable[Source], batch_size: int = 32, embeddings: bool = False
    ) -> Iterator[Prediction]:
        """Yield one prediction for each cloud, in order. An unreadable one has `error` set."""
        for batch in batched(self._preprocess_all(sources), batch_size):
            results = self._classify([item for item in batch if not item.error], embeddings)
            yield from (item if item.error else next(results) for item in batch)

    def predict(
        self, sources: Source | Iterable[Source], batch_size: int = 32, embeddings: bool = False
    ) -> list[Prediction]:
        """Classify files, directories, (N,3) or wider arrays, or a (B,N,3) array.

        Returns:
            A `Prediction` for each cloud, with `file`, `label` and `probabilities`. With
            `embeddings`, its `embedding` holds the (C,) features that enter the classifier's head.

        Raises:
            UserError: if any cloud cannot be read.
        """
        is_single = isinstance(sources, str | Path | Cloud) or getattr(sources, "ndim", 3) != 3
        source_list: Any = [sources] if is_single else sources
        predictions = list(self.stream(source_list, batch_size, embeddings))
        if errors := [item.error for item in predictions if item.error]:
            raise UserError("\n".join(errors))
        return predictions
