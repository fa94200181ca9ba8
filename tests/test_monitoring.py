"""Logged traffic: days, samples, late rows, drift, the schedule, and harvesting."""

import gzip
import json
import random
from datetime import UTC, datetime

import dagster as dg
import polars as pl
import pytest
import simulations
import yaml
from fake_service import completion
from helpers import numbered

from squer_assets.defs.assets import Session
from squer_assets.defs.job import definitions
from squer_assets.defs.production import all_monitoring
from squer_assets.errors import InputError, SquerError
from squer_assets.pipeline.traffic import Traffic
from squer_assets.project import Project
from squer_assets.project.logs import Logs

LANGUAGES = ("en", "de", "ar", "ja")


def traffic(day, count, start=0, rate=lambda language: 0.8):
    draw = random.Random(day)
    return [
        {
            "id": f"r{day}-{i}",
            "timestamp": f"2026-11-{day:02}T12:00:00Z",
            "input": f"Question {day} {i}",
            "output": "fine" if draw.random() < rate(LANGUAGES[i % 4]) else "sorry",
            "language": LANGUAGES[i % 4],
        }
        for i in range(start, start + count)
    ]


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def live(project, logs="logs/*", **settings):
    spec = {"logs": logs, "metrics": [{"contains": {"text": "fine"}}], "slices": ["language"]}
    project.write("datasets/live.yaml", yaml.safe_dump(spec | settings))


def read(project, day="2026-11-01"):
    return Logs(Project(project.root).suite("live"), project.root / "cache.json").read(day)


def score(project, day="2026-11-01"):
    return Traffic(Project(project.root), "live").score(day, None)


@pytest.mark.large
def test_thirty_days_flag_the_planted_day_and_slice_and_no_other(project):
    rows = {
        day: traffic(day, 2000, rate=lambda x, day=day: 0.65 if (day, x) == (19, "ar") else 0.8)
        for day in range(1, 31)
    }
    for day, own in rows.items():
        project.write(f"logs/{day}.jsonl", lines(own))
    live(project)
    project.cli("monitor", "--from", "2026-11-19", "--to", "2026-11-19")  # before its reference
    printed = project.cli("monitor").stdout
    assert "29 days scored now" in printed
    assert "1 day flagged" in printed
    flagged = "select day::text, slice_value, drift from production_trends where drift <> 'steady'"
    assert set(project.sql(flagged)) - {("2026-11-19", "all", "worse")} == {
        ("2026-11-19", "ar", "worse")
    }
    totals = project.column("select value from production_trends where slice = 'all' order by day")
    assert totals == [sum(r["output"] == "fine" for r in own) / 2000 for own in rows.values()]
    assert project.one("select day::text from runs where is_current") == "2026-11-30"
    assert project.sql("from leaderboard") == []


def test_steady_months_are_quiet_and_a_drop_is_found():
    assert simulations.quiet_months(60) >= 0.95
    assert simulations.drift_power(60) >= 0.95


def test_late_rows_count_once_and_are_judged_once(project, service):
    service.reply = lambda _: completion('{"good": 4}')
    project.models(large=service.model())
    project.write("metrics/quality.yaml", "{version: 1.0.0, judge: large, criteria: {good: x}}")
    live(project, metrics=["quality"])
    project.write("logs/a.jsonl", lines(traffic(1, 10)) + '{"id": "half a li')
    project.cli("monitor")
    assert len(service.take()) == 10
    (project.root / "logs/a.jsonl").unlink()  # rotated away
    late = traffic(1, 13)[8:]  # two were delivered before
    project.write("logs/b.jsonl.gz", gzip.compress(lines(late + late).encode()))
    project.cli("monitor")
    before = project.history_files()
    assert "0 days scored now" in project.cli("monitor").stdout
    assert project.history_files() == before
    assert len(service.take()) == 3
    for view in ("cases", "outputs", "scores where metric = 'quality'"):
        assert project.one(f"select count(*), count(distinct case_id) from {view}") == (13, 13)
    assert project.one("select revision, n_cases from runs") == (2, 13)
    assert project.one("select sum(n) from daily_cost where role = 'judges'") == 13
    assert "Question 1 3" in project.cli("explain", "live", "r1-3").stdout
    project.cli("verify")


