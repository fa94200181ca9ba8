"""The project's own functions, providers and metrics, and recorded answers."""

import json
import sys

import pytest
from fake_service import completion
from helpers import Workspace, numbered

APP = """
from pathlib import Path
from app import words

{kind} answer(messages, case):
    with Path(__file__).with_name("calls.txt").open("a") as log:
        log.write(case["id"] + "\\n")
    if Path(__file__).with_name(case["id"]).exists():
        raise RuntimeError("index is down")
    return {{"output": words.WORD, "data": case, "cost_usd": 0.5}}
"""


def with_app(project, kind="def", **entry):
    project.write("app/rag.py", APP.format(kind=kind))
    project.write("app/words.py", "WORD = 'old'")
    project.models(m={"provider": "python", "function": "app.rag:answer", **entry})
    project.suite(numbered(3))


def calls(project):
    return (project.root / "app/calls.txt").read_text().split()


def current(project):
    query = "select distinct output from outputs join runs using (run_id) where is_current"
    return project.column(query)


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_function_gets_the_case_without_its_reference(project, kind):
    with_app(project, kind)
    project.suite([{"q": "Hi", "a": "old", "topic": [1]}], columns={"input": "q", "reference": "a"})
    assert project.run().table["value"].item() == 1
    data, cost, latency = project.one("select data, cost_usd, latency_ms from outputs")
    assert json.loads(data).keys() == {"id", "input", "q", "topic"}
    assert cost == 0.5
    assert latency > 0


@pytest.mark.parametrize("entry", [{}, {"watch": ["app/*.py"]}])
def test_editing_an_imported_module_gives_new_answers(project, entry):
    with_app(project, **entry)
    project.run()
    project.run()
    assert len(calls(project)) == (3 if entry else 6)
    project.write("app/words.py", "WORD = 'newer'")
    project.run()
    assert current(project) == ["newer"]


def test_a_declared_version_decides_reuse(project):
    for version in ("1", "1", "2"):
        with_app(project, version=version)
        project.run()
    assert len(calls(project)) == 6


def test_an_unfinished_run_resumes_unless_the_code_has_changed(project):
    with_app(project)
    blocker = project.write("app/c1", "")
    project.run(status=3)
    assert project.one("select error from outputs where case_id = 'c1'").endswith("index is down")
    project.run(status=3)
    assert sorted(calls(project)) == ["c0", "c1", "c1", "c2"]
    blocker.unlink()
    project.write("app/words.py", "WORD = 'newer'")
    project.run()
    assert current(project) == ["newer"]


PROVIDER = """
from squer_assets import Provider, Reply, register_provider

@register_provider
class Shout(Provider):
    name = "shout"
    mark: str = "!"

    def send_prompt(self, request):
        print("noise")
        return Reply(request.messages[-1]["content"].upper() + self.mark, model_version="v7")
"""

METRIC = """
from app.scale import SCALE
from squer_assets import Metric, Scores, register_metric

@register_metric
class Ratio(Metric):
    name = "ratio"
    direction = "lower"
    needs = ("limit",)

    def compute(self, batch):
        pairs = [(len(o) * SCALE, n) for o, n in zip(batch.outputs, batch.columns["limit"])]
        return Scores([a / b for a, b in pairs], {"chars": [a for a, _ in pairs]}, stats=pairs)

    def aggregate(self, stats, weights):
        return (weights @ stats[:, 0]) / (weights @ stats[:, 1])
"""


def test_own_providers_and_metrics_work_like_built_ins(project):
    project.write("providers/shout.py", PROVIDER)
    project.write("metrics/ratio.py", METRIC)
    project.write("app/scale.py", "SCALE = 1")
    project.models(m={"provider": "shout"}, quiet={"provider": "shout", "mark": ""})
    rows = [{"input": "a" * i, "limit": 10 * i * i} for i in range(1, 5)] + [{"input": "x"}]
    project.suite(rows, models=["m", "quiet"], metrics=["ratio"])
    totals = {(row["model"], row["metric"]): row for row in project.json("run")}
    total = totals["m", "ratio"]
    assert (total["value"], total["coverage"]) == pytest.approx((14 / 300, 0.8))
    assert total["ci_low"] < total["value"] < total["ci_high"]
    assert totals["m", "ratio.chars"]["value"] == 3.5
    assert (
        project.one("select model from leaderboard where metric = 'ratio' and rank = 1") == "quiet"
    )
    skipped = "select distinct reason, model_version from scores where status = 'skipped'"
    assert project.one(skipped) == ("the case has no limit", "v7")
    assert "ratio" in [row["name"] for row in project.json("metrics")]

    project.write("app/scale.py", "SCALE = 20")
    assert project.run(models="m").table["value"][0] == pytest.approx(280 / 300)
    assert project.one("select count(distinct metric_version) from scores_history") == 2


