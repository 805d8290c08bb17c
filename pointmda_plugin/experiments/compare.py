"""Trains every cfg on every seed, each in its own process, and skips the finished runs."""

import hashlib
import json
import logging
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

from ..config.frozen import flatten_config
from ..config.loading import serialize_config
from ..config.stored import RUNTIME_KEYS
from ..console import configure_console_logging
from ..errors import UserError, build_choice_error
from ..files import write_text
from ..hardware import retain_freed_memory
from ..training import run
from ..training.run_directory import CONFIG_FILE, RESULTS_FILE, lock_run_directory
from .ablations import build_variants
from .benchmark import BenchmarkCase
from .fingerprints import compute_data_digest, compute_source_digest
from .processes import call_in_subprocess
from .report import REPORT_FILE, ReportOptions, write_report
from .run_specs import RunSpec
from .score_table import COLUMN_KEYS
from .summaries import Entry
from .timing import time_interleaved

log = logging.getLogger(__name__)

MAX_RUN_COUNT = 10_000
_FOLD_KEYS = ("dataset.common.fold", "dataset.common.test_area")
_DATA_KEYS = ("dataset.", "split_seed", "pretrained_path")
_MIN_EVALUATION_COUNT = 8  # of a run that is fitted to a duration


def expand_specs(
    specs: Sequence[RunSpec], sweeps: Mapping[str, list[Any]], ablation: str | None = None
) -> list[RunSpec]:
    """One spec for each cfg, variant of the ablation, and combination of swept values."""
    if math.prod(map(len, sweeps.values())) > MAX_RUN_COUNT:
        raise UserError(f"The sweeps exceed the limit of {MAX_RUN_COUNT:,} runs.")
    by_name = {}
    for spec in specs:
        variants = build_variants(ablation, spec.read_config()) if ablation else {"": {}}
        for (label, overrides), values in product(variants.items(), product(*sweeps.values())):
            swept = dict(zip(sweeps, values, strict=True))
            labels = [f"{k.removeprefix('model.encoder_args.')}={v}" for k, v in swept.items()]
            name = " ".join(filter(None, [spec.name, label, *labels]))
            unfolded = [
                text for key, text in zip(swept, labels, strict=True) if key not in _FOLD_KEYS
            ]
            row_name = " ".join(filter(None, [spec.name, label, *unfolded]))
            fold = next((swept[key] for key in _FOLD_KEYS if key in swept), None)
            by_name[name] = RunSpec(
                name, spec.path, spec.overrides | overrides | swept, row_name, fold
            )
    return list(by_name.values())


def get_settings(spec: RunSpec) -> dict[str, Any]:
    """Every cfg value but the seed that affects a run's result, by dotted key."""
    flat = flatten_config(serialize_config(spec.read_config()))
    path_keys = [k for k in flat if k.endswith(("data_dir", "data_root", "pretrained_path"))]
    settings = {key: value for key, value in flat.items() if key not in ("seed", *RUNTIME_KEYS)}
    return settings | {k: str(Path(flat[k]).expanduser().resolve()) for k in path_keys if flat[k]}


