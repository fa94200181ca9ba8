"""The starter's marts, against values worked out by hand."""

from pathlib import Path

import pytest
from fake_service import completion, echo
from helpers import numbered


def answer(project, metrics=("exact_match",), **right):
    """Run recorded models, each of which is right on its first so many of 30 cases."""
    project.models(**{m: {"provider": "recorded", "column": m} for m in right})
    rows = [
        {"id": i, "input": f"q{i}", "reference": "x"} | {m: "yx"[i < n] for m, n in right.items()}
        for i in range(30)
    ]
    project.suite(rows, models=list(right), metrics=list(metrics))
    project.run()


def test_regressions_flips_and_hard_cases(project):
    project.models(**{m: {"provider": "recorded", "column": m} for m in ("old", "new")})
    rows = [
        {"id": i, "input": f"q{i}", "reference": "x"}
        | {"old": "x" if i < 20 else "y", "new": "x" if i < 5 or i == 20 else "y"}
        for i in range(23)
    ]
    project.suite(rows, models=["old", "new"], metrics=["exact_match", "effort_to_fix"])
    project.run()
    found = (
        "select model, baseline_model, slice, delta from regressions where metric = 'exact_match'"
    )
    assert project.sql(found) == [("new", "old", "all", pytest.approx(-14 / 23))]
    flips = "select flip, list(case_id::int order by case_id::int) from flipped_cases where "
    for metric in ("exact_match", "effort_to_fix"):
        assert dict(project.sql(f"{flips} metric = '{metric}' group by 1")) == {
            "broke": list(range(5, 20)),
            "fixed": [20],
        }
    hard = "select dataset_version, metric, input, n_models from hard_cases"
    assert project.sql(hard) == [("1.0.0", "exact_match", f"q{i}", 2) for i in (21, 22)]

    rows[21]["reference"] = "y"  # an edit, which is no flip
    rows[0]["new"] = "y"
    project.suite(rows, version="1.1.0")
    project.run()
    assert project.sql(hard) == [("1.1.0", "exact_match", "q22", 2)]
    assert set(
        project.sql(f"{flips} kind = 'previous' and metric = 'exact_match' group by 1")[0][1]
    ) == {0}


def test_daily_cost_counts_each_payment_once(project, service):
    def reply(seen):
        if seen.body["model"] == "m":
            return echo(seen)
        return completion("no score" if is_failing and b"Question 1" in seen.raw else '{"good": 4}')

    service.reply, is_failing = reply, True
    project.models(
        m=service.model(prices={"per_call": 1}),
        judge=service.model(model="judge", prices={"per_call": 10}),
    )
    rubric = "{version: 1.0.0, judge: judge, criteria: {good: x}}"
    project.write("metrics/quality.yaml", rubric)
    project.suite(numbered(4), metrics=["quality"])
    project.run(status=3)
    is_failing = False
    project.run()
    project.write("metrics/quality.yaml", rubric.replace("1.0.0", "1.1.0").replace("x", "y"))
    project.run()
    project.suite(numbered(5), version="1.1.0")
    project.run()
    costs = (
        "select role, sum(n), sum(cost_usd), sum(spent_usd) from daily_cost group by 1 order by 1"
    )
    assert project.sql(costs) == [("answers", 9, 9, 5), ("judges", 13, 130, 110)]


def test_a_comparison_with_a_replaced_run_is_not_current(project):
    answer(project, a=30, b=10)
    answer(project, a=12, b=10)
    found = "select baseline_value, is_current from regressions where model = 'b' and slice = 'all'"
    assert project.sql(found) == [(1, False)]
    assert project.column("select case_id from flipped_cases where model = 'b'") == ["10", "11"]
    answer(project, a=30, b=10)  # the first run is the baseline again
    assert project.sql(found) == [(1, True)]
    answer(project, a=15, b=10)
    answer(project, a=30, b=10)  # and has now had two previous runs
    previous = "select baseline_value from comparisons where model = 'a' and slice = 'all' and "
    assert project.one(previous + "is_current") == project.one(previous + "is_latest") == 0.5


