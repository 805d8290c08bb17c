"""Measures the GPU speed targets in one process. `make gpu-check` runs it; docs/gpu.md has the method.

The host's PointNeXt-S is timed first, on its own extension, before anything imports the plugin.
"""

# ruff: noqa: PLC0415  # importing the plugin patches the host
import argparse
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import h5py
import torch
from tabulate import tabulate
from torch import Tensor

ROOT = Path(__file__).parents[1]
CFG_DIRECTORY = ROOT / "cfgs/modelnet40"
BATCH_SIZES = (32, 128)
BASELINE, PATCHED_BASELINE = "pointnext-s, bare host", "pointnext-s, plugin imported"
TARGET_RATIOS = {PATCHED_BASELINE: 1, "pointmda": 2, "pointmda-fast": 5}
TARGET_EPOCHS, TARGET_SECONDS = 250, 240
MODELNET40_SIZES = {"train": 9840, "test": 2468}


def generate_clouds(cloud_count: int, point_count: int) -> Tensor:
    """Points on the surfaces of random ellipsoids within the unit ball."""
    rng = torch.Generator().manual_seed(0)
    directions = torch.randn(cloud_count, point_count, 3, generator=rng)
    axes = 0.3 + 0.7 * torch.rand(cloud_count, 1, 3, generator=rng)
    return torch.nn.functional.normalize(directions, dim=2) * axes


def generate_batch(batch_size: int) -> dict[str, Tensor]:
    pos = generate_clouds(batch_size, 1024).cuda()
    return {"pos": pos, "x": pos.mT.contiguous(), "y": torch.arange(batch_size).cuda() % 40}


def measure_milliseconds(call: Callable[[], Any]) -> float:
    """The median of 5 rounds of 10 calls, after a round of warm-up."""
    samples = []
    for _ in range(6):
        torch.cuda.synchronize()
        start_time = time.perf_counter()
        for _ in range(10):
            call()
        torch.cuda.synchronize()
        samples.append(100 * (time.perf_counter() - start_time))
    return statistics.median(samples[1:])


def time_host(batch: dict[str, Tensor], dtype: torch.dtype) -> dict[str, float]:
    """A plain training loop on the host alone, with cuDNN's autotuning and a fused optimizer."""
    from openpoints.loss import build_criterion_from_cfg
    from openpoints.models import build_model_from_cfg
    from openpoints.utils import EasyConfig

    cfg = EasyConfig()
    cfg.load(str(CFG_DIRECTORY / "pointnext-s.yaml"), recursive=True)
    model, criterion = (
        build_model_from_cfg(cfg.model).cuda(),
        build_criterion_from_cfg(cfg.criterion_args),
    )
    optimizer = torch.optim.AdamW(model.parameters(), cfg.lr, fused=True)
    scaler = torch.amp.GradScaler(enabled=dtype == torch.float16)

    def infer() -> Tensor:
        with torch.autocast("cuda", dtype):
            return model(batch).float()

    def train() -> None:
        scaler.scale(criterion(infer(), batch["y"])).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(model.parameters(), cfg.grad_norm_clip)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()

    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        train_ms = measure_milliseconds(train)
        model.eval()
        return {"train": train_ms, "infer": measure_milliseconds(torch.no_grad()(infer))}


def time_host_at_best_precision(batch: dict[str, Tensor]) -> dict[str, float]:
    dtypes = [torch.float16, *[torch.bfloat16] * torch.cuda.is_bf16_supported(False)]
    timings = [time_host(batch, dtype) for dtype in dtypes]
    return {name: min(timing[name] for timing in timings) for name in timings[0]}


def time_engine(name: str, batch: dict[str, Tensor]) -> dict[str, float]:
    """The plugin's own step and inference at default settings, sampling and searches included."""
    from pointmda_plugin import load_config
    from pointmda_plugin.experiments.benchmark import BenchmarkCase

    cfg = load_config(CFG_DIRECTORY / f"{name}.yaml", {"batch_size": len(batch["pos"])})
    engine = BenchmarkCase(cfg, uses_real_data=False).engine
    train_ms = measure_milliseconds(partial(engine.train_step, batch))
    infer = partial(engine.get_inference_model().compute_logits, batch)
    return {"train": train_ms, "infer": measure_milliseconds(infer)}


