"""The arguments of every command. This module loads neither torch nor the host."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from pathlib import Path

from ..constants import (
    DEFAULT_MIN_SCORE,
    MAX_PLOTTED_CLOUDS,
    METRES_PER_UNIT,
    PRECISIONS,
    SHIPPED_MODEL,
    UP_AXES,
)
from ..experiments.ablations import ABLATIONS
from ..version import __version__

_CFGS_HELP = (
    "Positional arguments: cfg files, each with any overrides of its own as FILE@key=value; "
    "then shared key=value overrides."
)


def _parse_positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected a positive integer, got '{text}'")
    return int(text)


def _parse_index(text: str) -> int:
    return 0 if text == "0" else _parse_positive_integer(text)


def _parse_fraction(text: str) -> float:
    if not re.fullmatch(r"[\d.]+(e-\d+)?", text) or not 0 <= float(text) <= 1:
        raise ArgumentTypeError(f"expected a number from 0 to 1, got '{text}'")
    return float(text)


def _parse_integer_list(text: str) -> list[int]:
    if not re.fullmatch(r"\d+(,\d+)*", text):
        raise ArgumentTypeError(f"expected a list of integers such as 0,1,2, got '{text}'")
    return [int(part) for part in text.split(",")]


def _add_import_argument(parser: ArgumentParser) -> None:
    text = "a .py file or a module that defines the checkpoint's classes; may be repeated"
    parser.add_argument("--import", action="append", dest="imports", metavar="FILE", help=text)


def _add_checkpoint_argument(parser: ArgumentParser) -> None:
    text = "a .pth file or a run directory; default: the shipped ModelNet40 model"
    parser.add_argument("--checkpoint", default=SHIPPED_MODEL, metavar="PATH", help=text)
    _add_import_argument(parser)


def _add_analysis_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, metavar="DIRECTORY", help="default: a new one under runs"
    )
    _add_import_argument(parser)


def _add_run_arguments(parser: ArgumentParser) -> None:
    """Train, test, resume or fine-tune the model of a cfg."""
    parser.usage = "%(prog)s --cfg FILE [key=value | --key value ...]"
    parser.epilog = (
        "Any key of the cfg can be overridden, such as mode, epochs, seed, batch_size, device, "
        "precision, run_dir, pretrained_path and dataset.common.data_dir."
    )
    text = "such as cfgs/demo/pointmda.yaml; optional when resuming or testing a run_dir"
    parser.add_argument("--cfg", metavar="FILE", help=text)
    _add_import_argument(parser)


def _add_evaluate_arguments(parser: ArgumentParser) -> None:
    """Score trained runs, with per-class tables, per-sample predictions, votes and corruptions."""
    parser.usage = "%(prog)s RUN [RUN ...] [key=value ...] [options]"
    parser.epilog = "A run is a run directory or a checkpoint. The first is the baseline."
    add = parser.add_argument
    add(
        "--votes",
        type=_parse_positive_integer,
        default=0,
        metavar="N",
        help="augmented passes to average",
    )
    add(
        "--corruptions",
        action="store_true",
        help="also score generated ModelNet-C-style corruptions",
    )
    _add_analysis_arguments(parser)


def _add_inspect_arguments(parser: ArgumentParser) -> None:
    """Show what each band of Detail Activation contributes in each stage of a trained run."""
    parser.usage = "%(prog)s RUN [key=value ...] [options]"
    parser.epilog = "The test set is scored once for each band; test_subset=N makes that faster."
    add = parser.add_argument
    add(
        "--sample",
        type=_parse_index,
        default=0,
        metavar="INDEX",
        help="the test sample to draw (0)",
    )
    _add_analysis_arguments(parser)


def _add_compare_arguments(parser: ArgumentParser) -> None:
    """Train several cfgs on several seeds, and compare them. Repeat the command to resume."""
    parser.usage = "%(prog)s CFG [CFG ...] [key=value ...] [options]"
    parser.epilog = f"{_CFGS_HELP} The first cfg is the baseline."
    add = parser.add_argument
    add("--seeds", type=_parse_integer_list, default=[0, 1, 2], help="for every cfg (0,1,2)")
    add("--sweep", action="append", default=[], metavar="KEY=[A,B]", help="may be repeated")
    add("--ablation", choices=ABLATIONS, help="a predefined set of variants of each cfg")
    add("--minutes", type=float, help="fit every schedule to this much training time")
    add("--out", type=Path, metavar="DIRECTORY", help="default: one under runs/compare")
    add("--columns", default="", metavar="KEYS", help="the table's columns, as in oa,paired,params")
    add(
        "--label",
        action="append",
        default=[],
        metavar="TEXT",
        help="a row's name; one for each row",
    )


def _add_benchmark_arguments(parser: ArgumentParser) -> None:
    """Time models side by side, and the ops against other libraries."""
    parser.usage = "%(prog)s [CFG ...] [key=value ...] [options]"
    parser.epilog = (
        f"{_CFGS_HELP} The first cfg is the baseline; with none, PointNeXt-S and both Point-MDAs "
        "run. The clouds are generated unless dataset.common.data_dir is given."
    )
    add, allocators = parser.add_argument, ("keep", "default", "both")
    add("--batch-sizes", type=_parse_integer_list, default=[], help="default: the first cfg's")
    add("--allocator", choices=allocators, default="keep", help="whether to keep freed pages")
    add("--rounds", type=_parse_positive_integer, default=9, help="samples for each model (9)")
    add("--no-memory", action="store_true", help="skip peak memory, which needs a process a model")
    add("--ops", action="store_true", help="also time FPS and kNN against installed libraries")
    add("--out", type=Path, metavar="FILE", help="the JSON file; default: a new one under runs")


def _add_predict_arguments(parser: ArgumentParser) -> None:
    """Classify point-cloud or mesh files, label their points, or detect boxes in them."""
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="files, or directories of them")
    _add_checkpoint_argument(parser)
    style = parser.add_mutually_exclusive_group()
    style.add_argument("--json", action="store_true", help="print a JSON line for each file")
    style.add_argument("--csv", action="store_true", help="print CSV")
    add("--top", type=_parse_positive_integer, default=3, help="classes to show (3)")
    add("--picture", type=Path, help=f"plot the labelled cloud, or the first {MAX_PLOTTED_CLOUDS}")
    add("--up", choices=UP_AXES, help="the files' up axis; default: as in training, or detected")
    add("--columns", metavar="NAMES", help="the columns of a table, as in x,y,z,intensity,_,label")
    add("--embeddings", action="store_true", help="add a classifier's features to the JSON or CSV")
    add("--batch-size", type=_parse_positive_integer, default=32)
    add("--device", default="auto")
    add("--precision", choices=PRECISIONS, default="fp32")
    add = parser.add_argument_group("with a segmentation model").add_argument
    add("--category", help="the shapes' category, for a part model")
    add(
        "--out",
        "--output",
        "-o",
        help="a directory (predictions), or a file for one input",
    )
    add("--format", choices=("ply", "las", "laz"), help="default: LAS for LAS, else PLY")
    add("--no-picture", action="store_true", help="skip the picture beside each output")
    add("--keep-names", action="store_true", help="give each output the name of its input")
    add(
        "--units",
        choices=METRES_PER_UNIT,
        help="of the coordinates; default: as a LAS CRS declares",
    )
    text = "labels to leave as they are in the input, besides noise"
    add("--keep-classes", type=_parse_integer_list, metavar="7,9,17", help=text)
    add("--class-map", metavar="3:5,4:5", help="predicted labels, each with its replacement")
    add = parser.add_argument_group(
        "with a detection model, besides --out and --no-picture"
    ).add_argument
    add("--min-score", type=_parse_fraction, help=f"of the boxes to keep ({DEFAULT_MIN_SCORE})")


def _add_export_arguments(parser: ArgumentParser) -> None:
    """Write a checkpoint as one ONNX file, and verify it against torch."""
    _add_checkpoint_argument(parser)
    parser.add_argument(
        "--out", "--output", "-o", metavar="FILE", help="default: beside the checkpoint"
    )


def _add_doctor_arguments(parser: ArgumentParser) -> None:
    """Show versions, devices and the back end of each op, and check each against the reference."""
    parser.add_argument("--device", help="check only this device; default: the CPU and every GPU")


# Each command is the `main` of the module of its name.
_COMMANDS = {
    "run": _add_run_arguments,
    "compare": _add_compare_arguments,
    "evaluate": _add_evaluate_arguments,
    "inspect": _add_inspect_arguments,
    "benchmark": _add_benchmark_arguments,
    "predict": _add_predict_arguments,
    "export": _add_export_arguments,
    "doctor": _add_doctor_arguments,
}


def _join_values(arguments: Sequence[str]) -> list[str]:
    """`--seeds 0 1` as `--seeds 0,1`: with `nargs`, argparse would consume the cfgs that follow.

    Also `--up -z` as `--up=-z`, which argparse would take for two options.
    """
    joined: list[str] = []
    for argument in arguments:
        if argument.isdigit() and joined[-2:-1] in (["--seeds"], ["--batch-sizes"]):
            joined[-1] += f",{argument}"
        elif argument in UP_AXES and joined[-1:] == ["--up"]:
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return joined


def parse_command_line(arguments: Sequence[str]) -> Namespace:
    """The options, with the remaining arguments (cfgs, overrides or files) as `remainder`."""
    parser = ArgumentParser("pointmda", description="Point-MDA for OpenPoints.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, add_arguments in _COMMANDS.items():
        text = add_arguments.__doc__
        add_arguments(commands.add_parser(name, help=text, description=text, allow_abbrev=False))
    args, remainder = parser.parse_known_args(_join_values(arguments))
    if args.command in ("predict", "export", "doctor"):
        for argument in remainder:
            if args.command != "predict" or argument.startswith("-"):
                parser.exit(2, f"error: Unknown argument '{argument}'. --help lists the options.\n")
    return Namespace(**vars(args), remainder=remainder)
