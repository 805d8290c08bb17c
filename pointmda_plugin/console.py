"""Log messages and progress bars on the terminal."""

import logging
import os
import sys
import threading
from typing import Any

from termcolor import colored
from tqdm import tqdm


class _TqdmHandler(logging.Handler):
    """Writes records without overwriting progress bars."""

    def emit(self, record: logging.LogRecord) -> None:
        no_color = record.levelno <= logging.INFO or not sys.stderr.isatty()
        tqdm.write(colored(self.format(record), "yellow", no_color=no_color), sys.stderr)


def _report_thread_exception(arguments: Any) -> None:
    """TensorBoard's writer thread passes an `OSError` on to the main thread, which reports it."""
    if not isinstance(arguments.exc_value, OSError):
        threading.__excepthook__(arguments)


def configure_console_logging() -> None:
    """Only commands, and the processes that they start, call this."""
    logger = logging.getLogger(__package__)
    logging.raiseExceptions = False  # a full disk is reported once, by the write that needs it
    threading.excepthook = _report_thread_exception
    logger.handlers, logger.propagate = [_TqdmHandler()], False
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)


def create_progress_bar(total: int, is_main_process: bool, **options: Any) -> Any:
    """A bar that counts clouds. Only the main process shows it, and only on a terminal."""
    options |= {"unit": " clouds", "leave": False, "dynamic_ncols": True}
    return tqdm(total=total, disable=None if is_main_process else True, **options)
