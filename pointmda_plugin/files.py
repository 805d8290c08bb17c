"""Cache locations, digests and atomic writes."""

import hashlib
import os
import platform
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

_TEMPORARY_PREFIX = f".partial-{zlib.crc32(platform.node().encode()):08x}-"


def compute_digest(*parts: object) -> str:
    """A short hash of `repr(parts)`. Checkpoints store such digests, so it must not change."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def get_cache_directory() -> Path:
    return Path(os.environ.get("POINTMDA_CACHE") or user_cache_path("pointmda"))


@cache  # once for each directory, so that writing many files takes linear time
def _remove_stale_temporary_files(directory: Path) -> None:
    """Those of this host's processes that were killed while writing."""
    import psutil  # noqa: PLC0415  # slow to import

    for path in directory.glob(f"{_TEMPORARY_PREFIX}*"):
        pid = path.name.removeprefix(_TEMPORARY_PREFIX).partition("-")[0]
        if pid.isdecimal() and not psutil.pid_exists(int(pid)):
            path.unlink(missing_ok=True)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_stale_temporary_files(path.parent)
    temporary_path = path.with_name(f"{_TEMPORARY_PREFIX}{os.getpid()}-{path.name}")
    try:
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        if error.errno:
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace")
