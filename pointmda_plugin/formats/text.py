"""Reads points from a text table. Every line is checked against one layout."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest
from math import nan
from pathlib import Path
from typing import Any

import numpy as np

from ..geometry.arrays import Array
from .cloud import Cloud, Fields, build_from_fields, check_not_truncated, check_point_count
from .columns import SKIPPED_COLUMN, build_from_table, infer_column_names, is_channels_first
from .names import make_unique_name
from .text_layout import (
    COMMENT_MARKS,
    GROUP_MARKS,
    MISSING_VALUE,
    NUMBER_PATTERNS,
    NUMERIC_KINDS,
    Kind,
    Layout,
    infer_layout,
    is_data_line,
    is_number,
    read_head,
    read_numbered_blocks,
    select_rows,
    split_line,
)

TEXT_SUFFIXES = (".xyz", ".txt", ".csv", ".tsv", ".pts", ".asc")
_DTYPES = {Kind.LONG_INTEGER: "u8", Kind.TEXT: "U1", Kind.EMPTY: "U1"}
_TO_PYTHON_SYNTAX = {
    mark: str.maketrans(f"{mark}\u2212dD", ".-ee", other + GROUP_MARKS)
    for mark, other in (".,", ",.")
}


def _parse_cell(cell: str, kind: Kind, decimal_mark: str) -> Any:
    if kind is Kind.TEXT or (kind is Kind.EMPTY and not cell):
        return ""
    if kind is Kind.LONG_INTEGER:
        return np.uint64(cell)
    if kind is not Kind.EMPTY:
        if NUMBER_PATTERNS[decimal_mark].fullmatch(cell):
            return float(cell.translate(_TO_PYTHON_SYNTAX[decimal_mark]))
        if cell.lower().lstrip("+-") in ("inf", "infinity"):
            return float(cell)
        if MISSING_VALUE.fullmatch(cell) or (not cell and kind is not Kind.COORDINATE):
            return nan
        if kind is Kind.ATTRIBUTE and not is_number(cell):
            return nan
    raise ValueError(cell)


def _parse_line(line: str, layout: Layout) -> tuple[Any, ...]:
    """Raises ValueError with the way in which `line` disagrees with `layout`."""
    cells, kinds = split_line(line, layout.separator), layout.kinds
    # Trailing separators and the words of a trailing description may vary in number.
    ends_in_text = kinds[-1] is Kind.TEXT and not is_number("".join(cells[len(kinds) - 1 :][:1]))
    has_surplus = not ends_in_text and any(map(is_number, cells[len(kinds) :]))
    if has_surplus or any(kind in NUMERIC_KINDS for kind in kinds[len(cells) :]):
        raise ValueError(f"has a column count of {len(cells)}, expected {len(kinds)}")
    values = []
    for index, (kind, cell) in enumerate(zip_longest(kinds, cells[: len(kinds)], fillvalue="")):
        try:
            values.append(_parse_cell(cell, Kind(kind), layout.decimal_mark))
        except (ValueError, OverflowError):
            expected = "no value" if kind is Kind.EMPTY else "a number"
            expected += f" with decimal mark '{layout.decimal_mark}'" * is_number(cell)
            raise ValueError(
                f"has '{cell[:20]}' in column {index + 1}, expected {expected}"
            ) from None
    return tuple(values)


def _parse_regular_block(block: str, layout: Layout, dtype: np.dtype[Any]) -> Array | None:
    """Parse with numpy's C reader. None if any line needs `_parse_line`."""
    if layout.decimal_mark == ",":
        if layout.separator == "," or "." in block:
            return None
        block = block.replace(",", ".")
    has_comments = any(mark[0] in block for mark in COMMENT_MARKS)
    lines = list(filter(is_data_line if has_comments else None, block.split("\n")))
    if not any(map(str.strip, lines)):
        return np.empty(0, dtype)
    with suppress(ValueError):
        records = np.loadtxt(
            lines, dtype, comments=None, delimiter=layout.separator, quotechar='"', ndmin=1
        )
        empty = (records[f"f{i}"] for i, kind in enumerate(layout.kinds) if kind is Kind.EMPTY)
        # An unclosed quote swallows lines.
        if len(records) == len(lines) and not any((cells != "").any() for cells in empty):
            return records
    return None


def _read_columns(path: Path, layout: Layout, has_counts: bool = False) -> dict[int, Array]:
    """The numeric columns by index. With `has_counts`, a lone integer declares a scan's size."""
    dtype = np.dtype([("", _DTYPES.get(kind, "f8")) for kind in layout.kinds])
    blocks, row_count, declared_count = [np.empty(0, dtype)], 0, 0
    count_line = re.compile(r"\s*([0-9]{1,18})[\s,;]*")
    if has_counts:
        matches = map(count_line.fullmatch, read_head(path)[: layout.start])
        declared_count = [0, *(int(match[1]) for match in matches if match)][-1]
        check_point_count(declared_count)
    for first_number, block in read_numbered_blocks(path, layout.start):
        if (records := _parse_regular_block(block, layout, dtype)) is None:
            rows = []
            for number, line in enumerate(block.split("\n"), first_number):
                try:
                    if has_counts and (match := count_line.fullmatch(line)):
                        declared_count += int(match[1])
                    elif is_data_line(line):
                        rows.append(_parse_line(line, layout))
                except ValueError as error:
                    raise ValueError(f"line {number} {error}: '{line.strip()[:60]}'") from None
            records = np.array(rows, dtype)
        blocks.append(records)
        check_point_count(row_count := row_count + len(records))
    check_not_truncated(row_count, declared_count)
    return {
        index: np.concatenate([records[f"f{index}"] for records in blocks])
        for index, kind in enumerate(layout.kinds)
        if kind in NUMERIC_KINDS
    }


def read_numeric_rows(path: Path, skip: int) -> Array:
    """The whitespace-separated numbers after `skip` lines, as an (N,C) float64 array.

    Raises:
        ValueError: naming the first line that does not hold C numbers.
    """
    line = next(filter(is_data_line, read_head(path)[skip:]), "")
    layout = Layout(skip, (Kind.COORDINATE,) * (len(split_line(line, None)) or 3))
    return np.stack(list(_read_columns(path, layout).values()), 1)


def is_prose(path: Path) -> bool:
    """Whether at most half of the first lines of a text file are rows of numbers."""
    try:
        head = read_head(path)
        return 2 * len(select_rows(head)[1]) <= sum(map(is_data_line, head))
    except (OSError, ValueError):
        return True


def read_text(path: Path, columns: Sequence[str] | None) -> Cloud:
    layout, is_pts = infer_layout(path, columns), path.suffix.lower() == ".pts"
    table = _read_columns(path, layout, has_counts=is_pts)
    values = list(table.values())
    if not len(values[0]):
        raise ValueError("it has no points")
    if not layout.names and is_channels_first(len(values[0]), len(values)):
        return build_from_table(np.stack(values, 1))
    names = dict(
        enumerate(layout.names)
        if layout.names
        else zip(table, infer_column_names(values, has_intensity=is_pts), strict=True)
    )
    fields: Fields = {}
    omitted = []
    for index, kind in enumerate(layout.kinds):
        name = names.get(index) or f"column_{index + 1}"
        if index in table and not (kind is Kind.ATTRIBUTE and np.isnan(table[index]).all()):
            fields[make_unique_name(name, fields)] = table[index]
        elif kind is Kind.TEXT and name != SKIPPED_COLUMN:
            omitted.append(f"the text column {name}")
    return build_from_fields(fields, omitted)
