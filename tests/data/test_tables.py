import csv
import io

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from odf import table as odf_table
from odf.opendocument import OpenDocumentSpreadsheet

from compogen.data.io import tables
from compogen.data.io.tables import read_table, write_table
from compogen.support.errors import CompogenError

quick = settings(max_examples=80, derandomize=True, deadline=None, database=None)

WESTERN = ["NA", "null", "007", "1,5", 'a "b"', "a;b", "Käfer", "forêt", "niño", "œuf", "É", "Größe", "50%", "€", "ß"]
OTHER = ["猫", "кошка", "قطة", "🐱", "Łódź", "ก"]


@quick
@given(
    data=st.data(),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    delimiter=st.sampled_from(",;\t"),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    above=st.lists(st.sampled_from([[], ["My animals, 2024"], ["sep=;"], ["", "", ""], ["Filename"]]), max_size=2),
    headers=st.sampled_from([["filename", "object1"], [" File Name", "OBJECT_1 "]]),
    gap=st.sampled_from([[], [[]], [["", ""]]]),
)
def test_a_table_reads_alike_however_it_was_saved(
    tmp_path_factory, data, encoding, delimiter, newline, above, headers, gap
):
    names = data.draw(st.lists(st.sampled_from(WESTERN + OTHER * (encoding != "cp1252")), min_size=1, max_size=6))
    text = io.StringIO()
    rows = [[f"{index}.png", name] for index, name in enumerate(names)]
    csv.writer(text, delimiter=delimiter, lineterminator=newline).writerows([*above, headers, *gap, *rows, *gap])
    (path := tmp_path_factory.getbasetemp() / "saved.csv").write_bytes(text.getvalue().encode(encoding))
    table = read_table(path, ["filename", "object1"])
    assert table.column("object1") == names
    assert table.lines[0] == len(above) + len(gap) + 2


@quick
@given(st.binary(max_size=40) | st.text('filename,;"\n\r\t\0é', max_size=40).map(str.encode), st.booleans())
def test_any_bytes_give_a_table_or_a_message(tmp_path_factory, content, with_header):
    (path := tmp_path_factory.getbasetemp() / "any.csv").write_bytes(b"filename,a\n" * with_header + content)
    try:
        table = read_table(path, ["filename"])
    except CompogenError as error:
        assert "any.csv" in str(error)
    else:
        assert {len(row) for row in table.rows} == {len(table.headers)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row"),
        ("a.png,cat\n", "no header row"),
        ("filename,object1\n", "no rows"),
        ("filename,object1\na.png,cat\nb.png,cat,dog\n", "line 3 has more cells"),
        ('filename,object1\na.png,"cat\nb.png,dog\n', "line 2 cannot be read"),
        ("filename,object1,Object 1\na.png,cat,dog\n", "2 columns called 'object1'"),
        ("filename,objetc1\na.png,cat\n", "Did you mean 'objetc1'"),
        ("filename" + ",a" * 2000 + "\na.png\n", "limit is 2,000"),
    ],
)
def test_an_ambiguous_table_names_its_fault(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(CompogenError, match=message):
        read_table(tmp_path / "t.csv", ["filename"]).column("object1")


@pytest.mark.parametrize("limit", ["MOST_BYTES", "MOST_LINES", "MOST_CELLS"])
def test_an_oversized_table_is_refused(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(tables, limit, 1)
    (tmp_path / "t.csv").write_text("filename\na.png\n")
    with pytest.raises(CompogenError, match="the limit"):
        read_table(tmp_path / "t.csv", ["filename"])


def test_formulas_are_written_as_text_and_read_back(tmp_path):
    names = ["=1+1", "@SUM(A1)", "-2+3", "+a", "-1", "a=b"]
    write_table(tmp_path / "t.csv", ["name"], [[name] for name in names])
    assert (tmp_path / "t.csv").read_text().split() == ["name", "'=1+1", "'@SUM(A1)", "'-2+3", "'+a", "-1", "a=b"]
    assert read_table(tmp_path / "t.csv", ["name"]).column("name") == names


def save_xlsx(path, sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)


def save_ods(path, sheets):
    book = OpenDocumentSpreadsheet()
    for name, rows in sheets.items():
        book.spreadsheet.addElement(sheet := odf_table.Table(name=name))
        for row in rows:
            sheet.addElement(line := odf_table.TableRow())
            for cell in row:
                kind = {"valuetype": "string", "stringvalue": cell} if isinstance(cell, str) else {}
                line.addElement(odf_table.TableCell(**kind or {"valuetype": "float", "value": cell}))
    book.save(path)


@pytest.mark.parametrize(("name", "save"), [("t.xlsx", save_xlsx), ("t.ods", save_ods)])
def test_a_spreadsheet_reads_as_its_csv_would(tmp_path, name, save):
    rows = [["Our survey"], ["filename", "object1"], ["a.png", 7], ["b.png", "007"], ["c.png", 'é, "x";\ny']]
    save(tmp_path / name, {"notes": [["Read me"]], "labels": rows})
    table = read_table(tmp_path / name, ["filename"])
    assert table.column("object1") == ["7", "007", 'é, "x"; y'] and table.lines == [3, 4, 5]
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-80])
    with pytest.raises(CompogenError, match="not a readable spreadsheet"):
        read_table(tmp_path / name, ["filename"])


def test_a_markdown_fence_is_no_row(tmp_path):
    (tmp_path / "t.csv").write_text("```csv\nfilename,object1\na.png,cat\n```\n")
    assert read_table(tmp_path / "t.csv", ["filename"]).rows == [["a.png", "cat"]]
