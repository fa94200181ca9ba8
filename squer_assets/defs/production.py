"""For each suite that reads logs: a daily asset, its drift check, a job and a schedule."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import dagster as dg
from pydantic import Field

from squer_assets import text
from squer_assets.defs import metadata
from squer_assets.defs.checks import reported
from squer_assets.defs.loading import COMMAND_TAG, ledger_of, unattended_caps
from squer_assets.errors import InputError, SquerError, explain
from squer_assets.hashing import digest
from squer_assets.lake.catalog import connect
from squer_assets.lake.compaction import tidy
from squer_assets.pipeline.drift import FEWEST_DAYS, drift_of
from squer_assets.pipeline.traffic import Traffic
from squer_assets.project import Project
from squer_assets.report.production import drift_table

_UNTESTED = (
    f"Not tested: that takes a total with an interval, and {FEWEST_DAYS} other reference days."
)


class DayConfig(dg.Config):
    budget_usd: float | None = Field(None, description="Default: the suite's, or $5.")
    max_calls: int | None = Field(None, description="Default: the suite's, or 10,000.")


def asset_name(suite: str) -> str:
    plain = re.sub(r"[^A-Za-z0-9_]", "_", suite)
    return f"monitor_{plain}" + f"_{digest(suite, length=6)}" * (plain != suite)


def _results(context: dg.AssetExecutionContext, config: DayConfig, name: str) -> Iterator[Any]:
    session, day = context.resources.session, context.partition_key
    traffic = session.traffic or Traffic(Project(session.root), name)
    ledger = ledger_of(context)
    caps = unattended_caps(traffic.lake, traffic.suite, ledger, config.budget_usd, config.max_calls)
    known = set(traffic.lake.parts("drift", name))
    entry = traffic.score(day, caps)
    facts: dict[str, Any] = {"dagster/partition_row_count": entry["n_cases"] if entry else 0}
    if entry:
        session.committed[entry["run_id"]] = name
        facts |= metadata.total_facts(traffic.lake.rows("slices", name, [entry["slices_part"]]))
        facts |= {"run_id": entry["run_id"], "rows without an answer": entry["n_errors"]}
    version = dg.DataVersion(entry["slices_part"] if entry else "no rows")
    yield dg.MaterializeResult(metadata=facts, data_version=version)
    # The UI shows a check's last result, and days arrive in any order. So it also speaks for the
    # newest day, and for those whose verdict this one has changed.
    runs = traffic.runs()
    rows = drift_of(runs, [day, *runs.days["dataset_version"].tail(1)], known).to_dicts()
    flagged = [row for row in rows if row["verdict"] != "steady"]
    quiet = "What could be tested is steady." if rows else _UNTESTED
    found = text.markdown(*drift_table(flagged)) if flagged else quiet
    is_worse = any(row["verdict"] == "worse" for row in flagged)
    result = dg.AssetCheckResult(
        check_name="drift",
        passed=not flagged,
        severity=dg.AssetCheckSeverity.ERROR if is_worse else dg.AssetCheckSeverity.WARN,
        metadata={
            "day": day,
            "flagged": ", ".join(sorted({r["day"] for r in flagged})) or "none",
            "found": dg.MetadataValue.md(found),
        },
    )
    yield from reported(context, [result])
    tidy(traffic.lake)
    connect(session.root).close()  # so that the catalog is there for any client
    if entry and entry["n_judge_errors"]:
        scores = traffic.lake.read("scores", name, entry["scores_parts"])
        cause = scores.filter(status="error").drop_nulls("model_version").head(1).collect()
        raise SquerError(f"{entry['n_judge_errors']:,} judgements failed: {cause['reason'][0]}")


def monitoring(root: Path, name: str, start: str, cron: str) -> dg.Definitions:
    key = asset_name(name)

    @dg.asset(
        name=key,
        description=f"A scored day of {name}. In SQL: `production_trends`, `drift`.",
        partitions_def=dg.DailyPartitionsDefinition(start, end_offset=1),
        group_name="production",
        kinds={"parquet"},
        check_specs=[
            dg.AssetCheckSpec("drift", asset=key, description="The day is like the reference days.")
        ],
        required_resource_keys={"session"},
    )
    def day_scores(context: dg.AssetExecutionContext, config: DayConfig) -> Iterator[Any]:
        try:
            yield from _results(context, config, name)
        except (SquerError, OSError) as error:
            context.resources.session.error = error
            raise dg.Failure(explain(error), allow_retries=False) from None

    job = dg.define_asset_job(f"{key}_job", [day_scores], description=f"Score days of {name}.")

    @dg.schedule(
        name=f"{key}_schedule",
        cron_schedule=cron,
        job=job,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def new_days(context: dg.ScheduleEvaluationContext) -> Iterator[Any]:
        """Scores each day once it has ended, and again when it gets late rows."""
        now = context.scheduled_execution_time.astimezone(UTC)
        try:
            days = Traffic(Project(root), name).due_unattended(now.date().isoformat())
        except InputError as error:
            raise dg.Failure(str(error)) from None
        tags = {COMMAND_TAG: digest(name, now)}
        yield from (
            dg.RunRequest(day, partition_key=day, tags=tags) for day in days if day >= start
        )
        if not days:
            yield dg.SkipReason("No new rows.")

    return dg.Definitions(assets=[day_scores], jobs=[job], schedules=[new_days])


def all_monitoring(project: Project) -> Iterator[dg.Definitions]:
    today = datetime.now(UTC).date().isoformat()
    for name in project.log_suites():
        try:
            spec = project.suite(name).spec.logs
        except InputError:
            continue  # the sensor shows why
        assert spec
        try:
            start = str(spec.start or min([today, *Traffic(project, name).days]))
        except InputError:
            start = today  # the schedule shows why
        yield monitoring(project.root, name, start, spec.schedule)