def test_a_broken_file_stops_only_the_suites_that_need_it(served):
    served.write("metrics/mine.py", "\nimport absent_package\n")
    served.suite(numbered(1))
    served.run()
    served.suite(metrics=["mine"])
    assert "mine.py:2: ModuleNotFoundError" in served.refusal()


def test_a_metric_that_crashes_loses_no_answer(served, service):
    source = METRIC.replace("from app.scale import SCALE", "SCALE = {}")
    served.write("metrics/ratio.py", source.replace("{}", "None", 1))
    served.suite([{"input": "abc", "limit": 3}], metrics=["ratio"])
    assert "ratio failed: TypeError" in served.cli("run", status=3).stderr
    served.write("metrics/ratio.py", source.replace("{}", "1", 1))
    assert served.run().table["value"][0] == 1
    assert len(service.requests) == 1


def test_recorded_answers_from_another_file(project):
    project.write("old.csv", "ID;Prediction\nc2;2\nc0;\nzz;9\n")
    project.models(m={"provider": "recorded", "path": "old.csv", "column": "prediction"})
    project.suite(numbered(3))
    assert project.run(status=3).table.select("value", "n").row(0) == (0.5, 2)
    assert project.column("select status from outputs order by case_id") == ["empty", "error", "ok"]
    project.write("old.csv", "id,prediction\nzz,9\n")
    assert "has none of the ids" in project.refusal()


def test_recorded_samples_are_a_list_or_rows_that_share_an_id(project):
    project.write("rows.csv", "id,output\na,x\na,y\n")
    project.models(m={"provider": "recorded"}, rows={"provider": "recorded", "path": "rows.csv"})
    project.suite(
        [{"id": "a", "reference": "x", "output": ["x", "y"]}], samples=2, models=["m", "rows"]
    )
    project.run()
    assert project.column("select output from outputs order by model, sample") == list("xyxy")


def test_gsm8k_gives_the_published_counts_with_their_lineage(project, shared):
    published = {
        "6b_finetuning": 286,
        "6b_verification": 515,
        "175b_finetuning": 458,
        "175b_verification": 742,
    }
    project.models(**{m: {"provider": "recorded", "column": f"{m}.solution"} for m in published})
    source = shared / "data/gsm8k/example_model_solutions.jsonl"
    columns = {"input": "question", "reference": "ground_truth"}
    project.suite(
        cases=str(source), columns=columns, models=list(published), metrics=["numeric_match"]
    )
    project.cli("run")
    query = """select model, sum(value) as right, count(*) as n, dataset_version, dataset_hash,
        prompt_hash, model_version from score_lineage group by all"""
    rows = project.json("sql", query)
    assert {row["model"]: (row["right"], row["n"]) for row in rows} == {
        model: (right, 1319) for model, right in published.items()
    }
    assert all(all(row.values()) for row in rows)
    disagreements = """select count(*) from scores join cases using (case_id)
        where value != json_extract(fields, '/' || model || '/is_correct')::boolean::int"""
    assert project.one(disagreements) == 0


def test_a_case_that_always_fails_does_not_pin_the_other_answers(project):
    with_app(project)
    project.write("app/c1", "")
    for _ in range(3):
        project.run(status=3)
    assert calls(project).count("c0") == 2


def test_odd_figures_and_keys_in_an_answer_do_no_harm(project):
    project.write(".env", "SEARCH_API_KEY=planted-9a8b7c6d")
    project.write(
        "app.py",
        "import os\ndef f(messages, case, auth):\n"
        "    data = [os.environ['SEARCH_API_KEY'], float('nan'), sorted(case)]\n"
        "    return {'output': 'x', 'cost_usd': float('nan'), 'data': data}",
    )
    project.models(m={"provider": "python", "function": "app:f", "params": {"auth": "planted"}})
    project.suite([{"input": "q", "gold": {"a": "x"}}], columns={"reference": ["gold.a"]})
    project.run()
    data, cost = project.one("select data, cost_usd from outputs")
    assert (json.loads(data), cost) == (["[redacted]", None, ["id", "input"]], None)
    assert not any(b"planted" in content for content in project.history_files().values())


