"""The checkpoint that a path or a name refers to."""

from pathlib import Path

from ..constants import SHIPPED_MODEL

LAST_CHECKPOINT, BEST_CHECKPOINT = "last.pth", "best.pth"
SHIPPED_CHECKPOINT = Path(__file__).resolve().parents[1] / "weights" / f"{SHIPPED_MODEL}.pth"


def resolve_checkpoint_path(path: str | Path) -> Path:
    """For a run directory, the checkpoint whose score it reports; for the shipped name, its file."""
    path = Path(path).expanduser()
    if path == Path(SHIPPED_MODEL) and not path.exists():
        return SHIPPED_CHECKPOINT
    if not path.is_dir():
        return path
    return path / (BEST_CHECKPOINT if (path / BEST_CHECKPOINT).exists() else LAST_CHECKPOINT)
