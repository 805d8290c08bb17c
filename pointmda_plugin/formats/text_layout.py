"""Infers how a text table is written: separator, header, column kinds and decimal mark."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import islice, zip_longest
from pathlib import Path

from .columns import COLUMNS_HINT, MAX_COLUMNS, SKIPPED_COLUMN, check_column_count
from .lines import MSVC_NAN, read_blocks
from .names import match_field_names, normalize_name

COMMENT_MARKS = ("#", "//", "%")
GROUP_MARKS = "' \u2019\u00a0\u202f"  # between thousands, besides the point or comma
MISSING_VALUE = re.compile(
    rf"[-+]?(?:nan|inf|infinity)|na|n/a|null|none|{MSVC_NAN}"
    r"|#(?:N/A|DIV/0!|VALUE!|REF!|NUM!|NAME\?|NULL!)",
    re.IGNORECASE,
)
# By decimal mark. The possessive quantifiers keep matching linear in the cell's length.
NUMBER_PATTERNS = {
    mark: re.compile(
        rf"[-+\u2212]?(?=[{mark}]?[0-9])"
        rf"(?:[1-9][0-9]{{0,2}}(?:[{other}{GROUP_MARKS}][0-9]{{3}})++|[0-9]*+)"
        rf"(?:{fraction})?(?:[eEdD][-+]?[0-9]++)?"
    )
    for mark, other, fraction in ((".", ",", r"\.[0-9]*+"), (",", ".", r",[0-9]++"))
}
_HEAD_LINE_COUNT = 250
_SEPARATORS = (";", "|", "\t", None, ",")  # in order of precedence; None is any whitespace
_FILLER = ' \t,;|"\u00a0'  # all that an empty row can hold
_GEOGRAPHIC_NAMES = {"lat", "latitude", "lon", "long", "lng", "longitude"}
_RASTER_HEADER = re.compile(r"\s*(?:ncols\s+\d|nrows\s+\d|north:\s|DSAA\b)", re.IGNORECASE)
_MULTI_WORD_NAMES = re.compile(
    r"return number|number of returns|gps time|scan angle( rank)?|point source id|user data"
    r"|scan direction( flag)?|edge of flight line|scalar field|normal [xyz]\b",
    re.IGNORECASE,
)


class Kind(Enum):
    """What a column's cells may hold."""

    COORDINATE = auto()  # a number
    NUMBER = auto()  # a number, or nothing
    ATTRIBUTE = auto()  # anything; what is not a number reads as NaN
    LONG_INTEGER = auto()  # an integer with more digits than float64 holds
    TEXT = auto()  # anything; not read
    EMPTY = auto()  # nothing


NUMERIC_KINDS = (Kind.COORDINATE, Kind.NUMBER, Kind.ATTRIBUTE, Kind.LONG_INTEGER)


@dataclass(frozen=True)
class Layout:
    start: int  # count of lines before the first row
    kinds: tuple[Kind, ...]
    separator: str | None = None
    names: tuple[str, ...] | None = None  # one for each of `kinds`
    decimal_mark: str = "."


def is_data_line(line: str) -> bool:
    """Whether `line` is neither empty nor a comment."""
    line = line.strip(_FILLER)
    return bool(line) and (not line.startswith(COMMENT_MARKS) or bool(MISSING_VALUE.match(line)))


def split_line(line: str, separator: str | None) -> list[str]:
    """The cells of `line`, without quotes, padding and a trailing comment."""
    if "#" in line:
        line = re.split(r"\s#(?![A-Z]++[/!?])", line, maxsplit=1)[0]
    if '"' not in line:
        cells = line.split(separator)
    elif separator is None:
        cells = [cell.strip('"') for cell in re.findall(r'"[^"]*+"|\S++', line)]
    else:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def is_number(cell: str) -> bool:
    return any(p.fullmatch(cell) for p in (*NUMBER_PATTERNS.values(), MISSING_VALUE))


def _find_numbers(cells: list[str]) -> list[int]:
    return [index for index, cell in enumerate(cells) if is_number(cell)]


def read_numbered_blocks(path: Path, start: int) -> Iterator[tuple[int, str]]:
    """Yield the text after `start` lines in blocks, each with the number of its first line."""
    line_count = 0
    for block in read_blocks(path):
        skipped_count, block_line_count = max(0, start - line_count), block.count("\n")
        if skipped_count < block_line_count:
            yield line_count + skipped_count + 1, block.split("\n", skipped_count)[-1]
        line_count += block_line_count


