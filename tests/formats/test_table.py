import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpenergyd.formats import files, layout
from gpenergyd.formats.output import check_outputs, write_output
from gpenergyd.formats.table import read_table, write_table
from gpenergyd.model.errors import InputError

CLEAN = "x,y\n1,-2.5\n3,1234.5\n"
SAVED_AS = {
    "Windows line ends and a byte-order mark": "\ufeffx,y\r\n1,-2.5\r\n3,1234.5\r\n",
    "old Mac line ends": "x,y\r1,-2.5\r3,1234.5",
    "semicolons and decimal commas": "x;y\n1;-2,5\n3;1.234,5\n",
    "quoted decimal commas": 'x,y\n1,"-2,5"\n3,"1234,5"\n',
    "thousands": 'x,y\n1,-2.5\n3,"1,234.5"\n',
    "thousands by spaces": "x;y\n1;−2,5\n3;1\u202f234,5\n",
    "tabs": "x\ty\n1\t-2.5\n3\t1234.5\n",
    "quotes and spaces": '"x", "y "\n"1", "-2.5"\n"3", "1234.5"\n',
    "a title and units": "My report,\n,\nx,y\n(s),%\n1,-2.5\n3,1234.5\n",
    "groups above the names": "Inputs,Targets\nx,y\n1,-2.5\n3,1234.5\n",
    "comments and Excel's hint": "sep=;\n# exported today\nx;y\n1;-2.5\n3;1234.5\n",
    "empty rows and totals": "x,y\n1,-2.5\n \n,\n3,1234.5\nTotal,1232\n,\n",
    "a trailing separator": "x,y,\n1,-2.5,\n3,1234.5,\n",
    "row numbers": ",x,y\n0,1,-2.5\n1,3,1234.5\n",
    "two files joined": "x,y\n1,-2.5\nx,y\n3,1234.5\n",
    "percent signs and brackets": "x,y\n1%,(2.5)\n3 %,1.2345e3\n",
    "remarks": 'x,y,Remarks\n1,-2.5,"two,\nlines"\n3,1234.5,\n',
    "remarks in Windows-1252": "x,y,Remarks\n1,-2.5,été\n3,1234.5,\n".encode("cp1252"),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(saved, way):
    table = read_table(saved(SAVED_AS[way]))
    assert table.names == ("x", "y")
    assert table.values.tolist() == [[1, -2.5], [3, 1234.5]]


@pytest.mark.parametrize(
    ("text", "names", "values"),
    [
        ("1,2\n3,4\n", ("column 1", "column 2"), [[1, 2], [3, 4]]),
        ("y\n12,5\n13\n14,25\n", ("y",), [[12.5], [13], [14.25]]),
        ("y\nNaN\n13\n", ("y",), [[np.nan], [13]]),
        ("x,y\n1,\n2,undefined\n3,5\n", ("x", "y"), [[1, np.nan], [2, np.nan], [3, 5]]),
        ("time,0,1\n5,6,7\n", ("time", "0", "1"), [[5, 6, 7]]),
        ("x;y\n1;1.234\n2;1.234.567\n", ("x", "y"), [[1, 1234], [2, 1234567]]),
        ("x;y\n1;85,835\n", ("x", "y"), [[1, 85.835]]),
    ],
)
def test_headers_and_missing_values_are_told_from_data(saved, text, names, values):
    table = read_table(saved(text))
    assert table.names == names
    assert_array_equal(table.values, values)


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("x,y\n1,2\n\n3,about 4\n", "line 4 (column 'y': 'about 4' is not a number"),
        ("x,y\n1,#DIV/0!\n3,4\n", "line 2 (column 'y': '#DIV/0!' is not a number"),
        ("y\nabout 1.5\n3\n", "line 2 (column 'y': 'about 1.5' is not a number"),
        ("x,y\n1,2\n3,inf\n", "line 3 (column 'y': 'inf' is not a number"),
        ("x,y\n1,2\n3,1e999\n", "line 3 (column 'y': '1e999' is too large"),
        ("x,y\n1,2\n3,4\n5\n", "line 4 (1 cells where the table has 2"),
        ("x,y\n1,2\n3,4\n5,6,7\n", "line 4 (3 cells where the table has 2"),
    ],
)
def test_a_damaged_row_keeps_its_place_and_gets_a_note(saved, text, note):
    table = read_table(saved(text))
    assert np.isnan(table.values).all(axis=1).sum() == 1
    assert note in table.remarks()[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('x,y\n1,"1,234"\n', "line 2: column 'y': '1,234' may be 1234 or 1.234"),
        ("x,x\n1,2\n", "more than one column is named 'x'"),
        ("x,y\n", "line 1: no rows of numbers"),
        (" \n", "the file is empty"),
        (CLEAN.encode("utf-16"), "save it as CSV in UTF-8"),
    ],
)
def test_a_bad_table_names_its_file_line_and_cause(saved, content, message):
    path = saved(content)
    with pytest.raises(InputError) as error:
        read_table(path)
    assert str(error.value).startswith(str(path))
    assert message in str(error.value)


