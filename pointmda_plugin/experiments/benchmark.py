"""Speed and memory of whole models, sampling and neighbour search included."""

import logging
import threading
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any

import psutil
import torch
from torch.utils.flop_counter import FlopCounterMode

from .. import ops
from ..config import Config, update_config
from ..data.batches import BatchLoader
from ..data.generated import generate_clouds
from ..data.splits import load_training_splits
from ..distributed import World
from ..hardware import (
    describe_machine,
    retain_freed_memory,
    select_device,
    select_precision,
    synchronize_device,
)
from ..preprocessing.inputs import Batch
from ..tasks.base import create_task, find_task_type
from ..training.engine import Engine
from .processes import call_in_subprocess
from .run_specs import RunSpec
from .timing import time_interleaved

log = logging.getLogger(__name__)

DATA_KEY = "dataset.common.data_dir"
MEASUREMENTS = ("train", "infer", "latency")
_MEMORY_STEP_COUNT = 4


class BenchmarkCase:
    """A model with one batch: from its own data set if `uses_real_data`, else generated."""

    def __init__(self, cfg: Config, uses_real_data: bool) -> None:
        cfg, world = update_config(cfg, {"seed": cfg.seed or 0}), World(select_device(cfg.device))
        if uses_real_data:
            split = load_training_splits(cfg)[0]
            loader = BatchLoader(split, cfg, world, training=True)
            task = create_task(cfg, split.info, len(split.dataset[0]["pos"]))
            batches = (batch for epoch in count(1) for batch in loader.iterate_epoch(epoch))
            self._inputs = (task.prepare_batch(batch, loader.rng) for batch in batches)
            self.batch, self.steps_per_epoch = next(self._inputs), loader.step_count
        else:
            pos = generate_clouds(cfg.batch_size, cfg.num_points or 1024)
            info, labels = find_task_type(cfg).generate_labels(cfg, pos)
            task = create_task(update_config(cfg, {"feature_keys": None}), info, pos.shape[1])
            x = pos[..., torch.arange(task.input_spec.channel_count) % 3]
            inputs = task.prepare_batch({"pos": pos, "x": x, **labels})
            self.batch = {key: value.to(world.device) for key, value in inputs.items()}
        torch.manual_seed(cfg.seed)
        self.cfg, self.engine = cfg, Engine(task, world)
        self._single_cloud = {key: value[:1].clone() for key, value in self.batch.items()}

    def _train(self, inputs: Batch) -> None:
        with ops.use_backend(self.cfg.backend):
            self.engine.train_step(inputs)

    def _infer(self, inputs: Batch) -> None:
        with ops.use_backend(self.cfg.backend):
            self.engine.get_inference_model().compute_logits(inputs)

    def train_on_next_batch(self) -> None:
        """A training step, including the loading and augmentation of real data."""
        self._train(next(self._inputs))

    def get_calls(self) -> dict[str, Callable[[], None]]:
        return {
            "train": partial(self._train, self.batch),
            "infer": partial(self._infer, self.batch),
            "latency": partial(self._infer, self._single_cloud),
        }

    def measure_size(self) -> dict[str, Any]:
        """FLOPs are those of the matrix products and convolutions for one cloud, two per term."""
        model, counter = self.engine.model.eval(), FlopCounterMode(display=False)
        with ops.use_backend("reference"), torch.no_grad(), counter:
            model(self._single_cloud)
        parameter_count = sum(parameter.numel() for parameter in model.parameters())
        return {"parameters": parameter_count, "flops": counter.get_total_flops()}


def _build_case(spec: RunSpec, precision: str) -> BenchmarkCase:
    cfg = spec.with_overrides({"precision": precision}).read_config()
    return BenchmarkCase(cfg, DATA_KEY in spec.overrides)


def _list_precisions(cfg: Config) -> list[str]:
    selected = select_precision(cfg.precision, select_device(cfg.device))
    return sorted({"fp32", selected}) if cfg.precision == "auto" else [selected]


def _time_models(specs: Sequence[RunSpec], rounds: int, allocator: str) -> list[dict[str, Any]]:
    if allocator == "keep" and not retain_freed_memory():
        allocator = "default"
    cases = {
        (spec.name, precision): _build_case(spec, precision)
        for spec in specs
        for precision in _list_precisions(spec.read_config())
    }
    device = next(iter(cases.values())).engine.world.device
    calls = {(*key, name): call for key, c in cases.items() for name, call in c.get_calls().items()}
    timings, rows = time_interleaved(calls, rounds, device), []
    for spec in specs:
        precisions = [precision for name, precision in cases if name == spec.name]
        case = cases[spec.name, precisions[0]]
        batch_size, point_count, _ = case.batch["pos"].shape
        row: dict[str, Any] = {"model": spec.name, "allocator": allocator}
        row |= {"batch_size": batch_size, "points": point_count}
        for name in MEASUREMENTS:
            ms = {precision: timings[spec.name, precision, name] for precision in precisions}
            fastest = min(ms, key=lambda precision: ms[precision]["median"])
            rate = (1 if name == "latency" else batch_size) * 1000 / ms[fastest]["median"]
            row[name] = {"precision": fastest, "clouds_per_second": rate, "ms": ms}
        with ops.use_backend(case.cfg.backend):
            rows.append(row | case.measure_size() | {"backends": ops.get_backends(device)})
    return rows


def _measure_peak_memory(spec: RunSpec, precision: str, allocator: str) -> float:
    """MiB that training adds to a process that has built its model but not yet run it."""
    if allocator == "keep":
        retain_freed_memory()
    case = _build_case(spec, precision)
    device, process, finished = case.engine.world.device, psutil.Process(), threading.Event()
    rss_samples = [process.memory_info().rss]

    def poll_memory() -> None:
        while not finished.wait(0.001):
            rss_samples.append(process.memory_info().rss)

    baseline = torch.cuda.memory_allocated(device) if device.type == "cuda" else rss_samples[0]
    (thread := threading.Thread(target=poll_memory, daemon=True)).start()
    for _ in range(_MEMORY_STEP_COUNT):
        case.get_calls()["train"]()
    synchronize_device(device)
    finished.set()
    thread.join()
    peak = torch.cuda.max_memory_allocated(device) if device.type == "cuda" else max(rss_samples)
    return (peak - baseline) / 2**20


def benchmark_models(
    specs: Sequence[RunSpec],
    batch_sizes: Sequence[int] = (),
    allocators: Sequence[str] = ("keep",),
    rounds: int = 9,
    measures_memory: bool = True,
) -> dict[str, Any]:
    """Time the models interleaved, each at its faster precision unless its cfg sets one."""
    first_cfg, *_ = [spec.read_config() for spec in specs]  # validates all of them
    rows = []
    for batch_size in batch_sizes or [first_cfg.batch_size]:
        sized_specs = [spec.with_overrides({"batch_size": batch_size}) for spec in specs]
        for allocator in allocators:
            log.info("Timing batches of %d with the %s allocator", batch_size, allocator)
            new_rows = call_in_subprocess(_time_models, sized_specs, rounds, allocator)
            for spec, row in zip(sized_specs, new_rows, strict=True) if measures_memory else ():
                precision = row["train"]["precision"]
                row["peak_mib"] = call_in_subprocess(
                    _measure_peak_memory, spec, precision, allocator
                )
            rows += new_rows
    return {
        "machine": describe_machine(select_device(first_cfg.device)),
        "data": first_cfg.dataset.common.NAME if DATA_KEY in specs[0].overrides else "generated",
        "rounds": rounds,
        "models": rows,
    }
