"""The records and tables of `predict` with a detection checkpoint."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial

import numpy as np

from ..constants import DEFAULT_MIN_SCORE
from ..data.frames import read_frame_points
from ..errors import UserError
from ..experiments.tables import Rows
from ..formats.box_labels import write_box_labels
from ..inference.detector import Detector
from ..inference.loading import LoadedCheckpoint
from ..inference.outputs import Job, record_output
from ..plotting.detections import plot_boxes
from .jobs import Record, plan_shared_jobs, run_jobs

OPTIONS = ("out", "min_score", "keep_names")


def _detect_in_file(detector: Detector, args: Namespace, job: Job) -> Record:
    cloud = read_frame_points(job.input_path, detector.columns)
    try:
        boxes = detector.detect(
            cloud, DEFAULT_MIN_SCORE if args.min_score is None else args.min_score
        )
    except UserError as error:
        raise UserError(f"{job.input_path}: {error}") from error
    labels = [box.label for box in boxes]
    write_box_labels(job.output_path, np.array([box.to_array() for box in boxes]), labels)
    record_output(job.output_path, job.input_path)
    if not args.no_picture:
        plot_boxes(job.picture_path, cloud.pos, boxes, detector.classes, job.input_path.name)
        record_output(job.picture_path, job.input_path)
    return {"label": next(iter(labels), None), "boxes": [asdict(box) for box in boxes]}


def generate_records(
    checkpoint: LoadedCheckpoint, files: list[str], args: Namespace
) -> Iterator[Record]:
    if args.up not in (None, "z"):
        raise UserError(f"Boxes are upright along z, so --up {args.up} does not apply.")
    detector = Detector(checkpoint, args.device, args.precision, args.columns)
    args.keep_names = True
    jobs = plan_shared_jobs(files, args, "txt")
    yield from run_jobs(jobs, partial(_detect_in_file, detector, args), checkpoint.path, args, {})


def build_csv_rows(records: list[Record], top: int) -> Rows:
    rows = [["file", "label", "score", "x", "y", "z", "dx", "dy", "dz", "heading", "error"]]
    for r in records:
        cells = [
            [b["label"], b["score"], *b["center"], *b["size"], b["heading"]]
            for b in r.get("boxes", ())
        ]
        rows += [[r["file"], *row, r.get("error", "")] for row in cells or [[""] * 9]]
    return rows


def build_table_rows(records: list[Record], top: int) -> Rows:
    rows = [["file", "output", "boxes"]]
    for r in records:
        counts = Counter(box["label"] for box in r["boxes"]).most_common()
        rows.append([r["file"], r["out"], ", ".join(f"{n} {name}" for name, n in counts) or "none"])
    return rows
