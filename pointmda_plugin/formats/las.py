"""Reads and writes LAS and LAZ."""

import json
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import laspy
import numpy as np

from ..geometry.arrays import Array
from .cloud import (
    Cloud,
    Fields,
    LabelledPoints,
    Rows,
    build_cloud,
    convert_losslessly,
    normalize_colors,
    split_columns,
)
from .las_container import MAX_VLR_SIZE, SPEC_USER_ID, Container, Reader, Record, write_container
from .las_crs import convert_crs_to_wkt, parse_units
from .las_extra_bytes import append_dimensions, read_dimensions
from .names import COLOR_FIELDS, find_field, make_unique_name
from .output import collect_output_fields

_PREDICTION_KEY = (b"pointmda", 1)  # its payload is JSON: the name of each label
_CLASS_NAMES_KEY = (SPEC_USER_ID, 0)
_UPGRADED_FORMATS = {0: 6, 1: 6, 2: 7, 3: 7, 4: 9, 5: 10}
_SCAN_ANGLE_STEP = 0.006  # degrees, from point format 6 on
_COORDINATE_STEPS = 2**30  # coordinates are 32-bit multiples of a scale
_CHUNK_ROW_COUNT = 2**19


def _choose_scale(extent: float) -> float:
    return float(10 ** np.ceil(np.log10(extent / _COORDINATE_STEPS)))


def _is_unmarked_prediction(container: Container) -> bool:
    """Whether version 0.2.1, which wrote no mark, wrote this file as far as its content shows."""
    header = container.header
    names = {dimension.name for dimension in read_dimensions(container)[0]}
    is_converted = (
        str(header.generating_software).startswith("laspy")
        and header.point_format.id in (6, 7)
        and not header.global_encoding.wkt
        and (header.offsets == header.mins).all()
        and (header.scales == _choose_scale((header.maxs - header.mins).max())).all()
    )
    return bool(is_converted or names & {"input_classification", "input_label"})


def _read_fields(path: Path, pos: Array, selected: Sequence[str] | None = None) -> Fields:
    reader = Reader(path)
    if reader.point_count != len(pos):
        raise ValueError("it changed while it was being read")
    container, point_format = reader.container, reader.container.header.point_format
    dimensions = [dimension for dimension in read_dimensions(container)[0] if dimension.is_typed]
    fields = dict(zip("xyz", pos.T, strict=True))
    for rows, records in reader.read_chunks():
        points = container.view_points(records)
        chunk = {name: np.asarray(points[name]) for name in list(point_format.dimension_names)[3:]}
        for dimension in dimensions:
            name = make_unique_name(dimension.name, {*"xyz", *chunk})
            chunk |= split_columns(name, dimension.decode(records[:, point_format.size :]))
        if selected is not None:
            chunk = {match: chunk[match] for s in selected if (match := find_field(s, chunk))}
        for name, values in chunk.items():
            if name not in fields:
                fields[name] = np.empty(len(pos), values.dtype)
            fields[name][rows] = values
    return fields


def read_las(path: Path) -> Cloud:
    reader = Reader(path)
    container, header, count = reader.container, reader.container.header, reader.point_count
    has_colors = "red" in header.point_format.dimension_names
    pos, labels, is_withheld = (
        np.empty((count, 3)),
        np.empty(count, np.int16),
        np.empty(count, bool),
    )
    colors = np.empty((count, 3), np.uint16) if has_colors else None
    for rows, records in reader.read_chunks():
        points = container.view_points(records)
        for axis, name in enumerate("XYZ"):
            pos[rows, axis] = points[name] * header.scales[axis] + header.offsets[axis]
            if colors is not None:
                colors[rows, axis] = points[COLOR_FIELDS[axis]]
        labels[rows], is_withheld[rows] = points.classification, points.withheld
    marks = container.find_payloads(_PREDICTION_KEY)
    has_records = any(r.key[0] not in (SPEC_USER_ID, _PREDICTION_KEY[0]) for r in container.vlrs)
    omitted = ("the LAS header's records, such as the CRS",) * (
        has_records or bool(container.evlrs)
    )
    read_fields = partial(_read_fields, path, pos)
    return replace(
        build_cloud(pos, colors=colors),
        labels=labels,
        source=Rows(pos, read_fields, omitted=omitted, select_fields=read_fields),
        units=parse_units(container),
        has_standard_classes=True,
        has_predicted_labels=bool(marks) or _is_unmarked_prediction(container),
        label_names={int(k): name for mark in marks for k, name in json.loads(mark).items()},
    ).drop_points(is_withheld)


