"""Case files as people save them."""

import csv
import datetime
import io
import json

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from squer_assets import InputError
from squer_assets.project.cases import cases_from
from squer_assets.project.cells import as_text, decode
from squer_assets.project.tables import read_table

ROWS = [
    {"id": "042", "input": "Größe, bitte?", "reference": "None"},
    {"id": "42", "input": 'Say "hi"\ntwice', "reference": "NA"},
    {"id": "7", "input": "Price; net", "reference": "1.50"},
]


def as_csv(rows=ROWS, header=("id", "input", "reference"), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(
        [header, *(row.values() for row in rows)]
    )
    return text.getvalue()


def load(path, **roles):
    table = read_table(path, ["id", "input", "reference", *roles.values()])
    return cases_from(table, roles)


def rows_of(cases):
    columns = {cells.name: decode(cells) for cells in cases.cells}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


SAVED = {
    "clean.csv": as_csv(),
    "bom_crlf.csv": "\ufeff" + as_csv().replace("\n", "\r\n"),
    "old_mac.csv": as_csv().replace("\n", "\r"),
    "semicolons.csv": as_csv(delimiter=";"),
    "sep_line.csv": "sep=;\n" + as_csv(delimiter=";"),
    "all_quoted.csv": as_csv(quoting=csv.QUOTE_ALL),
    "blank_rows.csv": "\n" + as_csv().replace("None\n", "None\n\n,,\n") + " \n,,\n",
    "title.csv": "Tickets, March export\n\n" + as_csv(),
    "padded_title.csv": "Tickets;;\n;;\n" + as_csv(delimiter=";"),
    "capitals.csv": as_csv(header=("ID", "Input ", "REFERENCE")),
    "empty_columns.csv": as_csv(lineterminator=",,\n"),
    "tabs.tsv": as_csv(delimiter="\t"),
    "UPPER.CSV": as_csv(),
    "lines.jsonl": "\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS)),
    "list.json": json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_cell_stays_as_typed(project, name):
    assert rows_of(load(project.write(name, SAVED[name]))) == ROWS


def test_parquet_and_workbooks_give_the_same_cases_and_hashes(project):
    pl.DataFrame(ROWS).write_parquet(project.root / "a.parquet")
    with xlsxwriter.Workbook(project.root / "a.xlsx") as book:
        book.add_worksheet("Notes").write(0, 0, "Read me")
        sheet = book.add_worksheet("Cases")
        sheet.write(1, 0, "A title")
        for index, row in enumerate([list(ROWS[0]), *(row.values() for row in ROWS)]):
            sheet.write_row(index + 3, 0, row)
        sheet.write_number(5, 0, 42)
    clean = load(project.write("a.csv", as_csv(ROWS[::-1])))
    for name in ("a.parquet", "a.xlsx"):
        assert rows_of(load(project.root / name)) == ROWS
        assert load(project.root / name).hashes == clean.hashes


def test_a_workbook_with_two_sheets_of_cases_is_ambiguous(project):
    with xlsxwriter.Workbook(project.root / "a.xlsx") as book:
        for name in ("Old", "New"):
            sheet = book.add_worksheet(name)
            sheet.write_column(0, 0, ["input", name])
    with pytest.raises(InputError, match=r"Old, New.*sheet:"):
        load(project.root / "a.xlsx")
    assert read_table(project.root / "a.xlsx", ["input"], "New").cells.rows() == [('"New"',)]


def test_a_workbooks_numbers_and_dates_read_as_they_were_typed(project):
    typed = {
        "50%": (0.5, "0%"),
        "12:30": (datetime.time(12, 30), "h:mm"),
        "2024-03-01": (datetime.date(2024, 3, 1), "d/m/yyyy"),
        "1e-10": (1e-10, "General"),
        "3.14159265358979": (3.14159265358979, "0.00"),
        "1.50": (1.5, "0.00"),
        "042": (42, "000"),
    }
    with xlsxwriter.Workbook(project.root / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["input", "reference"])
        for row, (value, form) in enumerate(typed.values(), start=1):
            sheet.write(row, 0, value, book.add_format({"num_format": form}))
    assert decode(load(project.root / "a.xlsx").column("input")) == list(typed)


def test_a_200_kb_cell(project):
    rows = [{"id": "1", "input": "word, " * 40_000, "reference": "x"}]
    assert rows_of(load(project.write("a.csv", as_csv(rows)))) == rows


def test_spaces_typed_after_commas(project):
    path = project.write("a.csv", 'id, input, reference\n1, "Yes, or no?", yes\n')
    assert rows_of(load(path)) == [{"id": "1", "input": "Yes, or no?", "reference": "yes"}]


def test_fields_that_change_type_or_appear_late(project):
    rows = [{"input": f"q{i}", "reference": ["a", "b"] if i % 2 else "a"} for i in range(10_050)]
    rows[10_000]["language"] = "no"
    rows[3]["count"] = 10**30
    project.cases(rows)
    loaded = rows_of(load(project.root / "datasets/qa.jsonl"))
    assert [{k: v for k, v in row.items() if v and k != "id"} for row in loaded] == rows


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,input\n1,a\n\n2,b\n1,c\n", r"a.csv:5: duplicate id '1', first used at .*:2"),
        ("a.csv", "id,input\n1,a\n,b\n", "a.csv:3: this case has no id"),
        ("a.csv", "input,reference\nyes, or no,x\n", "a.csv:2: this row has 3 cells"),
        ("a.csv", "id,input,reference\n1,cut", "a.csv:2: this row has 2 cells"),
        ("a.csv", 'id,input\n1,"open\n2,b\n', "a.csv:2: .*must be closed"),
        ("a.csv", "input,input\na,b\n", "two columns are named 'input'"),
        ("a.csv", "input\na\ninput\nb\n", "a.csv:3: this row repeats the header"),
        ("a.csv", "input\nGröße\n".encode("cp1252"), "not UTF-8"),
        ("a.csv", "input\nx\n".encode("utf-16"), "not UTF-8"),
        ("a.csv", "input,reference\n", "has no cases"),
        ("a.csv", "", "has no cases"),
        ("a.tsv", 'id\tinput\n1\t"Go on\n2\t6 ft 2"\n', "a.tsv:2: a quote opens here"),
        ("a.jsonl", '{"input": "a"}\n{"input": "b\n', "a.jsonl:2: not valid JSON"),
        ("a.jsonl", '["a"]\n', "a.jsonl:1: expected one JSON object"),
        ("a.json", '{"input": "a"}\n{"input": "b"}\n', r"\.jsonl"),
        ("a.parquet", "text", "not a readable Parquet"),
        ("a.xlsx", "text", "not a readable workbook"),
        ("a.cvs", "input\na\n", "did you mean '.csv'"),
    ],
)
def test_bad_files_are_refused_with_the_cause(project, name, content, message):
    with pytest.raises(InputError, match=message):
        load(project.write(name, content))


