"""Reads text and binary PLY, and writes binary PLY."""

import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import numpy as np

from ..geometry.arrays import Array
from .cloud import (
    Cloud,
    Fields,
    LabelledPoints,
    build_from_fields,
    check_not_truncated,
    convert_losslessly,
    is_integral,
)
from .columns import MAX_COLUMNS
from .lines import (
    check_exhausted,
    parse_ragged_rows,
    read_batches,
    read_lines,
    read_records,
    restore_integer_type,
)
from .mesh import Polygons, check_mesh_size, concatenate_polygons, expand_ranges, sample_surface
from .names import COLOR_FIELDS, make_unique_name, match_field_names
from .output import collect_output_fields

_MAX_HEADER_SIZE = 2**20
_CHUNK_ROW_COUNT = 2**16
_TYPE_NAMES = {"i1": "char", "u1": "uchar", "i2": "short", "u2": "ushort", "i4": "int"}
_TYPE_NAMES |= {"u4": "uint", "f4": "float", "f8": "double"}
_TYPES = {name: code for code, name in _TYPE_NAMES.items()}
_TYPES |= {np.dtype(code).name: code for code in (*_TYPE_NAMES, "i8", "u8", "f2")}
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_INDEX_LISTS = ("vertex_indices", "vertex_index")
_PREDICTION_COMMENT = "labels predicted by pointmda"
# Version 0.2.1 wrote no mark, but began every header in this way.
_UNMARKED_PREDICTION = re.compile(
    r"ply\nformat binary_little_endian 1\.0\n(comment label \d+ \S*\n)+element vertex \d+\n"
    r"(property \w+ \S+\n)+property int label\n"
)


class _Property(NamedTuple):
    dtype: np.dtype[Any]
    length_dtype: np.dtype[Any] | None = None  # of a list


@dataclass
class _Element:
    name: str
    count: int
    properties: dict[str, _Property] = field(default_factory=dict)

    @property
    def record_dtype(self) -> np.dtype[Any] | None:
        """None if a list makes the records vary in size."""
        if any(own.length_dtype is not None for own in self.properties.values()):
            return None
        return np.dtype([(name, own.dtype) for name, own in self.properties.items()])


class _Header(NamedTuple):
    text: str
    size: int
    is_text: bool
    elements: list[_Element]


def _read_header(path: Path) -> _Header:
    with path.open("rb") as file:
        content = file.read(_MAX_HEADER_SIZE)
    end = re.search(rb"[\r\n][ \t]*+end_header[ \t]*+(\r?\n|\r|\Z)", content)
    text = content[: end.end() if end else 0].decode("utf-8-sig", "replace")
    lines = [words for line in re.split(r"[\r\n]", text) if (words := line.split())]
    encoding = next((words[1] for words in lines if words[0] == "format" and words[1:]), "")
    if not end or lines[0][0].lower() != "ply" or encoding not in _BYTE_ORDERS:
        raise ValueError("it has no PLY header")
    types = {name: np.dtype(_BYTE_ORDERS[encoding] + code) for name, code in _TYPES.items()}
    elements: list[_Element] = []
    for words in lines:
        match words:
            case ["element", name, count] if count.isdecimal():
                elements.append(_Element(name, int(count)))
                continue
            case ["property", "list", length, value, name] if (
                elements and {length, value} <= types.keys()
            ):
                own = _Property(types[value], types[length])
            case ["property", value, first_word, *others] if elements and value in types:
                name, own = "_".join([first_word, *others]), _Property(types[value])
            case ["element" | "property", *_]:
                raise ValueError(f"its header has the invalid line '{' '.join(words)[:60]}'")
            case _:
                continue
        if own.length_dtype is not None and own.length_dtype.kind == "f":
            raise ValueError(f"the length of its list {name} is not an integer")
        if len(elements[-1].properties) == MAX_COLUMNS:
            raise ValueError(f"an element has more than the limit of {MAX_COLUMNS:,} properties")
        elements[-1].properties[make_unique_name(name, elements[-1].properties)] = own
    return _Header(text, end.end(), encoding == "ascii", elements)


