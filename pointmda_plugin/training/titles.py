"""The names of a run's model and data in logs, tables and plots."""

from pathlib import Path

from ..config import Config
from ..config.sections import find_input_section, get_section

_TITLES = {
    "PointMDAEncoder": "Point-MDA",
    "PointNet2Encoder": "PointNet++",
    "PointNextEncoder": "PointNeXt",
    "PointMLPEncoder": "PointMLP",
    "PointNormEncoder": "PointNorm",
    "SUNRGBD": "SUN RGB-D",
    "PointMLPResDMLPEncoder": "PointMLP with ResDMLP",
    "ModelNet40Ply2048": "ModelNet40",
    "ScanObjectNNHardest": "ScanObjectNN",
    "ShapeNetPartNormal": "ShapeNetPart",
    "GeneratedShapes": "simple shapes",
}


def get_model_title(cfg: Config) -> str:
    section = get_section(cfg, key := find_input_section(cfg))
    title = _TITLES.get(section.NAME, section.NAME)
    title += " (fast variant)" * (section.get("placement") == "fast")
    return title + " with DA" * key.endswith(".backbone")


def get_data_title(cfg: Config) -> str:
    """For a directory of the user's files, its name."""
    name, directory = cfg.dataset.common.NAME, cfg.dataset.common.get("data_dir")
    if name.endswith("Folder") and directory:
        return Path(directory).expanduser().resolve().name
    return _TITLES.get(name, name)
