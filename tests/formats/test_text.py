from pathlib import Path

import numpy as np
import pytest

from pointmda_plugin.errors import UserError
from pointmda_plugin.formats import convert_to_cloud, read_numeric_rows, read_points

RNG = np.random.default_rng(0)
POS = RNG.uniform(0, [5000, 1, 1], (400, 3)).round(2)
COLUMNS = {
    "normals": np.tile([0, 0.6, 0.8], (400, 1)),
    "colors": RNG.integers(0, 256, (400, 3)),
    "label": RNG.integers(0, 5, 400),
    "regions": POS[:, 0].argsort().argsort() // 34,
    "coarse": RNG.integers(0, 20, 400),
    "byte": RNG.integers(0, 256, 400),
    "word": RNG.integers(0, 65536, 400),
    "fraction": RNG.random(400).round(2),
}
# Longer than the lines that decide the layout, and than one block.
FILLER_COUNT = 40_000


def read_text(text, name="a.csv", columns=None):
    Path(name).write_text(text, encoding="utf-8")
    return read_points(name, columns)


@pytest.mark.parametrize(
    "last_row",
    [
        '"1,204.5",2.5,3',
        '"1.204,5";"2,5";3',
        "1.204,5;2,5;3",
        "1 204,5\t2,5\t3",
        "1\u202f204,5;2,5;3",
        "1'204.5;2.5;3",
        "1,204.5 2.5 3",
        '"1204,5","2,5",3',
        "1.2045D+03 2.5 3",
    ],
)
@pytest.mark.parametrize("row_count", [1, FILLER_COUNT])
def test_number_style_is_decided_by_the_whole_table(last_row, row_count):
    separator = next(s for s in (";", "\t", ",3", " ") if s in last_row)[0]
    text = (separator.join(["10", "20", "30"]) + "\n") * row_count + last_row
    assert read_text(text).pos[[0, -1]].tolist() == [[10, 20, 30], [1204.5, 2.5, 3]]


def test_three_digits_after_every_comma_are_decimals():
    assert read_text("1,204;2,500;3,000\n4,000;5,000;6,000").pos[0].tolist() == [1.204, 2.5, 3]


@pytest.mark.parametrize(
    ("row", "last_row", "cause"),
    [
        ("1.5,2.5,3.5,4", ",18.5,5.5,3", "'' in column 1"),
        ("1.5,2.5,3.5,4", "oops,18.5,5.5,3", "'oops' in column 1"),
        ("1.5\t2.5\t3.5\t4", "\t18.5\t5.5\t3", "'' in column 1"),
        ("1.5,2.5,3.5", "1,204.5,2.5,3.5", "a column count of 4, expected 3"),
        ("1.5 2.5 3.5 4", "1.5 2.5 3.5", "a column count of 3, expected 4"),
        ("1.5;2.5;3.5", "1,5;2,5;3,5", "decimal mark '.'"),
        ("1,5;2,5;3,5", "1.5;2.5;3.5", "decimal mark ','"),
        ("p,1.5,2.5,3.5", "p,q,1.5,2.5,3.5", "a column count of 5, expected 4"),
    ],
)
@pytest.mark.parametrize("row_count", [5, FILLER_COUNT])
def test_the_line_that_disagrees_is_named(row, last_row, cause, row_count):
    with pytest.raises(UserError, match=f"line {row_count + 1} .*{cause}"):
        read_text(f"{row}\n" * row_count + last_row)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,204;350;12\n900;1,500;14\n", "'1,204' in line 1 .*decimals or thousands"),
        ("x,y,z\n" + "1,204.5,2.5,3\n" * 3, "3 names for 4 columns.*--columns"),
        ("x y z echo width class\n1.5 2.5 3.5 1 2\n4.5 2.5 3.5 1 2\n", "6 names for 5 columns"),
        ("101 1.5 2 3\n104 2.5 2 3\n107 1.5 4 3\n200 1.5 2 5\n", "first column counts"),
        ("4.35012 52.00311 2.5\n4.35090 52.00350 14\n", "degrees"),
        ("x,y,z\n52.01,-104.30,2.5\n52.05,-104.35,140\n", "degrees"),
        ("Longitude Latitude Height\n4.1 52.1 1\n4.9 52.9 1\n", "degrees"),
        ("north: 5\nsouth: 0\n1 2 3\n4 5 6\n", "raster"),
        (",1,2,3\n" * 300 + "5,1,2,4\n", "line 301 .*expected no value"),
    ],
)
def test_an_ambiguous_table_is_refused(text, cause):
    with pytest.raises(UserError, match=cause):
        read_text(text)


def test_an_array_in_degrees_is_refused_unless_its_columns_are_named():
    table = np.array([[4.3501, 52.0031, 2.5], [4.3509, 52.0035, 14]])
    with pytest.raises(ValueError, match="degrees"):
        convert_to_cloud(table)
    np.testing.assert_array_equal(convert_to_cloud(table, "x,y,z").pos, table)


