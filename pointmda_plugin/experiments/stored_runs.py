"""Opens a finished run with its test data, for the commands that analyse one."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from .. import ops
from ..config.loading import parse_overrides
from ..distributed import World, initialize_world
from ..errors import UserError
from ..formats.names import make_unique_name
from ..training.modes import plan_run, read_run_request
from ..training.run_directory import RESULTS_FILE
from ..training.trainer import Trainer


def split_arguments(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """The runs, and the `key=value` overrides."""
    overrides = [a for a in arguments if re.match(r"[\w.-]+=", a) and not os.path.exists(a)]
    paths = [argument for argument in arguments if argument not in overrides]
    if unknown := next((path for path in paths if path.startswith("-")), None):
        raise UserError(f"Unknown argument '{unknown}'. --help lists the options.")
    if not paths:
        raise UserError("A run directory or a checkpoint is required.")
    return paths, overrides


def name_runs(paths: Sequence[str]) -> dict[str, str]:
    """Each path by the last parts that tell it from the others."""
    absolute = [Path(path).absolute() for path in paths]
    common = Path(os.path.commonpath([path.parent for path in absolute]))
    names: dict[str, str] = {}
    for given, path in zip(paths, absolute, strict=True):
        name = "-".join(part for part in path.relative_to(common).parts if part != "..")
        names[make_unique_name(name.removesuffix(".pth") or "run", names)] = given
    return names


def check_output_directory(directory: Path | None, command: str) -> None:
    """Only an earlier output of `command` is replaced. A run's own files have the same names."""
    with suppress(OSError, ValueError, AttributeError):
        if (
            directory is None
            or json.loads((directory / RESULTS_FILE).read_text()).get("command") == command
        ):
            return
    if (
        directory
        and directory.exists()
        and not (directory.is_dir() and not any(directory.iterdir()))
    ):
        raise UserError(
            f"{directory} holds other files, which could be overwritten. Choose another --out."
        )


def initialize_run_world(overrides: Sequence[str]) -> AbstractContextManager[World]:
    return initialize_world(parse_overrides(overrides).get("device", "auto"))


@contextmanager
def open_run(path: str, overrides: Sequence[str], world: World) -> Iterator[Trainer]:
    settings = parse_overrides(overrides) | {"mode": "test", "pretrained_path": path}
    cfg, checkpoint, _ = plan_run(request := read_run_request(settings))
    with ops.use_backend(cfg.backend):
        yield Trainer(cfg, request, world, checkpoint)
