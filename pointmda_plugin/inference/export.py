"""One ONNX file from points to logits, verified in onnxruntime before it is kept."""

import json
import logging
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .. import ops
from ..checkpoints.paths import SHIPPED_CHECKPOINT
from ..checkpoints.transfer import list_channel_names
from ..data.augmentation import has_batched_implementation
from ..errors import UserError
from ..files import write_atomically
from ..tasks.classification import Classification
from ..tasks.point_labelling import PointLabelling
from ..version import __version__
from .export_modules import ClassifierModule, ExportedModule, PartModule, TileModule
from .loading import LoadedCheckpoint, open_checkpoint
from .predictor import Predictor
from .segmenter import Segmenter

_TOLERANCE = 1e-3  # relative to the largest logit
# Rounding can swap two equally distant neighbours, which changes the logits of the points nearby.
_VERIFIED_POINT_QUANTILE = 0.9
_REQUIRED_PACKAGES = ("onnx", "onnxscript", "onnxruntime")


def _create_module(checkpoint: LoadedCheckpoint) -> ExportedModule:
    module: ExportedModule
    if checkpoint.task_type is Classification:
        module = ClassifierModule(Predictor(checkpoint, device="cpu"))
    elif not issubclass(checkpoint.task_type, PointLabelling):
        raise UserError("A detector cannot be exported; classifiers and segmentation models can.")
    elif (segmenter := Segmenter(checkpoint, device="cpu")).categories:
        module = PartModule(segmenter)
    else:
        return TileModule(segmenter, list_channel_names(segmenter.task.preprocessing))
    if not has_batched_implementation(module.task.test_transform):
        raise UserError("The run's test transforms have no batched implementation to export.")
    return module


def _convert_to_onnx(module: ExportedModule) -> Any:
    from . import onnx_ops  # noqa: PLC0415  # needs the `export` extra

    inputs = module.generate_inputs(2, module.task.preprocessing["num_points"] + 1)
    shapes = {name: {0: "batch"} for name in inputs}
    shapes["points"] |= {1: "point_count"} | (
        {2: "channels"} if module.has_dynamic_channels else {}
    )
    for name in ("torch.onnx", "onnxscript"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with ops.use_backend("reference"), torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the exporter's own deprecations
        program: Any = torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=["logits"],
            dynamic_shapes=tuple(shapes.values()),
            opset_version=onnx_ops.OPSET,
            custom_translation_table=onnx_ops.TRANSLATIONS,
            verbose=False,
        )
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, which hold local paths
    metadata = {"classes": module.task.classes, "preprocessing": module.task.preprocessing}
    metadata |= {"channels": module.channel_names} | module.metadata
    program.model.metadata_props.update({k: json.dumps(v) for k, v in metadata.items()})
    program.model.metadata_props["pointmda_version"] = __version__
    return program


def _verify_export(path: Path, module: ExportedModule) -> float:
    """The difference from torch, at batch sizes and point counts that the export did not trace."""
    import onnx  # noqa: PLC0415
    import onnxruntime  # noqa: PLC0415

    onnx.checker.check_model(path)
    if domains := {entry.domain for entry in onnx.load(path).opset_import} - {""}:
        raise UserError(f"The export needs non-standard operator domains: {', '.join(domains)}.")
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    point_count, errors = module.task.preprocessing["num_points"], []
    for shape in ((1, 2 * point_count), (3, point_count // 2 + 1)):
        inputs = module.generate_inputs(*shape)
        expected = module(*inputs.values()).numpy()
        (actual,) = session.run(None, {name: value.numpy() for name, value in inputs.items()})
        expected, actual = (np.nan_to_num(v, nan=np.nan, neginf=0) for v in (expected, actual))
        quantile = _VERIFIED_POINT_QUANTILE if expected.ndim == 3 else 1
        errors.append(np.quantile(np.abs(actual - expected).max(-1), quantile))
        if not errors[-1] <= _TOLERANCE * max(1, np.abs(expected).max()):
            raise UserError(
                f"The export's logits differ from torch's by {errors[-1]:.2g}; it was not kept."
            )
    return float(max(errors))


def export_model(path: str | Path, output: str | Path | None = None) -> tuple[Path, float]:
    """Write the file, by default beside the checkpoint. Returns its path and its logit error."""
    if not all(map(find_spec, _REQUIRED_PACKAGES)):
        packages = " ".join(_REQUIRED_PACKAGES)
        raise UserError(f"Exporting needs the `export` extra: pip install {packages}")
    checkpoint = open_checkpoint(path)
    default = (
        Path(checkpoint.path.name) if checkpoint.path == SHIPPED_CHECKPOINT else checkpoint.path
    )
    output = Path(output) if output else default.with_suffix(".onnx")
    if output.suffix.lower() != ".onnx":
        raise UserError(f"--out must end in .onnx, got {output}.")
    try:
        program = _convert_to_onnx(_create_module(checkpoint))
    except torch.onnx.OnnxExporterError as error:
        cause = " ".join(str(error.__cause__ or error).split())[:300]
        raise UserError(f"torch cannot export this model: {cause}") from error
    with write_atomically(output) as temporary_path:
        program.save(temporary_path, external_data=False)
        # A new module, since tracing leaves fake tensors in the task's caches.
        return output, _verify_export(temporary_path, _create_module(checkpoint))
