"""The records and tables of `predict` with a classification checkpoint."""

from argparse import Namespace
from collections.abc import Iterator
from itertools import islice

from .. import ops
from ..constants import MAX_PLOTTED_CLOUDS
from ..experiments.tables import Rows
from ..inference.loading import LoadedCheckpoint
from ..inference.predictor import Predictor
from ..plotting.predictions import plot_predictions
from ..tasks.classification import Prediction
from .jobs import Record

OPTIONS = ("embeddings",)


def generate_records(
    checkpoint: LoadedCheckpoint, files: list[str], args: Namespace
) -> Iterator[Record]:
    predictor = Predictor(checkpoint, args.up, args.device, args.precision, args.columns)
    plotted: list[Prediction] = []
    with ops.use_backend(predictor.select_backend(files)):
        for prediction in predictor.stream(files, args.batch_size, args.embeddings):
            if prediction.error:
                yield {"file": prediction.file, "label": None, "error": prediction.error}
                continue
            plotted += [prediction] * (len(plotted) < MAX_PLOTTED_CLOUDS)
            ranked = islice(prediction.probabilities.items(), args.top)
            top = [{"label": label, "probability": round(p, 6)} for label, p in ranked]
            axis = {"up_axis": prediction.up_axis} if prediction.up_axis else {}
            vector = (
                {} if prediction.embedding is None else {"embedding": prediction.embedding.tolist()}
            )
            answer = {"label": prediction.label, "probability": round(prediction.probability, 6)}
            yield {"file": prediction.file, **answer, "top": top, **axis, **vector}
    if args.picture and plotted:
        plot_predictions(args.picture, plotted)


def _list_answers(record: Record) -> list[Record]:
    """`top`, with `unknown` in front where that is the label."""
    top = record.get("top", [])
    answer = {key: record.get(key) for key in ("label", "probability")}
    return top if answer in top else [answer, *top][: len(top)]


def build_csv_rows(records: list[Record], top: int) -> Rows:
    suffixes = ["", *(f"_{rank}" for rank in range(2, top + 1))]
    rows = [["file", *(name + s for s in suffixes for name in ("label", "probability")), "error"]]
    width = max(len(record.get("embedding", ())) for record in records)
    rows[0] += [f"embedding_{index}" for index in range(width)]
    for record in records:
        cells = [value for entry in _list_answers(record) for value in entry.values()]
        rows.append([record["file"], *(cells or [""] * 2 * top), record.get("error", "")])
        rows[-1] += record.get("embedding", [""] * width)
    return rows


def build_table_rows(records: list[Record], top: int) -> Rows:
    rows = [
        [r["file"], *(f"{e['label']} {e['probability']:.1%}" for e in _list_answers(r))]
        for r in records
    ]
    return [["file", "label", *(f"rank {rank}" for rank in range(2, top + 1))], *rows]
