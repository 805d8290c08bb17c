"""`pointmda evaluate`."""

from argparse import Namespace

from ..experiments.evaluate import build_summary_rows, evaluate_runs
from ..experiments.stored_runs import split_arguments
from ..experiments.tables import format_plain_table


def main(args: Namespace) -> None:
    paths, overrides = split_arguments(args.remainder)
    directory, results = evaluate_runs(paths, overrides, args.votes, args.corruptions, args.out)
    if directory:
        print(format_plain_table(build_summary_rows(results)))
        print(f"The results, predictions, tables and plots are in {directory}")
