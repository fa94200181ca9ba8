"""Turn the worst rows of logged traffic into cases of a suite."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from squer_assets.errors import InputError, unknown
from squer_assets.files import append_lines
from squer_assets.pipeline.runs import Runs
from squer_assets.pipeline.snapshots import json_object, stored_cases
from squer_assets.project import Project
from squer_assets.project.cases import Cases, is_blank
from squer_assets.project.cells import encode
from squer_assets.project.prompt import Prompt
from squer_assets.project.suite import Suite


def _ranked(runs: Runs, days: pl.DataFrame, metric: str | None) -> pl.DataFrame:
    """The rows that score below the best, the worst first, and of equals the latest."""
    last = runs.last(run_id=days["run_id"][-1])
    assert last
    known = {row["metric"]: row for row in last.slices}
    if (metric := metric or next(iter(known), "")) not in known:
        raise InputError(f"{runs.suite.name}: {unknown('metric', metric, known)}")
    if not getattr(last.metric(metric.partition(".")[0]), "ranks_cases", True):
        raise InputError(f"one row's {metric} is neither good nor bad. Pick another with --metric.")
    value = pl.col("value") * (1 if known[metric]["direction"] == "higher" else -1)
    scores = runs.lake.read("scores", runs.suite.name, days["scores_parts"].explode())
    return (
        scores.filter(metric=metric, metric_version=known[metric]["metric_version"], status="ok")
        .select("case_id", "dataset_version", value)
        .filter(pl.col("value") < pl.max("value"))
        .sort("value", "dataset_version", "case_id", descending=[False, True, False])
        .collect()
    )


def _candidates(runs: Runs, days: pl.DataFrame, ranked: pl.DataFrame) -> Iterator[Cases]:
    """Their ids name the day too, since a log's ids may start again each day."""
    parts = dict(days.select("dataset_version", "cases_part").rows())
    for chunk in ranked.iter_slices(2_000):
        found = None
        for (day,), own in chunk.group_by("dataset_version"):
            wanted = pl.col("case_id").is_in(own["case_id"].implode())
            cases = stored_cases(runs.lake, runs.suite, parts[day], wanted)
            cases = replace(cases, ids=f"{day}:" + cases.ids)
            found = found.followed_by(cases) if found else cases
        if found:
            places = found.ids.to_frame("case_id").with_row_index("row")
            order = chunk.select(case_id=pl.format("{}:{}", "dataset_version", "case_id"))
            yield found.take(order.join(places, "case_id", maintain_order="left")["row"])


def harvest(
    runs: Runs, target: Suite, count: int, metric: str | None, first: str, last: str
) -> pl.DataFrame:
    """Add up to `count` rows whose input the target lacks to its file of harvested cases."""
    days = runs.days.filter(pl.col("dataset_version").is_between(pl.lit(first), pl.lit(last)))
    if days.is_empty():
        raise InputError(f"{runs.suite.name} has no scored day there. Run `squer monitor` first.")
    recorded = runs.project.models.recorded_columns()
    _, own = target.read(recorded)
    wanted = [name for name in own.cells.columns if name not in {"id", *own.holding(recorded)}]
    chosen = pl.DataFrame(schema={"id": pl.String, "input": pl.String})
    for cases in _candidates(runs, days, _ranked(runs, days, metric)):
        if not (cases.holding(["input"]) and own.holding(["input"])):
            raise InputError(f"both {runs.suite.name} and {target.name} need an input column")
        shared = cases.select(name for name in wanted if cases.holding([name]))
        rows = pl.DataFrame({"id": encode(f"{runs.suite.name}:" + cases.ids), **shared})
        for column in ("id", "input"):
            rows = rows.filter(~rows[column].is_in(own.cells[column].implode()))
        chosen = pl.concat([chosen, rows.filter(~is_blank(rows["input"]))], how="diagonal")
        chosen = chosen.filter(pl.all_horizontal(pl.col("id", "input").is_first_distinct()))
        if len(chosen := chosen.head(count)) == count:
            break
    if len(chosen):
        members = {name: pl.nth(place) for place, name in enumerate(chosen.columns)}
        append_lines(target.harvested_path, chosen.select(json_object(members)).to_series())
    return chosen


def unfilled(project: Project, target: Suite, added: pl.DataFrame) -> list[str]:
    """The columns that the target's prompts or weights read, and some of these rows lack."""
    spec, rows = target.spec, Cases(added["id"], added, {})
    wordings = [project.model(model).wording for model in spec.models]
    prompts = [Prompt(own.prompt or spec.prompt, own.system or spec.system) for own in wordings]
    roles = {name: role for role, name in target.roles.items() if isinstance(name, str)}
    needed = {roles.get(name, name) for prompt in prompts for name in prompt.variables}
    return sorted(
        name
        for name in needed | set(spec.weights)
        if not rows.holding([name]) or rows.column(name).has_nulls()
    )
