"""The starter's marts, against values worked out by hand."""

import pytest
from fake_service import completion, echo
from helpers import numbered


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
