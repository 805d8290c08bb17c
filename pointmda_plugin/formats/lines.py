"""Reads UTF-8 text in blocks of lines, and parses whitespace-separated numbers from it."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import batched, chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from ..geometry.arrays import Array
from .cloud import Fields, check_not_truncated, convert_losslessly, split_columns

_BLOCK_LENGTH = 2**18
_MAX_LINE_LENGTH = 2**20
_BATCH_LINE_COUNT = 2**13
# What Microsoft's C runtime prints for values that are not finite.
MSVC_NAN = r"-?nan\(\w*+\)|-?1\.#(?:QNAN|IND|INF)0*+"


def check_line_length(line: str) -> None:
    if len(line) >= _MAX_LINE_LENGTH:
        raise ValueError(f"a line exceeds the limit of {_MAX_LINE_LENGTH:,} characters")


def read_blocks(path: Path, offset: int = 0) -> Iterator[str]:
    """Yield the text from byte `offset` on, in blocks of whole lines that end in a line feed."""
    with io.TextIOWrapper(path.open("rb"), "utf-8-sig", "replace") as file:
        file.buffer.seek(offset)
        while block := file.read(_BLOCK_LENGTH):
            line_end = file.readline(_MAX_LINE_LENGTH)
            block = (block + line_end).rstrip("\0\x1a")  # padding, and DOS's end-of-file mark
            if "\0" in block:
                raise ValueError("it is not UTF-8 text. Save it as UTF-8")
            check_line_length(line_end)
            yield block.removesuffix("\n") + "\n"


def remove_comments(block: str) -> str:
    """Remove everything from a `#` to the end of its line."""
    return re.sub(r"#(?!QNAN|IND|INF).*", "", block) if "#" in block else block


def read_lines(path: Path, offset: int = 0) -> Iterator[str]:
    """Yield the lines from byte `offset` on that are not blank, without comments."""
    blocks = map(remove_comments, read_blocks(path, offset))
    return chain.from_iterable(filter(str.strip, block.split("\n")) for block in blocks)


def _load_numbers(lines: Sequence[str], dtype: Any) -> Array:
    return np.loadtxt(lines, dtype, comments=None, ndmin=1 if np.dtype(dtype).names else 2)


def _parse_or_report(
    lines: Sequence[str], parse: Callable[[Sequence[str]], Array], expected: str
) -> Array:
    """Parse `lines`, or raise a ValueError that quotes the first one that fails."""
    try:
        return parse(lines)
    except ValueError:
        lines = re.sub(MSVC_NAN, "nan", "\n".join(lines)).split("\n")
    try:
        return parse(lines)
    except ValueError:
        for line in lines:
            try:
                parse([line])
            except ValueError:
                raise ValueError(
                    f"expected {expected}, got the line '{line.strip()[:60]}'"
                ) from None
        raise


def parse_ragged_rows(lines: Sequence[str], dtype: Any = np.float64) -> tuple[Array, Array]:
    """The numbers of non-blank `lines` as one flat array, and the count in each line."""
    if not lines:
        return np.empty(0, dtype), np.empty(0, np.int64)
    try:
        table = _load_numbers(lines, dtype)
        return table.ravel(), np.full(len(table), table.shape[1])
    except ValueError:
        values = _parse_or_report(
            lines, lambda own: _load_numbers([" ".join(own)], dtype), "numbers"
        )
        return values.ravel(), np.array([len(line.split()) for line in lines])


def select_leading_values(values: Array, lengths: Array, count: int, unit: str) -> Array:
    """The first `count` values of each ragged row, as a table."""
    if (lengths < count).any():
        raise ValueError(f"expected {count} numbers for each {unit}, got {lengths.min()}")
    return values[(lengths.cumsum() - lengths)[:, None] + np.arange(count)]


def read_batches(lines: Iterator[str], count: int, unit: str) -> Iterator[Sequence[str]]:
    """Yield the next `count` lines in batches. Raises ValueError if there are fewer."""
    actual_count = 0
    for batch in batched(islice(lines, count), _BATCH_LINE_COUNT):
        actual_count += len(batch)
        yield batch
    check_not_truncated(actual_count, count, unit)


def check_exhausted(lines: Iterator[str], expected_count: int, unit: str) -> None:
    if surplus_count := sum(1 for _ in lines):
        raise ValueError(
            f"the header declares {expected_count} {unit}, found {surplus_count} more lines"
        )


def restore_integer_type(values: Array, dtype: np.dtype[Any]) -> Array:
    """Text's floats keep every digit, whatever `dtype`; its integers get `dtype` if they fit."""
    converted = convert_losslessly(values, dtype) if dtype.kind in "iu" else None
    return values if converted is None else converted


def read_records(lines: Iterator[str], count: int, dtype: np.dtype[Any], unit: str) -> Fields:
    """Parse the next `count` lines as records of the structured `dtype`, into columns."""
    types = {name: dtype[name] for name in dtype.names or ()}
    parsed_dtype = np.dtype(
        [(name, t.base if t.base.itemsize == 8 else "f8", t.shape) for name, t in types.items()]
    )
    expected = f"{parsed_dtype.itemsize // 8} numbers for each of its {unit}"
    batches = [
        _parse_or_report(batch, lambda own: _load_numbers(own, parsed_dtype), expected)
        for batch in read_batches(lines, count, unit)
    ] or [np.empty(0, parsed_dtype)]
    return {
        column_name: restore_integer_type(column, own_type.base)
        for name, own_type in types.items()
        for column_name, column in split_columns(
            name, np.concatenate([batch[name] for batch in batches])
        ).items()
    }