def _mark_as_prediction(container: Container, names: dict[int, str], has_classes: bool) -> None:
    container.remove_records(_PREDICTION_KEY)
    payload = json.dumps({str(value): name for value, name in names.items()}).encode()
    payload = payload if len(payload) <= MAX_VLR_SIZE else b"{}"
    container.vlrs.append(Record(*_PREDICTION_KEY, b"Predicted labels", payload))
    if has_classes:  # the standard's table, which has room for 15 bytes of each name
        entries = (
            struct.pack(
                "B15s", value, name.encode(errors="replace")[:15].decode(errors="ignore").encode()
            )
            for value, name in names.items()
        )
        container.remove_records(_CLASS_NAMES_KEY)
        table = b"".join(entries).ljust(256 * 16, b"\0")
        container.vlrs.append(Record(*_CLASS_NAMES_KEY, b"Classification", table))


# Writes the input's part of a range of rows: into laspy's view, and into the (N, K) extra bytes.
_Filler = Callable[[Any, Array], None]


def _write_points(
    path: Path,
    container: Container,
    chunks: Iterable[tuple[slice, _Filler]],
    labelled: LabelledPoints,
    extra_fields: Fields,
    keeps_input_classes: bool = False,
) -> list[str]:
    """Write the input's `chunks` with the labels, and `extra_fields` as new extra dimensions."""
    has_classes = max(labelled.names) <= 255
    if not has_classes:
        extra_fields = extra_fields | {"label": labelled.labels}
    dtypes = {name: values.dtype for name, values in extra_fields.items()}
    if keeps_input_classes := keeps_input_classes and has_classes:
        dtypes["input_classification"] = np.dtype(np.uint8)
    dimensions = append_dimensions(container, dtypes)
    new_dimensions = dimensions[len(dimensions) - len(dtypes) :]
    _mark_as_prediction(container, labelled.names, has_classes)

    def build_records() -> Iterator[Array]:
        ranges: dict[tuple[int, int], list[Any]] = {}
        for rows, fill in chunks:
            labels = labelled.labels[rows]
            records = np.zeros((len(labels), container.record_size), np.uint8)
            points = container.view_points(records)
            fill(points, extra_bytes := records[:, container.header.point_format.size :])
            classes = np.array(points.classification)
            columns = [values[rows] for values in extra_fields.values()] + [classes]
            for dimension, column in zip(new_dimensions, columns, strict=False):
                dimension.view(extra_bytes)[:, 0] = column
            if has_classes:
                points.classification = np.where(labels < 0, classes, labels).astype(np.uint8)
            for dimension in dimensions:
                dimension.update_range(extra_bytes, ranges)
            yield records

    write_container(path, container, build_records())
    note = "the labels in classification, whose limit is 255: they are in the extra dimension label"
    return [] if has_classes else [note]


def _copy_las(
    path: Path, labelled: LabelledPoints, source: Path, extra_fields: Fields
) -> list[str]:
    reader = Reader(source)
    if reader.point_count != len(labelled.labels):
        raise ValueError(
            f"{source} has {reader.point_count} points for {len(labelled.labels)} labels"
        )
    given, given_format = reader.container, reader.container.header.point_format
    container = replace(given, header=deepcopy(given.header), vlrs=list(given.vlrs))
    omitted = reader.omitted + read_dimensions(given)[1]
    if given.header.global_encoding.waveform_data_packets_external:
        omitted.append("waveforms: copy the input's .wdp file to the output's name")
    is_upgraded = given_format.id in _UPGRADED_FORMATS and 31 < max(labelled.names) <= 255
    if is_upgraded:
        point_format = laspy.PointFormat(_UPGRADED_FORMATS[given_format.id])
        container.header.set_version_and_point_format(laspy.header.Version(1, 4), point_format)
        container.record_size += point_format.size - given_format.size
    if container.header.point_format.id >= 6 and not container.header.global_encoding.wkt:
        omitted += convert_crs_to_wkt(container)

    def create_filler(records: Array) -> _Filler:
        def fill(points: Any, extra_bytes: Array) -> None:
            given_points = given.view_points(records)
            size = given_format.size
            extra_bytes[:, : given.record_size - size] = records[:, size:]
            if is_upgraded:
                points.copy_fields_from(given_points)
                points.scan_angle = np.rint(given_points.scan_angle_rank / _SCAN_ANGLE_STEP)
            else:
                points.array[:] = given_points.array

        return fill

    has_classes = any(np.any(given.view_points(r).classification) for _, r in reader.read_chunks())
    chunks = ((rows, create_filler(records)) for rows, records in reader.read_chunks())
    return omitted + _write_points(path, container, chunks, labelled, extra_fields, has_classes)


