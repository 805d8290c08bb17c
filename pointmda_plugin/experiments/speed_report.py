"""A benchmark's results as tables. Ratios are against the first model, or the fastest peer."""

from typing import Any

from .benchmark import MEASUREMENTS
from .tables import Rows


def _format_median(ms: dict[str, float], value: float | None = None) -> str:
    """The median time, or a `value` that follows from it, ± half the interquartile range."""
    value = value or ms["median"]
    error = value * (ms["q3"] - ms["q1"]) / 2 / ms["median"]
    return f"{float(f'{value:.3g}'):g} ± {float(f'{error:.2g}'):g}"


def build_model_rows(rows: list[dict[str, Any]]) -> Rows:
    table = [["Model", "Batch", "Allocator", "M params", "GFLOPs"]]
    table[0] += ["Training, clouds/s", "Inference, clouds/s", "One cloud, ms", "Peak MiB"]
    for row in rows:
        baseline = next(
            r for r in rows if all(r[key] == row[key] for key in ("batch_size", "allocator"))
        )
        cells = [row["model"], f"{row['batch_size']} x {row['points']}", row["allocator"]]
        cells += [f"{row['parameters'] / 1e6:.3f}", f"{row['flops'] / 1e9:.2f}"]
        for measurement in MEASUREMENTS:
            rate, precision = row[measurement]["clouds_per_second"], row[measurement]["precision"]
            ms = row[measurement]["ms"][precision]
            figure = _format_median(ms, None if measurement == "latency" else rate)
            cells.append(
                f"{figure} ({precision}, {rate / baseline[measurement]['clouds_per_second']:.1f}x)"
            )
        peak = row.get("peak_mib")
        table.append([*cells, f"{peak:.0f} ({peak / baseline['peak_mib']:.2f}x)" if peak else "-"])
    return table


def build_op_rows(rows: list[dict[str, Any]]) -> Rows:
    table = [["Points", "Op", "Ours, ms", "Fastest peer", "Peer, ms", "Ratio"]]
    for row in (r for r in rows if r["library"] == "pointmda"):
        peers = [
            r for r in rows if r is not row and (r["size"], r["op"]) == (row["size"], row["op"])
        ]
        cells = ["none installed", "-", "-"]
        if peers:
            peer = min(peers, key=lambda r: r["ms"]["median"])
            ratio = peer["ms"]["median"] / row["ms"]["median"]
            cells = [peer["library"], _format_median(peer["ms"]), f"{ratio:.1f}x"]
        table.append([row["size"], row["op"], _format_median(row["ms"]), *cells])
    return table
