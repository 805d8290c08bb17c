"""Creates and locks a run directory."""

import itertools
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ..checkpoints.paths import BEST_CHECKPOINT, LAST_CHECKPOINT
from ..errors import UserError

CONFIG_FILE, RESULTS_FILE = "cfg.yaml", "results.json"
METRICS_FILE, LOG_FILE = "metrics.csv", "log.txt"
MANIFEST_FILE, CURVES_FILE, CONFUSION_FILE = "manifest.json", "curves.png", "confusion.png"
_LOCK_FILE = ".lock"


def create_run_directory(parent: Path, name: str) -> Path:
    """A new directory, named after `name` and the time."""
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    parent.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        with suppress(FileExistsError):
            (directory := parent / (stem if number == 1 else f"{stem}-{number}")).mkdir()
            break
    return directory


def check_unused(directory: Path) -> None:
    """Other files may exist, such as a job's output, but none that a run writes."""
    names = (LAST_CHECKPOINT, BEST_CHECKPOINT, CONFIG_FILE, RESULTS_FILE, METRICS_FILE)
    for name in (MANIFEST_FILE, CURVES_FILE, CONFUSION_FILE):
        if (directory / name).exists() and not (directory / CONFIG_FILE).exists():
            raise UserError(f"A run would overwrite {directory / name}. Choose another run_dir.")
    if any((directory / name).exists() for name in names):
        raise UserError(
            f"{directory} already holds a run. Choose another run_dir, or use mode=resume."
        )


@contextmanager
def lock_run_directory(directory: Path) -> Iterator[None]:
    """Lock `directory` for this process, and delete the temporary files of a killed one."""
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / _LOCK_FILE).acquire(timeout=1)
    except Timeout as error:
        raise UserError(f"Another process is running in {directory}.") from error
    with lock:
        for path in directory.glob(".partial-*"):
            path.unlink()
        yield


@contextmanager
def log_to_file(path: Path) -> Iterator[None]:
    logger = logging.getLogger(__name__.partition(".")[0])
    handler, level = (
        logging.FileHandler(path, encoding="utf-8", errors="backslashreplace"),
        logger.level,
    )
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logger.addHandler(handler)
    logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
    try:
        yield
    except UserError as error:
        handler.emit(logging.makeLogRecord({"msg": str(error)}))
        raise
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        handler.close()
