"""The `pointmda` command: argument parsing and printing, nothing else."""

import io
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NoReturn

from termcolor import colored

from .. import threads
from ..errors import UserError, is_out_of_memory
from ..startup import pause_garbage_collection
from .parser import parse_command_line

_RESUME_HINTS = {
    "run": "Continue the run with mode=resume and its run_dir.",
    "compare": "Repeat the command to continue.",
}
_OUT_OF_MEMORY = "Out of memory. Use a smaller batch_size or num_points, or split large files."


@contextmanager
def _handle_termination(handler: Callable[[int, Any], None]) -> Iterator[None]:
    previous = {
        number: signal.signal(number, handler) for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, original in previous.items():
            signal.signal(number, original)


def _exit_immediately(number: int, _: Any) -> NoReturn:
    """During imports, where an exception can leave an extension module half initialised."""
    print("Interrupted.", file=sys.stderr, flush=True)
    os._exit(128 + number)


def _raise_interrupt(number: int, _: Any) -> NoReturn:
    """Unwinding removes temporary files, and releases locks."""
    raise KeyboardInterrupt(number)


def main(argv: Sequence[str] | None = None) -> int:
    with _handle_termination(_exit_immediately), pause_garbage_collection():
        threads.limit_busy_waiting()
        args = parse_command_line(sys.argv[1:] if argv is None else argv)
        from .. import console, hardware  # noqa: PLC0415  # torch and the host are loaded only now

        command = import_module(f".{args.command}", __name__)
    if isinstance(sys.stdout, io.TextIOWrapper):  # file names need not be UTF-8
        sys.stdout.reconfigure(errors="backslashreplace")
    console.configure_console_logging()
    hardware.retain_freed_memory()
    try:
        with _handle_termination(_raise_interrupt):
            if names := getattr(args, "imports", None):
                from ..config.imports import import_modules, resolve_imports  # noqa: PLC0415

                import_modules(resolve_imports(names))
            return command.main(args) or 0
    except KeyboardInterrupt as interrupt:
        print(f"Interrupted. {_RESUME_HINTS.get(args.command, '')}".rstrip(), file=sys.stderr)
        return 128 + (interrupt.args or (signal.SIGINT,))[0]
    except Exception as error:
        if not (isinstance(error, UserError | OSError) or is_out_of_memory(error)):
            raise
        message = _OUT_OF_MEMORY if is_out_of_memory(error) else error
        print(
            colored(f"error: {message}", "red", no_color=not sys.stderr.isatty()), file=sys.stderr
        )
        return 2
