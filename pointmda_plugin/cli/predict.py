"""`pointmda predict`: one record for each file, printed as JSON, CSV or a table."""

import json
import sys
from argparse import Namespace
from typing import Any

from tqdm import tqdm

from ..errors import UserError
from ..experiments.tables import format_csv_table, format_plain_table
from ..inference.loading import open_checkpoint
from . import classify, detect, segment

_COMMANDS: dict[str, Any] = {"Predictor": classify, "Segmenter": segment, "Detector": detect}


def main(args: Namespace) -> int:
    if args.picture and args.picture.suffix.lower() not in (".png", ".jpg", ".pdf", ".svg"):
        raise UserError("--picture must end in .png, .jpg, .pdf or .svg.")
    args.json |= args.embeddings and not args.csv
    checkpoint, records = open_checkpoint(args.checkpoint), []
    command = _COMMANDS[checkpoint.task_type.inference_class]
    for name in sorted({name for other in _COMMANDS.values() for name in other.OPTIONS}):
        if (
            (value := getattr(args, name)) is not None
            and value is not False
            and name not in command.OPTIONS
        ):
            task_name = checkpoint.task_type.name
            raise UserError(
                f"--{name.replace('_', '-')} does not apply to a model for {task_name}."
            )
    args.top = min(args.top, len(checkpoint.content["classes"]))
    for record in command.generate_records(checkpoint, [*args.files, *args.remainder], args):
        records.append(record)
        if "error" in record:
            tqdm.write(f"error: {record['error']}", sys.stderr)
        if args.json:
            print(json.dumps(record) + "\n", end="", flush=True)  # one write, as processes share it
    valid_records = [record for record in records if "error" not in record]
    if args.csv:
        print(format_csv_table(command.build_csv_rows(records, args.top)), end="")
    elif valid_records and not args.json:
        print(format_plain_table(command.build_table_rows(valid_records, args.top)))
    return int(len(valid_records) < len(records))