def test_judging_stops_at_the_cap_over_all_days_and_resumes(project, service):
    service.reply = lambda _: completion('{"good": 4}')
    project.models(large=service.model())
    project.write("metrics/quality.yaml", "{version: 1.0.0, judge: large, criteria: {good: x}}")
    live(project, metrics=["quality"], max_calls=15)
    project.write("logs/a.jsonl", lines(traffic(1, 10) + traffic(2, 10)))
    assert "limit of 15 calls" in project.cli("monitor", status=3).stderr
    assert len(service.requests) == 15
    assert [row["coverage"] for row in project.json("monitor")] == [1] * 4
    assert len(service.requests) == 20


def test_the_sample_is_seeded_and_the_same_in_any_order_or_format(project):
    rows = traffic(1, 4000)
    live(project, {"path": "logs/*.jsonl", "sample_rate": 0.1})
    project.write("logs/a.jsonl", lines(rows))
    first = set(read(project).ids)
    assert 340 < len(first) < 460
    moments = pl.col("timestamp").str.to_datetime(time_zone="UTC")
    pl.DataFrame(rows[::-1]).with_columns(moments).write_parquet(project.root / "logs/a.parquet")
    live(project, {"path": "logs/*.parquet", "sample_rate": 0.1})
    assert set(read(project).ids) == first
    live(project, {"path": "logs/*.parquet", "sample_rate": 0.2})
    assert set(read(project).ids) > first
    live(project, {"path": "logs/*.parquet", "sample_rate": 0.1, "seed": 1})
    assert len(set(read(project).ids) & first) < 80


@pytest.mark.parametrize(
    "moment",
    [
        "2026-11-01",
        "2026-10-31T20:30:00-05:00",
        "2026-11-01 23:59:59.123456789",
        "2026-11-01 08:00:00 UTC",
        "2026-10-31 20:30:00.123 -0700 PDT",
        "2026-11-02T00:30:00+01:00[Europe/Paris]",
        "2026/11/01 08:00:00,123",
        1793534400,
        1793534400123,
        "1793534400.5",
        1793534400 * 10**9,
    ],
)
def test_a_time_as_loggers_write_it(project, moment):
    live(project, {"path": "logs/*", "time": "meta.at"})
    row = {"Meta": {"At": moment}, "input": "q", "output": "a"}
    project.write("logs/a.log", "\ufeff" + json.dumps(row) + "\r\n\r\n")
    assert len(read(project)) == 1


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([{"timestamp": "01/02/2026", "output": "a"}], "a.jsonl:1: the time '01/02/2026'"),
        ([{"time_stamp": 1793534400, "output": "a"}], "did you mean 'time_stamp'"),
        ([{"timestamp": 1793534400, "outputs": "a", "language": "x"}], "did you mean 'outputs'"),
        ([{"id": 1, "timestamp": 1793534400 + i} for i in (1, 2)], "differ in time, input or"),
        ([{"timestamp": "0001-01-01T00:00:00Z"}], "of this century"),
        ([{"timestamp": 20261201090000}], "of this century"),
        ([], "no rows are in logs/*"),
    ],
)
def test_bad_logs_are_refused_with_the_cause(project, rows, cause):
    live(project)
    project.write("logs/a.jsonl", lines(rows))
    assert cause in project.cli("monitor", status=2).stderr


def test_files_from_before_and_after_a_deploy_are_one_day(project):
    first, second, third, fourth = traffic(1, 4)
    live(project)
    project.write("logs/a.1", lines([first | {"id": 1}, second]))
    again = first | {"id": "1", "timestamp": 1793534400000, "host": "b"}
    said = {"output": [{"role": "assistant", "content": "fine"}], "latency_ms": "9.5"}
    called = {"output": None, "tool_calls": [{"name": "refund"}], "latency_ms": 7}
    newer = [{k.title(): v for k, v in row.items()} for row in (third | said, fourth | called)]
    project.write("logs/a.2", lines([again, *newer]))
    score(project)
    assert project.sql("select case_id, status, latency_ms from outputs order by 1") == [
        ("1", "ok", None),
        ("r1-1", "ok", None),
        ("r1-2", "ok", 9.5),
        ("r1-3", "ok", 7),
    ]
    (project.root / "logs/a.1").unlink()
    score(project)
    languages = "select slice_value, n from slices where slice = 'language'"
    assert dict(project.sql(languages)) == dict.fromkeys(LANGUAGES, 1)


