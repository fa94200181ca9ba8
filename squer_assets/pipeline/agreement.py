"""How well a suite's judges agree with people, and the scores corrected by their labels."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import polars as pl

from squer_assets.hashing import digest
from squer_assets.lake.store import Row
from squer_assets.pipeline.labels import items_of, scale_of
from squer_assets.pipeline.runs import Run
from squer_assets.stats.agreement import corrected_mean, kappa, spearman

MIN_SPEARMAN = 0.6
MAX_AGE = timedelta(days=92)
MIN_TO_CORRECT = 20  # labels of one run; with fewer, the interval is not to be trusted
METHOD = 2  # stored rows of an earlier one are computed again


def agreement(current: list[Run]) -> list[Row]:
    """A row for each labelled criterion over all these runs, and one for each run's correction."""
    lake, suite = current[0].runs.lake, current[0].commit["suite"]
    if not (sheets := sorted(lake.parts("labels", suite))):
        return []
    part = digest(sheets, [run.commit["slices_part"] for run in current], METHOD)
    if not lake.has("agreement", suite, part):
        labels = lake.read("labels", suite).drop_nulls("value").sort("stored_at").collect()
        if not (rows := list(_rows(current, _on_scale(current[-1], labels)))):
            return []
        lake.write("agreement", suite, part, rows, measured_at=datetime.now(UTC))
    return lake.rows("agreement", suite, [part])


def is_low(row: Row) -> bool:
    return row["run_id"] is None and not (row["spearman"] or 0) >= MIN_SPEARMAN


def is_old(row: Row) -> bool:
    return bool(datetime.now(UTC) - row["labelled_at"] > MAX_AGE)


def _on_scale(run: Run, labels: pl.DataFrame) -> pl.DataFrame:
    """A 4 out of 5 says nothing about a judge that scores out of 10."""
    for name in run.manifest["metrics"]:
        if scale := scale_of(run, name):
            is_same = pl.col("low").eq_missing(scale[0]) & pl.col("high").eq_missing(scale[1])
            labels = labels.filter(is_same | (pl.col("metric").str.split(".").list.first() != name))
    return labels


def _rows(current: list[Run], labels: pl.DataFrame) -> Iterator[Row]:
    newest = labels.unique(["item", "metric"], keep="last").select(
        "item", "metric", "labelled_at", label="value"
    )
    scored = {
        run.model: run.scores()
        .drop("stats")
        .collect()
        .join(
            items_of(run).select("case_id", "sample", "item"),
            ["case_id", "sample"],
            "left",
        )
        .join(newest, ["item", "metric"], "left")
        for run in current
    }
    for metric in labels["metric"].unique().sort():
        name = metric.partition(".")[0]
        if not (entry := current[-1].manifest["metrics"].get(name)):
            continue
        alike = [
            run
            for run in current
            if run.manifest["metrics"].get(name, {}).get("version") == entry["version"]
        ]
        pairs = (
            pl.concat(scored[run.model].filter(metric=metric) for run in alike)
            .drop_nulls("label")
            .unique("item")
        )
        if pairs.is_empty():
            continue
        judge, people = pairs["value"].to_numpy(), pairs["label"].to_numpy()
        facts = {
            "metric": metric,
            "metric_version": entry["version"],
            "judge_version": entry["version"].partition("+")[0] if "judge" in entry else None,
            "judge_model": entry.get("judge", "").partition("#")[0] or None,
            "dataset_version": current[0].commit["dataset_version"],
            "labelled_at": pairs["labelled_at"].median(),
        }
        rho = dict(
            zip(("spearman", "ci_low", "ci_high"), spearman(judge, people) or (), strict=False)
        )
        yield {**facts, "n_labels": len(pairs), **rho, "kappa": kappa(judge, people)}
        for run in alike:
            drawn = labels.filter(
                metric=metric, model=run.model, dataset_hash=run.commit["dataset_hash"]
            )
            if figures := _corrected(scored[run.model].filter(metric=metric), set(drawn["item"])):
                yield {**facts, "run_id": run.commit["run_id"], "model": run.model, **figures}


def _corrected(scores: pl.DataFrame, drawn: set[str]) -> Row | None:
    """Only while the labels are a random sample of this very run: nearly all must still match."""
    answers = scores.group_by("item", maintain_order=True).agg(
        pl.mean("value"), pl.first("label"), copies=pl.len().cast(float)
    )
    is_drawn = answers["item"].is_in(list(drawn)).fill_null(False)
    sample, rest = answers.filter(is_drawn), answers.filter(~is_drawn)
    if len(sample) < max(MIN_TO_CORRECT, 0.9 * len(drawn)):
        return None
    columns = sample["label"], sample["value"], rest["value"], pl.concat([sample, rest])["copies"]
    found = corrected_mean(*(column.to_numpy() for column in columns))
    figures = dict(zip(("corrected_value", "ci_low", "ci_high"), found, strict=True))
    return {"n_labels": len(sample), "judged_value": scores["value"].mean(), **figures}
