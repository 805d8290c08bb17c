"""A segmentation checkpoint as a function from a file or an array to a label for each point."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from ..data.class_map import ClassMap, parse_class_map
from ..data.reading import read_and_convert
from ..errors import UserError, build_choice_error
from ..formats import Cloud, Columns, Rows, parse_columns
from ..geometry.arrays import Array
from ..preprocessing.inputs import Batch
from ..preprocessing.surveys import SurveyTiling
from ..tasks.point_labelling import Labelling, LabellingOptions, PointLabelling
from ..tasks.scene_segmentation import SceneSegmentation
from .context import BorderCache
from .loading import LoadedCheckpoint, Source, build_inference_model, convert_array, open_checkpoint


def _call_exported(network: Callable[[Array], Array], inputs: Batch) -> torch.Tensor:
    return torch.from_numpy(network(torch.cat([inputs["pos"], inputs["x"].mT], 2).numpy())).mT


class Segmenter:
    """Labels every point of a shape or a scene.

    The first five arguments and the exceptions are `Predictor`'s.

    Args:
        units: the unit of the inputs' coordinates, such as `ft`; by default what each declares.
        keep_classes: points with these labels in the input keep them, as LAS's noise always does.
        class_map: replaces predicted labels, as in `{3: 5, 4: 5}` or `"3:5,4:5"`.
    """

    def __init__(
        self,
        path: str | Path | LoadedCheckpoint,
        up_axis: str | None = None,
        device: str = "auto",
        precision: str = "fp32",
        columns: Columns = None,
        *,
        units: str | None = None,
        keep_classes: Iterable[int] = (),
        class_map: ClassMap = None,
    ) -> None:
        self.columns = parse_columns(columns)
        self.options = LabellingOptions(None, tuple(keep_classes), parse_class_map(class_map))
        self.path, checkpoint = open_checkpoint(path)
        settings = {"up_axis": up_axis, "is_up_axis_given": bool(up_axis), "given_units": units}
        self.model = build_inference_model(checkpoint, device, precision, settings)
        if not isinstance(task := self.model.task, PointLabelling):
            raise UserError(
                f"{self.path} does not label points. Open it with {task.inference_class}."
            )
        if "labels" not in task.preprocessing:
            raise UserError(f"{self.path} was trained on a data set that defines no preprocessing.")
        if unknown := self.options.class_map.keys() - {*task.preprocessing["labels"]}:
            raise UserError(
                f"The class map has label {min(unknown)}, which the model never predicts."
            )
        self.task, self.classes, self.categories = task, task.classes, task.categories
        self._borders = None
        if isinstance(task, SceneSegmentation) and isinstance(task.tiling, SurveyTiling):
            self._borders = BorderCache(task, task.tiling)
        elif units:
            raise UserError(f"{self.path} converts no units, so --units does not apply to it.")

    def resolve_category(self, name: str | None) -> str | None:
        """The category that `name` matches, ignoring case. A single category needs no name."""
        if not self.categories:
            if name is not None:
                raise UserError("This model labels scenes, which have no category.")
            return None
        if name is None and len(self.categories) > 1:
            raise UserError(f"The shape's --category is required: {', '.join(self.categories)}.")
        name = name or self.categories[0]
        if not (matches := [c for c in self.categories if c.lower() == name.lower()]):
            raise build_choice_error("category", name, self.categories)
        return name if name in matches else matches[0]

    def label(
        self,
        source: Source,
        category: str | None = None,
        neighbours: Sequence[str | Path] = (),
        *,
        network: Callable[[Array], Array] | None = None,
    ) -> Labelling:
        """Label a file, or an (N,3) or wider array. A mesh gets a label for each vertex.

        Args:
            source: the points.
            category: of a shape.
            neighbours: for a LAS tile, the adjoining LAS tiles, which give context at its edges.
            network: for scenes, computes logits instead of the checkpoint's network, with the
                input and the output of an exported one.

        Returns:
            `labels` and `confidence`, (N,) in the input's order, with `names`, `counts` and `scores`.

        Raises:
            UserError: if `source` cannot be read or used, or `category` is missing or unknown.
        """
        options = self.options._replace(category=self.resolve_category(category))
        if network and self.categories:
            raise UserError("`network` is for scenes. An exported part model takes a whole shape.")
        model = self.model
        if network:
            model = replace(
                model,
                network=partial(_call_exported, network),
                device=torch.device("cpu"),
                precision="fp32",
            )
        label_cloud = partial(self.task.label_cloud, compute=model.compute_outputs)
        if isinstance(source, str | Path):
            if self._borders and neighbours:
                context = self._borders.load_context(Path(source), [*map(Path, neighbours)])
                options = options._replace(context=context)
            return read_and_convert(
                Path(source), partial(label_cloud, options=options), self.columns
            )
        try:
            if isinstance(source, Cloud):  # its fields stay, but the result is for `pos`
                fields = partial(source.get_fields, source.rows.fields())
                source = replace(source, source=Rows(source.pos, fields), row_indices=None)
            return label_cloud(convert_array(source, self.columns), options)
        except ValueError as error:
            raise UserError(f"Cannot use an array: {str(error).rstrip('.')}.") from error
