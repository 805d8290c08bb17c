"""Runs `predict` over files that each get an output: resumably, and shared among processes."""

import logging
import os
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..data.manifest import get_stat_key
from ..distributed import initialize_world
from ..errors import UserError
from ..files import compute_digest
from ..inference.outputs import Job, find_result, plan_jobs, record_result
from ..version import __version__

log = logging.getLogger(__name__)

Record = dict[str, Any]
_DISPLAY_OPTIONS = ("files", "remainder", "json", "csv", "top", "device", "out", "checkpoint")


def plan_shared_jobs(files: list[str], args: Namespace, suffix: str | None = None) -> list[Job]:
    """Under torchrun, every process takes the plan of the first, which was made before any output."""
    with initialize_world("cpu") as world:
        jobs = plan_jobs(files, args.out, suffix or args.format, args.picture, args.keep_names)
        return world.broadcast_object(jobs)


def run_jobs(
    jobs: list[Job],
    process: Callable[[Job], Record],
    checkpoint_path: Path,
    args: Namespace,
    neighbours: Mapping[Path, list[Path]],
) -> Iterator[Record]:
    """The records of this process's share. A job is skipped while nothing it depends on changed."""
    rank, size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    options = {name: value for name, value in vars(args).items() if name not in _DISPLAY_OPTIONS}
    settings, skipped_count = (__version__, get_stat_key(checkpoint_path), options), 0
    is_hidden = None if len(jobs) > 1 and not rank else True
    for job in tqdm(jobs[rank::size], "predicting", unit=" files", disable=is_hidden, leave=False):
        outputs = [job.output_path, *[job.picture_path] * (not args.no_picture)]
        try:
            if job.error:
                raise UserError(job.error)
            inputs = (job.input_path, *neighbours.get(job.input_path, ()))
            key = compute_digest(settings, [get_stat_key(path) for path in inputs if path.exists()])
            if record := find_result(outputs, key):
                record["skipped"], skipped_count = True, skipped_count + 1
            else:
                record = process(job)
                record_result(outputs, key, record)
            picture = None if args.no_picture else str(job.picture_path)
            record |= {"out": str(job.output_path), "picture": picture}
        except UserError as error:
            record = {"label": None, "error": str(error)}
        yield {"file": str(job.input_path), **record}
    if skipped_count:
        log.info("Skipped %d files, whose outputs are up to date.", skipped_count)
