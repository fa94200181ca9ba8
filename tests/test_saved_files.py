"""Workbooks, recorded answers, label sheets and YAML: the clean result, or the cause."""

import gzip
import json

import openpyxl
import polars as pl
import pytest
import xlsxwriter

from squer_assets import InputError
from squer_assets.lake.store import Lake
from squer_assets.pipeline import labels
from squer_assets.project import Project
from squer_assets.project.cells import decode
from squer_assets.project.recorded import recorded_answers
from squer_assets.project.slices import Layout
from squer_assets.project.tables import read_table
from squer_assets.yamlfile import YamlFile


def columns(path):
    return {cells.name: decode(cells) for cells in read_table(path, ["id", "input"]).cells}


def cases(project, content, name="qa.csv", **settings):
    project.models(m={"provider": "recorded"})
    project.write(f"datasets/{name}", content)
    project.suite(cases=name, **settings)
    suite = Project(project.root).suite("qa")
    return suite, suite.read([])[1]


def saved(path, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    return path


def test_a_cell_merged_down_is_in_each_row(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.merge_range("A1:B2", "A title")
        sheet.write_column("A3", ["input", "a", "b", None, "c"])
        sheet.write("B3", "topic")
        sheet.merge_range("B4:B6", "tax")
    assert columns(tmp_path / "a.xlsx") == {"input": ["a", "b", "c"], "topic": ["tax", "tax", ""]}


def test_a_formula_counts_only_with_its_result(tmp_path):
    def written(*results):
        with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.write("A1", "input")
            for row, result in enumerate(results, start=1):
                sheet.write_formula(row, 0, "=B1+1", value=result)
        return tmp_path / "a.xlsx"

    assert columns(written(0, 2, "text")) == {"input": ["0", "2", "text"]}
    for path in (written(0, 0), saved(tmp_path / "b.xlsx", [["input"], ["=1+1"]])):
        with pytest.raises(InputError, match="!A2 has no stored result"):
            columns(path)


def test_a_hidden_sheet_never_wins_silently(tmp_path):
    def written(*hidden):
        with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
            old, new = book.add_worksheet("Old"), book.add_worksheet("New")
            for column, name in enumerate(hidden):
                old.write_column(0, column, [name, "old"])
            new.write_column(0, 0, ["input", "new"])
            new.activate()
            old.hide()
        return tmp_path / "a.xlsx"

    assert columns(written("input")) == {"input": ["new"]}
    with pytest.raises(InputError, match="sheets Old, New"):
        columns(written("id", "input"))


def test_a_workbooks_line_breaks_and_long_ids(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["id", "input"])
        sheet.write_row(1, 0, [1234567890123456, "a\r\nb"])
    assert columns(tmp_path / "a.xlsx") == {"id": ["1234567890123456"], "input": ["a\r\nb"]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,input,n\n1,a,2\n2,b,3\nTotal,,7\n", "a.csv:4: 'Total' looks like a row of"),
        ("a.csv", "input,n\na,2\nb,3\nSum:,5\n", "a.csv:4: 'Sum:' looks like a row of totals"),
        ("a.csv", "Input,INPUT\na,b\n", "both 'Input' and 'INPUT' could be the input"),
        ("a.jsonl", '{"input": "a"}\n{"Input": "b"}\n', ":2: this record has 'Input' where"),
        ("a.jsonl.gz", gzip.compress(b'{"input": "a"}\n')[:-9], "cut short"),
        ("a.csv", "input,^a$\nb,c\n", r"a column cannot be named '\^a\$'"),
        ("a.json", "[{}]", "has no cases"),
        ("a.csv", 'input,reference\na,b\nc,"[""d"", ""e""]"\n', "a.csv:3: the reference .*lists:"),
        ("a.csv", "input\n[{'role': 'user'}]\n", "a.csv:2: the input .* may be a list or text"),
    ],
    ids=lambda value: str(value)[:12] if isinstance(value, str) else "",
)
def test_ambiguous_cases_are_refused(project, name, content, message):
    with pytest.raises(InputError, match=message):
        cases(project, content, name)


def test_what_only_looks_ambiguous_is_read(project):
    _, found = cases(project, 'input,reference\n[red],"[1, 2]"\nb,3\nTotal,9\n')
    assert decode(found.column("reference")) == ["[1, 2]", "3", "9"]


@pytest.mark.parametrize("name", ["a.csv.gz", "sub\\A.CSV.GZ"])
def test_gzipped_sheets_and_windows_paths(project, name):
    project.write("datasets/" + name.replace("\\", "/"), gzip.compress(b"input;x\r\na;b\r\n"))
    project.suite(cases=name, models=[])
    assert decode(Project(project.root).suite("qa").read([])[1].column("x")) == ["b"]


def test_a_file_named_in_another_case_is_suggested(project):
    project.write("Cases.CSV", "input\na\n")
    with pytest.raises(InputError, match=r"did you mean 'Cases\.CSV'"):
        columns(project.root / "cases.csv")


def test_the_suite_says_whether_a_typed_list_is_one(project):
    typed = ['["a", "b"]', "['a', \"b's\"]", "['a' 'b']", "[a]"]
    chat = [{"role": "user", "content": "Hi"}]
    sheet = pl.DataFrame({"input": str(chat), "label": typed}).write_csv()
    assert decode(cases(project, sheet, lists=False)[1].column("reference")) == typed
    _, found = cases(project, sheet, lists=True)
    assert decode(found.column("reference")) == [["a", "b"], ["a", "b's"], ["a", "b"], "[a]"]
    assert decode(found.column("input")) == [chat] * 4


def slices(project, values, how):
    sheet = pl.DataFrame({"input": "q", "x": values}).write_csv()
    layout = Layout(*cases(project, sheet, slices=[{"x": how} if how else "x"]))
    return {value: rows.tolist() for (name, value), rows in layout.slices.items() if name == "x"}


@pytest.mark.parametrize(
    "values",
    [
        ["-3.5", "1250.5", "12000"],
        ["−3.5", "1,250.5", "12,000"],
        ["-3,5", "1.250,5", "12.000"],
        ["-3,5", "1\u00a0250,5", "１２０００"],
    ],
)
def test_bins_read_numbers_as_spreadsheets_write_them(project, values):
    found = slices(project, values, {"bins": [-3, 2000]})
    assert found == {"under -3": [0], "-3 to under 2000": [1], "from 2000": [2]}


def test_bins_refuse_a_number_with_two_readings(project):
    with pytest.raises(InputError, match=r'"1,250", which may be 1250 or 1\.25'):
        slices(project, ["3", "1,250"], {"bins": 2})


def test_slice_values_that_look_alike_are_one_and_typed_tags_are_several(project):
    found = slices(project, ["café", "cafe\u0301", "['café', 'tea']", "[0, 9]"], None)
    assert found == {"café": [0, 1, 2], "tea": [2], "[0, 9]": [3]}


def answers(project, content):
    suite, found = cases(project, "id,input\n007,a\n10,b\nQ1,c\n")
    project.write("out/a.csv", content)
    project.models(m={"provider": "recorded", "path": "out\\a.csv"})
    model = Project(project.root).model("m").provider
    return decode(recorded_answers(project.root, suite, found, model, ()))


def test_recorded_answers_may_lack_cases_and_hold_others(project):
    assert answers(project, "ID;Output\r\n10;y\r\n99;z\r\n") == [[], ["y"], []]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,output\n10,y\n7,x\n", "a.csv:3: the id '7' is no case's, and the case '007' has no"),
        ("id,output\n007,x\n10.0,y\n", "the id '10.0'"),
        ("id,output\n007,x\nq1,y\n", "the id 'q1'"),
        ("input,output\na,x\n", "has no column 'id'"),
    ],
)
def test_recorded_ids_that_were_reformatted_are_refused(project, content, message):
    with pytest.raises(InputError, match=message):
        answers(project, content)