def _split_rows(
    element: _Element,
    starts: Array,
    gather: Callable[[Array, np.dtype[Any]], Array],
    get_size: Callable[[np.dtype[Any]], int],
) -> tuple[Fields, list[Polygons], Array]:
    """Read the rows at `starts`, through `gather(offsets, dtype)`.

    Returns their scalar properties, their list of vertex indices if any, and their end offsets.
    """
    fields, polygons, offsets = {}, [], starts
    for name, (dtype, length_dtype) in element.properties.items():
        if length_dtype is None:
            fields[name] = gather(offsets, dtype)
            offsets = offsets + get_size(dtype)
            continue
        lengths = convert_losslessly(gather(offsets, length_dtype), np.int32)
        if lengths is None or (lengths < 0).any():
            raise ValueError(f"its {element.name} list {name} has an invalid length")
        offsets = offsets + get_size(length_dtype)
        ends = offsets + lengths.astype(np.int64) * get_size(dtype)
        if (ends[:-1] > starts[1:]).any():
            raise IndexError(name)
        gather(ends[-1:] - 1, np.dtype("u1"))  # bounds the last list before it is expanded
        if name in _INDEX_LISTS:
            indices = gather(expand_ranges(offsets, lengths, get_size(dtype)), dtype)
            polygons.append(Polygons(indices, lengths))
        offsets = ends
    return fields, polygons[:1], offsets


def _join_chunks(chunks: list[tuple[Fields, list[Polygons]]]) -> tuple[Fields, Polygons]:
    names = chunks[0][0] if chunks else ()
    fields = {name: np.concatenate([own[name] for own, _ in chunks]) for name in names}
    return fields, concatenate_polygons([part for _, parts in chunks for part in parts])


def _read_text_element(element: _Element, lines: Iterator[str]) -> tuple[Fields, Polygons]:
    unit = f"{element.name} rows"
    if (dtype := element.record_dtype) is not None:
        return read_records(lines, element.count, dtype, unit), concatenate_polygons([])
    chunks = []
    for batch in read_batches(lines, element.count, unit):
        values, lengths = parse_ragged_rows(batch)
        ends = lengths.cumsum()

        def gather(offsets: Array, dtype: np.dtype[Any], values: Array = values) -> Array:
            return restore_integer_type(values[offsets], dtype)

        try:
            fields, polygons, actual_ends = _split_rows(
                element, ends - lengths, gather, lambda _: 1
            )
        except IndexError:
            actual_ends = ends + 1
        if (actual_ends != ends).any():
            raise ValueError(f"one of its {unit} is truncated, or disagrees with the header")
        chunks.append((fields, polygons))
    return _join_chunks(chunks)


def _find_row_offsets(element: _Element, content: Array, offset: int, count: int) -> Array:
    """The start of each of `count` binary rows with lists, then the end of the last."""
    lists, gap = [], 0
    for dtype, length_dtype in element.properties.values():
        if length_dtype is None:
            gap += dtype.itemsize
        else:
            code = {1: "B", 2: "H", 4: "I", 8: "Q"}[length_dtype.itemsize]
            unpack = struct.Struct(length_dtype.str[0].replace("|", "<") + code).unpack_from
            lists.append((gap, length_dtype, length_dtype.itemsize, unpack, dtype.itemsize))
            gap = 0
    buffer, offsets, first_lengths = content.data, [offset], []
    for row in range(count):
        for skipped, length_dtype, length_size, unpack, item_size in lists:
            (length,) = unpack(buffer, offset := offset + skipped)
            if not row:
                first_lengths.append((offset, length_dtype, length))
            offset += length_size + length * item_size
        offsets.append(offset := offset + gap)
        # Most files repeat the first row's list lengths, which needs no loop.
        if (
            not row
            and offsets[0] + (stride := offset - offsets[0]) * count <= len(content)
            and all(
                (np.ndarray(count, dtype, content, start, (stride,)) == length).all()
                for start, dtype, length in first_lengths
            )
        ):
            return offsets[0] + stride * np.arange(count + 1)
    if offset > len(content):
        raise struct.error
    return np.array(offsets)


