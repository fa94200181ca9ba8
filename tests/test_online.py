"""Offline against online."""

import re
from itertools import product

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.contingency_tables import StratifiedTable
from statsmodels.stats.proportion import confint_proportions_2indep

import squer_assets
from squer_assets.pipeline.readings import import_online, readings
from squer_assets.pipeline.runs import Runs
from squer_assets.project import Project
from squer_assets.project.online import read_online
from squer_assets.stats.periods import Period, difference, matched_difference

# Each model in turn: cases right of 400, and thumbs up of 50,000 unless it says otherwise.
HISTORY = {
    "a": (200, "25000,50000", None),
    "b": (260, "30000,50000", "ship"),
    "c": (200, "25000,50000", "roll back"),
    "d": (260, "25010,50000", "the eval set doesn't match production: users don't see the gain"),
    "e": (260, "30000,50000", "ship; the eval set misses what users care about"),
    "f": (320, "25000,50000", "they conflict, so trust online: roll back"),
    "g": (260, "30000,50000", "they conflict, so trust online: ship"),
    "h": (320, "13,20", "the data can't tell: online, neither a change nor its absence shows yet"),
}


def test_each_change_of_model_gets_its_reading(project):
    project.models(**{name: {"provider": "recorded", "column": name} for name in HISTORY})
    rows = [
        {"id": i, "reference": "x"} | {m: "x" if i < v[0] else "y" for m, v in HISTORY.items()}
        for i in range(400)
    ]
    project.suite(rows, models=list(HISTORY))
    project.run()
    lines = [f"{m},2026-{i:02},thumbs,{v[1]}" for i, (m, v) in enumerate(HISTORY.items(), 1)]
    project.write("online.csv", "\n".join(["Model,Month,Metric,Successes,N", *lines]))
    for _ in range(2):  # a second import replaces the first
        assert "a → b: ship" in project.cli("online", "import", "qa", "online.csv").stdout
    assert project.one("select count(*) from online_results") == 8
    found = {r["new_model"]: r["reading"] for r in project.json("online", "report", "qa")}
    assert found == {model: v[2] for model, v in HISTORY.items() if v[2]}

    project.write("more.csv", "model,date,metric,value\nbb,2026-01-01,thumbs,up")
    assert "did you mean 'b'" in project.cli("online", "import", "qa", "more.csv", status=2).stderr
    # Once the two have served side by side, that is what counts, and fewer complaints are better.
    both = [f"{m},2026-02-01,complaints,{v},9000" for m, v in (("a", "5%"), ("b", "15%"))]
    project.write("more.csv", "\n".join(["model,date,metric,value,n", *both]))
    project.cli("online", "import", "qa", "more.csv", "--lower-is-better", "complaints")
    loaded = Project(project.root)
    first = next(readings(Runs(loaded, loaded.suite("qa")), 0.02))
    assert (first.online, first.basis) == ("down", "side by side")
    project.cli("online", "import", "qa", "more.csv")  # it stays so
    assert project.column("select distinct direction from online_results order by 1") == [
        "higher",
        "lower",
    ]


@pytest.fixture
def load(project):
    """Imports lines under a header, and gives the suite's runs."""
    project.models(**{name: {"provider": "recorded"} for name in "abc"})
    project.suite([{"id": 1, "reference": "x", "output": "x"}], models=list("abc"))
    loaded = Project(project.root)
    runs = Runs(loaded, loaded.suite("qa"))

    def load(lines, header="model,timestamp,metric,value"):
        import_online(runs, project.write("e.csv", "\n".join([header, *lines])), {})
        return runs

    return load


TOTALS = "model,date,metric,successes,n"


def events(hours, minute=0):
    """Two an hour from the first of March. Of a whole day's, three in four are up."""
    return [
        f"a,2026-03-{1 + hour // 24:02}T{hour % 24:02}:{minute:02}:00Z,thumbs,{value}"
        for hour in hours
        for value in ("up", "Down" if hour % 24 < 12 else "up")
    ]


def dated(lines):
    return [re.sub("T.*Z", "", line) for line in lines]


@pytest.mark.parametrize(
    ("files", "counts"),
    [
        ([events(range(20)), events(range(20, 48))], [48, 48]),
        ([events(range(20, 24)), events(range(21))], [48]),
        ([events(range(24))] * 2, [48]),
        ([events(range(20)), events(range(48)), events(range(20))], [48, 48]),
        ([events(range(30)), events(range(10, 48))], [48, 48]),
        ([events(range(24)), events(range(24), minute=5), events(range(24))], [96]),
        ([[*events(range(23)), *["a,2026-03-01T23:00Z,thumbs,no"] * 2], events(range(24))], [48]),
        ([dated(events(range(hours))) for hours in (30, 30, 48, 30)], [48, 48]),
    ],
    ids=["cut", "both ends", "twice", "grown", "window", "two sources", "corrected", "dates"],
)
def test_each_event_counts_once_in_its_day(project, load, files, counts):
    for lines in files:
        load(lines)
    found = project.sql("select n, value, is_rate from online_results order by period")
    assert found == [(n, 0.75, True) for n in counts]