def labelled(project, sheet, low, high):
    lake = Lake(project.root)
    slot = {"item": "i1", "low": low, "high": high}
    labels._store(lake, "qa", [{**slot, "metric": name} for name in ("q.tone", "q.facts")])
    labels.import_sheet(lake, ["qa"], project.write("a.csv", sheet), None)
    return lake.read("labels", "qa").collect()["value"].drop_nulls().to_list()


@pytest.mark.parametrize(
    ("typed", "high", "value"), [("3,5", 5, 3.5), (" Yes ", 1, 1), ("FALSE", 1, 0), ("80%", 1, 0.8)]
)
def test_labels_as_people_type_them(project, typed, high, value):
    assert labelled(project, f"Item;Q.Tone;notes\r\ni1;{typed};ok\r\n", 0, high) == [value]


@pytest.mark.parametrize(
    ("sheet", "high", "message"),
    [
        ("item;q.tone\ni1;yes\n", 5, "a.csv:2: q.tone is 'yes', not a number from 0 to 5"),
        ("item;q.tone\ni1;80%\n", 100, "not a number from 0 to 100"),
        ("item;q.tone\ni1;1,000\n", 1000, "may be 1 or 1000"),
        ("item;q.tone;q.fact\ni1;1;2\n", 5, "unknown column 'q.fact'; did you mean 'q.facts'"),
        ("item;score\ni1;1\n", 5, "no label under q.facts or q.tone"),
    ],
)
def test_a_label_with_another_meaning_is_refused(project, sheet, high, message):
    with pytest.raises(InputError, match=message):
        labelled(project, sheet, 0, high)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a:\n\tb: 1", ":2: .*Use spaces, not tabs"),
        ("a: 1\nb:\u00a02\nc: 3", ":2: .*no-break space"),
        ("a:\n  b: 1\n\u00a0\u00a0c: 2", ":3: .*no-break space"),
        ("a:\u00a01\nb: 2", "no-break space"),
        ("prompt: “Q {{ input }}”", ":1: .*straight quotes"),
        ("prompt: “Q: {{ input }}”", ":1: .*straight quotes"),
        ('pattern: "\\d+"', "backslash in single quotes"),
        ("params: {temperature: 0,7}", "'7' has no value"),
        ("params: {temperature:0.7}", "a space after a colon"),
        ("criteria: {right: Right, and whole.}", "quote text that holds a comma"),
    ],
)
def test_yaml_from_a_word_processor_or_a_slip_names_the_cause(project, text, message):
    with pytest.raises(InputError, match=message):
        YamlFile(project.write("a.yaml", text))


def test_yaml_that_only_looks_like_a_slip(project):
    text = "a: &a {x: 1, y: }\nb: {<<: *a, x: 2}\nc: '“Hi”'\nd: “A” or “B”\ne:\nf:\n"
    assert YamlFile(project.write("a.yaml", text)).data == {
        "a": {"x": 1, "y": None},
        "b": {"x": 2, "y": None},
        "c": "“Hi”",
        "d": "“A” or “B”",
        "e": None,
        "f": None,
    }
    schema = {"type": "object", "required": ["a"]}
    assert YamlFile(project.write("a.json", json.dumps(schema, indent="\t"))).data == schema


def test_which_files_are_suites(project):
    for name in ("a.YAML", "b.yml", "b.yaml", "~$a.yaml", "._a.yaml", "cafe\u0301.yaml"):
        project.write(f"datasets/{name}", "version: 1.0.0\ncases: x.csv")
    found = Project(project.root)
    assert list(found.suite_paths) == ["a", "b", "café"]
    assert found.suite("cafe\u0301").name == found.suite("café").name == "café"
    with pytest.raises(InputError, match=r"b\.yaml and .*b\.yml have one name"):
        found.suite("b")