def test_an_id_that_an_export_made_a_float_is_the_same_id(project):
    rows = [row | {"id": i} for i, row in enumerate(traffic(1, 200))]
    live(project, {"path": "logs/*", "sample_rate": 0.5})
    project.write("logs/a.jsonl", lines(rows))
    clean = read(project).ids.to_list()
    project.write("logs/a.jsonl", lines(row | {"id": float(row["id"])} for row in rows[:150]))
    project.write("logs/b.jsonl", lines(rows[100:]))
    assert [row_id.removesuffix(".0") for row_id in read(project).ids] == clean


def test_two_requests_that_share_an_id_and_a_time_are_refused(project):
    live(project)
    project.write("logs/a.jsonl", lines(row | {"id": "session"} for row in traffic(1, 2)))
    with pytest.raises(InputError, match="have the id 'session'"):
        read(project)


def test_a_rotation_during_a_command_loses_no_row(project):
    live(project)
    path = project.write("logs/a.log", lines(traffic(1, 5)))
    started = Traffic(Project(project.root), "live")
    path.rename(path.with_suffix(".log.1"))
    project.write("logs/a.log", lines(traffic(2, 5)))
    with pytest.raises(SquerError, match="was rotated"):
        started.score("2026-11-01", None)
    assert Traffic(Project(project.root), "live").due() == ["2026-11-01", "2026-11-02"]


def test_an_outage_is_flagged_and_odd_rows_stop_nothing(project):
    rows = [{**row, "cost_usd": "$1", "model": 3} for day in (1, 2, 3) for row in traffic(day, 60)]
    rows += [{**row, "output": None} for row in traffic(4, 60)]
    for row in rows[180:]:
        del row["language"]
    rows.append({**rows[0], "timestamp": "2150-01-01"})
    live(project)
    project.write("logs/a.jsonl", (lines(rows) + '{"input": "é').encode()[:-1])
    found = [(row["coverage"], row["drift"]) for row in project.json("monitor")]
    assert found == [(1, None)] * 3 + [(0, "worse")]  # each has a total on only two other days
    project.write("logs/b.json", json.dumps(rows))
    assert "b.json:1" in project.cli("monitor", status=2).stderr


def test_a_total_that_has_no_test_is_never_called_steady(project):
    rows = [row | {"output": f"fine {row['id']}"} for day in (1, 2, 3) for row in traffic(day, 30)]
    rows += [row | {"output": "fine fine"} for row in traffic(4, 30)]
    project.write("logs/a.jsonl", lines(rows))
    live(project, metrics=["distinct_n", {"contains": {"text": "fine"}}])
    printed = project.cli("monitor").stdout
    assert "not tested: distinct_n" in printed
    assert "steady" not in printed
    assert project.column("select distinct metric from drift") == ["contains"]


def test_the_schedule_launches_ended_days_and_late_rows(project, dagster):
    rows = [
        row
        for day in range(1, 6)
        for row in traffic(day, 200, rate=lambda _, day=day: 0.2 if day == 4 else 0.9)
    ]
    project.write("logs/a.jsonl", lines(rows))
    live(project)

    def tick():
        defs = definitions(Session(project.root), *all_monitoring(Project(project.root)))
        with dg.build_schedule_context(
            dagster.instance,
            scheduled_execution_time=datetime(2026, 11, 5, 0, 15, tzinfo=UTC),
            repository_def=defs.get_repository_def(),
        ) as context:
            requests = defs.resolve_schedule_def("monitor_live_schedule").evaluate_tick(context)
        job = defs.resolve_job_def("monitor_live_job")
        return {
            request.partition_key: job.execute_in_process(
                instance=dagster.instance, partition_key=request.partition_key, tags=request.tags
            ).get_asset_check_evaluations()[0]
            for request in requests.run_requests
        }

    checks = tick()
    assert [check.passed for check in checks.values()] == [True, True, True, False]
    assert "worse" in checks["2026-11-04"].metadata["found"].value
    assert tick() == {}
    project.write("logs/b.jsonl", lines(traffic(2, 1, start=500)))
    assert list(tick()) == ["2026-11-02"]
    assert project.column("select n_cases from runs order by day") == [200, 201, 200, 200]


