"""Comparisons, `squer diff`, gates and baselines."""

import shutil
from datetime import date
from xml.etree import ElementTree

import pytest
from dagster import AssetCheckKey, AssetKey, AssetRecordsFilter
from fake_service import completion, echo, failure
from helpers import Workspace, numbered

from squer_assets.defs.instance import open_instance
from squer_assets.pipeline.baseline_file import load_baseline


def two_models(project, rows, **settings):
    project.models(**{name: {"provider": "recorded", "column": name} for name in ("old", "new")})
    project.suite(rows, models=["old", "new"], **settings)


def graded(count, old, new, **columns):
    """Cases that `old` and `new` get right where their functions say so."""
    return [
        {"id": i, "input": f"Question {i:04}", "reference": "right"}
        | {
            name: "right" if is_right(i) else "wrong"
            for name, is_right in [("old", old), ("new", new)]
        }
        | {name: value(i) for name, value in columns.items()}
        for i in range(count)
    ]


def hidden_regression():
    """German falls by 27 points, and the other three languages gain 20."""
    return graded(
        400,
        old=lambda i: i >= 2 if i < 100 else i % 5 > 0,
        new=lambda i: not 2 <= i < 31,
        language=lambda i: ["de", "en", "es", "fr"][i // 100],
        channel=lambda i: ["mail", "chat"][i % 2],
    )


def test_eight_more_of_a_hundred_is_better_though_the_intervals_overlap(project):
    two_models(
        project,
        graded(100, lambda i: i < 60, lambda i: i < 68),
        metrics=["exact_match", "effort_to_fix"],
    )
    project.run()
    query = "select delta, p_value, verdict, ci_low > 0 from comparisons where metric = '{}'"
    assert project.one(query.format("exact_match")) == (
        pytest.approx(0.08),
        pytest.approx(0.0078, abs=1e-4),
        "better",
        True,
    )
    assert project.one(query.format("effort_to_fix"))[::2] == (pytest.approx(-0.08), "better")


@pytest.mark.parametrize("slices", [["language"], []])
def test_a_regressed_language_is_flagged_under_an_overall_gain(project, slices):
    two_models(project, hidden_regression(), slices=slices)
    closing = project.cli("run").stdout
    assert "MIXED: new against old" in closing
    assert "worse on exact_match where language = de" in closing
    assert closing.rstrip().endswith("Report: lakehouse/reports/qa.html")
    worse = """select slice, slice_value, round(delta, 2), is_discovered
        from comparisons where verdict = 'worse'"""
    assert project.sql(worse) == [("language", "de", -0.27, not slices)]
    assert project.one("select verdict from comparisons where slice = 'all'") == "better"
    assert "-0.270 ↓" in project.cli("diff").stdout


def test_long_inputs_and_nested_columns_are_searched(project):
    rows = graded(200, lambda i: True, lambda i: i < 170, meta=lambda i: {"late": i >= 150})
    two_models(project, [{**row, "input": "x" * (row["id"] + 1)} for row in rows])
    project.run()
    found = project.sql("select slice, slice_value from comparisons where is_discovered")
    assert sorted(found) == [("input length", "from 151"), ("meta.late", "true")]


@pytest.mark.large
def test_an_unclear_verdict_says_how_many_cases_would_settle_it(project):
    two_models(project, graded(100, lambda i: 7 <= i < 60, lambda i: i < 56))
    assert "unclear on exact_match: +0.030; about 952 cases" in project.cli("run").stdout


def test_set_level_metrics_are_compared_as_totals(project):
    rows = [
        {"reference": i % 2, "old": (i * 37 % 100) / 100, "new": (i % 2 + i * 37 % 100 / 50) / 3}
        for i in range(200)
    ]
    two_models(project, rows, metrics=["roc_auc", "ece"])
    project.run()
    totals = dict(project.sql("select model, value from leaderboard where metric = 'roc_auc'"))
    delta, low, high, verdict = project.one(
        """select delta, ci_low, ci_high, verdict
        from comparisons where (metric, slice) = ('roc_auc', 'all')"""
    )
    assert (delta, verdict) == (pytest.approx(totals["new"] - totals["old"]), "better")
    assert 0 < low < delta < high
    assert project.one(
        "select ci_low, p_value <= 1 from comparisons where (metric, slice) = ('ece', 'all')"
    ) == (None, True)


def test_runs_of_two_versions_are_compared_on_what_they_share(project, service):
    project.models(m=service.model(prices={"per_call": 0.001}))
    rows = numbered(30)
    project.suite(rows)
    first = project.run().table["run_id"].item()
    rows[0]["reference"] = "edited"
    project.suite(
        [*rows[:28], {"id": "z", "input": "z", "reference": "z"}],
        version="1.1.0",
        prompt="{{ input }}!?x",
    )
    project.models(m=service.model(prices={"per_call": 0.003}))
    project.run()
    shown = project.cli("diff").stdout
    for words in (
        "WORSE",
        "27 unchanged cases; 1 added, 2 removed and 1 edited",
        "prompt.template",
        "+$2.00",
    ):
        assert words in shown
    stored = project.one(
        "select kind, baseline_run_id, n, delta from comparisons where slice = 'all'"
    )
    assert stored == ("previous", first, 27, -1)
    for references in (["1.0.0"], [first[:8]], ["qa", "1.0.0", "1.1.0"], ["1.0.0", str(date.max)]):
        assert project.json("diff", *references)[0]["baseline_run_id"] == first
    assert project.json("diff", "1.1.0", "1.0.0")[0]["verdict"] == "better"
    assert "no such run" in project.cli("diff", "2001-01-01", status=2).stderr
    assert "[user] Question 3. ANSWER: 3!?x" in project.cli("explain", "qa", "c3").stdout


def test_other_metric_versions_are_refused_until_the_old_run_is_scored_again(served, service):
    served.suite(numbered(10))
    first = served.run().table["run_id"].item()
    served.suite(prompt="Now: {{ input }}", metrics=[{"exact_match": {"normalize": "none"}}])
    assert f"squer rescore {first}" in served.cli("run").stdout
    assert served.sql("from comparisons") == []
    assert f"`squer rescore {first}`" in served.cli("diff", status=2).stderr
    service.take()
    served.cli("rescore", first)
    assert service.requests == []
    assert served.json("diff")[0]["baseline_run_id"] == first
    assert served.one(f"select revision, is_current from runs where run_id = '{first}'") == (
        2,
        False,
    )


@pytest.mark.parametrize(
    ("gate", "passes"),
    [
        ({"metric": "exact_match", "min": 0.9275}, True),
        ({"metric": "exact_match", "min": 0.93}, False),
        ({"metric": "exact_match", "min": 0.8, "slice": "language"}, False),
        ({"metric": "exact_match", "max": 0.9}, False),
        ({"metric": "exact_match", "max_regression": 0.1}, False),
        ({"metric": "exact_match", "max_regression": 0.3}, True),
        ({"metric": "exact_match", "max_regression": 0, "slice": "all", "unclear": "fail"}, True),
        (
            {
                "metric": "exact_match",
                "max_regression": 0.3,
                "slice": "language",
                "unclear": "fail",
            },
            False,
        ),
        ({"min_coverage": 1}, True),
        ({"max_p95_ms": 1000}, False),
    ],
)
def test_gates(project, gate, passes):
    two_models(project, hidden_regression(), slices=["language"], baseline="old", gates=[gate])
    result = project.run(status=0 if passes else 1)
    assert [len(verdict.gates) for verdict in result.verdicts] == [0, 1]


def test_gates_reach_the_exit_status_junit_markdown_and_dagster(project):
    gates = [{"metric": "exact_match", "max_regression": 0.02}, {"min_coverage": 0.99}]
    rows = [
        {**row, "language": row["language"].replace("de", "<b>|@de")} for row in hidden_regression()
    ]
    two_models(project, rows, gates=gates)
    done = project.cli("run", "--junit", "out/j.xml", "--markdown", "out/pr.md", status=1)
    assert "FAIL: new cannot ship: it fails 1 of 2 gates" in done.stdout
    (failed,) = ElementTree.parse(project.root / "out/j.xml").iterfind(".//failure")
    assert failed.get("message") == "worse than old by 0.27 where language = <b>|@de"
    summary = (project.root / "out/pr.md").read_text()
    assert summary.startswith(r"### qa\@1.0.0 new")
    assert r"\<b\>\|\@de" in summary
    with open_instance(project.root) as instance:
        checks = instance.event_log_storage.get_asset_check_execution_history(
            AssetCheckKey(AssetKey("comparisons"), "gates"), 9
        )
        assert "FAILED" in [check.status.value for check in checks]
        wanted = AssetRecordsFilter(AssetKey("comparisons"), asset_partitions=["qa@1.0.0|new"])
        shown = [
            r.asset_materialization.metadata
            for r in instance.fetch_materializations(wanted, 9).records
        ]
        assert any(
            "-0.270 ↓" in facts["differences"].value for facts in shown if "differences" in facts
        )
    project.cli("run", status=1)
    project.cli("run", "--no-gates")


def test_no_gate_passes_an_incomplete_run(project, service):
    project.models(m=service.model(prices={"per_call": 0.001}))
    gates = [
        {"metric": "exact_match", "min": 0},
        {"max_cost_per_1k_usd": 1},
        {"max_p95_ms": 60_000},
    ]
    project.suite(numbered(5), gates=gates)
    service.reply = lambda seen: failure(400) if seen.prompt.endswith("4") else echo(seen)
    assert [gate.passed for gate in project.run(status=3).verdicts[0].gates] == [False] * 3
    service.reply = echo
    assert [gate.passed for gate in project.run().verdicts[0].gates] == [True] * 3


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        ({"metric": "exact_match", "max_regression": 0}, "has no baseline"),
        ({"metric": "exact_match", "max_regression": 0, "against": "previous"}, "has no baseline"),
        ({"metric": "exact_match", "max_regression": 0, "against": "gone.json"}, "No such file"),
        ({"metric": "exact_mach", "min": 0}, "did you mean 'exact_match'"),
        ({"metric": "exact_match", "min": 0, "slice": "x"}, "unknown slice"),
        ({"metric": "exact_match", "minimum": 0}, "unknown key 'minimum'"),
        ({"metric": "exact_match"}, "exactly one of"),
        ({"min": 0.5}, "needs a `metric`"),
    ],
)
def test_a_gate_that_cannot_be_judged_is_refused_before_any_call(served, service, gate, message):
    served.suite(numbered(2), gates=[gate])
    assert message in served.refusal()
    assert service.requests == []


