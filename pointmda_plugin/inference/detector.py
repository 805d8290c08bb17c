"""A detection checkpoint as a function from a file or an array to boxes."""

from pathlib import Path

import numpy as np
from torch import Tensor

from ..constants import DEFAULT_MIN_SCORE
from ..data.frames import convert_frame_array, is_frame_array, read_frame_points
from ..errors import UserError
from ..formats import Cloud, Columns, parse_columns
from ..tasks.detection import Box, Detection
from .loading import LoadedCheckpoint, Source, build_inference_model, convert_array, open_checkpoint


class Detector:
    """Finds the objects of a z-up frame. The arguments and exceptions are `Predictor`'s."""

    def __init__(
        self,
        path: str | Path | LoadedCheckpoint,
        device: str = "auto",
        precision: str = "fp32",
        columns: Columns = None,
    ) -> None:
        self.columns = parse_columns(columns)
        self.path, checkpoint = open_checkpoint(path)
        self.model = build_inference_model(checkpoint, device, precision, {})
        if not isinstance(task := self.model.task, Detection):
            raise UserError(
                f"{self.path} does not detect boxes. Open it with {task.inference_class}."
            )
        self.task, self.classes = task, task.classes

    def _convert_source(self, source: Source) -> Cloud:
        if isinstance(source, Cloud):
            return source
        array = np.asarray(source.detach().cpu() if isinstance(source, Tensor) else source)
        is_frame = is_frame_array(array) and not self.columns
        return convert_frame_array(array) if is_frame else convert_array(array, self.columns)

    def detect(self, source: Source, min_score: float = DEFAULT_MIN_SCORE) -> list[Box]:
        """Detect in a file, or in an array whose columns are x, y, z and any intensity.

        Returns:
            The boxes with at least `min_score`, best first. Each has `label`, `score`, `center`,
            `size` and `heading`.

        Raises:
            UserError: if `source` cannot be read, or is far larger than the training frames.
        """
        if isinstance(source, str | Path):
            source = read_frame_points(Path(source).expanduser(), self.columns)
        try:
            boxes = self.task.detect_boxes(self._convert_source(source), self.model.compute_outputs)
        except ValueError as error:
            raise UserError(f"Cannot use the frame: {str(error).rstrip('.')}.") from error
        return [box for box in boxes if box.score >= min_score]