def _extract_standard_dimensions(fields: Fields, point_format: Any) -> Fields:
    """Move those `fields` that a standard dimension holds without loss into the result."""
    standard: Fields = {}
    if "red" in point_format.dimension_names and fields.keys() >= {*COLOR_FIELDS}:
        colors = normalize_colors(np.stack([fields.pop(name) for name in COLOR_FIELDS]))
        standard |= zip(COLOR_FIELDS, np.rint(colors * 65535).astype(np.uint16), strict=True)
    if (name := find_field("scan_angle_rank", fields)) and (abs(1.0 * fields[name]) <= 180).all():
        standard["scan_angle"] = np.rint(fields.pop(name) / _SCAN_ANGLE_STEP).astype(np.int16)
    for dimension in list(point_format.dimensions)[3:]:
        name = find_field(dimension.name, fields)
        # Other programs give a scan angle in degrees, and LAS in steps.
        is_degrees = dimension.name == "scan_angle" and name and fields[name].dtype != np.int16
        if name is None or is_degrees or dimension.name in standard:
            continue
        values = fields[name]
        converted = values if dimension.name == "gps_time" else convert_losslessly(values, np.int32)
        if converted is not None and dimension.min <= converted.min() <= converted.max() <= min(
            dimension.max, 2**53
        ):
            standard[dimension.name] = converted
            del fields[name]
        elif dimension.name == "intensity" and 0 <= values.min() <= values.max() <= 1:
            standard["intensity"] = np.rint(values.astype(float) * 65535).astype(np.uint16)
    return standard


def _create_las(path: Path, labelled: LabelledPoints, extra_fields: Fields) -> list[str]:
    pos, fields = labelled.rows.pos, collect_output_fields(labelled.rows)
    if not np.isfinite(pos).all():
        raise ValueError("LAS cannot hold points that are not finite. Use --format ply")
    format_id = 8 if find_field("nir", fields) else 7 if fields.keys() >= {*COLOR_FIELDS} else 6
    header = laspy.LasHeader(point_format=format_id, version="1.4")
    header.global_encoding.wkt, header.generating_software = True, "pointmda"
    header.offsets = pos.min(0)
    header.scales = np.full(3, _choose_scale((pos.max(0) - header.offsets).max()))
    standard = _extract_standard_dimensions(fields, header.point_format)
    if "return_number" not in standard or not standard["return_number"].any():
        standard["return_number"] = np.ones(len(pos), np.uint8)
    if "number_of_returns" not in standard or not standard["number_of_returns"].any():
        standard["number_of_returns"] = standard["return_number"]
    reserved = [*header.point_format.dimension_names]
    others: Fields = {}
    for name, values in list(fields.items())[3:]:
        new_name = f"input_{name}" if find_field(name, reserved) else name
        others[make_unique_name(new_name, others)] = values

    def create_filler(rows: slice) -> _Filler:
        def fill(points: Any, _: Array) -> None:
            steps = np.rint((pos[rows] - header.offsets) / header.scales).astype(np.int32)
            points.X, points.Y, points.Z = steps.T
            for name, values in standard.items():
                points[name] = values[rows].astype(np.asarray(points[name]).dtype)

        return fill

    ranges = (slice(i, i + _CHUNK_ROW_COUNT) for i in range(0, len(pos), _CHUNK_ROW_COUNT))
    container = Container(header, header.point_format.size)
    chunks = ((rows, create_filler(rows)) for rows in ranges)
    has_classes = "classification" in standard and bool(standard["classification"].any())
    notes = _write_points(path, container, chunks, labelled, others | extra_fields, has_classes)
    return [*labelled.rows.omitted, *["faces"] * (labelled.rows.faces is not None), *notes]


def write_las(
    path: Path, labelled: LabelledPoints, las_source: Path | None, extra_fields: Fields
) -> list[str]:
    """Write labels into `classification`. Returns what the file lacks of the input.

    The records of `las_source` are copied. Without one, the rows' fields make a LAS 1.4 file.
    """
    if las_source is None:
        return _create_las(path, labelled, extra_fields)
    return _copy_las(path, labelled, las_source, extra_fields)