def test_a_runner_with_no_lake_compares_with_a_saved_baseline(project, tmp_path):
    rows = hidden_regression()
    old, new = ([row.pop(name) for row in rows] for name in ("old", "new"))
    project.models(m={"provider": "recorded"})
    gates = [{"metric": "exact_match", "max_regression": 0.02}]
    project.suite(
        [{**row, "output": old[row["id"]]} for row in rows],
        gates=gates,
        metrics=["exact_match", "chrf"],
    )
    project.run(gates=False)
    project.cli("baseline", "save")
    saved = (project.root / "baseline.json").read_text()
    assert "Question" not in saved
    assert len(saved) < 150 * len(rows)
    runner = Workspace(
        shutil.copytree(project.root, tmp_path / "ci", ignore=shutil.ignore_patterns("lakehouse"))
    )
    assert "SAME: m against the saved m" in runner.cli("run", "--against", "baseline.json").stdout
    runner.suite([{**row, "output": new[row["id"]]} for row in rows[:-1]], version="1.1.0")
    closing = runner.cli("run", "--against", "baseline.json", status=1).stdout
    assert "worse than the saved run by 0.27 where language = de" in closing
    figures = """select metric, slice_value, n, delta, p_adjusted
        from comparisons where kind = '{}' and is_current order by all"""
    assert runner.sql(figures.format("file")) == runner.sql(figures.format("previous"))
    runner.suite(metrics=[{"exact_match": {"normalize": "none"}}])
    assert "squer rescore" in runner.refusal(against=runner.root / "baseline.json")


