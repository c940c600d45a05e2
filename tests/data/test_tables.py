import csv

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dist_reid.data.tables import read_table, untouched_header, write_table
from dist_reid.errors import UserError

COLUMNS = {"path": ["file", "image"], "track": ["track_id"]}


def read(tmp_path, text, required=("path",)):
    (tmp_path / "t.csv").write_text(text)
    return read_table(tmp_path / "t.csv", COLUMNS, required)


def test_other_names_are_found_below_a_title(tmp_path):
    table = read(tmp_path, "Spring\n\nFile;Track ID;Notes\na.jpg;7;x\n;;\nb.jpg\n")
    assert list(table) == [
        (4, {"path": "a.jpg", "track": "7"}),
        (6, {"path": "b.jpg", "track": ""}),
    ]
    assert table.others == ("notes",)


def test_a_columns_own_name_outranks_its_others(tmp_path):
    assert list(read(tmp_path, "file,path\na,b\n")) == [(2, {"path": "b"})]
    with pytest.raises(UserError, match=r"both file and image.* Rename the right one to path"):
        read(tmp_path, "file,image\na,b\n")


def test_the_missing_column_is_named(tmp_path):
    with pytest.raises(UserError, match="no column named track"):
        read(tmp_path, "path,x\n", ["path", "track"])


texts = st.text("=+-@ './\"a,;\té\n", max_size=5).map(lambda text: text + "z")


@settings(max_examples=100)
@given(st.lists(st.tuples(texts, texts), max_size=4))
def test_text_reads_back_the_same_and_is_no_formula(tmp_path_factory, rows):
    file = tmp_path_factory.getbasetemp() / "written.csv"
    write_table(file, ["path", "track", "n"], [(*row, -1) for row in rows])
    assert [tuple(row.values()) for _, row in read_table(file, COLUMNS, ["path"])] == rows
    with file.open(newline="") as lines:
        assert not any(cell[0] in "=+-@ \t" for row in csv.reader(lines) for cell in row[:2])
    assert untouched_header(file) == ["path", "track", "n"]


def test_a_file_that_was_saved_again_is_not_untouched(tmp_path):
    (tmp_path / "t.csv").write_text("path,cluster\na.jpg,1\n")
    assert untouched_header(tmp_path / "t.csv") == []
