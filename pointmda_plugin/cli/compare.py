"""`pointmda compare`."""

import math
from argparse import Namespace
from typing import Any

from ..config.syntax import parse_value
from ..errors import UserError
from ..experiments.compare import expand_specs, run_comparison
from ..experiments.report import REPORT_FILE, ReportOptions
from ..experiments.run_specs import parse_run_specs


def _parse_sweep(text: str) -> tuple[str, list[Any]]:
    key, _, value = text.partition("=")
    if not (values := parse_value(key, value if value.startswith("[") else f"[{value}]")):
        raise UserError(f"--sweep {text} lists no values. An example: --sweep 'lr=[1e-3,2e-3]'.")
    return key, values


def main(args: Namespace) -> int:
    if args.minutes is not None and not 0 < args.minutes < math.inf:
        raise UserError(f"--minutes must be positive, got {args.minutes}.")
    sweeps = dict(map(_parse_sweep, args.sweep))
    specs = expand_specs(parse_run_specs(args.remainder), sweeps, args.ablation)
    columns = [key.strip().lower() for key in args.columns.split(",") if key.strip()]
    options = ReportOptions(columns, args.label, is_ranked=bool(sweeps))
    directory, entries = run_comparison(specs, args.seeds, args.out, args.minutes, options)
    print((directory / REPORT_FILE).read_text("utf-8"))
    print(f"The report, tables and plots are in {directory}")
    return int(any(entry.failures for entry in entries))
