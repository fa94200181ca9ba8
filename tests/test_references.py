"""References that a model writes: which cases they hold for, and what they cost."""

import json

import pytest
from fake_service import completion, echo

from squer_assets.hashing import digest

FILE = "datasets/qa.references.jsonl"
TRANSLATE = "Into {{ language }}: {{ input }}"
TWINS = [{"id": name, "input": "Hi", "language": name} for name in ("de", "fr")]
APP = """
def answer(messages, case):
    with open(__file__ + ".calls", "a") as file:
        file.write(".")
    return {"output": case["language"], "cost_usd": 0.25, "model_version": "own"}
"""


def references(project):
    newest = "select max(dataset_version) from runs"
    query = f"select case_id, reference from cases where dataset_version = ({newest})"
    return dict(project.sql(query))


def as_version_0_1_wrote(project, *lines):
    """Each line is a case's id, its input and its reference."""
    rows = [
        {"id": id_, "content": digest(json.dumps(text), None, None), "reference": reference}
        | {"status": "ok" if reference else "cut_off", "model_version": "old", "model": "m"}
        for id_, text, reference in lines
    ]
    project.write(FILE, "".join(json.dumps(row) + "\n" for row in rows))


def with_app(project, rows):
    project.write("writer.py", APP)
    project.models(m={"provider": "python", "function": "writer:answer", "version": "1"})
    project.suite(rows, reference_model="m")
    return project.write("writer.py.calls", "")


def test_cases_that_differ_in_a_column_of_the_prompt_have_their_own(served, service):
    served.suite(TWINS, prompt=TRANSLATE, reference_model="m")
    assert served.run().table["value"].item() == 1
    assert references(served) == {"de": "Into de: Hi", "fr": "Into fr: Hi"}
    assert len(service.take()) == 2
    served.suite(prompt="{{ input }}")
    served.run()
    assert served.one("select count(distinct dataset_hash) from runs") == 1
    served.suite([TWINS[0], {**TWINS[1], "language": "es"}], prompt=TRANSLATE)
    served.cli("bump", "qa")
    served.run()
    assert references(served) == {"de": "Into de: Hi", "fr": "Into es: Hi"}


def test_a_function_may_tell_cases_apart_by_any_column(project):
    with_app(project, TWINS)
    project.cli("run")
    assert references(project) == {"de": "de", "fr": "fr"}


def test_a_line_without_its_columns_holds_where_it_is_right(served, service):
    rows = [*TWINS, {"id": "renamed", "input": "Bye", "language": "de"}]
    served.suite(rows, reference_model="m")
    as_version_0_1_wrote(served, ("fr", "Hi", "Salut"), ("bye", "Bye", "Tschau"))
    served.run()
    served.suite(prompt=TRANSLATE, models=["other"])
    served.models(m=service.model(), other=service.model(model="other"))
    assert "1 case got the reference written for another" in served.refusal()
    served.cli("bump", "qa")
    service.take()
    served.run()
    assert references(served) == {"de": "Into de: Hi", "fr": "Salut", "renamed": "Tschau"}
    assert [seen.body["model"] for seen in service.requests].count("m") == 1
    assert served.run().outcomes[0].plan.is_unchanged


def test_a_cut_off_reference_is_written_again_under_other_settings(project, service):
    def writer(**params):
        project.models(m=service.model(), large=service.model(model="large", params=params))

    service.reply = lambda seen: (
        completion("lo", "length")
        if len(seen.prompt) > seen.body.get("max_tokens", 9)
        else echo(seen)
    )
    writer(max_tokens=2)
    project.suite([{"id": text, "input": text} for text in ("a", "long")], reference_model="large")
    assert "since the answer of large was cut off" in project.cli("run").stdout
    service.take()
    project.cli("bump", "qa")
    assert [row["role"] for row in project.json("plan")] == ["answers"]
    project.run()
    writer(max_tokens=8)
    assert "Run `squer bump qa` to make them a new version" in project.refusal()
    assert not service.requests
    project.cli("bump", "qa")
    project.run()
    assert references(project) == {"a": "a", "long": "long"}
    assert [seen.prompt for seen in service.requests] == ["long"]


def test_a_trial_writes_again_without_a_bump(served, service):
    served.suite([{"id": "a", "input": "a"}], reference_model="m")
    service.reply = lambda seen: completion("", "length")
    served.run(limit=1)
    service.reply = echo
    served.models(m=service.model(params={"max_tokens": 99}))
    served.run()
    assert references(served) == {"a": "a"}
    assert served.run().outcomes[0].plan.is_unchanged


def test_a_failure_of_unknown_settings_waits_for_the_next_version(served):
    served.suite([{"id": "a", "input": "a"}], reference_model="m")
    served.cli("bump", "qa")
    as_version_0_1_wrote(served, ("a", "a", None))
    served.run()
    assert references(served) == {"a": None}
    served.cli("bump", "qa")
    served.run()
    assert references(served) == {"a": "a"}


def test_a_function_that_writes_and_answers_is_paid_once(project):
    calls = with_app(project, TWINS)
    assert [row["calls"] for row in project.json("plan")] == [2, 0]
    assert "references of qa@1.0.0: 2 new calls, 0 reused, $0.50 spent" in project.cli("run").stdout
    project.cli("bump", "qa")
    project.cli("run", "qa@1.0.0")
    assert calls.read_text() == ".."


def test_a_function_sees_the_cases_of_old_lines_as_its_stored_answers_did(project):
    with_app(project, TWINS[:1])
    project.write("writer.py", "def answer(messages, case): return case['reference_model']")
    as_version_0_1_wrote(project, ("de", "Hi", "old"))
    assert project.json("run")[0]["value"] == 1


def test_references_are_written_once_with_their_lineage(project, service):
    service.reply = lambda seen: echo(seen, model=f"{seen.body['model']}-1")
    project.models(m=service.model(), large=service.model(model="large"))
    rows = [
        {"input": "ANSWER: a", "reference": "own"},
        {"input": "ANSWER: b"},
        {"input": "ANSWER: c"},
    ]
    project.suite(rows, reference_model="large")
    assert [(row["role"], row["calls"]) for row in project.json("plan")] == [
        ("references", 2),
        ("answers", 3),
    ]
    assert project.run().table["value"].item() == pytest.approx(2 / 3)
    written = "select reference, fields->>'reference_model' from cases order by 1"
    assert project.sql(written) == [("b", "large-1"), ("c", "large-1"), ("own", None)]
    service.take()
    project.models(m=service.model(), large=service.model(model="larger"))
    project.cases([*rows, {"input": "ANSWER: d"}])
    project.cli("bump", "qa")
    project.run()
    project.run()
    assert sorted(seen.body["model"] for seen in service.requests) == ["larger", "m"]
    assert project.one("select count(*) from runs") == 2