def test_a_comparison_outlasts_a_revision_of_either_run(project):
    found = """select value, is_current from regressions
        where (kind, metric, slice) = ('baseline', 'exact_match', 'all') order by value"""
    answer(project, a=30, b=0)
    first = project.one("select run_id from runs where model = 'b'")
    answer(project, a=30, b=15)
    answer(project, ["exact_match", "token_f1"], a=30, b=15)
    assert project.sql(found) == [(0, False), (0.5, True)]
    project.cli("rescore", first)
    answer(project, a=30, b=15)
    assert project.sql(found) == [(0, False), (0.5, True)]
    assert project.column("select distinct metric from comparisons where is_current") == [
        "exact_match"
    ]


def test_a_score_that_is_neither_good_nor_bad_makes_no_flip_and_no_hard_case(project):
    project.models(**{m: {"provider": "recorded", "column": m} for m in ("old", "new")})
    rows = [
        {"id": i, "label": i % 2, "old": 1 if i == 0 else i % 2, "new": i % 2} for i in range(8)
    ]
    metrics = ["accuracy", "brier", "ece", "pr_auc", {"roc_auc": {"name": "area"}}]
    project.suite(rows, models=["old", "new"], metrics=metrics)
    project.run()
    flips = "select metric, case_id, flip from flipped_cases"
    mended = [(metric, "0", "fixed") for metric in metrics[:3]]
    assert project.sql(flips) == mended
    assert project.sql("from hard_cases") == []


def test_a_case_is_edited_by_the_columns_that_were_read_and_by_no_other(project):
    project.models(m={"provider": "recorded"})
    case = {"input": "q", "reference": "y", "output": "B", "note": 1}
    case |= {"Answer Options": ["x", "y"], "meta": {"sure": 1, "by": "a"}}
    metrics = [{"multiple_choice": {"choices": "answer_options"}}]
    metrics += [{"brier": {"confidence": "meta.sure"}}]
    project.suite([case | {"id": i} for i in range(5)], metrics=metrics)
    project.run()
    edits = [
        {"Answer Options": ["y", "x"]},
        {"output": "A", "meta": {"sure": 0.5, "by": "a"}},
        {"output": "A", "meta": {"by": "a"}},
        {"output": "A", "meta": {"sure": 1, "by": "b"}},
        {"output": "A", "note": 2},
    ]
    project.suite([case | {"id": i} | edit for i, edit in enumerate(edits)], version="1.1.0")
    project.run()
    assert project.one("select distinct n_edited from comparisons") == 3
    assert project.column("select case_id from flipped_cases") == ["3", "4"]


def test_hard_cases_stay_on_the_newest_version(project):
    project.models(m={"provider": "recorded"})
    for version in ("1.9.0", "1.10.0"):
        project.suite([{"input": version, "reference": "x", "output": "y"}], version=version)
        project.run()
    project.run("qa@1.9.0")
    assert project.column("select dataset_version from hard_cases") == ["1.10.0"]


def test_logged_days_show_an_outage_and_have_their_own_cost(project):
    rows = [
        {"id": f"{day}-{i}", "timestamp": f"2026-11-0{day}", "input": "q", "cost_usd": 1}
        | {"output": None if day == 4 and i >= 30 else "xy"[i % 2]}
        for day in range(1, 5)
        for i in range(60)
    ]
    project.cases(rows, "logs")
    project.write(
        "datasets/live.yaml", "{logs: datasets/logs.jsonl, metrics: [contains: {text: x}]}"
    )
    told = [row["drift"] for row in project.json("monitor")]
    assert (
        told == project.column("select drift from production_trends") == ["steady"] * 3 + ["worse"]
    )
    figures = "select value, reference_value, coverage, reference_coverage from production_trends"
    assert project.sql(figures)[-1] == (0.5, 0.5, 0.5, 1)
    costs = project.sql("select day(day), cost_usd from daily_cost")
    assert costs == [(1, 60), (2, 60), (3, 60), (4, 30)]


def test_the_readmes_monthly_query_follows_a_revert(project):
    for right in (15, 30, 15):
        answer(project, m=right)
    readme = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    assert project.sql(readme.split("```sql")[1].split("```")[0])[-1][-1] == 0.5


def test_no_view_calls_if_which_duckdb_1_cannot_read_back(project):
    calling = r"""regexp_matches(sql, '(?i)\bif"?\(')"""
    assert (
        project.sql(f"select view_name from duckdb_views() where not internal and {calling}") == []
    )
