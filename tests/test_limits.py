"""Past a limit comes a quick refusal, and a name either works or is refused."""

import gzip
import json
import resource
import zipfile

import polars as pl
import pytest
from helpers import REPO

import squer_assets
from squer_assets import InputError, limits
from squer_assets.errors import SquerError
from squer_assets.metrics import create_metrics, patterns
from squer_assets.project import Project
from squer_assets.project.prompt import Prompt
from squer_assets.project.slices import Layout
from squer_assets.project.tables import read_table
from squer_assets.yamlfile import YamlFile

ALIASES = "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60))


def nested(levels):
    return json.loads("[" * levels + "1" + "]" * levels)


def capped():
    """Not RLIMIT_AS: allocators reserve far more address space than they use."""
    resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**29, 3 * 2**29))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


def test_files_that_unpack_to_gigabytes_are_refused_under_a_cap(project):
    project.models(m={"provider": "recorded"})
    project.write("datasets/a.jsonl.gz", gzip.compress(b"x" * 2**22) * 1000)
    project.suite(cases="a.jsonl.gz")
    project.write("providers/more.yaml", ALIASES)  # read too, and passed over as a file at fault
    assert "gz:1: this line is over" in project.cli("plan", status=2, preexec_fn=capped).stderr


@pytest.mark.parametrize("kind", ["csv", "jsonl", "json", "parquet", "xlsx"])
def test_a_cell_past_the_limit_in_every_format(tmp_path, kind):
    path, text = tmp_path / f"a.{kind}", "x" * (limits.MAX_CELL + 2**21)
    if kind == "parquet":
        pl.DataFrame({"input": [text]}).write_parquet(path)
    elif kind == "xlsx":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr("xl/sharedStrings.xml", f"<sst><si><t>{text}</t></si></sst>")
    else:
        forms = {"csv": "input\n%s", "jsonl": '{"input": "%s"}', "json": '[{"input": "%s"}]'}
        path.write_text(forms[kind] % text)
    with pytest.raises(InputError, match="over the limit of 67,108,864 characters"):
        read_table(path, ["input"])
    path.unlink()


@pytest.mark.parametrize("levels", [101, 100_000])
@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.yaml"])
def test_nesting_past_the_limit(project, name, levels):
    record = '{"input": ' + "[" * levels + "]" * levels + "}"
    path = project.write(name, f"[{record}]" if name == "a.json" else record)
    with pytest.raises(InputError, match="nested over the limit of 100 levels"):
        YamlFile(path) if name == "a.yaml" else read_table(path, [])


def test_nesting_in_parquet_and_up_to_the_limit(project):
    kind = pl.Int64
    for _ in range(101):
        kind = pl.List(kind)
    pl.DataFrame(schema={"x": kind}).write_parquet(project.root / "a.parquet")
    with pytest.raises(InputError, match="'x' is nested over the limit"):
        read_table(project.root / "a.parquet", [])
    record = {"deep": nested(100), "wide": [[i] for i in range(500)], "text": ["[" * 500]}
    assert len(read_table(project.write("a.jsonl", json.dumps(record)), []).cells) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: &a [*a]", r"the alias \*a is inside"),
        ("a: &a {<<: *a}", r"the alias \*a is inside"),
        (f"a: &a {'x' * 10_000}\nb: [{'*a, ' * 500}]", "aliases written out"),
        (ALIASES.replace("[x]", "{x: 1}").replace("[", "{<<: [").replace("]", "]}"), "aliases"),
        ("a0: &a0 []\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(200)), "nested"),
        ("#" * 4_000_001, "over the limit of 4,000,000"),
    ],
    ids=range(6),
)
def test_yaml_past_a_limit(project, text, message):
    with pytest.raises(InputError, match=message):
        YamlFile(project.write("a.yaml", text))


def test_too_many_columns(project):
    names = [f"c{i}" for i in range(20_000)]
    sparse = "\n".join(json.dumps({name: 1}) for name in names)
    for name, text in {"a.csv:1": ",".join(names), "a.jsonl:2001": sparse}.items():
        with pytest.raises(InputError, match=f"{name}: .* over 2,000 columns"):
            read_table(project.write(name.partition(":")[0], text), [])


@pytest.mark.parametrize(
    ("slices", "message"),
    [
        ([{"a": {"bins": 10**12}}], "qa.yaml:.*a slice can have 1,000 bins"),
        (list("abcdef"), "with f, the suite is over its limit of 5,000 slices"),
    ],
)
def test_too_many_slices(project, slices, message):
    project.suite([dict.fromkeys("abcdef", i) for i in range(1000)], slices=slices, models=[])
    suite = Project(project.root).suite("qa")
    with pytest.raises(InputError, match=message):
        Layout(suite, suite.read([])[1])


