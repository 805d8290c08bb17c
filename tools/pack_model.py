"""Convert a ModelNet40 run into a small checkpoint that detects the up axis and unknown shapes.

The two scorers are fitted on the run's training shapes. The calibration and the threshold for
`unknown` are set on its validation shapes, half of them augmented as in training.
"""

import argparse
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import torch
from non_shapes import generate_non_shapes
from torch import Tensor
from torch.nn.functional import cross_entropy, softplus

from pointmda_plugin.checkpoints.storage import load_checkpoint, save_checkpoint
from pointmda_plugin.config import update_config
from pointmda_plugin.data.augmentation import transform_batch
from pointmda_plugin.data.splits import Split, build_transform, load_training_splits
from pointmda_plugin.hardware import retain_freed_memory
from pointmda_plugin.inference import Predictor
from pointmda_plugin.inference.loading import LoadedCheckpoint
from pointmda_plugin.inference.scored_classifier import (
    CANDIDATE_AXES,
    build_scorer,
    calibrate_outputs,
    merge_orientations,
    stack_orientations,
)
from pointmda_plugin.preprocessing.objects import rotate_to_y_up
from pointmda_plugin.seeds import seed_everything

_KEPT_KEYS = ("model", "cfg", "classes", "preprocessing", "epoch")
_SCAN_TRANSFORMS = ("RandomView", "RandomNoise", "RandomHeading")
_BATCH_SIZE, _SCORER_BATCH_SIZE, _SCORER_STEP_COUNT = 32, 128, 4000
_TRAINING_PASS_COUNT, _VALIDATION_PASS_COUNT = 2, 4
_TEMPERATURES = torch.logspace(-1, 1, 201).tolist()
_CONFIDENCE_WEIGHTS = torch.linspace(0, 4, 9).tolist()
_REJECTED_FRACTION = 0.005  # of the validation clouds


def load_shapes(split: Split, transform: Any) -> tuple[Tensor, Tensor]:
    """The (n,N,3) positions after `transform`, and the (n,) labels."""
    arrays = split.dataset.get_arrays()
    order = split.indices[torch.randperm(len(split.indices)).numpy()]
    pos, y = (torch.from_numpy(arrays[key][order]) for key in ("pos", "y"))
    parts = [transform_batch(transform, {"pos": part})["pos"] for part in pos.split(_BATCH_SIZE)]
    return torch.cat(parts), y.flatten().long()


@torch.no_grad()
def map_clouds(predictor: Predictor, function: Callable[[Tensor], Tensor], pos: Tensor) -> Tensor:
    """`function` of (n,N,3) clouds after the predictor's preprocessing."""
    preparation = predictor.task.preparation
    parts = (part.double() for part in pos.split(_BATCH_SIZE))
    return torch.cat([function(preparation.sample_batch(p, pos.shape[1]).pos) for p in parts])


def fit_scorer(
    positives: Tensor, negatives: Tensor, compute_loss: Callable[[Tensor, Tensor], Tensor]
) -> dict[str, Tensor]:
    """From (n,C) features, and up to n others that are paired with them in turn."""
    scorer = build_scorer(positives.shape[1])
    optimizer = torch.optim.AdamW(scorer.parameters(), 3e-3, weight_decay=0.1)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _SCORER_STEP_COUNT)
    for _ in range(_SCORER_STEP_COUNT):
        rows = torch.randint(len(positives), (_SCORER_BATCH_SIZE,))
        scores = scorer(torch.cat([positives[rows], negatives[rows % len(negatives)]]))
        optimizer.zero_grad()
        compute_loss(*scores.chunk(2)).mean().backward()
        optimizer.step()
        scheduler.step()
    return dict(scorer.state_dict())


def tilt_clouds(pos: Tensor) -> Tensor:
    """As a wrong choice of the up axis gives them: y read as z in one half, z as y in the other."""
    halves = zip(pos.chunk(2), ("z", "-z"), strict=True)
    return torch.cat([rotate_to_y_up(half, axis, 2) for half, axis in halves])


