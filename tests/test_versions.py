"""Versions, frozen by content."""

import json

from helpers import numbered


def test_other_cases_under_a_frozen_version_are_refused_with_the_mend(served, service):
    rows = numbered(5)
    served.suite(rows)
    served.run()
    rows[1]["input"] = "edited"
    served.cases([*rows[:4], {"id": "new", "input": "x", "reference": "y"}])
    service.take()
    error = served.cli("run", status=2).stderr
    for part in ("1 added (new)", "1 removed (c4)", "1 edited (c1)", "squer bump qa"):
        assert part in error
    assert service.requests == []


def test_bump_changes_the_version_and_nothing_else(served):
    served.cases(numbered(2))
    text = (
        "\ufeff# 1.9.3 is current\r\ncases: qa.jsonl\r\nversion: '1.9.3' # note\r\nmodels: [m]\r\n"
    )
    path = served.write("datasets/qa.yaml", text)
    for arguments, version in [((), "1.10.0"), (("patch",), "1.10.1"), (("major",), "2.0.0")]:
        served.cli("bump", "qa", *arguments)
        assert path.read_bytes().decode() == text.replace("'1.9.3'", f"'{version}'")
    assert list(json.loads(path.with_suffix(".lock").read_text())) == ["1.10.0", "1.10.1", "2.0.0"]
    served.cases(numbered(3))
    assert "2 cases became 3" in served.refusal()


def test_sorting_rows_or_adding_a_column_needs_no_bump(served, service):
    served.suite(numbered(6))
    served.run()
    service.take()
    tagged = [{**row, "tags": ["a", "b"][: i % 3]} for i, row in enumerate(numbered(6))]
    served.suite(tagged[::-1], slices=["tags"])
    served.run()
    assert service.requests == []
    assert served.one("select count(*), max(revision) from runs") == (1, 2)
    assert served.one("select count(*), count(fields.tags) from cases") == (6, 6)
    slices = served.sql("select slice_value, n from slices where slice = 'tags' order by 1")
    assert slices == [("(blank)", 2), ("a", 4), ("b", 2)]
    served.cases([{**row, "tags": []} for row in tagged])
    assert "the column 'tags' changed" in served.refusal()


def test_changing_a_recorded_column_needs_no_bump(project):
    project.models(m={"provider": "recorded", "column": "prediction"})
    for prediction in ("b", "a"):
        project.suite([{"reference": "a", "prediction": prediction}])
        project.run()
    history = project.sql("select value, is_current from metric_history")
    assert history == [(0, False), (1, True)]
    assert project.one(
        "select count(distinct model_version), count(distinct dataset_hash) from runs"
    ) == (2, 1)
    assert project.one("select fields->>'prediction' from cases") == "a"


def test_a_trial_freezes_nothing_and_its_answers_are_reused(served, service):
    served.suite(numbered(20))
    served.run(limit=5)
    assert not (served.root / "datasets/qa.lock").exists()
    assert served.sql("from leaderboard") == []
    assert served.one("select is_latest, is_current, n_cases from runs") == (False, False, 5)
    served.run()
    served.run(limit=8)
    assert len(service.requests) == 20
    assert served.one("select n_cases from runs where is_current") == 20


def test_an_earlier_version_runs_from_the_lake(served, service):
    chat = [{"role": "user", "content": "ANSWER: 1"}]
    rows = [
        {"input": chat, "reference": ["1", "one"], "level": 1},
        {"input": '["ANSWER: 2"]', "reference": 2, "level": None},
    ]
    served.suite(rows, slices=["level"])
    served.run()
    served.cases([{"input": "new", "reference": "new", "level": 3}])
    served.cli("bump", "qa")
    served.suite(metrics=["exact_match", "numeric_match"])
    service.take()
    served.run("qa@1.0.0")
    assert service.requests == []
    assert served.one("select dataset_version, revision from runs") == ("1.0.0", 2)
    assert served.column("select value from leaderboard") == [1, 1]


def test_a_conflicted_lock_file_is_explained(served):
    served.suite(numbered(1))
    served.write("datasets/qa.lock", "<<<<<<< HEAD\n{}\n")
    assert "two branches" in served.refusal()


def test_a_column_in_the_prompt_stays_frozen_though_a_recorded_model_reads_it(project, service):
    project.models(m=service.model(), other={"provider": "recorded", "column": "text"})
    project.suite([{"id": 1, "text": "a", "reference": "a"}], prompt="{{ text }}")
    project.run()
    project.cases([{"id": 1, "text": "b", "reference": "a"}])
    assert "squer bump" in project.refusal()


def test_an_earlier_version_is_the_lock_files_and_not_another_branchs(served):
    lock = served.root / "datasets/qa.lock"
    served.suite(numbered(2))
    served.run()
    ours = lock.read_text()
    lock.unlink()
    served.suite(numbered(3))
    served.run()
    lock.write_text(ours)
    served.suite(version="1.1.0")
    assert served.run("qa@1.0.0").table["n"][0] == 2
