"""Converts the content of a checkpoint from each released format version to the next."""

from collections.abc import Callable
from typing import Any

from ..data.s3dis import S3DIS_CLASSES
from ..preprocessing.features import FeatureLayout

Checkpoint = dict[str, Any]

_KEYS_IGNORED_BY_VERSION_1 = (
    *("layer_decay", "use_mask", "ignore_index", "refine", "cls_weighed_loss", "criterion"),
    *("save_freq", "use_voting", "num_votes"),
)


def _infer_input_keys(checkpoint: Checkpoint) -> list[str]:
    """Version 1 concatenated whichever entries existed, and a classifier used the first channels."""
    cfg, preprocessing = checkpoint["cfg"], checkpoint["preprocessing"]
    layout = FeatureLayout(**preprocessing)
    transforms = cfg.get("datatransforms") or {}
    transform_names = transforms.get("test", transforms.get("val")) or []
    has_heights = "PointCloudCenterAndNormalize" in transform_names
    if preprocessing["task"] == "classification":
        has_heights |= preprocessing["in_channels"] > 3 + layout.feature_channel_count
        return ["pos", *["heights"] * has_heights, *layout.feature_keys][
            : preprocessing["in_channels"] - 2
        ]
    if layout.features_as_x or "labels" not in preprocessing:
        x_keys = ["x"]
    elif preprocessing["task"] == "scenes":
        x_keys = ["heights", *layout.feature_keys]
    else:
        x_keys = ["pos", *layout.feature_keys]
    names = [name.strip() for name in str(cfg.get("feature_keys") or "x").split(",")]
    return [key for name in names for key in (x_keys if name == "x" else [name])]


def _migrate_version_1(checkpoint: Checkpoint) -> None:
    checkpoint["preprocessing"]["input_keys"] = _infer_input_keys(checkpoint)
    cfg = checkpoint["cfg"]
    cfg["own_parts_loss"] = bool(cfg.get("own_parts_loss"))  # version 1 accepted any value
    for key in _KEYS_IGNORED_BY_VERSION_1:
        cfg.pop(key, None)
    if (cfg.get("dataset") or {}).get("common", {}).get("NAME") == "S3DIS":
        checkpoint["classes"] = list(S3DIS_CLASSES)  # version 1 had the host's order of names


def _migrate_version_2(checkpoint: Checkpoint) -> None:
    """Its scene runs, and its PointNeXts with DA, had settings that are no longer the defaults."""
    cfg = checkpoint["cfg"]
    if (arguments := (cfg.get("dataset") or {}).get("common", {})).get("NAME") == "SceneFolder":
        arguments |= {"height": "tile", "features": checkpoint["preprocessing"]["features"]}
    cfg["lovasz_weight"] = 0
    wrapper = cfg["model"].get("encoder_args") or {}
    if (wrapper.get("backbone") or {}).get("NAME") == "PointNextEncoder":
        wrapper["sites_per_stage"] = 1


def _migrate_version_3(checkpoint: Checkpoint) -> None:
    """Its models of objects kept outliers."""
    if checkpoint["preprocessing"]["task"] in ("classification", "parts"):
        checkpoint["preprocessing"]["drop_outliers"] = False
    arguments = (checkpoint["cfg"].get("dataset") or {}).get("common", {})
    if arguments.get("NAME") in ("PointCloudFolder", "PartFolder"):
        arguments["drop_outliers"] = False


# By the version that each takes. They modify the checkpoint in place.
MIGRATIONS: dict[int, Callable[[Checkpoint], None]] = {
    1: _migrate_version_1,
    2: _migrate_version_2,
    3: _migrate_version_3,
}
FORMAT_VERSION = max(MIGRATIONS) + 1
