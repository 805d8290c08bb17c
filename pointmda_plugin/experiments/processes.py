"""Calls a function in a new process."""

import multiprocessing
import os
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from ..errors import UserError


def _exit_with_parent() -> None:
    """A killed command must not leave a process behind that still locks its run directory."""

    def wait_for_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=wait_for_parent, daemon=True).start()


def call_in_subprocess[T](function: Callable[..., T], *args: Any, fork: bool = False) -> T:
    """Isolates a call's crash, allocator setting and peak memory.

    With `fork`, it starts from a server that has loaded the modules, where the system has one.
    """
    context: Any = multiprocessing.get_context("spawn")
    if fork and "forkserver" in multiprocessing.get_all_start_methods():
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([function.__module__])
    with ProcessPoolExecutor(1, context, _exit_with_parent) as pool:
        try:
            return pool.submit(function, *args).result()
        except BrokenProcessPool as error:
            raise UserError("The subprocess was killed, most likely out of memory.") from error