def test_the_check_speaks_for_a_day_whose_verdict_another_has_changed(project, dagster):
    rows = [row for day in (1, 2, 3, 5) for row in traffic(day, 200)]
    project.write("logs/a.jsonl", lines(rows + traffic(4, 200, rate=lambda _: 0.2)))
    live(project, {"path": "logs/*", "reference": ["2026-11-01", "2026-11-03"]})
    for day in (1, 2, 4, 5):
        score(project, f"2026-11-0{day}")
    defs = definitions(Session(project.root), *all_monitoring(Project(project.root)))
    job = defs.resolve_job_def("monitor_live_job")
    for flagged in ("2026-11-04", "none"):
        result = job.execute_in_process(instance=dagster.instance, partition_key="2026-11-03")
        assert result.get_asset_check_evaluations()[0].metadata["flagged"].value == flagged


def test_a_day_without_a_positive_case_is_scored(project):
    live(project, metrics=[{"recall": {"positive": "fraud"}}, {"accuracy": {"positive": "fraud"}}])
    labels = {1: ["ok", "ok"], 2: ["ok", "fraud"], 3: ["ok", "unsure"]}
    rows = [
        row | {"reference": label, "output": label}
        for day, own in labels.items()
        for row, label in zip(traffic(day, 2), own, strict=True)
    ]
    project.write("logs/a.jsonl", lines(rows))
    assert "3 days scored now" in project.cli("monitor").stdout
    totals = "select list(value order by day) from production_trends where slice = 'all' and"
    assert project.one(f"{totals} metric = 'recall'") == [None, 1, None]
    assert project.one(f"{totals} metric = 'accuracy'") == [1, 1, 1]


def test_rows_whose_ids_start_again_each_day_are_all_harvested(served):
    served.suite(numbered(1))
    rows = [
        row | {"id": i, "output": ["sorry", "fine"][i]}
        for day in (1, 2, 3)
        for i, row in enumerate(traffic(day, 2))
    ]
    served.write("logs/a.jsonl", lines(rows))
    live(served)
    served.cli("monitor")
    served.cli("harvest", "live", "qa")
    added = pl.read_ndjson(served.root / "datasets/qa.harvested.jsonl")
    assert added.rows() == [(f"live:2026-11-0{day}:0", f"Question {day} 0") for day in (3, 2, 1)]


def test_the_worst_rows_become_the_next_versions_cases(served, service):
    served.suite([{**row, "language": "en"} for row in numbered(2)], slices=["language"])
    rows = traffic(1, 40) + traffic(2, 40)
    worst = [row for row in rows if row["output"] == "sorry"]
    served.write("logs/a.jsonl", lines([*rows, {**worst[0], "id": "again"}]))
    live(served)
    served.run()  # which leaves the logs alone
    served.cli("monitor")
    assert "qa 1.0.0 → 1.1.0 (7 cases)" in served.cli("harvest", "live", "qa", "-n", 5).stdout
    served.cli("harvest", "live", "qa", "-n", 100)
    assert "No row" in served.cli("harvest", "live", "qa").stdout
    service.take()
    served.run()
    assert sorted(seen.prompt for seen in service.take()) == sorted(r["input"] for r in worst)
    kept = "select input, fields->>'language' from cases where dataset_version = '1.2.0'"
    assert set(served.sql(kept)) >= {(row["input"], row["language"]) for row in worst}
    assert "squer monitor" in served.refusal(suites="live")
