"""The records and tables of `predict` with a segmentation checkpoint."""

from argparse import Namespace
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from ..errors import UserError
from ..experiments.tables import Rows
from ..formats import write_labels
from ..inference.context import find_neighbours
from ..inference.loading import LoadedCheckpoint
from ..inference.outputs import Job, record_output
from ..inference.segmenter import Segmenter
from ..plotting.labellings import plot_labelling
from .jobs import Record, plan_shared_jobs, run_jobs

OPTIONS = (
    *("category", "out", "format", "keep_names"),
    *("units", "keep_classes", "class_map"),
)


def _label_file(segmenter: Segmenter, job: Job, neighbours: list[Path], args: Namespace) -> Record:
    labelling = segmenter.label(job.input_path, args.category, neighbours)
    try:
        write_labels(
            job.output_path, labelling, job.input_path, {"confidence": labelling.confidence}
        )
    except ValueError as error:
        raise UserError(f"Cannot write {job.output_path}: {str(error).rstrip('.')}.") from error
    record_output(job.output_path, job.input_path)
    if not args.no_picture:
        up_axis = segmenter.task.preprocessing["up_axis"]
        plot_labelling(job.picture_path, labelling, up_axis, job.input_path.name)
        record_output(job.picture_path, job.input_path)
    return {
        "label": labelling.category or next(iter(labelling.counts)),
        "points": len(labelling.labels),
        "counts": labelling.counts,
        **({"scores": labelling.scores} if labelling.scores else {}),
    }


def generate_records(
    checkpoint: LoadedCheckpoint, files: list[str], args: Namespace
) -> Iterator[Record]:
    options = {name: getattr(args, name) for name in ("units", "class_map")}
    options["keep_classes"] = args.keep_classes or ()
    segmenter = Segmenter(checkpoint, args.up, args.device, args.precision, args.columns, **options)
    segmenter.resolve_category(args.category)
    jobs = plan_shared_jobs(files, args)
    neighbours = find_neighbours([job.input_path for job in jobs])
    yield from run_jobs(
        jobs,
        lambda job: _label_file(segmenter, job, neighbours.get(job.input_path, []), args),
        checkpoint.path,
        args,
        neighbours,
    )


def build_csv_rows(records: list[Record], top: int) -> Rows:
    has_scores = any("scores" in record for record in records)
    rows = [["file", "out", "class", "points", "error", *["iou"] * has_scores]]
    for r in records:
        counts = r.get("counts", {"": ""})
        ious = {
            n: v for n, v in r.get("scores", {}).get("per_class_iou", {}).items() if v is not None
        }
        for name, count in (counts | {name: 0 for name in ious if name not in counts}).items():
            row = [r["file"], r.get("out", ""), name, count, r.get("error", "")]
            rows.append(row + [ious.get(name, "")] * has_scores)
    return rows


def build_table_rows(records: list[Record], top: int) -> Rows:
    names = ["miou", "oa"] * any("scores" in record for record in records)
    rows = [["file", "points", "output", *["mIoU", "OA"][: len(names)], "most frequent"]]
    for r in records:
        shares = (f"{name} {n / r['points']:.0%}" for name, n in islice(r["counts"].items(), top))
        scores = (f"{r['scores'][name]:.1f}" if "scores" in r else "" for name in names)
        rows.append([r["file"], f"{r['points']:,}", r["out"], *scores, ", ".join(shares)])
    return rows
