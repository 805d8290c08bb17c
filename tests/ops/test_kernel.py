import errno
import os

import numba
import numpy as np
import pytest
from numba.core import caching

from pointmda_plugin.ops.cpu import cache
from pointmda_plugin.ops.cpu.compiler import allocate
from pointmda_plugin.ops.cpu.kernel import Kernel


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "numba"))
    return tmp_path / "numba"


def write_square(task, out):
    out[task] = task * task


def count_cache_hits():
    """Run a new kernel, as a new process would, and check its result."""
    kernel, out = Kernel(write_square), np.zeros(4)
    kernel(len(out), out)
    assert out.tolist() == [0, 1, 4, 9]
    return kernel._launch.stats.cache_hits.total()


def zero_machine_code(content):
    start = content.index(b"\x00" * 8) + 64
    return content[:start] + bytes(512) + content[start + 512 :]


@pytest.mark.parametrize("damage", [lambda _: b"", lambda data: data[:-99], zero_machine_code])
def test_damaged_cache_file_is_rebuilt(damage, cache_directory, recwarn):
    assert count_cache_hits() == 0
    (path,) = cache_directory.glob("*/*")
    path.write_bytes(damage(path.read_bytes()))
    assert [count_cache_hits(), count_cache_hits()] == [0, 1]
    assert not recwarn


def test_source_change_replaces_the_cache_file(cache_directory, monkeypatch):
    count_cache_hits()
    monkeypatch.setattr(cache, "_VERSION", cache._VERSION[::-1])
    assert [count_cache_hits(), count_cache_hits()] == [0, 1]
    assert len(list(cache_directory.glob("*/*"))) == 1


def test_kernel_runs_when_the_disk_is_full(cache_directory, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "replace", raise_disk_full)
    assert count_cache_hits() == 0
    assert not list(cache_directory.glob("*/*"))


def test_kernel_runs_when_no_cache_directory_is_writable(cache_directory, monkeypatch):
    cache_directory.write_text("a file, so no directory can be created here")
    monkeypatch.setattr(caching.CacheImpl, "_locator_classes", [caching.UserProvidedCacheLocator])
    assert [count_cache_hits(), count_cache_hits()] == [0, 0]


def test_failed_allocation_raises_memory_error(two_threads):
    @Kernel
    def write_buffer_address(task, size, out):
        out[task] = allocate((size,), np.uint8).ctypes.data

    addresses = np.ones(2, np.int64)
    write_buffer_address(2, 100, addresses)
    assert not (addresses % 64).any()
    with pytest.raises(MemoryError, match="write_buffer_address"):
        write_buffer_address(2, 2**60, addresses)
