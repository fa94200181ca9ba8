"""The assets and the sensor, in real Dagster runs."""

import asyncio
import os
import threading
import time

import dagster as dg
import pytest
import sqlalchemy
from dagster._core.loader import LoadingContextForTest
from fake_service import completion
from helpers import numbered, until

from squer_assets.defs.assets import Session
from squer_assets.defs.job import definitions
from squer_assets.defs.partitions import register

STEPS = ["provider_outputs", "metric_scores", "slice_tables", "run_manifests"]


def failure_of(result):
    return result.get_step_failure_events()[0].step_failure_data.error.message


def test_each_asset_runs_alone_and_again(served, service, dagster):
    served.suite(numbered(4, wrong_every=4))
    assert "provider_outputs first" in failure_of(dagster.materialize("metric_scores"))
    assert service.requests == []
    versions = []
    for name in STEPS * 2:
        assert served.one("select count(*) from scores") == (4 if len(versions) >= 4 else 0)
        (event,) = dagster.materialize(name).get_asset_materialization_events()
        versions.append(event.materialization.tags["dagster/data_version"])
    assert versions[:4] == versions[4:]
    assert len(service.requests) == 4
    assert "| exact\\_match | all | 0.750 | 0.301 to 0.954 | 4 | 100% |" in (
        event.materialization.metadata["results"].value
    )
    assert dagster.instance.get_materialized_partitions(dg.AssetKey("eval_sets")) == {"qa@1.0.0"}


def test_the_eval_set_asset_freezes_its_version(served, dagster):
    served.suite(numbered(4))
    register(dagster.instance, [("qa@1.0.0", "m")])
    job = definitions(Session(served.root)).resolve_implicit_global_asset_job_def()
    result = job.execute_in_process(
        instance=dagster.instance,
        partition_key="qa@1.0.0",
        asset_selection=[dg.AssetKey("eval_sets")],
    )
    version = result.get_asset_materialization_events()[0].materialization.tags[
        "dagster/data_version"
    ]
    assert served.one("select distinct dataset_hash from cases") == version
    assert version in (served.root / "datasets/qa.lock").read_text()


def test_a_cli_run_is_in_the_history_with_sql_assets_and_checks(served, dagster):
    served.suite(numbered(2))
    served.run()
    served.run()
    (run,) = dagster.instance.get_runs()
    assert (run.is_success, run.tags["dagster/partition"]) == (True, "qa@1.0.0|m")
    made = {key.to_user_string() for key in dagster.instance.all_asset_keys()}
    assert {
        "eval_sets",
        *STEPS,
        "comparisons",
        "leaderboard",
        "score_lineage",
        "metric_history",
    } <= made
    checks = dagster.materialize().get_asset_check_evaluations()
    assert len(checks) >= 5
    assert all(check.passed for check in checks)


def test_schema_tests_catch_bad_rows(served, dagster):
    served.suite(numbered(1))
    served.write(
        "dbt_like_sql/mine.sql", "from (values (1, 'a'), (1, 'z'), (null, 'a')) as t(n, kind)"
    )
    served.write("dbt_like_sql/kinds.sql", "select 'a' as name")
    served.write(
        "dbt_like_sql/schema.yml",
        """models:
          - name: mine
            tests: [{expression: {is_true: n > 0}}]
            columns:
              - {name: n, tests: [unique, not_null]}
              - name: kind
                tests:
                  - accepted_values: {values: [a, z]}
                  - relationships: {to: ref('kinds'), field: name}
        """,
    )
    checks = dagster.materialize().get_asset_check_evaluations()
    assert {
        check.check_name: check.metadata["failing rows"].value
        for check in checks
        if check.asset_key.path != ["comparisons"]
    } == {
        "expression": 0,
        "unique_n": 1,
        "not_null_n": 1,
        "accepted_values_kind": 0,
        "relationships_kind": 1,
    }


def test_a_cell_that_the_suite_does_not_list_spends_nothing(project, service, dagster):
    project.models(m=service.model(), dear=service.model(model="dear"))
    project.suite(numbered(2))
    assert "does not list" in failure_of(dagster.materialize(cell=("qa@1.0.0", "dear")))
    assert dagster.materialize(cell=("qa@1.0.0", "dear"), tags={"dagster/backfill": "x"}).success
    assert service.requests == []


