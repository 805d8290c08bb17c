import struct
from pathlib import Path

import laspy
import numpy as np
import pyproj
import pytest

from pointmda_plugin.errors import UserError
from pointmda_plugin.formats import (
    LabelledPoints,
    las_container,
    read_points,
    write_labels,
)
from pointmda_plugin.formats.las_container import Reader
from pointmda_plugin.formats.las_crs import parse_crs

COUNT = 50
POS = np.random.default_rng(0).uniform(0, 20, (COUNT, 3)).round(2) + np.array([5e5, 5e6, 0])
INDICES = np.arange(COUNT)


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(las_container, "_CHUNK_SIZE", 1000)


def read_crs(path):
    return parse_crs(Reader(path).container)


def create_las(point_format=6, version=None):
    las = laspy.create(point_format=point_format, file_version=version)
    las.header.offsets, las.header.scales = POS[0], [0.01] * 3
    las.x, las.y, las.z = POS.T
    las.classification, las.intensity = INDICES % 3, INDICES * 100
    las.return_number, las.number_of_returns = INDICES % 2 + 1, np.full(COUNT, 2)
    return las


def relabel(source, output="b.las", value=6, **options):
    rows = read_points(source).rows
    labelled = LabelledPoints(np.full(len(rows.pos), value), {2: "ground", value: "roof"}, rows)
    write_labels(Path(output), labelled, Path(source), **options)
    return laspy.read(output) if output.endswith((".las", ".laz")) else None


def pack_descriptor(name, type_number, options=0, no_data=0, scale=0):
    return struct.pack("<2xBB32s4xq16x48xd16x24x32x", type_number, options, name, no_data, scale)


def write_with_extra_bytes(extra_bytes, payloads):
    create_las().write("a.las")
    content = Path("a.las").read_bytes()
    header, records = bytearray(content[:375]), np.frombuffer(content[375:], "u1").reshape(-1, 30)
    vlrs = b"".join(struct.pack("<2x16sHH32x", b"LASF_Spec", 4, len(p)) + p for p in payloads)
    layout = 375 + len(vlrs), len(payloads), 6, 30 + extra_bytes.shape[1]
    struct.pack_into("<IIBH", header, 96, *layout)
    Path("a.las").write_bytes(header + vlrs + np.c_[records, extra_bytes].tobytes())


def get_descriptors(las):
    (vlr,) = las.vlrs.get("ExtraBytesVlr")
    return {descriptor.format_name(): descriptor for descriptor in vlr.extra_bytes_structs}


def add_geotiff_keys(las, keys):
    entries = [[1, 1, 0, len(keys)], *([key, 0, 1, value] for key, value in keys.items())]
    las.vlrs.append(laspy.VLR("LASF_Projection", 34735, "", np.array(entries, "<u2").tobytes()))


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("point_format", range(11))
@pytest.mark.parametrize("value", [6, 64])
def test_every_dimension_is_copied_and_a_class_above_31_upgrades(point_format, suffix, value):
    given = create_las(point_format)
    given.user_data, given.key_point = INDICES, INDICES % 2
    if point_format < 6:
        given.scan_angle_rank = INDICES - 30
    given.write("a" + suffix)
    written = relabel("a" + suffix, "b" + suffix, value)
    is_upgraded = value > 31 and point_format < 6
    expected_format = [6, 6, 7, 7, 9, 10][point_format] if is_upgraded else point_format
    assert written.point_format.id == expected_format
    assert {*written.classification} == {value}
    np.testing.assert_array_equal(written.input_classification, given.classification)
    for name in {*given.point_format.dimension_names} - {"classification"}:
        if name == "scan_angle_rank" and is_upgraded:
            np.testing.assert_allclose(written.scan_angle * 0.006, given[name], atol=0.003)
        else:
            np.testing.assert_array_equal(written[name], given[name])
    assert written.header.global_encoding.wkt == (expected_format >= 6)
    np.testing.assert_array_equal(written.header.number_of_points_by_return[:2], [25, 25])