def test_default_ids_follow_content_and_duplicates_all_count(project):
    before = load(project.write("a.csv", "input\na\nb\na\n")).ids.to_list()
    after = load(project.write("a.csv", "input\nnew\na\nb\na\n")).ids.to_list()
    assert len(set(before)) == 3
    assert after[1:] == before


def test_several_columns_can_hold_the_accepted_answers(project):
    table = read_table(project.write("a.csv", "q,a,b\nx,1,2\ny,3,\n"), ["q"])
    cases = cases_from(table, {"input": "q", "reference": ["a", "b"]})
    assert decode(cases.column("reference")) == [["1", "2"], ["3"]]


TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\r\0"), max_size=20)


@given(st.lists(TEXT, min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_any_text_survives_a_csv(tmp_path_factory, texts, delimiter):
    rows = [{"id": str(i), "input": text, "reference": "x"} for i, text in enumerate(texts)]
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(as_csv(rows, delimiter=delimiter), encoding="utf-8")
    assert as_text(load(path).column("input")).to_list() == texts


def test_tsv_without_quoting(shared):
    path = shared / "data/begin_wow/begin_dev_wow.tsv"
    expected = [line.split("\t")[4] for line in path.read_text().rstrip("\n").split("\n")[1:]]
    assert len(expected) == 430
    assert decode(load(path, input="response").column("input")) == expected
