"""The kernels' disk cache. A damaged, stale or unwritable entry only costs a compilation."""

import hashlib
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache

# numba tracks only a kernel's own file, but kernels inline helpers from the others.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_VERSION = hashlib.sha256(numba.__version__.encode() + _SOURCES).digest()


def _compute_checksum(payload: bytes) -> bytes:
    return hashlib.sha256(_VERSION + payload).digest()


class _ChecksummedFiles(IndexDataCacheFile):
    """One file per key, replaced atomically, with no index for processes to race on."""

    def _get_path(self, key: Any) -> Path:
        digest = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
        return Path(self._index_path).with_suffix(f".{digest}.nbc")

    def load(self, key: Any) -> Any:
        with suppress(OSError):
            content = self._get_path(key).read_bytes()
            checksum, payload = content[: len(_VERSION)], content[len(_VERSION) :]
            # LLVM aborts the process on damaged machine code, so it must never be loaded.
            if checksum == _compute_checksum(payload):
                return pickle.loads(payload)
        return None

    def save(self, key: Any, data: Any) -> None:
        payload = self._dump(data)
        with self._open_for_write(self._get_path(key)) as file:
            file.write(_compute_checksum(payload) + payload)


class _KernelCache(FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _ChecksummedFiles(self.cache_path, self._impl.filename_base, None)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)


def create_cache(function: Any) -> Any:
    """Return a cache for `function`'s dispatcher, in the directory that numba selects."""
    try:
        return _KernelCache(function)
    except RuntimeError:  # none of numba's candidate directories is writable
        return NullCache()
