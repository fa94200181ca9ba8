"""Never pay twice, and never serve a stale answer."""

import itertools
import json
import shutil

import pytest
from fake_service import completion, echo, failure
from helpers import numbered


def test_only_what_changed_is_asked_again(project, mock):
    server = mock()
    project.models(m=server.model())
    rows = numbered(500, wrong_every=10)
    project.suite(rows)

    def calls():
        before = server.stats["requests"]
        project.cli("run")
        return server.stats["requests"] - before

    def first_version():
        return project.sql("from scores where dataset_version = '1.0.0' order by case_id")

    assert calls() == 500
    files, scores = project.history_files(), first_version()
    assert calls() == 0
    assert project.history_files() == files
    for row in rows[1:6]:
        row["input"] = "Edited. " + row["input"]
    project.cases(rows)
    project.cli("bump", "qa")
    assert calls() == 5
    project.cases([{**row, "reference": row["id"][1:]} for row in rows])
    project.cli("bump", "qa")
    assert calls() == 0
    project.suite(metrics=["exact_match", "token_f1"])
    assert calls() == 0
    assert first_version() == scores
    assert files.items() <= project.history_files().items()
    history = "select dataset_version, value from metric_history where metric = 'exact_match'"
    assert project.sql(history) == [("1.0.0", 0.9), ("1.1.0", 0.9), ("1.2.0", 1)]


def test_a_row_inserted_at_the_top_of_a_file_without_ids_is_one_call(served, service):
    rows = [{"input": text, "reference": text} for text in "abca"]
    served.suite(rows)
    served.run()
    assert len(service.take()) == 3
    served.suite([{"input": "z", "reference": "z"}, *rows], version="1.1.0")
    assert served.run().table["n"].item() == 5
    assert [seen.prompt for seen in service.take()] == ["z"]


@pytest.mark.large
def test_what_makes_a_new_call_and_what_does_not(project, service):
    base = service.model(params={"seed": 1, "temperature": 0})
    changes = {
        "model": ({"model": "other"}, 1),
        "endpoint": ({"base_url": f"{service.origin}/other/v1"}, 1),
        "parameter": ({"params": {"seed": 2, "temperature": 0}}, 1),
        "system": ({"system": "Be brief."}, 1),
        "version": ({"version": "2"}, 1),
        "tools": ({"tools": [{"name": "look_up"}]}, 1),
        "schema": ({"json_schema": {"properties": {"a": {}, "b": {}}}}, 1),
        "reordered": ({"json_schema": {"properties": {"b": {}, "a": {}}}}, 1),
        "alias": ({}, 0),
        "concurrency": ({"concurrency": 3, "timeout": 9, "requests_per_minute": 6000}, 0),
        "order": ({"params": {"temperature": 0.0, "top_p": None, "seed": 1}}, 0),
        "slash": ({"base_url": base["base_url"] + "/"}, 0),
        "prices": ({"prices": {"input": 1, "output": 1}}, 0),
    }
    project.models(m=base, **{name: base | change for name, (change, _) in changes.items()})
    project.suite(numbered(1))
    project.run()
    for name, (_, calls) in changes.items():
        service.take()
        project.run(models=name)
        assert len(service.requests) == calls, name


def test_request_keys_never_change(project):
    """If this fails, every stored answer would be paid for again."""
    from squer_assets.pipeline.cell import Asking
    from squer_assets.pipeline.plan import make_plans
    from squer_assets.project import Project

    project.suite([{"input": "Größe?", "reference": "a"}], models=["openai:gpt-5.5"])
    (plan,) = make_plans(Project(project.root), [], [], Asking())
    assert plan.cell.grid.select("case_id", "request_key").row(0) == (
        "3b762ded25a5-1",
        "f903788379e416761a26e1926e0d11a5",
    )


def test_samples_keep_their_answers(served, service):
    answers = iter("xyzw")
    service.reply = lambda _: completion(next(answers))
    served.suite([{"input": "q", "reference": "x"}], samples=3)
    assert served.run().table.select("value", "n").row(0) == (pytest.approx(1 / 3), 1)
    current = "select output from outputs join runs using (run_id) where is_current order by sample"
    first = served.column(current)
    served.suite(version="1.0.1", samples=4)
    served.run()
    assert sorted(first) == ["x", "y", "z"]
    assert served.column(current) == [*first, "w"]


def test_going_back_to_an_earlier_prompt_makes_its_run_the_latest(served, service):
    for prompt in ("A {{ input }}", "B {{ input }}", "A {{ input }}"):
        served.suite(numbered(2), prompt=prompt)
        served.run()
    assert len(service.requests) == 4
    flags = served.sql("select is_latest, is_current, revision from runs order by started_at")
    assert flags == [(True, True, 1), (False, False, 1)]
    assert served.one("select count(*) from scores_history") == 4


def test_fresh_adds_a_run_and_later_runs_reuse_its_answers(served, service):
    counter = itertools.count()
    service.reply = lambda _: completion(str(next(counter)))
    served.suite(numbered(1))
    served.run()
    served.run(fresh=True)
    served.run()
    served.run(fresh=True)
    served.suite(version="2.0.0")
    served.run()
    outputs = "select output from outputs join runs using (run_id) order by started_at"
    assert served.column(outputs) == ["0", "1", "2", "2"]


def test_an_incomplete_fresh_run_resumes(served, service):
    served.suite(numbered(6))
    served.run()
    served.run(fresh=True, max_calls=4, status=3)
    served.run(fresh=True)
    assert len(service.requests) == 12
    assert served.one("select count(*), sum(n_reused) from runs") == (2, 0)


def test_errors_are_never_zeros_and_a_retry_is_a_revision(served, service):
    served.suite(numbered(5, wrong_every=9))
    service.reply = lambda seen: failure(500) if seen.prompt[-1] in "34" else echo(seen)
    report = served.cli("run", status=3)
    assert "2 answers missing: HTTP 500" in report.stdout
    assert served.one("select value, coverage from slices") == pytest.approx((2 / 3, 3 / 5))
    assert served.sql("select distinct value from scores where status = 'error'") == [(None,)]
    service.take()
    service.reply = echo
    served.run()
    assert len(service.requests) == 2
    assert served.one("select revision, value, coverage from runs join slices using (run_id)") == (
        2,
        0.8,
        1,
    )
    assert served.one("select count(*) from scores") == 5
    superseded = "select count(*), count(value) from scores_history where is_superseded"
    assert served.one(superseded) == (5, 3)
    lines = (served.root / "lakehouse" / served.one("select results_path from runs")).read_text()
    assert [json.loads(line)["status"] for line in lines.splitlines()] == ["ok"] * 5


def test_answers_cached_from_another_lake_are_not_this_runs_own(served, service):
    served.write("app.py", "def f(messages, case): return open(__file__ + '.txt').read()")
    own = {"provider": "python", "function": "app:f"}
    served.models(m=service.model(prices={"per_call": 1}), own=own)
    served.suite(numbered(1), models=["m", "own"])

    def build(answer, **options):
        served.write("app.py.txt", answer)
        for path in served.root.glob("lakehouse/*"):
            if path.name != "answers":
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        served.run(**options)
        spent = served.one("select spent_usd from runs where model = 'm'")
        return (
            spent,
            len(service.take()),
            served.one("select output from outputs where model = 'own'"),
        )

    assert build("a") == (1, 1, "a")
    assert build("b") == (0, 0, "b")
    assert build("c", fresh=True) == (1, 1, "c")