def read_head(path: Path) -> list[str]:
    lines = (line for block in islice(read_blocks(path), 4) for line in block[:-1].split("\n"))
    return list(islice(lines, _HEAD_LINE_COUNT))


def select_rows(head: list[str]) -> tuple[str | None, list[list[str]]]:
    """The separator that splits most lines into equally many numbers, and those lines' cells."""
    lines = list(filter(is_data_line, head))
    best_score, best = (0, 0), (None, list[list[str]]())
    for separator in _SEPARATORS:
        groups: dict[int, list[list[str]]] = {}
        text_counts = Counter[int]()
        for line in (line for line in lines if separator is None or separator in line):
            if len(numbers := _find_numbers(cells := split_line(line, separator))) >= 3:
                groups.setdefault(numbers[-1], []).append(cells)
                text_counts[numbers[-1]] += sum(map(bool, cells)) - len(numbers)
        for last_number, rows in groups.items():
            if (score := (len(rows), -text_counts[last_number])) > best_score:
                best_score, best = score, (separator, rows)  # type: ignore[assignment]
    return best


def _infer_kind(cells: Sequence[str]) -> Kind:
    if not (filled := list(filter(None, cells))):
        return Kind.EMPTY
    if all(re.fullmatch(r"[0-9]{16,20}", cell) for cell in cells):
        return Kind.LONG_INTEGER
    return Kind.NUMBER if 2 * sum(map(is_number, filled)) >= len(filled) else Kind.TEXT


def _is_row(line: str, separator: str | None, kinds: list[Kind]) -> bool:
    """Whether `line` is meant as a point. One with a bad cell is, so that it gets reported."""
    numbers = _find_numbers(cells := split_line(line, separator))
    expected = [index for index, kind in enumerate(kinds) if kind in NUMERIC_KINDS]
    if not is_data_line(line) or len(numbers) < 2 or _has_axes(cells):
        return False
    return len(cells) in (len(kinds), len(numbers)) or numbers[: len(expected)] == expected


def _has_axes(names: Sequence[str]) -> bool:
    return match_field_names(names).keys() >= {*"xyz"}


def _align_names(names: list[str], rows: list[list[str]], kinds: list[Kind]) -> list[str]:
    """Match a header's `names` to the columns, of which there may be more or fewer."""
    column_count = max(index + 1 for index, kind in enumerate(kinds) if kind is not Kind.EMPTY)
    while not names[-1]:
        names.pop()
    while len(names) > len(kinds) and not match_field_names(names[:1]):
        del names[0]  # a keyword, as in `FIELDS x y z`
    if column_count <= len(names) <= len(kinds):
        return names
    first_cells = [row[0] for row in rows]
    is_key = all(map(str.isdigit, first_cells)) and len({*first_cells}) == len(rows)
    if len(names) == column_count - 1 and kinds[0] is Kind.TEXT:
        return ["", *names]
    has_fractions = [any(re.search("[.,]", c) for c in own) for own in zip(*rows, strict=False)]
    if len(names) == column_count - 1 and is_key and has_fractions[1]:
        return ["", *names]  # R's `write.table` gives the row names no heading
    # The standard names at the start cannot have been shifted by a name of several words.
    indices = sorted(names.index(name) for name in match_field_names(names).values())
    is_prefix = indices[-1] == len(indices) - 1 < column_count
    if is_prefix and (len(names) > column_count or all(has_fractions[:3])):
        return names[: len(indices)]
    raise ValueError(
        f"its header has {len(names)} names for {column_count} columns. {COLUMNS_HINT}"
    )


def _find_header(lines: list[str], separator: str | None, column_count: int) -> list[str] | None:
    """The names in the last of `lines` that names x, y and z."""
    texts = [re.sub(r"[(\[][^()\[\]]*+[)\]]", "", line.lstrip("#/% ")) for line in lines]
    for text in reversed(texts):
        joined = _MULTI_WORD_NAMES.sub(lambda match: match[0].replace(" ", "_"), text)
        for names in (
            split_line(text if separator else joined, separator),
            split_line(text.replace("\t", ",").replace(";", ","), ","),
            re.split(r"[\s,;]+", joined.strip()),
        ):
            if _has_axes(names):
                return names
    for line, text in zip(lines, texts, strict=True):
        if len({*map(normalize_name, re.split(r"[\s,;|]+", text))} & _GEOGRAPHIC_NAMES) >= 2:
            raise ValueError("its coordinates are degrees. Project them to metres first")
        names = split_line(text, separator)
        if separator and is_data_line(line) and len(names) == column_count > 3 and all(names):
            raise ValueError(
                f"its header ({', '.join(names)}) does not name x, y and z. {COLUMNS_HINT}"
            )
    return None