def fit_scorers(predictor: Predictor, train: Split, transform: Any) -> dict[str, Any]:
    network: Any = predictor.model.network

    def encode_clouds(clouds: Tensor) -> Tensor:
        encode = network.encoder.forward_cls_feat
        return map_clouds(predictor, lambda p: encode(predictor.task.prepare_points(p)), clouds)

    pos = torch.cat([load_shapes(train, transform)[0] for _ in range(_TRAINING_PASS_COUNT)])
    shapes, tilted = encode_clouds(pos), encode_clouds(tilt_clouds(pos))
    upright = fit_scorer(shapes, tilted, lambda a, b: softplus(b - a))
    # A non-shape has no upright orientation, so it must be rejected in each.
    others = generate_non_shapes(pos, len(pos) // 4)
    others = encode_clouds(torch.cat([others, tilt_clouds(others)]))
    known = fit_scorer(shapes, others, lambda a, b: softplus(-a) + softplus(b))
    return {"up_judge": upright, "known_scorer": known}


def fit_calibration(outputs: Tensor, y: Tensor) -> tuple[float, float, float]:
    """The temperatures of the classes and of the uprightness, and the weight of the confidence."""
    given = outputs[:: len(CANDIDATE_AXES), :-2]
    temperature = min(_TEMPERATURES, key=lambda value: float(cross_entropy(given / value, y)))
    candidates = product([temperature], _TEMPERATURES[::5], _CONFIDENCE_WEIGHTS)
    return min(candidates, key=lambda v: float(cross_entropy(merge_outputs(outputs, *v), y)))


def merge_outputs(
    outputs: Tensor, temperature: float, upright_temperature: float, confidence_weight: float
) -> Tensor:
    scaled = torch.cat([outputs[:, :-1], outputs[:, -1:] / upright_temperature], 1)
    calibrated = calibrate_outputs(scaled, temperature, confidence_weight)
    return merge_orientations(calibrated, len(CANDIDATE_AXES))[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    retain_freed_memory()
    predictor = Predictor(args.run, device="cpu")
    cfg = predictor.task.cfg
    seed_everything(cfg.seed)
    train, val = load_training_splits(cfg)
    if val is None:
        parser.error("the run has no validation split: train it with val_fraction")
    names = [name for name in cfg.datatransforms.train if name in _SCAN_TRANSFORMS]
    transform = build_transform(update_config(cfg, {"datatransforms.train": names}), "train")

    checkpoint = {k: v for k, v in load_checkpoint(predictor.path).items() if k in _KEPT_KEYS}
    checkpoint["cfg"] |= {"mode": "train", "run_dir": None, "pretrained_path": None}
    del checkpoint["cfg"]["dataset"]["common"]["data_dir"]
    checkpoint |= fit_scorers(predictor, train, transform)

    passes = [load_shapes(val, t) for t in (None, transform) * _VALIDATION_PASS_COUNT]
    pos, y = (torch.cat(parts) for parts in zip(*passes, strict=True))
    packed = Predictor(LoadedCheckpoint(args.out, checkpoint), device="cpu")
    prepare, compute = packed.task.prepare_points, packed.model.compute_logits
    outputs = map_clouds(packed, lambda points: compute(prepare(stack_orientations(points))), pos)

    temperature, upright_temperature, confidence_weight = fit_calibration(outputs, y)
    logits = merge_outputs(outputs, temperature, upright_temperature, confidence_weight)
    *_, last_weight = checkpoint["up_judge"].values()
    last_weight /= upright_temperature
    calibration = {
        "temperature": temperature,
        "up_confidence_weight": confidence_weight,
        "unknown_threshold": logits.amax(1).exp().quantile(_REJECTED_FRACTION).item(),
    }
    save_checkpoint(args.out, checkpoint | calibration)
    print(*(f"{key} {value:.3f}" for key, value in calibration.items()), sep="\n")
    for name, values in (("given", outputs[:: len(CANDIDATE_AXES), :-2]), ("detected", logits)):
        clean, augmented = (
            (values.argmax(1) == y).view(-1, 2, len(val.indices)).double().mean((0, 2))
        )
        print(f"validation OA, up axis {name}: {clean:.2%} clean, {augmented:.2%} augmented")


if __name__ == "__main__":
    main()