def test_the_sensor_launches_a_bump_of_an_evaluated_suite_once(project, service, dagster):
    project.models(m=service.model(), n=service.model(model="n"))
    project.suite(numbered(3), models=["m", "n"])
    project.cli("bump", "qa")
    project.run(limit=1)
    project.cli("bump", "qa")
    assert dagster.tick().run_requests == []
    assert dagster.instance.get_dynamic_partitions("eval_sets") == ["qa@1.1.0", "qa@1.2.0"]
    project.run(models="m")
    assert dagster.tick().run_requests == []
    project.cli("bump", "qa")
    tick = dagster.tick()
    assert dagster.tick().run_requests == []
    assert [result.success for result in dagster.launch(tick)] == [True, True]
    assert project.sql("select dataset_version, model from leaderboard") == [
        ("1.3.0", "m"),
        ("1.3.0", "n"),
    ]
    project.suite(version="1.0.0")
    assert dagster.tick().run_requests == []


def test_the_sensor_skips_bad_files_with_a_reason(served, dagster):
    for name in ("qa", "broken", "torn"):
        served.suite(numbered(2), name=name)
    served.run()
    served.write("datasets/broken.yaml", "version: 1.1.0\ncases: [")
    served.suite(name="torn", version="1.1.0")
    torn = served.write("datasets/torn.jsonl", '{"input": "a", "refer')
    assert "torn: its files are still being saved" in dagster.tick().skip_message
    for path in (torn, torn.with_suffix(".yaml")):
        os.utime(path, (time.time() - 60,) * 2)
    reasons = dagster.tick().skip_message
    assert "broken.yaml:2: not valid YAML" in reasons
    assert "torn.jsonl:1: not valid JSON" in reasons
    served.cli("bump", "qa")
    assert [request.partition_key for request in dagster.tick().run_requests] == ["qa@1.1.0|m"]


@pytest.mark.parametrize(
    ("caps", "prices", "calls"),
    [
        ({"max_calls": 7}, None, 7),
        ({"budget_usd": 2}, {"per_call": 0.5}, 4),
        ({}, {"per_call": 0.5}, 10),
    ],
)
def test_a_bumps_cells_share_their_caps(project, service, dagster, caps, prices, calls):
    project.models(m=service.model(prices=prices), n=service.model(model="n", prices=prices))
    project.suite(numbered(1), models=["m", "n"], **caps)
    project.run()
    project.cases(numbered(7))
    project.cli("bump", "qa")
    service.take()
    assert not dagster.launch(dagster.tick())[-1].success
    assert len(service.requests) == calls
    project.run()
    assert len(service.requests) == 12


def test_the_sensor_does_not_repeat_a_function_that_the_cli_has_just_run(project, dagster):
    project.write("app.py", "def f(messages, case):\n    return 'x'")
    project.models(m={"provider": "python", "function": "app:f"})
    project.suite(numbered(2))
    project.run()
    project.cli("bump", "qa")
    tick = dagster.tick()
    project.run()
    assert dagster.launch(tick)[0].success
    assert project.one("select count(*) from runs") == 2


def test_a_run_keeps_its_connections_to_dagsters_databases(served):
    served.suite(numbered(2))
    served.run()
    opened = []

    def count(connection, _):
        opened.append(connection)

    sqlalchemy.event.listen(sqlalchemy.Pool, "connect", count)
    try:
        served.run(fresh=True)
    finally:
        sqlalchemy.event.remove(sqlalchemy.Pool, "connect", count)
    assert 0 < len(opened) < 15


def test_the_ui_shows_the_checks_of_the_cell_that_ends_last(project, service, dagster):
    go = threading.Event()
    service.reply = lambda seen: go.wait(120) and completion("wrong")
    project.models(slow=service.model(), quick={"provider": "recorded", "column": "reference"})
    gates = [{"metric": "exact_match", "min": 0.5}]
    project.suite(numbered(20), models=["slow", "quick"], gates=gates)
    slow = project.start("run", "--model", "slow")
    until(lambda: service.requests)
    assert dagster.materialize(cell=("qa@1.0.0", "quick")).success
    go.set()
    slow.communicate()
    assert slow.returncode == 1

    key = dg.AssetCheckKey(dg.AssetKey("comparisons"), "gates")
    shown = dagster.instance.get_latest_asset_check_evaluation_record(key)
    assert not shown.evaluation.passed
    assert asyncio.run(
        shown.targets_latest_materialization(LoadingContextForTest(dagster.instance))
    )
