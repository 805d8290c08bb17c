"""`pointmda inspect`."""

from argparse import Namespace

from ..errors import UserError
from ..experiments.inspection import inspect_run
from ..experiments.stored_runs import split_arguments
from ..experiments.tables import format_plain_table
from ..metrics import SCORE_LABELS


def main(args: Namespace) -> None:
    (path, *others), overrides = split_arguments(args.remainder)
    if others:
        raise UserError(f"inspect takes one run, got {1 + len(others)}.")
    directory, result = inspect_run(path, overrides, args.sample, args.out)
    if directory:
        label = SCORE_LABELS[result["score"]]
        rows = [
            [
                stage["name"],
                band["band"],
                f"{band['weight_norm']:.3g}",
                f"{band['score_without']:.2f}",
            ]
            for stage in result["stages"]
            for band in stage["bands"]
        ]
        print(format_plain_table([["layer", "band", "weight norm", f"{label} without it"], *rows]))
        print(
            f"{label} with all bands: {result['score_with_all_bands']:.2f}. The plots are in {directory}"
        )