def test_a_late_oddity_is_found_in_a_long_table(saved):
    rows = "x,y\n" + "1,2\n" * 5000
    assert read_table(saved(rows + "3,４\n")).values[-1].tolist() == [3, 4]
    assert "line 5002" in read_table(saved(rows + "3,x\n")).remarks()[0]


def test_points_that_might_group_thousands_are_remarked_on(saved):
    assert "decimal points" in read_table(saved("x;y\n1;12.794\n")).notes[0]
    assert not read_table(saved("x;y\n1;12.794\n2;0.5\n")).notes


@pytest.mark.parametrize(
    ("cells", "values"),
    [(("950", "1.200", "12.794"), [950, 1200, 12794]), (("950.000", "1.200", "12.794"), [950, 1.2, 12.794])],
)
def test_whole_numbers_beside_kept_zeros_show_that_points_group_thousands(saved, cells, values):
    table = read_table(saved("x;y\n" + "".join(f"1;{cell}\n" for cell in cells)))
    assert table.values[:, 1].tolist() == values


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(files.MAX_BYTES + 1)
    with pytest.raises(InputError, match="limit of 512 MiB"):
        read_table(tmp_path / "huge")


@pytest.mark.parametrize(
    ("module", "limit"), [(files, "MAX_VALUES"), (layout, "MAX_LINES"), (layout, "MAX_COLUMNS")]
)
def test_too_many_values_lines_or_columns_are_refused(saved, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(InputError, match="limit of 2 "):
        read_table(saved("a,b,c,d\n1,2,3,4\n5,6,7,8\n"))


def test_written_names_are_never_formulas_or_escape_codes_and_nan_is_empty(tmp_path):
    days = np.array(["2024-01-31", "2024-02-01"], "datetime64[s]")
    write_table(
        tmp_path / "out", ["time", "=cmd()", "a,b\x1b[2J"], [days, np.array([0.1, np.nan]), np.array([1, 2])]
    )
    assert (tmp_path / "out").read_text() == (
        'time,\'=cmd(),"a,b\\x1b[2J"\n2024-01-31T00:00:00,0.1,1\n2024-02-01T00:00:00,,2\n'
    )


def test_an_output_may_not_be_an_input_under_another_name(saved, tmp_path):
    path = saved(CLEAN)
    (tmp_path / "soft").symlink_to(path)
    (tmp_path / "hard").hardlink_to(path)
    for outputs in ([tmp_path / "soft"], [tmp_path / "hard"], [tmp_path / "new", None, tmp_path / "new"]):
        with pytest.raises(InputError, match="choose another name"):
            check_outputs(outputs, [path])
    with pytest.raises(InputError, match="there is no directory"):
        check_outputs([tmp_path / "absent/out"], [])


def test_writing_through_a_link_keeps_the_link(saved, tmp_path):
    (tmp_path / "link").symlink_to(saved("old"))
    write_output(tmp_path / "link", b"new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "input").read_text() == "new"
