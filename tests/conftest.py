import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

if not torch.cuda.is_available():  # before anything imports Triton
    os.environ["TRITON_INTERPRET"] = "1"

if "PYTEST_XDIST_WORKER" in os.environ:
    # Workers share the cores: one thread each, in their subprocesses too.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _isolate_test(tmp_path, monkeypatch):
    monkeypatch.setenv("POINTMDA_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def real_data():
    if "POINTMDA_TEST_DATA" not in os.environ:
        pytest.skip("POINTMDA_TEST_DATA is not set")
    return Path(os.environ["POINTMDA_TEST_DATA"])


def pytest_collection_modifyitems(items):
    for item in items:
        if "cuda" in item.keywords and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="no CUDA device"))


@pytest.fixture
def pointmda(capsys, monkeypatch):
    """Runs a command in this process, without changing its logging or allocator."""
    from pointmda_plugin import cli  # noqa: PLC0415  # after TRITON_INTERPRET is set

    monkeypatch.setattr("pointmda_plugin.console.configure_console_logging", lambda: None)
    monkeypatch.setattr("pointmda_plugin.threads.limit_busy_waiting", lambda: None)
    monkeypatch.setattr("pointmda_plugin.hardware.retain_freed_memory", lambda: None)
    return lambda *arguments: (
        cli.main([str(argument) for argument in arguments]),
        *capsys.readouterr(),
    )