def test_a_pole_in_metres_is_not_taken_for_degrees():
    assert len(read_text("20.0 30.0 0\n20.1 30.1 25\n").pos) == 2


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("label", "label"),
        ("regions", "label"),
        ("coarse", "column_4"),
        ("byte", "column_4"),
        ("word", "column_4"),
        ("fraction", "column_4"),
        ("label byte", "column_4 column_5"),
        ("colors label", "red green blue label"),
        ("word colors", "column_4 red green blue"),
        ("colors word", "red green blue column_7"),
        ("byte colors", "column_4 column_5 column_6 column_7"),
        ("label colors", "column_4 column_5 column_6 column_7"),
        ("word colors label", "column_4 red green blue column_8"),
        ("byte normals", "column_4 nx ny nz"),
        ("normals colors label", "nx ny nz red green blue label"),
    ],
)
def test_unnamed_columns_are_named_only_where_their_values_decide(given, expected):
    table = np.column_stack([POS, *(COLUMNS[name] for name in given.split())])
    np.savetxt("a.txt", table, "%g")
    for cloud in (read_points("a.txt"), convert_to_cloud(table), convert_to_cloud(table.T)):
        assert list(cloud.rows.fields()) == ["x", "y", "z", *expected.split()]
        assert (cloud.labels is not None) == ("label" in expected)


@pytest.mark.parametrize("header", ["", "a,b,c,d,e,f\n", "z,y,x,label,e,f\n"])
def test_columns_name_a_table(header):
    rows = "".join(f"{i},{x},{y},{z},{i % 200},7\n" for i, (x, y, z) in enumerate(POS))
    cloud = read_text(header + rows, columns="_,x,y,z,label,intensity")
    np.testing.assert_array_equal(cloud.pos, POS)
    assert list(cloud.rows.fields()) == ["x", "y", "z", "label", "intensity"]
    assert cloud.labels.max() == 199


@pytest.mark.parametrize(
    ("columns", "cause"),
    [("x,y,z", "4 columns.*names 3"), ("x,y,i,label", "include x, y and z"), ("x,y,z,x", "repeat")],
)
def test_invalid_columns_are_refused(columns, cause):
    with pytest.raises(UserError, match=cause):
        read_text("1 2 3 4\n5 6 7 8\n", columns=columns)


def test_infinity_is_kept_beside_quoted_decimal_commas():
    cloud = read_text('x,y,z,gain\n"1,5",2,3,-inf\n4,5,6,1\n')
    assert cloud.rows.fields()["gain"].tolist() == [-np.inf, 1]


def test_fractions_are_not_labels():
    assert read_text("x,y,z,label\n1,2,3,0.9\n4,5,6,1.9\n").labels is None


def test_blank_cells_text_and_long_integers():
    cloud = read_text(
        "x,y,z,class,note,time\n"
        '1,2,3,,"oak, old",1700000000000000001\n'
        "4,5,6,NA,#2,1700000000000000002\n"
        "7,8,9,6,,1700000000000000003\n"
    )
    assert cloud.labels.tolist() == [-1, -1, 6]
    assert cloud.rows.fields()["time"][1] == 1700000000000000002
    assert cloud.rows.omitted == ("the text column note",)


@pytest.mark.parametrize(
    "text",
    [
        "1.5 2 3 old oak\n4.5 5 6 mast\n",
        "1.5 2 3\t9\t9\t9\n4.5 5 6\t9\t9\t9\n",
        "1.5\t\t2\t3\n4.5\t5\t6\n",
        "1.5,2,3,\n4.5,5,6\n\x1a",
        'n,x,y,z\n5" pipe,1.5,2,3\nb,4.5,5,6\n# c,7,8,9\n',
        "# x y z in metres\n1.5 2 3\n4.5 5 6\n",
        "# x y z\n1.5 2.0 3.0 9\n4.5 5.0 6.0 9\n",
        ",0,1,2\n0,1.5,2,3\n1,4.5,5,6\n",
    ],
)
def test_irregular_lines_keep_their_coordinates(text):
    assert read_text(text).pos.tolist() == [[1.5, 2, 3], [4.5, 5, 6]]


def test_a_truncated_second_scan_is_refused():
    with pytest.raises(UserError, match="declares 5 points, found 4"):
        read_text("2\n1 2 3\n4 5 6\n3\n7 8 9\n1 1 1\n", "a.pts")


def test_numeric_rows_skip_leading_lines():
    Path("a.txt").write_text("title\n1 2\n\n3 4\n")
    assert read_numeric_rows(Path("a.txt"), 1).tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("forms_regions", [False, True])
def test_return_numbers_are_not_labels(forms_regions):
    pos = np.random.default_rng(0).uniform(0, 1000, (2000, 3))
    values = np.repeat([1, 2, 3], [1400, 400, 200])
    pos[:, 0] += 2000 * values * forms_regions
    np.savetxt("a.xyz", np.column_stack([pos, values]))
    assert (read_points("a.xyz").labels is not None) == forms_regions