def _hash_settings(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()[:8]


def _fit_schedule(spec: RunSpec, minutes: float) -> dict[str, Any]:
    """Overrides under which the training steps of the whole schedule take `minutes`."""
    retain_freed_memory()
    case = BenchmarkCase(cfg := spec.read_config(), uses_real_data=True)
    timings = time_interleaved({"step": case.train_on_next_batch}, 7, case.engine.world.device)
    step_count = max(1, round(minutes * 60_000 / timings["step"]["median"]))
    epochs = min(step_count, max(_MIN_EVALUATION_COUNT, round(step_count / case.steps_per_epoch)))
    overrides: dict[str, Any] = {"epochs": epochs, "steps_per_epoch": round(step_count / epochs)}
    overrides["val_freq"] = max(1, epochs // _MIN_EVALUATION_COUNT)
    scale = epochs / cfg.epochs
    for key in ("warmup_epochs", "t_max", "decay_epochs"):
        if value := cfg.get(key):
            overrides[key] = (
                [v * scale for v in value] if isinstance(value, list) else value * scale
            )
    return overrides


def _apply_fitted_schedule(entry: Entry, minutes: float) -> RunSpec:
    """The speed is measured once, so that a resumed comparison keeps its schedules."""
    if not (path := entry.directory / "schedule.json").exists():
        log.info("Measuring the speed of %s", entry.spec.name)
        write_text(
            path, json.dumps(call_in_subprocess(_fit_schedule, entry.spec, minutes, fork=True))
        )
    return entry.spec.with_overrides(json.loads(path.read_text()))


def _train(spec: RunSpec, seed: int, directory: Path) -> None:
    configure_console_logging()
    retain_freed_memory()
    overrides = {"seed": seed, "run_dir": str(directory)}
    if (directory / CONFIG_FILE).exists():
        overrides |= {"mode": "resume", "pretrained_path": None}
    run(spec.path, spec.overrides | overrides)


def _compute_digests(
    specs: Sequence[RunSpec], all_settings: list[dict[str, Any]]
) -> list[list[str]]:
    """Each spec's data and source digests. Data that all of them share must be readable."""
    keys = [str([(k, v) for k, v in s.items() if k.startswith(_DATA_KEYS)]) for s in all_settings]
    data_digests: dict[str, str] = {}
    for key, spec in dict(zip(keys, specs, strict=True)).items():
        with suppress(*[UserError] * (len({*keys}) > 1)):  # otherwise that run reports it
            data_digests[key] = compute_data_digest(spec)
    digests = []
    for key, spec in zip(keys, specs, strict=True):
        digests.append([data_digests.get(key, "")])
        with suppress(UserError):
            digests[-1].append(compute_source_digest(spec))
    return digests


def _complete_run(entry: Entry, seed: int, minutes: float | None) -> None:
    directory = entry.directory / f"seed{seed}"
    if (directory / RESULTS_FILE).exists():
        log.info("%s, seed %d: already finished", entry.spec.name, seed)
        return
    try:
        spec = _apply_fitted_schedule(entry, minutes) if minutes else entry.spec
        log.info("%s, seed %d", spec.name, seed)
        call_in_subprocess(_train, spec, seed, directory, fork=True)
    except Exception as error:  # the other runs continue after any failure
        prefix = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
        entry.failures[seed] = f"{prefix}{error}"


def run_comparison(
    specs: Sequence[RunSpec],
    seeds: Sequence[int] = (0, 1, 2),
    output_directory: Path | None = None,
    minutes: float | None = None,
    options: ReportOptions = ReportOptions(),  # noqa: B008  # immutable
) -> tuple[Path, list[Entry]]:
    """Train and report. A run directory is named after its settings, data and code, so none is stale."""
    if len(specs) * len(seeds) > MAX_RUN_COUNT:
        raise UserError(f"A comparison takes at most {MAX_RUN_COUNT:,} runs.")
    if options.labels and len(options.labels) != (
        count := len({s.row_name or s.name for s in specs})
    ):
        raise UserError(f"The table has {count} rows, but there are {len(options.labels)} labels.")
    if unknown := [key for key in options.columns if key not in COLUMN_KEYS]:
        raise build_choice_error("column", unknown[0], COLUMN_KEYS)
    for spec in specs:
        if spec.overrides.keys() & {"seed", "run_dir"}:
            raise UserError("A comparison sets seed and run_dir itself. Use --seeds and --out.")
        if spec.read_config().mode in ("test", "resume"):
            raise UserError("A comparison trains or fine-tunes. To resume one, repeat its command.")
    all_settings = [get_settings(spec) for spec in specs]
    root = output_directory or Path("runs", "compare", _hash_settings([all_settings, minutes]))
    if (root / REPORT_FILE).exists() and not (root / "summary.json").exists():
        raise UserError(f"The report would overwrite {root / REPORT_FILE}. Choose another --out.")
    content_digests = call_in_subprocess(_compute_digests, specs, all_settings, fork=True)
    digests = [
        _hash_settings([*pair, minutes]) for pair in zip(all_settings, content_digests, strict=True)
    ]
    entries = [
        Entry(spec, settings, root / (re.sub(r"[^\w+.-]+", "_", spec.name)[:60] + f"-{digest}"), {})
        for spec, settings, digest in zip(specs, all_settings, digests, strict=True)
    ]
    seeds = list(dict.fromkeys(seeds))
    with lock_run_directory(root):
        # Seed by seed, so that an interrupted comparison has a result for every model.
        for seed, entry in product(seeds, entries):
            _complete_run(entry, seed, minutes)
            if seed in entry.failures:
                log.warning("%s, seed %d failed: %s", entry.spec.name, seed, entry.failures[seed])
        write_report(root, entries, seeds, minutes, options)
    return root, entries
