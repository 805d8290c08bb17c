"""Checkpoint files: plain data only, written atomically and validated when read."""

import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..errors import UserError, is_out_of_memory
from ..files import write_atomically
from .migrations import FORMAT_VERSION, MIGRATIONS, Checkpoint

_REQUIRED_FIELDS = {"cfg": dict, "classes": list, "preprocessing": dict, "epoch": int}
_HOST_WEIGHT_KEYS = ("model", "net", "network", "state_dict", "base_model")
# The host's scripts save their best score as a numpy scalar, under numpy 1's name or numpy 2's.
_SCALAR = np.float64(0).__reduce__()[0]
_NUMPY_GLOBALS: list[Any] = [
    *(_SCALAR, (_SCALAR, "numpy.core.multiarray.scalar"), np.dtype),
    *(type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")),
]


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    content = io.BytesIO()  # torch would report a full disk as an internal error
    torch.save({**checkpoint, "format_version": FORMAT_VERSION}, content)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content.getvalue())


def _verify_checksums(path: Path) -> None:
    """torch writes a CRC for each record of its zip format, but does not verify it."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if any(entry.CRC for entry in archive.infolist()) and (name := archive.testzip()):
                raise zipfile.BadZipFile(f"wrong checksum in {name}")


def load_checkpoint(path: Path) -> Checkpoint:
    """Ours, migrated to the current version; or the host's, as a dict with only `model`."""
    if not path.is_file():
        raise UserError(f"There is no checkpoint at {path}.")
    try:
        _verify_checksums(path)
        with torch.serialization.safe_globals(_NUMPY_GLOBALS):
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise UserError(f"{path} is damaged, or holds objects that could run code.") from error
    except Exception as error:  # torch raises many exception types for a damaged file
        if is_out_of_memory(error):
            raise
        raise UserError(f"{path} is damaged, or is not a checkpoint.") from error

    checkpoint = checkpoint if isinstance(checkpoint, dict) else {}
    weights = next((checkpoint[key] for key in _HOST_WEIGHT_KEYS if key in checkpoint), checkpoint)
    if not (isinstance(weights, dict) and weights and all(map(torch.is_tensor, weights.values()))):
        raise UserError(f"{path} holds no model weights.")
    if name := next((key for key, value in weights.items() if not value.isfinite().all()), None):
        raise UserError(f"{path} is damaged: its weights {name} are not finite.")
    if "format_version" not in checkpoint:
        return {"model": {key.removeprefix("module."): value for key, value in weights.items()}}
    if (version := checkpoint["format_version"]) not in (*MIGRATIONS, FORMAT_VERSION):
        raise UserError(
            f"{path} has format version {version}; this release reads versions 1 to "
            f"{FORMAT_VERSION}. Upgrade pointmda."
        )
    if missing := [k for k, t in _REQUIRED_FIELDS.items() if not isinstance(checkpoint.get(k), t)]:
        raise UserError(f"{path} is damaged: it lacks {', '.join(missing)}.")
    for source_version in range(version, FORMAT_VERSION):
        MIGRATIONS[source_version](checkpoint)
    return checkpoint
