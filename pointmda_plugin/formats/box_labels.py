"""OpenPCDet's label files: a line `x y z dx dy dz heading class` for each box."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..errors import FileReadError
from ..files import write_text
from ..geometry.arrays import Array

MAX_BOX_COUNT = 2000
_LAYOUT = "x y z dx dy dz heading class"
_HEADER = re.compile(
    r"\W*x\W+y\W+z\W+(dx\W+dy\W+dz|l\w*\W+w\w*\W+h\w*)\W+(heading|yaw)\w*\W+\w+\W*", re.I
)
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A)")  # not a spreadsheet's error cell


def _parse_line(line: str) -> tuple[list[float], str]:
    separator = next((s for s in (";", "\t", ",") if line.count(s) >= 7), r"\s")
    *cells, name = re.split(rf"\s*{separator}\s*", line.rstrip(";,\t "), maxsplit=7)
    if len(cells) < 7:
        raise ValueError(f"it has {len(cells) + 1} values")
    values = [float(cell.strip('"').replace(",", ".")) for cell in cells]
    if not all(map(math.isfinite, values)) or min(values[3:6]) <= 0:
        raise ValueError("its numbers must be finite, and its sizes positive")
    if re.search(r"[,;\t]|(^| )-?\d*\.\d+($| )", name):
        raise ValueError(f"'{name}' is not only a class name")
    return values, name.strip('"')


def read_box_labels(path: Path) -> tuple[Array, list[str]]:
    """(G,7) boxes and their class names. Empty lines, comments, and a header with a title are skipped."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise FileReadError(f"Cannot read {path}: it is not UTF-8 text.") from None
    boxes, names = [], list[str]()
    start = next((i + 1 for i, line in enumerate(lines) if _HEADER.fullmatch(line)), 0)
    start *= not any(re.match(r"\s*-?[\d.]+\W+-?[\d.]", line) for line in lines[:start])
    for number, line in enumerate(map(str.strip, lines[start:]), start + 1):
        if not line.strip(",;") or _COMMENT.match(line):
            continue
        try:
            values, name = _parse_line(line)
        except ValueError as error:
            raise FileReadError(
                f"Cannot read {path}, line {number}: {error}. Expected `{_LAYOUT}`."
            ) from None
        boxes.append(values)
        names.append(name)
        if len(names) > MAX_BOX_COUNT:
            raise FileReadError(f"Cannot read {path}: it has more than {MAX_BOX_COUNT:,} boxes.")
    return np.reshape(boxes, (-1, 7)), names


def write_box_labels(path: Path, boxes: Array, names: Sequence[str]) -> None:
    lines = (
        " ".join([*(f"{v:.4f}" for v in box), name]) for box, name in zip(boxes, names, strict=True)
    )
    write_text(path, "".join(f"{line}\n" for line in lines))