SLOW = "^(a|aa)+$"


@pytest.mark.parametrize("length", [24, 80], ids=["slow on each", "endless on one"])
@pytest.mark.parametrize(
    "metric",
    [
        {"regex": {"pattern": '"(a|aa)+$'}},
        {"json_valid": {"extract": '"(a|aa)+$'}},
        {"json_valid": {"schema": {"additionalProperties": {"pattern": SLOW}}}},
        {"json_valid": {"schema": {"patternProperties": {SLOW: {}}}}},
    ],
)
def test_a_slow_pattern_stops_its_metric(monkeypatch, metric, length):
    monkeypatch.setattr(patterns, "PATTERN_HEAD_START", 0.05)
    monkeypatch.setattr(patterns, "PATTERN_PACE", 0.0001)
    monkeypatch.setattr(patterns, "PATTERN_SECONDS", 0.1)
    outputs = [json.dumps({"a" * length + "!": "a" * length + "!"})] * 5_000
    with pytest.raises(SquerError, match="its pattern ran over"):
        squer_assets.score(outputs, outputs, [metric])


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("a{1000000000}", "over the limit"),
        ("((a{999}){999}){999}", "over the limit"),
        ("(" * 5000, "not a valid pattern"),
        ("\byes\b", "single quotes"),
    ],
    ids=range(4),
)
def test_a_pattern_that_cannot_be_meant(pattern, message):
    with pytest.raises(InputError, match=message):
        create_metrics([{"regex": {"pattern": pattern}}])


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{% for a in input %}{% for b in input %}{% endfor %}{% endfor %}", "loops and calls"),
        ("{% for a in input %}{{ input }}{% endfor %}", "writes is over the limit"),
        ("{{ 'a' * 10**12 }}", "writes is over the limit"),
        ("{{ 9**(9**9) }}", "too large"),
        (
            "{% set n = namespace(s=input) %}"
            "{% for a in input %}{% set n.s = n.s ~ n.s %}{% endfor %}",
            "writes is over the limit",
        ),
        ("{{ " + "(" * 5000, "nested too deeply"),
    ],
    ids=range(6),
)
def test_a_runaway_template(template, message):
    with pytest.raises(InputError, match=message):
        Prompt(template + "{{ input }}", None).render({"input": "x" * 100_000})


def test_loops_and_sums_in_a_template_work():
    template = "{% set n = 2 ** 2 %}{% for c in input %}{{ c * n }}{{ loop.length }}{% endfor %}"
    assert Prompt(template, None).render({"input": "ab"})[0]["content"] == "aaaa2bbbb2"


@pytest.mark.parametrize(
    "name", ["-", "it's", 'a"b', "a*", "[a]", "a\\b", "a|b", "ก" * 70, "\u0301a"]
)
def test_a_name_that_cannot_work_is_refused_by_name(project, name):
    project.suite(name=name, models=[])
    found = Project(project.root)
    for kind, make in {
        "suite": lambda: found.suite(name),
        "model": lambda: found.model(name),
        "metric": lambda: create_metrics([{"exact_match": {"name": name}}]),
    }.items():
        with pytest.raises(InputError, match=f"a {kind}'s name") as caught:
            make()
        assert repr(name) in str(caught.value)


def test_unusual_names_work_and_stay_in_the_lake(project):
    suite, model, metric = "ทดสอบ ที่ 1.0", "मॉडल/../../../x", "सही उत्तर"
    odd = ['it\'s "x"; drop view runs --', "../a*", ""]
    project.models(**{model: {"provider": "recorded", "column": odd[0]}})
    rows = [{"reference": "a", **dict.fromkeys(odd, "a")}]
    metrics = [{"exact_match": {"name": metric}}]
    project.suite(rows, name=suite, models=[model], metrics=metrics, slices=odd)
    project.run()
    found = project.sql("select suite, model, metric, slice, value from slices")
    assert set(found) == {(suite, model, metric, name, 1) for name in ("all", *odd)}
    assert [path.name for path in project.root.parent.iterdir()] == ["project"]
    assert not list(project.root.rglob("x*"))


def test_the_manual_states_the_limits():
    stated = (REPO / "docs/project-files.md").read_text().partition("## Limits")[2]
    numbers = [value for name, value in vars(limits).items() if name.startswith("MAX_")]
    assert [number for number in numbers if f"{number:,}" not in stated] == []
