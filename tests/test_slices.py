"""Kinds of slice, clusters and weights."""

import pytest


def run(project, rows, **settings):
    project.models(m={"provider": "recorded"})
    project.suite([{"reference": "a", "output": "a", **row} for row in rows], **settings)
    return project.run()


def sizes(project, name):
    return project.sql(f"select slice_value, n from slices where slice = '{name}'")


def test_bins_and_hours(project):
    times = [
        "2027-01-02T09:30:00+01:00",
        "02.01.2027 9:59",
        "1/2/2027 9:05 PM",
        1798880400,
        "",
        "12:10 am",
    ]
    rows = [
        {"at": at, "price": price, "size": i}
        for i, (at, price) in enumerate(zip(times, [5, "10", 99.5, 100, None, 1e3], strict=True))
    ]
    run(
        project,
        rows,
        slices=[{"at": "hour"}, {"price": {"bins": [10, 100]}}, {"size": {"bins": 2}}],
    )
    assert sizes(project, "at") == [("00", 1), ("09", 3), ("21", 1), ("(blank)", 1)]
    assert sizes(project, "price") == [
        ("under 10", 1),
        ("10 to under 100", 2),
        ("from 100", 2),
        ("(blank)", 1),
    ]
    assert sizes(project, "size") == [("under 3", 3), ("from 3", 3)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"slices": [{"kind": {"bins": 3}}]}, 'kind holds "en", which is not a number'),
        ({"slices": [{"kind": "hour"}]}, "which is not a timestamp"),
        ({"slices": [{"kind": "day"}]}, "`name: hour`"),
        ({"cluster": "knid"}, "did you mean 'kind'"),
        ({"weights": {"kind": {"de": 1}}}, "give no share to 'en'"),
        ({"weights": {"kind": {"en": 1, "de": 1}}}, "no case has this value"),
    ],
)
def test_bad_groupings_are_refused(project, settings, message):
    project.models(m={"provider": "recorded"})
    project.suite([{"reference": "a", "output": "a", "kind": "en"}], **settings)
    assert message in project.refusal()


def test_weights_reweight_the_total_and_no_slice(project):
    rows = [{"language": "en"}] * 10 + [{"language": "de", "output": "b"}] * 30
    weights = {"language": {"en": 90, "de": 10}}
    run(
        project,
        rows,
        slices=["language"],
        weights=weights,
        metrics=["exact_match", "bleu", "macro_f1"],
    )
    assert project.column("select value from slices where metric = 'exact_match'") == pytest.approx(
        [0.9, 0, 1]
    )
    assert project.totals()["macro_f1"] == pytest.approx(1.8 / 1.9)


def test_cases_of_a_cluster_are_resampled_together(project):
    rows = [{"cluster": i // 10, "output": "ab"[i // 10 % 2]} for i in range(200)]
    value, low, high = run(project, rows).table.select("value", "ci_low", "ci_high").row(0)
    assert value == 0.5
    assert 0.38 < high - low < 0.6  # 20 cases give 0.4, and 200 give 0.14


def test_biased_metrics_say_why_they_have_no_interval_and_precision_gets_wilsons(project):
    rows = [{"reference": int(i < 12), "output": 0.9 if i < 12 else 0.1} for i in range(100)]
    run(project, rows, metrics=["ece", "distinct_n", "precision"])
    found = {
        metric: rest for metric, *rest in project.sql("select metric, ci_low, method from slices")
    }
    assert found["precision"] == [pytest.approx(0.7575, abs=1e-4), "wilson"]
    assert found["ece"][0] is found["distinct_n"][0] is None
    assert "biased" in found["ece"][1]