def test_an_upgrade_converts_the_crs_with_its_vertical_unit():
    add_geotiff_keys(given := create_las(3), {1024: 1, 3072: 26910, 4096: 5703, 4099: 9003})
    given.write("a.las")
    written = relabel("a.las", value=64)
    assert not written.vlrs.get("GeoKeyDirectoryVlr")
    for crs in (written.header.parse_crs(), read_crs(Path("a.las")), read_crs(Path("b.las"))):
        assert crs.sub_crs_list[0].equals(pyproj.CRS(26910), ignore_axis_order=True)
        assert [axis.unit_name for axis in crs.axis_info] == ["metre", "metre", "US survey foot"]


def test_a_crs_without_an_epsg_code_is_kept_and_named(caplog):
    add_geotiff_keys(given := create_las(3), {1024: 1, 2048: 4269, 3072: 32767})
    given.write("a.las")
    assert relabel("a.las", value=64).vlrs.get("GeoKeyDirectoryVlr")
    assert "GeoTIFF" in caplog.text
    assert read_crs(Path("a.las")) is None


def test_a_class_above_255_is_an_extra_dimension_and_named(caplog):
    create_las().write("a.las")
    assert {*relabel("a.las", value=300).label} == {300}
    assert "extra dimension label" in caplog.text


def test_descriptors_keep_no_data_and_declare_the_true_range():
    values = np.where(INDICES % 10, INDICES, -9999).astype("<i2")
    descriptor = pack_descriptor(b"canopy", 4, options=15, no_data=-9999, scale=0.5)
    write_with_extra_bytes(values.view("u1").reshape(-1, 2), [descriptor])
    decoded = read_points("a.las").get_fields(["canopy"])["canopy"]
    np.testing.assert_array_equal(decoded, np.where(INDICES % 10, INDICES / 2, np.nan))
    written = relabel("a.las", extra_fields={"confidence": np.float32(INDICES / 64)})
    ranges = {name: [*d.min, *d.max] for name, d in get_descriptors(written).items()}
    expected = {"canopy": [0.5, 24.5], "confidence": [0, 49 / 64], "input_classification": [0, 2]}
    assert ranges == expected
    assert get_descriptors(written)["canopy"].no_data == -9999
    np.testing.assert_array_equal(written.points.array["canopy"], values)


def test_a_second_extra_bytes_vlr_and_undocumented_bytes_are_kept():
    extra_bytes = np.uint8(INDICES[:, None] + np.arange(10))
    write_with_extra_bytes(extra_bytes, [pack_descriptor(b"a", 1), pack_descriptor(b"b", 1)])
    written = relabel("a.las")
    np.testing.assert_array_equal(np.c_[written.a, written.b], extra_bytes[:, :2])
    records = written.points.array.view("u1").reshape(COUNT, -1)
    np.testing.assert_array_equal(records[:, 30:40], extra_bytes)
    np.testing.assert_array_equal(written.input_classification, INDICES % 3)


def test_an_extra_bytes_vlr_that_does_not_fit_is_named(caplog):
    payloads = [pack_descriptor(b"a", 1), pack_descriptor(b"stale", 1)]
    write_with_extra_bytes(np.uint8(INDICES[:, None]), payloads)
    np.testing.assert_array_equal(relabel("a.las").a, INDICES)
    assert "does not fit the point records (stale)" in caplog.text


@pytest.mark.parametrize("version", ["1.3", "1.4"])
@pytest.mark.parametrize("value", [6, 64])
def test_internal_waveforms_are_copied(version, value):
    create_las(4, version).write("a.las")
    content = bytearray(Path("a.las").read_bytes())
    waveforms = struct.pack("<2x16sHQ32x", b"LASF_Spec", 65535, 4) + b"wave"
    content[6] |= 2
    struct.pack_into("<Q", content, 227, len(content))
    if version == "1.4":
        struct.pack_into("<QI", content, 235, len(content), 1)
    Path("a.las").write_bytes(content + waveforms)
    header = relabel("a.las", value=value).header
    assert header.global_encoding.waveform_data_packets_internal
    assert Path("b.las").read_bytes()[header.start_of_waveform_data_packet_record :] == waveforms


def test_latin_1_text_is_copied_unchanged():
    source = Path(__file__).parent / "awkward" / "accented_header.las"
    relabel(source)
    assert Path("b.las").read_bytes()[26:90] == source.read_bytes()[26:90]


