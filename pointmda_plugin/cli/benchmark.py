"""`pointmda benchmark`."""

import json
from argparse import Namespace
from pathlib import Path

from ..experiments.benchmark import DATA_KEY, BenchmarkCase, benchmark_models
from ..experiments.op_benchmark import benchmark_ops
from ..experiments.run_specs import parse_run_specs
from ..experiments.speed_report import build_model_rows, build_op_rows
from ..experiments.tables import format_markdown_table
from ..files import write_text
from ..training.run_directory import create_run_directory

_DEFAULT_CFGS = [f"cfgs/modelnet40/{n}.yaml" for n in ("pointnext-s", "pointmda", "pointmda-fast")]


def main(args: Namespace) -> None:
    specs = parse_run_specs(args.remainder, _DEFAULT_CFGS)
    allocators = ("keep", "default") if args.allocator == "both" else (args.allocator,)
    if args.out:
        args.out.parent.mkdir(parents=True, exist_ok=True)  # fails before the measurements do
    report = benchmark_models(specs, args.batch_sizes, allocators, args.rounds, not args.no_memory)
    print(
        "{device}, {cpu}, {threads} threads;".format(**report["machine"]), report["data"], "clouds"
    )
    print(f"Medians of {args.rounds} rounds ± half the interquartile range\n")
    print(format_markdown_table(build_model_rows(report["models"])))
    if args.ops:
        case = BenchmarkCase(specs[0].read_config(), DATA_KEY in specs[0].overrides)
        report |= benchmark_ops(case.batch["pos"], args.rounds)
        print(format_markdown_table(build_op_rows(report["ops"])))
    path = args.out or create_run_directory(Path("runs"), "benchmark") / "benchmark.json"
    write_text(path, json.dumps(report, indent=1) + "\n")
    print(f"Written to {path}")