def _read_binary_element(
    element: _Element, path: Path, offset: int
) -> tuple[Fields, Polygons, int]:
    """Returns the offset of the next element too."""
    unit, file_size = f"{element.name} rows", path.stat().st_size
    if (dtype := element.record_dtype) is not None:
        check_not_truncated((file_size - offset) // dtype.itemsize, element.count, unit)
        records = np.fromfile(path, dtype, element.count, offset=offset)
        fields = {
            name: records[name].astype(dtype[name].newbyteorder("="), copy=False)
            for name in element.properties
        }
        return fields, concatenate_polygons([]), offset + records.nbytes
    content, chunks = np.asarray(np.memmap(path, np.uint8, "r")), []

    def gather(offsets: Array, dtype: np.dtype[Any]) -> Array:
        values: Array = np.ndarray(file_size - dtype.itemsize + 1, dtype, content, 0, (1,))
        return values[offsets].astype(dtype.newbyteorder("="), copy=False)

    for start in range(0, element.count, _CHUNK_ROW_COUNT):
        try:
            offsets = _find_row_offsets(
                element, content, offset, min(_CHUNK_ROW_COUNT, element.count - start)
            )
        except (struct.error, OverflowError):
            raise ValueError(
                f"truncated file: the header declares {element.count} {unit}, found fewer"
            ) from None
        chunks.append(_split_rows(element, offsets[:-1], gather, lambda dtype: dtype.itemsize)[:2])
        offset = int(offsets[-1])
    return *_join_chunks(chunks), offset


def _read_elements(path: Path, header: _Header) -> dict[str, tuple[Fields, Polygons]]:
    elements = [element for element in header.elements if element.count and element.properties]
    if header.is_text:
        lines = read_lines(path, header.size)
        result = {element.name: _read_text_element(element, lines) for element in elements}
        check_exhausted(lines, elements[-1].count, f"{elements[-1].name} rows")
        return result
    result, offset = {}, header.size
    while elements[-1].name not in ("vertex", "face"):
        elements.pop()
    for element in elements:
        fields, polygons, offset = _read_binary_element(element, path, offset)
        result[element.name] = fields, polygons
    return result


def _describe_omitted_content(header: _Header) -> Iterator[str]:
    for element in (element for element in header.elements if element.count):
        if element.name not in ("vertex", "face"):
            yield f"the element {element.name}"
            continue
        for name, own in element.properties.items():
            if name not in _INDEX_LISTS and (
                element.name == "face" or own.length_dtype is not None
            ):
                yield f"the {element.name} property {name}"


def _decode_fields(fields: Fields, header: str) -> Fields:
    """Undo the encoding of names and 64-bit integers by `write_ply`."""
    for type_name, name in re.findall(r"^comment split (u?int64) (\S+)", header, re.MULTILINE):
        if {f"{name}_high", f"{name}_low"} <= fields.keys():
            high, low = (fields.pop(f"{name}_{half}").astype(np.uint64) for half in ("high", "low"))
            fields[name] = (high << 32 | low).view(type_name)
    return {unquote(name): values for name, values in fields.items()}


def read_ply(path: Path) -> Cloud:
    header = _read_header(path)
    counts = {element.name: element.count for element in header.elements}
    check_mesh_size(counts.get("vertex", 0), counts.get("face", 0))
    if not any(e.name == "vertex" and e.count and e.properties for e in header.elements):
        raise ValueError("it has no points")
    elements = _read_elements(path, header)
    fields = elements["vertex"][0]
    is_marked = bool(re.search(rf"^comment {_PREDICTION_COMMENT}", header.text, re.MULTILINE))
    cloud = build_from_fields(
        _decode_fields(fields, header.text) if is_marked else fields,
        _describe_omitted_content(header),
    )
    if is_marked or _UNMARKED_PREDICTION.match(header.text):
        pairs = re.findall(r"^comment label (\d{1,18}) (\S*)", header.text, re.MULTILINE)
        names = {int(value): unquote(name) for value, name in pairs}
        cloud = replace(cloud, has_predicted_labels=True, label_names=names)
    if "face" not in elements:
        return cloud
    face_fields, polygons = elements["face"]
    if not len(polygons.lengths):
        raise ValueError(f"its faces have no list named {' or '.join(_INDEX_LISTS)}")
    labels = face_fields.get(match_field_names(face_fields).get("label", ""))
    if labels is None or not is_integral(labels):
        return sample_surface(cloud, polygons)
    return sample_surface(cloud, polygons, np.nan_to_num(labels, nan=-1).astype(np.int64))


def _convert_to_ply_type(name: str, values: Array) -> Array | None:
    """`values` in a type that PLY has, without loss; None for integers beyond float64's."""
    if name in COLOR_FIELDS and (converted := convert_losslessly(values, np.uint8)) is not None:
        return converted  # viewers accept no other colours
    if values.dtype.str[1:] in _TYPE_NAMES:
        return values
    if values.dtype.kind != "f" and (converted := convert_losslessly(values, np.int32)) is not None:
        return converted
    is_exact = (
        values.dtype.kind == "f" or -(2**53) <= int(values.min()) <= int(values.max()) <= 2**53
    )
    return values.astype(np.float64) if is_exact else None


def _encode_word(text: str) -> str:
    """Percent-encode `text`: a header is ASCII, and some readers stop at any `end_header`."""
    return quote(text, "()[]", errors="replace").replace("end_header", "end%5Fheader")


def write_ply(path: Path, labelled: LabelledPoints, extra_fields: Fields) -> list[str]:
    """Write the rows with their fields and `label`. Returns what the file lacks of the input."""
    comments = [_PREDICTION_COMMENT]
    comments += [f"label {value} {_encode_word(name)}" for value, name in labelled.names.items()]
    fields: Fields = {}
    for name, values in (collect_output_fields(labelled.rows) | extra_fields).items():
        word = make_unique_name(_encode_word(name), fields)
        if (converted := _convert_to_ply_type(name, values)) is not None:
            fields[word] = converted
            continue
        comments.append(f"split {values.dtype.name} {word}")
        fields[f"{word}_high"] = (values >> 32).astype(np.uint32)
        fields[f"{word}_low"] = values.astype(np.uint32)
    fields["label"] = labelled.labels.astype(np.int32, copy=False)

    header = ["ply", "format binary_little_endian 1.0", *(f"comment {text}" for text in comments)]
    header.append(f"element vertex {len(labelled.labels)}")
    header += [f"property {_TYPE_NAMES[v.dtype.str[1:]]} {name}" for name, v in fields.items()]
    faces = np.empty(0, [("length", "u1"), ("indices", "<i4", 3)])
    if labelled.rows.faces is not None:
        faces = np.empty(len(labelled.rows.faces), faces.dtype)
        faces["length"], faces["indices"] = 3, labelled.rows.faces
        header += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
    dtype = [(name, values.dtype.newbyteorder("<")) for name, values in fields.items()]
    with path.open("wb") as file:
        file.write("\n".join([*header, "end_header\n"]).encode("ascii"))
        for start in range(0, len(labelled.labels), _CHUNK_ROW_COUNT):
            columns = [values[start : start + _CHUNK_ROW_COUNT] for values in fields.values()]
            file.write(np.rec.fromarrays(columns, dtype).tobytes())
        file.write(faces.tobytes())
    return list(labelled.rows.omitted)
