"""Parses `classes.txt` and `parts.txt`: a list of names, or a table of label values and names."""

import csv
import re
from pathlib import Path

from ..errors import UserError

_VALUE = r'"?(?P<value>-?\d{1,18})(?:\.0+)?"?'
_LEADING_VALUE = re.compile(rf"{_VALUE}[.)]?(?:\s++-\s|[\s,;:=|])[\s,;:=|]*+(?P<name>.+)")
_TRAILING_VALUE = re.compile(rf"(?P<name>.*[^\s,;:=|])[\s,;:=|]++{_VALUE}")
_HEADER = re.compile(r"(?:class(?:es)?|labels?|parts?|categor(?:y|ies))?[ _]?(?:names?)?|.*:", re.I)


def _clean_name(text: str) -> str:
    text = text.strip()
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'"
    return text[1:-1].replace('""', '"').strip() if is_quoted else text


def _select_value_and_name(lines: list[str]) -> list[str]:
    """Reduce a table that has further columns, such as an index or a colour, to `value,name`."""
    for separator in ";\t,":
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        is_value = [bool(re.fullmatch(_VALUE, cell.strip())) for cell in rows[-1]]
        name_index = is_value.index(False) if False in is_value else 0
        table = [row for row in rows if len(row) > name_index]
        if name_index and len(is_value) > 2 and len({*map(len, table[1:])}) == 1:
            return [f"{row[name_index - 1]},{row[name_index]}" for row in table]
    return lines


def _parse_numbered_lines(path: Path, lines: list[str]) -> list[tuple[int, str]] | None:
    """The value and name in each line after any title and header; None if lines have no values."""
    for pattern in (_LEADING_VALUE, _TRAILING_VALUE):
        matches = [pattern.fullmatch(line) for line in lines]
        pairs = [(int(match["value"]), _clean_name(match["name"])) for match in matches if match]
        # In `level 1`, `level 2` or a lone `Boeing 747`, the number is part of the name.
        has_distinct_names = len({name for _, name in pairs}) == len(pairs) > 1
        is_table = has_distinct_names and 2 * len(pairs) >= len(lines)
        if not pairs or (pattern is _TRAILING_VALUE and not is_table):
            continue
        first = next(index for index, match in enumerate(matches) if match)
        if None in matches[first:]:
            line = lines[matches.index(None, first)]
            raise UserError(f"{path} numbers some of its lines but not '{line}'.")
        return pairs
    return None


def read_class_names(path: Path) -> dict[int, str]:
    """The name of each label value.

    Raises:
        UserError: if the file is not UTF-8, is ambiguous, or repeats a name or a value.
    """
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(
            f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8."
        ) from None
    if "\0" in text:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    all_lines = [line.strip(" \t\u00a0,;\x1a") for line in text.strip().splitlines()]
    all_lines = [line for line in all_lines if not line.startswith(("#", "//"))]
    if not (lines := list(filter(None, all_lines))):
        raise UserError(f"{path} has no class names.")
    pairs = _parse_numbered_lines(path, _select_value_and_name(lines))
    if pairs is None:
        if len(lines) > 2 and not lines[0].isdecimal() and all(map(str.isdecimal, lines[1:])):
            raise UserError(f"{path} has label values under '{lines[0]}', but no class names.")
        if _HEADER.fullmatch(_clean_name(lines[0])):
            del lines[0]
        elif len(lines) > 2 and all_lines[:2] == [lines[0], ""] and all_lines.count("") == 1:
            raise UserError(
                f"{path} sets '{lines[0]}' apart, so it could be a title or the name of label 0. "
                "Begin a title with #, or remove the empty line."
            )
        pairs = list(enumerate(map(_clean_name, lines)))
    if len({*dict(pairs).values()}) < len(pairs):
        raise UserError(f"{path} repeats a name or a number.")
    return dict(pairs)