def test_a_stuck_function_does_not_hold_the_command(project):
    project.write("app.py", "import time\ndef f(messages, case):\n    time.sleep(1000)")
    project.models(m={"provider": "python", "function": "app:f", "timeout": 0.1})
    project.suite(numbered(1))
    assert "timed out" in project.cli("run", status=3).stdout


def test_a_chunk_s_id_is_found_or_the_answer_is_skipped(project):
    project.write("app.py", "def f(_, case):\n    return {'output': 'x', 'contexts': case['got']}")
    project.models(m={"provider": "python", "function": "app:f"})
    chunks = [
        {"chunk_id": "r2"},
        {"document_id": "r2"},
        {"id": None, "page_content": "30 days.", "metadata": {"id": "r2"}},
        {"chunk_id": "r2-1", "doc_id": "r2"},
        {"chunk_id": "r2", "document_id": "r"},
        {"text": "30 days."},
        "30 days.",
    ]
    gold = "[{'doc_id': 'r2'}]"
    rows = [{"id": i, "input": "q", "got": [c], "doc_ids": gold} for i, c in enumerate(chunks)]
    project.suite(rows, metrics=[{"recall@5": {"gold": "doc_ids"}}])
    project.run()
    assert project.sql("select value, reason from scores order by case_id") == [
        *[(1, None)] * 4,
        (None, "a chunk has no `id`, and either chunk_id or document_id could be it"),
        *[(None, "a chunk has no `id`")] * 2,
    ]
    project.suite([{**rows[0], "doc_ids": [{"text": "30 days."}]}], version="2.0.0")
    assert "where a chunk has no `id`" in project.refusal()


def test_chunks_typed_into_a_cell_are_judged_as_the_list_is(project, service):
    def reply(seen):
        verdicts = [True, False] if "<chunk_2" in seen.body["messages"][1]["content"] else [True]
        return completion(json.dumps({"claims": ["It is."], "verdicts": verdicts}))

    service.reply = reply
    project.models(m={"provider": "recorded"}, judge=service.model())
    metrics = [{name: {"judge": "judge"}} for name in ("context_precision", "faithfulness")]
    project.suite([{"input": "q", "output": "a", "context": ["sky", "sea"]}], metrics=metrics)
    project.run()
    asked = len(service.requests)
    cells = ['[""sky"", ""sea""]', "['sky', 'sea']", "['sky' 'sea']"]
    project.write(
        "datasets/qa.csv", "input,output,context" + "".join(f'\nq,a,"{c}"' for c in cells)
    )
    project.suite(cases="qa.csv", version="2.0.0")
    table = project.run().table
    assert dict(table.select("metric", "value").rows())["context_precision"] == 0.5
    assert len(service.requests) == asked


@pytest.mark.parametrize("folder", ["src", "../beside"])
def test_edited_code_on_the_path_reaches_a_second_run(project, monkeypatch, folder):
    project.models(m={"provider": "python", "function": "ours.rag:f", "watch": [folder]})
    project.suite(numbered(1))
    project.write(f"{folder}/ours/__init__.py", "")
    monkeypatch.syspath_prepend((project.root / folder).resolve())
    for answer, value in (("wrong", 0), ("0", 1)):
        project.write(f"{folder}/ours/rag.py", f"def f(messages, case): return {answer!r}")
        assert project.run().table["value"][0] == value
    project.models(m={"provider": "python", "function": "ours.rag:f", "watch": ["."]})
    assert "holds the lake" in project.refusal()
    for name in ("ours", "ours.rag"):
        sys.modules.pop(name, None)


def test_each_project_in_a_process_has_its_own_keys(tmp_path, service):
    for name in "ab":
        project = Workspace(tmp_path / name)
        project.write(".env", f"KEY_OF_PROJECT=dummy-{name}")
        project.models(m=service.model(api_key_env="KEY_OF_PROJECT"))
        project.suite(numbered(1))
        project.run()
        assert service.take()[0].headers["authorization"] == f"Bearer dummy-{name}"
