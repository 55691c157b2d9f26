import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from cadnode.errors import CadnodeError
from cadnode.spreadsheets.accession_numbers import AccessionRow, read_accession_numbers
from cadnode.spreadsheets.cells import Number, Side, YesNo
from cadnode.spreadsheets.table import parse_rows, read_table


class ExampleRow(AccessionRow):
    cancer: YesNo
    side: Side | None = None
    size: Number | None = None


VALID_CSV = "accession_number,cancer,side,size\n123,yes,L,12.5\nA7,no,,\n"
EXPECTED_VALUES = [("123", True, "L", 12.5), ("A7", False, None, None)]


def read_values(path):
    return [tuple(row.model_dump().values()) for row in read_table(path, ExampleRow)]


def write_text_file(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "table.csv"
    path.write_bytes(text.encode(encoding))
    return path


def write_workbook(tmp_path, **sheets):
    book = Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(tmp_path / "table.xlsx")
    return tmp_path / "table.xlsx"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (VALID_CSV, "utf-8"),
        (VALID_CSV.replace("\n", "\r"), "utf-8-sig"),
        (VALID_CSV.replace(",", "\t").replace("\n", "\r\n"), "utf-16"),
        ("sep=;\nAccession No.;Cancer (y/n);SIDE;Size [mm]\n123;Ja;left;12,5\n;;;\nA7;0;n/a;-\n", "utf-8"),
        (
            "Register, 2026, all, units, of, Zürich\n\nname;size;side;cancer?;AccessionNumber\nÖz;12.5;l;1.0;123.0\n"
            "Noël;;;FALSE;A7\n",
            "cp1252",
        ),
        (
            'accession, cancer, side, size,\n="123", Y, L, "12,5",\naccession, cancer, side, size,\n\'A7, N,,,\n',
            "utf-8",
        ),
    ],
)
def test_read_table_accepts_any_delimiter_encoding_and_header_spelling(tmp_path, text, encoding):
    assert read_values(write_text_file(tmp_path, text, encoding)) == EXPECTED_VALUES


@pytest.mark.parametrize("cell", ["1358.8", "1,358.8", "1.358,8", "1\N{NO-BREAK SPACE}358,8", "\uff11358.8"])
def test_read_table_accepts_digit_grouping(tmp_path, cell):
    assert read_values(write_text_file(tmp_path, f"accession;cancer;size\na;no;{cell}\n"))[0][-1] == 1358.8


def test_read_table_reads_every_sheet_with_required_columns(tmp_path):
    header = ["Accession number", "Cancer", "Side", "Size"]
    path = write_workbook(
        tmp_path,
        notes=[["Read me"]],
        first=[["Outcomes"], [], header, [123, True, "L", 12.5, "a remark"]],
        second=[header, ["A7", 0]],
    )
    assert read_values(path) == EXPECTED_VALUES
    assert [parsed_row.location for parsed_row in parse_rows(path, ExampleRow)] == [
        "sheet first, row 4",
        "sheet second, row 2",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "Missing: accession_number, cancer"),
        (VALID_CSV.replace("cancer", "biopsy"), "Missing: cancer"),
        (VALID_CSV.replace("side", "Cancer"), "two columns could be cancer"),
        (VALID_CSV.replace("yes", "maybe"), 'line 2: cancer is "maybe": write yes or no'),
        (VALID_CSV.replace("no,", ","), "line 3: cancer is empty"),
        (VALID_CSV.replace("12.5", '"1,250"'), "thousands or decimals"),
        ("accession;cancer;size\na;no;12,5\nb;no;1.250\n", "line 3: .* thousands or decimals"),
        (VALID_CSV.replace("12.5", "12,5"), "line 2: more cells"),
        (VALID_CSV.replace(",L,", ',"L,'), "line 2: .* stray quotation mark"),
        (VALID_CSV.replace("123", "1.23457E+11"), "rounded"),
        ("PK\x03\x04 cut short", "damaged workbook"),
        ("\xd0\xcf\x11\xe0", "xls workbook"),
    ],
)
def test_read_table_rejects_invalid_table_with_cause(tmp_path, text, message):
    with pytest.raises(CadnodeError, match=message):
        read_table(write_text_file(tmp_path, text, "latin-1"), ExampleRow)


def test_parse_rows_reports_invalid_row_and_continues(tmp_path):
    parsed_rows = list(parse_rows(write_text_file(tmp_path, VALID_CSV + "9,maybe\n10,no\n"), ExampleRow))
    assert [parsed_row.row is not None for parsed_row in parsed_rows] == [True, True, False, True]
    assert (parsed_rows[2].location, parsed_rows[2].cells["accession_number"]) == ("line 4", "9")


@given(st.sampled_from(",;\t"), st.lists(st.tuples(st.booleans(), st.floats(0, 1), st.text(',;"\n x')), max_size=5))
def test_read_table_round_trips_csv_writer_output(tmp_path_factory, delimiter, rows):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_ALL)
        writer.writerow(["accession", "cancer", "size", "remark"])
        writer.writerows(
            ["A1", cancer, str(size).replace(".", ","), remark] for cancer, size, remark in rows if size < 1
        )
    assert [(row.cancer, row.size) for row in read_table(path, ExampleRow)] == [row[:2] for row in rows if row[1] < 1]


@pytest.mark.parametrize("text", ["007\nA1\n\n007\n", "Wanted\nName;Accession\nx;007\ny;A1\n", "accession\n007\nA1"])
def test_read_accession_numbers_accepts_column_or_headerless_list(tmp_path, text):
    assert read_accession_numbers(write_text_file(tmp_path, text)) == ["007", "A1"]


def test_read_accession_numbers_keeps_leading_zeros_and_rejects_rounded_numbers(tmp_path):
    book = Workbook()
    book.active["A1"] = 7
    book.active["A1"].number_format = "0000"
    book.save(tmp_path / "list.xlsx")
    assert read_accession_numbers(tmp_path / "list.xlsx") == ["0007"]
    with pytest.raises(CadnodeError, match=r"row 1: .* rounded"):
        read_accession_numbers(write_workbook(tmp_path, long=[[1234567890123450]]))


def test_read_accession_numbers_rejects_several_unnamed_columns(tmp_path):
    with pytest.raises(CadnodeError, match="line 1: there are several columns"):
        read_accession_numbers(write_text_file(tmp_path, "007;x\n"))
