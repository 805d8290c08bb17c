"""Measures what each band of each Detail Activation contributes to a trained model."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.utils.data import default_collate

from .. import ops
from ..backbones.with_da import DetailBranch
from ..errors import UserError
from ..files import write_text
from ..inference.evaluation import evaluate_model
from ..layers import DetailActivation, Stage
from ..plotting.bands import plot_band_measures, plot_band_responses
from ..preprocessing.inputs import Batch
from ..training.run_directory import RESULTS_FILE, create_run_directory
from ..training.trainer import Trainer
from .stored_runs import check_output_directory, initialize_run_world, open_run

log = logging.getLogger(__name__)


class _Layer(NamedTuple):
    name: str
    module: nn.Module
    da: DetailActivation
    weight: Tensor  # (C, da.out_channels)

    def get_columns(self, band: int) -> list[int]:
        """DA's channels are grouped by coordinate, then by band, then sine and cosine."""
        return [2 * (axis * self.da.levels + band) + i for axis in range(3) for i in range(2)]


def _find_layers(model: nn.Module) -> list[_Layer]:
    layers: list[_Layer] = []
    for path, module in model.named_modules():
        if isinstance(module, Stage | DetailBranch):
            kind = "decoder" if path.startswith("decoder") else "stage"
            number = 1 + sum(layer.name.startswith(kind) for layer in layers)
            weight = module.detail_map.weight if isinstance(module, Stage) else module.weight
            layers.append(_Layer(f"{kind} {number}", module, module.da, weight.data))
    return [layer for layer in layers if layer.da.levels]


@contextmanager
def _disable_band(layer: _Layer, band: int) -> Iterator[None]:
    saved = layer.weight.clone()
    layer.weight[:, layer.get_columns(band)] = 0
    try:
        yield
    finally:
        layer.weight.copy_(saved)


def _capture_features(trainer: Trainer, layer: _Layer, inputs: Batch) -> Tensor:
    """The layer's (M,C) features of one cloud, after the max over the neighbours."""
    calls: list[tuple[Any, Tensor]] = []
    with layer.module.register_forward_hook(lambda _, args, output: calls.append((args, output))):
        trainer.engine.get_inference_model().compute_logits(inputs)
    args, output = calls[0]
    if isinstance(layer.module, Stage):
        return output[0].float()
    _, offsets, channels_last = args
    if channels_last:
        return output.reshape(*offsets.shape[1:3], -1).amax(1).float()
    return (output[0].amax(2).T if output.dim() == 4 else output.amax(2)).float()


def _compute_response(trainer: Trainer, layer: _Layer, band: int, inputs: Batch) -> Tensor:
    """For each input point, the relative change of its nearest centre's features without the band."""
    features, pos = _capture_features(trainer, layer, inputs), inputs["pos"]
    with _disable_band(layer, band):
        changes = (_capture_features(trainer, layer, inputs) - features).norm(dim=1)
    if len(features) < pos.shape[1]:  # every stage's centres are a prefix of one FPS order
        centres = ops.take(pos, ops.farthest_point_sample(pos, len(features)))
        changes = changes[ops.knn(centres, pos, 1)[0, :, 0]]
    return (changes / features.norm(dim=1).mean()).cpu()


def _inspect_layers(
    trainer: Trainer, sample_index: int
) -> tuple[dict[str, Any], Tensor, dict[str, Any]]:
    task, dataset = trainer.task, trainer.test_loader.split.dataset
    if not (layers := _find_layers(trainer.engine.model)):
        raise UserError("The model has no band of Detail Activation to inspect.")
    if sample_index >= len(dataset):
        raise UserError(f"--sample must be below {len(dataset)}, the number of test samples.")
    batch = default_collate([dataset[sample_index]])
    inputs = task.prepare_batch(
        {key: value.to(trainer.world.device) for key, value in batch.items()}
    )

    def compute_score() -> float:
        return evaluate_model(trainer.engine.get_inference_model(), trainer.test_loader)[
            task.score_name
        ]

    stages, responses = [], {}
    for layer in layers:
        bands = []
        for band in range(layer.da.levels):
            log.info("%s, band %d", layer.name, band)
            with _disable_band(layer, band):
                score = compute_score()
            weight = (layer.weight * layer.da.compute_channel_weights())[:, layer.get_columns(band)]
            bands.append(
                {"band": band, "weight_norm": weight.norm().item(), "score_without": score}
            )
        stages.append({"name": layer.name, "bands": bands})
        responses[layer.name] = [
            _compute_response(trainer, layer, band, inputs).numpy()
            for band in range(layer.da.levels)
        ]
    result = trainer.describe_run() | {"score_with_all_bands": compute_score(), "stages": stages}
    return (
        result | {"shapes": trainer.test_loader.split.cloud_count},
        inputs["pos"][0].cpu(),
        responses,
    )


def inspect_run(
    path: str, overrides: Sequence[str], sample_index: int, output_directory: Path | None
) -> tuple[Path | None, dict[str, Any]]:
    """Write the measurements and their plots. Only the main process gets their directory."""
    overrides = [*overrides, "cuda_graphs=false", "accelerate=false"]  # hooks must run
    with initialize_run_world(overrides) as world, open_run(path, overrides, world) as trainer:
        check_output_directory(output_directory, "inspect")
        result, pos, responses = _inspect_layers(trainer, sample_index)
    if not world.is_main_process:
        return None, result
    root = output_directory or create_run_directory(Path("runs"), "inspect")
    plot_band_measures(root / "bands.png", result)
    up_axis = "y" if trainer.task.has_objects else "z"
    plot_band_responses(root / "responses.png", pos.numpy(), up_axis, responses, result["title"])
    write_text(root / RESULTS_FILE, json.dumps({"command": "inspect"} | result, indent=1) + "\n")
    return root, result
