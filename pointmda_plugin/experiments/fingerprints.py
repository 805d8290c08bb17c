"""Digests of what decides a run's result besides its cfg: the data, the code and any initial weights."""

import inspect
from pathlib import Path

from ..checkpoints.paths import resolve_checkpoint_path
from ..checkpoints.storage import load_checkpoint
from ..checkpoints.weights import build_model
from ..data.base import PointDataset
from ..data.manifest import hash_file
from ..data.splits import build_dataset
from ..files import compute_digest
from ..training.provenance import load_data_history
from .run_specs import RunSpec

_PACKAGE = Path(__file__).resolve().parents[1]


def compute_data_digest(spec: RunSpec) -> str:
    """Reads the data, so it raises what a run would raise for unreadable files."""
    cfg, history, weights_hash = spec.read_config(), None, None
    if cfg.pretrained_path:
        path = resolve_checkpoint_path(cfg.pretrained_path)
        history, weights_hash = load_data_history(load_checkpoint(path), cfg), hash_file(path)
    datasets = [build_dataset(cfg, split, history) for split in ("test", "train")]
    infos = [dataset.info for dataset in datasets if isinstance(dataset, PointDataset)]
    return compute_digest([(info.files, info.classes) for info in infos], weights_hash)


def compute_source_digest(spec: RunSpec) -> str:
    """Of the plugin's source, the `imports`, and every file that defines a module of the model."""
    classes = {
        cls for module in build_model(spec.read_config()).modules() for cls in type(module).__mro__
    }
    paths = {*_PACKAGE.rglob("*.py"), *map(Path, spec.read_config().imports)}
    paths |= {
        Path(inspect.getfile(cls)).resolve()
        for cls in classes
        if cls.__module__.partition(".")[0] not in ("builtins", "torch")
    }
    return compute_digest(sorted(hash_file(path) for path in paths if path.is_file()))