def test_events_that_may_be_repeats_or_new_are_refused(project, load):
    load(dated(events(range(30))))
    with pytest.raises(
        squer_assets.InputError, match=r"e\.csv: a already has thumbs .* 2026-03-02"
    ):
        load(dated(events(range(30, 72))))
    load(["a,2026-03-03,thumbs,50,100"], TOTALS)
    with pytest.raises(squer_assets.InputError, match="a total of 100 for thumbs on 2026-03-03"):
        load(events(range(60, 72)))
    assert project.column("select n from online_results order by period") == [48, 12, 100]


@pytest.mark.parametrize(
    ("model", "days", "n", "basis"),
    [
        ("a", range(8, 12), 2, "before and after"),
        ("a", range(8, 16), 2, "before and after"),
        ("b", range(1, 8), 2, "before and after"),
        ("a", range(8, 12), 500, "side by side"),
    ],
)
def test_stray_events_around_a_switch_do_not_change_its_reading(load, model, days, n, basis):
    weeks = {"a": (1, 5000), "b": (8, 4000), "c": (15, 3000)}
    lines = [
        f"{name},2026-03-{first + day:02},thumbs,{up},10000"
        for name, (first, up) in weeks.items()
        for day in range(7)
    ]
    lines += [f"{model},2026-03-{day:02},thumbs,{n // 2},{n}" for day in days]
    assert [(r.old, r.new, r.online, r.basis) for r in readings(load(lines, TOTALS), 0.02)] == [
        ("a", "b", "down", basis),
        ("b", "c", "down", "before and after"),
    ]


@pytest.mark.parametrize(
    "figures",
    [
        "1234.5;10000;0.25",
        "1,234.5;10,000;25%",
        "1.234,5;10.000;0,25",
        "1\u202f234,5;10\xa0000;25 %",
    ],
)
def test_numbers_as_spreadsheets_write_them(project, figures):
    path = project.write("e.csv", f"model;date;metric;value;n;sd\nm;2026/03/01;words;{figures}")
    (row,) = read_online(path).to_dicts()
    assert (row["value"], row["n"], row["sd"], row["period"].month) == (1234.5, 10_000, 0.25, 3)


def test_a_metric_is_one_however_it_is_spelled(project):
    rows = "a,2026-03,Thumbs up,up\nb,2026-03,thumbs\xa0up,up"
    path = project.write("e.csv", f"model,month,metric,value\n{rows}")
    assert set(read_online(path)["metric"]) == {"Thumbs up"}
    assert set(read_online(path, ["thumbs_up"])["metric"]) == {"thumbs_up"}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("m,2026-03-01,thumbs,63,100", "63 is not a rate"),
        ("m,03/01/2026,thumbs,0.6,100", "not a date"),
        ("m,2026-03-01,thumbs,0.6,", "no n"),
        ("m,2026-03-01,thumbs,0.600,950.000", "'950.000', which is not a count such as 10000"),
        ('m,2026-03-01,thumbs,0.6,9\nm,2026-03-02,thumbs,"0,7",9', ":3: value is '0,7'"),
        ('m,2026-03-01,words,"1,234",9', "'1,234', which is not a number"),
        ("m,2026-03-01,thumbs,0.6,9\nm,2026-03-01,thumbs,0.7,9", ":3: this model"),
    ],
)
def test_an_ambiguous_file_is_refused(project, row, cause):
    with pytest.raises(squer_assets.InputError, match=cause):
        read_online(project.write("e.csv", f"model,period,metric,value,n\n{row}"))


def test_rates_agree_with_scipy_and_statsmodels():
    edges = product((0, 1, 3000), (1, 3000), repeat=2)
    drawn = np.random.default_rng(0).uniform(0, np.log(3000), (60, 4))
    for a, b, c, d in [*edges, *np.exp(drawn).astype(int).tolist()]:
        found = difference([Period(a / (a + b), a + b)], [Period(c / (c + d), c + d)])
        tails = (stats.fisher_exact([[a, b], [c, d]], side).pvalue for side in ("less", "greater"))
        assert found.p == pytest.approx(min(1, 2 * min(tails)), abs=1e-9)
        interval = confint_proportions_2indep(a, a + b, c, c + d, method="newcomb")
        assert (found.low, found.high) == pytest.approx(interval)


def test_days_that_swing_by_themselves_are_weaker_evidence():
    swing = np.array([-0.04, 0.04] * 4)
    new = [Period(0.62, 20_000)]
    assert difference(new, [Period(0.6, 20_000)] * 8).p < 1e-6
    assert difference(new, [Period(0.6 + move, 20_000) for move in swing]).p > 0.3


def test_a_trend_during_a_rollout_is_not_the_models_gain():
    days = np.arange(28)
    rates, shares = 0.5 + 0.004 * days, 0.05 + 0.033 * days
    new = [Period(rate - 0.01, 20_000 * share) for rate, share in zip(rates, shares, strict=True)]
    old = [Period(rate, 20_000 * (1 - share)) for rate, share in zip(rates, shares, strict=True)]
    found = matched_difference(new, old)
    assert found.new - found.old == pytest.approx(-0.01)
    tables = [
        [[p.value * p.n, (1 - p.value) * p.n] for p in pair] for pair in zip(new, old, strict=True)
    ]
    assert np.log(found.p) == pytest.approx(
        np.log(StratifiedTable(tables).test_null_odds().pvalue), rel=0.01
    )
