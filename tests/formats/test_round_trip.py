"""Seeded properties: what is written, by us or by another library, is read back unchanged."""

import csv
import struct
from pathlib import Path

import h5py
import lzf
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from pointmda_plugin.formats import LabelledPoints, read_points, write_labels
from pointmda_plugin.formats.cloud import Rows

DTYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]


@st.composite
def draw_fields(draw, dtypes=DTYPES, names=("gain", "Höhe", "time", "100%")):
    """x, y and z in metres, and other fields of any value."""
    count = draw(st.integers(2, 12))
    pos = draw(arrays(np.int32, (count, 3), elements=st.integers(0, 10**6))) / 100
    pos[:2] = [[0, 0, 0], [10**4, 10**4, 10]]
    pos += draw(st.sampled_from([0, -5e3, 5e6]))
    fields = dict(zip("xyz", pos.T, strict=True))
    for name in draw(st.lists(st.sampled_from(names), unique=True)):
        fields[name] = draw(arrays(draw(st.sampled_from(dtypes)), count))
    return fields


def assert_fields_equal(path, fields, tolerance=0):
    actual = read_points(path).rows.fields()
    for name, values in fields.items():
        if name in "xyz":
            np.testing.assert_allclose(actual[name], values, rtol=0, atol=tolerance)
        else:  # as Python numbers, which compare integers exactly
            np.testing.assert_equal(actual[name].tolist(), values.tolist())


@pytest.mark.parametrize("name", ["a.ply", "a.las", "a.laz"])
@given(fields=draw_fields(), class_name=st.text(max_size=20), value=st.integers(0, 255))
def test_written_labels_fields_and_names_are_read_back(name, fields, class_name, value):
    pos = np.stack([fields[axis] for axis in "xyz"], 1)
    labels = np.full(len(pos), value)
    write_labels(Path(name), LabelledPoints(labels, {value: class_name}, Rows(pos, fields.copy)))
    assert_fields_equal(name, fields, tolerance=0 if name == "a.ply" else 1e-5)
    cloud = read_points(name)
    assert (cloud.labels.tolist(), cloud.label_names) == (labels.tolist(), {value: class_name})


@given(
    fields=draw_fields(["i4", "f8"]),
    separator=st.sampled_from(",;|\t "),
    decimal_mark=st.sampled_from(".,"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_text_tables(fields, separator, decimal_mark, quoting, line_end, encoding):
    fields = {name: values for name, values in fields.items() if not np.isnan(values).all()}
    with open("a.csv", "w", encoding=encoding, newline="") as file:
        writer = csv.writer(file, delimiter=separator, quoting=quoting, lineterminator=line_end)
        writer.writerow(fields)
        for row in zip(*fields.values(), strict=True):
            writer.writerow(str(value).replace(".", decimal_mark) for value in row)
    assert_fields_equal("a.csv", fields)


@given(fields=draw_fields(), suffix=st.sampled_from([".npy", ".npz", ".h5"]))
def test_arrays(fields, suffix):
    if suffix == ".npy":
        np.save("a.npy", np.rec.fromarrays(fields.values(), names=list(fields)))
    elif suffix == ".npz":
        np.savez("a.npz", **fields)
    else:
        with h5py.File("a.h5", "w") as file:
            file.update(fields)
    assert_fields_equal("a" + suffix, fields)


def format_rows(fields):
    rows = zip(*(values.tolist() for values in fields.values()), strict=True)
    return "".join(" ".join(map(str, row)) + "\n" for row in rows).encode()


@given(fields=draw_fields(), encoding=st.sampled_from(["ascii", "binary", "binary_compressed"]))
def test_pcd_with_a_field_of_two_values(fields, encoding):
    count = len(fields["x"])
    pairs = np.arange(2 * count, dtype="u2").reshape(count, 2)
    columns = [pairs, *fields.values()]
    header = [
        ["FIELDS", "pair", *fields],
        ["SIZE", *(values.itemsize for values in columns)],
        ["TYPE", *(values.dtype.kind.upper() for values in columns)],
        ["COUNT", 2, *[1] * len(fields)],
        ["WIDTH", count],
        ["DATA", encoding],
    ]
    fields = {"pair_0": pairs[:, 0], "pair_1": pairs[:, 1]} | fields
    packed = lzf.compress(unpacked := b"".join(values.tobytes() for values in columns), 10**5)
    content = {
        "ascii": format_rows(fields),
        "binary": np.rec.fromarrays(fields.values()).tobytes(),
        "binary_compressed": struct.pack("<II", len(packed), len(unpacked)) + packed,
    }[encoding]
    text = "".join(" ".join(map(str, line)) + "\n" for line in header)
    Path("a.pcd").write_bytes(text.encode() + content)
    assert_fields_equal("a.pcd", fields)


@given(
    fields=draw_fields(["u1", "i2", "f8"]),
    lengths=st.lists(st.integers(0, 3), min_size=12, max_size=12),
    order=st.sampled_from(["ascii", "<", ">"]),
)
def test_ply_with_lists_before_within_and_after_its_vertices(fields, lengths, order):
    count = len(fields["x"])
    encoding = {"<": "binary_little_endian", ">": "binary_big_endian"}.get(order, order)
    grid = "element range_grid 12\nproperty list uchar int vertex_indices\n"
    header = f"ply\nformat {encoding} 1.0\n{grid}element vertex {count}\n"
    header += "property list ushort float weights\n"
    header += "".join(f"property {values.dtype} {name}\n" for name, values in fields.items())
    header += grid.replace("range_grid", "other") + "end_header\n"
    grid_rows = [[np.uint8(n), *np.arange(n, dtype="i4")] for n in lengths]
    vertex_rows = [
        [np.uint16(n), *np.ones(n, "f4"), *row]
        for n, *row in zip(lengths[:count], *fields.values(), strict=True)
    ]
    rows = grid_rows + vertex_rows + grid_rows
    if order == "ascii":
        content = "".join(" ".join(map(str, row)) + "\n" for row in rows).encode()
    else:
        values = (np.array(v, v.dtype.newbyteorder(order)) for row in rows for v in row)
        content = b"".join(value.tobytes() for value in values)
    Path("a.ply").write_bytes(header.encode() + content)
    assert_fields_equal("a.ply", fields)
    assert len(read_points("a.ply").rows.omitted) == 3