def echoed(i):
    return not (i < 16 or 100 <= i < 180)


@pytest.mark.parametrize(
    ("rows", "gate", "detail"),
    [
        (
            graded(50, lambda i: True, lambda i: False, cluster=lambda i: i % 5),
            {},
            "too few to test",
        ),
        (
            graded(1000, lambda i: True, echoed, lang=lambda i: "de" if i < 100 else "en"),
            {},
            "lang = de",
        ),
        (
            [{"reference": i % 2, "old": i % 2, "new": i % 2 if i < 5 else 70} for i in range(50)],
            {"metric": "brier"},
            "only 5 of the 50",
        ),
        (
            [{"reference": i % 2, "old": i % 2, "new": 0} for i in range(50)],
            {"metric": "precision"},
            "no value",
        ),
    ],
)
def test_a_regression_gate_does_not_pass_for_lack_of_evidence(project, rows, gate, detail):
    gate = {"metric": "exact_match", "max_regression": 0.1, **gate}
    two_models(project, rows, metrics=[gate["metric"]], gates=[gate])
    assert detail in project.run(status=1).verdicts[1].gates[0].detail


def test_a_baseline_must_be_current_and_is_held_to_its_own_previous_run(project):
    gate = {"metric": "exact_match", "max_regression": 0}
    two_models(project, graded(30, lambda i: True, lambda i: True), baseline="old", gates=[gate])
    project.run()
    project.cases(graded(30, lambda i: False, lambda i: True))
    assert "old has changed since its run" in project.refusal(models="new")
    project.suite(gates=[{**gate, "against": "previous", "models": None}])
    assert not project.run(models="old", status=1).verdicts[0].passed


def test_a_run_that_was_given_up_is_no_previous_run(served, service):
    service.reply = lambda seen: completion("?") if seen.body["model"] == "broken" else echo(seen)
    served.suite(numbered(30), models=["a", "b"])
    served.suite(gates=[{"metric": "exact_match", "max_regression": 0.02}])
    for model, cap, status in (("good", None, 0), ("tried", 4, 3), ("broken", None, 1)):
        served.models(**{name: service.model(model=model, version=name) for name in "ab"})
        result = served.run(max_calls=cap, status=status)
    assert "worse than the previous run by 1" in result.verdicts[1].gates[0].detail
    assert served.one("select count(*) from regressions where is_current") == 2


def test_a_saved_baseline_is_of_the_suites_version_and_models(project):
    project.models(**{name: {"provider": "recorded", "column": name} for name in ("old", "new")})
    for name in ("qa", "other"):
        project.suite(graded(3, bool, bool), name, models=["old"])
    project.run()
    project.suite(graded(4, bool, bool), version="1.1.0")
    project.run("qa", models=["old", "new"])
    project.run("qa@1.0.0")
    for suites in ([], ["qa"]):
        project.cli("baseline", "save", *suites)
        saved = [run.manifest for run in load_baseline(project.root / "baseline.json")]
        found = [(run["suite"], run["dataset_version"], run["model"]) for run in saved]
        assert found == [("other", "1.0.0", "old"), ("qa", "1.1.0", "old")]