def test_withheld_points_are_rows_only_and_an_unlabelled_row_keeps_its_class():
    (given := create_las()).withheld = INDICES % 2
    given.write("a.las")
    cloud = read_points("a.las")
    assert cloud.dropped == 25
    intensity = cloud.subset(np.array([3, 1])).get_fields(["intensity", "nir"])
    assert {name: [*values] for name, values in intensity.items()} == {"intensity": [600, 200]}
    labels = np.where(INDICES % 2, -1, 6)
    write_labels(Path("b.las"), LabelledPoints(labels, {6: "roof"}, cloud.rows), Path("a.las"))
    expected = np.where(INDICES % 2, INDICES % 3, 6)
    np.testing.assert_array_equal(laspy.read("b.las").classification, expected)


def test_named_columns_become_standard_dimensions():
    columns = {"GpsTime": INDICES + 0.25, "scalar_Return_Number": INDICES % 2 + 1}
    columns |= {"Classification": INDICES % 3, "Infrared": INDICES, "Intensity": INDICES / 64}
    header = ",".join([*"xyz", *columns])
    np.savetxt("a.csv", np.column_stack([POS, *columns.values()]), delimiter=",", header=header)
    written = relabel("a.csv")
    assert written.header.global_encoding.wkt
    assert [*written.point_format.extra_dimension_names] == [
        "input_Intensity",
        "input_classification",
    ]
    names = "gps_time", "return_number", "input_classification", "nir", "input_Intensity"
    np.testing.assert_array_equal([written[name] for name in names], [*columns.values()])
    assert written.intensity[32] == 32768


def test_las_survives_a_conversion_to_ply_and_back():
    (given := create_las(8)).scan_angle = INDICES - 20
    given.gps_time, given.red, given.nir = INDICES / 7, INDICES * 1000, INDICES
    given.write("a.las")
    relabel("a.las", "b.ply")
    written = relabel("b.ply", "c.las")
    for name in {*given.point_format.dimension_names} - {*"XYZ", "classification"}:
        np.testing.assert_array_equal(written[name], given[name])


def test_points_without_returns_are_single_returns():
    np.savetxt("a.xyz", POS)
    written = relabel("a.xyz")
    assert {*written.return_number, *written.number_of_returns} == {1}


def test_unmarked_outputs_of_version_0_2_1_are_recognised():
    (copied := create_las()).add_extra_dim(laspy.ExtraBytesParams("input_classification", "u1"))
    copied.write("copied.las")
    converted = laspy.create(point_format=6, file_version="1.4")
    converted.header.offsets, converted.header.scales = POS.min(0), np.full(3, 10**-7.0)
    converted.x, converted.y, converted.z = POS.T
    converted.write("converted.las")
    create_las().write("reference.las")
    header = "ply\nformat binary_little_endian 1.0\ncomment label 2 ground\nelement vertex 50\n"
    header += "".join(f"property int {name}\n" for name in (*"xyz", "label")) + "end_header\n"
    Path("a.ply").write_bytes(header.encode() + np.arange(200, dtype="<i4").tobytes())
    names = "copied.las", "converted.las", "a.ply", "reference.las"
    assert [read_points(name).has_predicted_labels for name in names] == [True, True, True, False]


def test_a_laz_file_cannot_declare_more_points_than_its_chunks_hold():
    create_las(3).write("a.laz")
    content = bytearray(Path("a.laz").read_bytes())
    struct.pack_into("<I", content, 107, 90_000_000)
    Path("a.laz").write_bytes(content)
    with pytest.raises(UserError, match="declares 90000000 points"):
        read_points("a.laz")


def test_a_damaged_layer_size_is_refused_before_it_is_allocated():
    create_las().write("a.laz")
    content = bytearray(Path("a.laz").read_bytes())
    (offset,) = struct.unpack_from("<I", content, 96)
    struct.pack_into("<I", content, offset + 8 + 30 + 4, 2**32 - 1)
    Path("a.laz").write_bytes(content)
    with pytest.raises(UserError, match="compressed chunk"):
        read_points("a.laz")