def _apply_names(kinds: list[Kind], names: Sequence[str]) -> list[Kind]:
    standard = {name: field for field, name in match_field_names(names).items()}
    result = []
    for kind, name in zip_longest(kinds, names, fillvalue=""):
        if standard.get(name) in ("x", "y", "z"):
            kind = Kind.COORDINATE
        elif name == SKIPPED_COLUMN:
            kind = Kind.TEXT
        elif kind is Kind.NUMBER or (kind is Kind.EMPTY and name):
            kind = Kind.NUMBER if name in standard else Kind.ATTRIBUTE
        result.append(Kind(kind))
    return result


def _infer_decimal_mark(path: Path, layout: Layout) -> str:
    """The mark that the first decisive cell uses. `1,204` and `1.204` are valid with either."""
    ambiguous, shapes = None, set()
    for block_index, (first_number, block) in enumerate(read_numbered_blocks(path, layout.start)):
        has_comma = ('"' if layout.separator == "," else ",") in block
        lines = block.split("\n")[: None if has_comma else 0 if block_index else _HEAD_LINE_COUNT]
        for number, line in enumerate(lines, first_number):
            cells = split_line(line, layout.separator) if is_data_line(line) else []
            for cell, kind in zip(cells, layout.kinds, strict=False):
                marks = [mark for mark, own in NUMBER_PATTERNS.items() if own.fullmatch(cell)]
                if len(marks) == 1 and kind in NUMERIC_KINDS:
                    return marks[0]
                if marks and kind in NUMERIC_KINDS and "," in cell:
                    ambiguous = ambiguous or f"'{cell}' in line {number}"
                if marks and kind is Kind.COORDINATE:
                    shapes.add("," in cell)
    if ambiguous and shapes != {True}:  # if all have three digits after a comma, those are decimals
        raise ValueError(
            f"the comma of {ambiguous} could mark decimals or thousands. "
            "Save the file without thousands separators and with decimal points"
        )
    return "," if ambiguous else "."


def infer_layout(path: Path, columns: Sequence[str] | None) -> Layout:
    """Infer the layout from the first lines. `columns` takes precedence over a header."""
    head = read_head(path)
    if any(map(_RASTER_HEADER.match, head[:2])):
        raise ValueError("it is a raster grid, not a table of points")
    separator, rows = select_rows(head)
    if not rows:
        raise ValueError("it has no rows of three or more numbers")
    column_count = Counter(map(len, rows)).most_common(1)[0][0]
    if column_count > MAX_COLUMNS:
        raise ValueError(f"it has {column_count:,} columns, over the limit of {MAX_COLUMNS:,}")
    kinds = [_infer_kind(cells) for cells in zip_longest(*rows, fillvalue="")][:column_count]
    start = next((i for i, line in enumerate(head) if _is_row(line, separator, kinds)), 0)

    first_row = split_line(head[start], separator)
    is_counting = [*filter(None, first_row)] == [
        *map(str, range(column_count - (not first_row[0])))
    ]
    if is_counting and any("." in cell for row in rows for cell in row):  # pandas' default header
        start += 1
        kinds[0] = kinds[0] if first_row[0] else Kind.TEXT  # and its index
    # A column that is blank in most rows is blank in all of `rows`.
    all_rows = [split_line(line, separator) for line in head[start:] if is_data_line(line)]
    for index, cells in enumerate(islice(zip_longest(*all_rows, fillvalue=""), column_count)):
        kinds[index] = _infer_kind(cells) if kinds[index] is Kind.EMPTY else kinds[index]

    names = columns
    if columns:
        while len(kinds) > len(columns) and kinds[-1] is Kind.EMPTY:
            kinds.pop()
        check_column_count(columns, len(kinds))
    elif header := _find_header(head[:start], separator, column_count):
        names = _align_names(header, rows, kinds)
    if names:
        kinds = _apply_names(kinds, names)
        names = (*names, *[""] * (len(kinds) - len(names)))
    else:
        numeric = [index for index, kind in enumerate(kinds) if kind in NUMERIC_KINDS]
        if len(numeric) < 3:
            raise ValueError("it has no three columns of numbers")
        for index in numeric[:3]:
            kinds[index] = Kind.COORDINATE
    layout = Layout(start, tuple(kinds), separator, tuple(names) if names else None)
    return replace(layout, decimal_mark=_infer_decimal_mark(path, layout))