def time_ops() -> list[dict[str, Any]]:
    from pointmda_plugin import ops

    rows = []
    for cloud_count, point_count, m in ((32, 1024, 512), (8, 24000, 6000), (1, 100_000, 25000)):
        pos = generate_clouds(cloud_count, point_count).cuda()
        query = pos[:, :m].contiguous()
        x, idx = pos.new_ones(cloud_count, 32, point_count), ops.knn(pos, query, 32).int()
        calls = {
            "farthest_point_sample": partial(ops.farthest_point_sample, pos, m),
            "knn": partial(ops.knn, pos, query, 20),
            "three_nn": partial(ops.knn, query, pos, 3),
            "ball_query": partial(ops.ball_query, pos, query, 0.15, 32),
            "group": partial(ops.group, x, idx),
        }
        for op, call in calls.items():
            row: dict[str, Any] = {
                "op": op,
                "clouds": cloud_count,
                "points": point_count,
                "queries": m,
            }
            for backend in ("triton",) if op == "knn" else ("triton", "host"):
                with ops.use_backend(backend):
                    call()
                    start, end = torch.cuda.Event(True), torch.cuda.Event(True)
                    start.record()
                    for _ in range(3):
                        call()
                    end.record()
                    end.synchronize()
                row[f"{backend}_ms"] = start.elapsed_time(end) / 3
            rows.append(row)
    return rows


def time_training_run(data_directory: Path | None, epoch_count: int) -> dict[str, Any]:
    """A whole run, with loading, augmentation, evaluation and a checkpoint at every epoch."""
    from pointmda_plugin import run

    with tempfile.TemporaryDirectory() as temporary:
        if not data_directory:
            (shards := Path(temporary, "modelnet40_ply_hdf5_2048")).mkdir()
            for split, size in MODELNET40_SIZES.items():
                with h5py.File(shards / f"ply_data_{split}0.h5", "w") as file:
                    file["data"] = generate_clouds(size, 2048).numpy()
                    file["label"] = (torch.arange(size)[:, None] % 40).byte().numpy()
        overrides = {"dataset.common.data_dir": str(data_directory or temporary)}
        overrides |= {"run_dir": f"{temporary}/run", "epochs": str(epoch_count)}
        start_time = time.perf_counter()
        results = run(
            CFG_DIRECTORY / "pointmda-fast.yaml", [f"{k}={v}" for k, v in overrides.items()]
        )
        seconds = time.perf_counter() - start_time
    return {
        "data": "ModelNet40" if data_directory else "generated, of ModelNet40's size",
        "epochs": epoch_count,
        "train_shapes": results["train_shapes"],
        "seconds": seconds,
        "train_seconds": results["train_seconds"],
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, help="ModelNet40's directory; default: generated clouds"
    )
    parser.add_argument(
        "--epochs", type=int, default=TARGET_EPOCHS, help="of the timed training run"
    )
    parser.add_argument("--out", type=Path, default=Path("runs/gpu-check.json"))
    args = parser.parse_args()
    if not (torch.cuda.is_available() and find_spec("pointnet2_batch_cuda")):
        parser.error("it needs a CUDA device and the host's extension; see docs/gpu.md")
    args.out.parent.mkdir(parents=True, exist_ok=True)

    batches = {size: generate_batch(size) for size in BATCH_SIZES}
    timings = {(BASELINE, size): time_host_at_best_precision(b) for size, b in batches.items()}
    sys.path.insert(0, str(ROOT))
    from pointmda_plugin.hardware import describe_machine

    for size, batch in batches.items():
        timings[PATCHED_BASELINE, size] = time_host_at_best_precision(batch)
        for name in ("pointnext-s", "pointmda", "pointmda-fast"):
            timings[name, size] = time_engine(name, batch)
    rows = []
    for (name, size), ms in sorted(timings.items(), key=lambda item: item[0][1]):
        row: dict[str, Any] = {"model": name, "batch_size": size, "target": TARGET_RATIOS.get(name)}
        for key, value in ms.items():
            row |= {f"{key}_ms": value, f"{key}_ratio": timings[BASELINE, size][key] / value}
        row["is_met"] = min(row["train_ratio"], row["infer_ratio"]) >= (row["target"] or 0)
        rows.append(row)
    print(tabulate(rows, "keys", floatfmt=".2f"))
    print(tabulate(op_rows := time_ops(), "keys", floatfmt=".3f"))
    training = time_training_run(args.data, args.epochs)
    limit = TARGET_SECONDS * args.epochs / TARGET_EPOCHS
    print(f"{args.epochs} epochs took {training['seconds']:.1f} s; the target is {limit:.0f} s.")
    report: dict[str, Any] = {
        "machine": describe_machine(torch.device("cuda")),
        "data": "generated",
    }
    report |= {"models": rows, "ops": op_rows, "training_run": training}
    args.out.write_text(json.dumps(report, indent=1) + "\n")
    return int(not all(row["is_met"] for row in rows) or training["seconds"] > limit)


if __name__ == "__main__":
    sys.exit(main())
