"""What there is to say about a run: its totals, and anything that qualifies them."""

from dataclasses import dataclass

import polars as pl

from squer_assets.lake.store import Lake, Row
from squer_assets.pipeline.score import JUDGE_ERROR
from squer_assets.text import count, dollars, share


@dataclass(frozen=True)
class RunReport:
    commit: Row
    slices: list[Row]
    notes: list[str]

    @property
    def totals(self) -> list[Row]:
        return [row for row in self.slices if row["slice"] == "all"]


def run_report(lake: Lake, commit: Row, commits: pl.DataFrame) -> RunReport:
    slices = lake.rows("slices", commit["suite"], [commit["slices_part"]])
    notes = [*_failures(lake, commit, slices), *_version_notes(commit, commits)]
    if commit["judge_cost_usd"]:
        cost, spent = (dollars(commit[f"judge_{name}_usd"]) for name in ("cost", "spent"))
        notes.append(f"its judging costs {cost}, of which this run spent {spent}")
    return RunReport(commit, slices, notes)


def _commonest(rows: pl.LazyFrame, column: str) -> list[tuple[str, int]]:
    counted = (
        rows.group_by(pl.col(column).fill_null("(purged)"))
        .len()
        .sort("len", column, descending=True)
    )
    return counted.head(3).collect().rows()


def _failures(lake: Lake, commit: Row, slices: list[Row]) -> list[str]:
    notes = [
        f"{count(n, 'answer')} ({share(n / commit['n_answers'])}) {words}"
        for kind, words in {"empty": "empty", "refused": "refused", "cut_off": "cut off"}.items()
        if (n := commit[f"n_{kind}"])
    ]
    if commit["n_errors"]:
        outputs = lake.read("outputs", commit["suite"], [commit["outputs_part"]])
        causes = _commonest(outputs.filter(status="error"), "error")
        notes += [f"{count(n, 'answer')} missing: {error}" for error, n in causes]
    if any(row["coverage"] < 1 for row in slices):
        scores = lake.read("scores", commit["suite"], commit["scores_parts"])
        failed = scores.filter(~pl.col("metric").str.contains(".", literal=True), JUDGE_ERROR)
        causes = _commonest(failed.select(why=pl.format("{}: {}", "metric", "reason")), "why")
        notes += [f"{count(n, 'judge error')} in {text}" for text, n in causes]
        skipped = scores.filter(~pl.col("metric").str.contains(".", literal=True), status="skipped")
        why = skipped.select(why=pl.format("by {}: {}", "metric", "reason"))
        notes += [f"{count(n, 'answer')} skipped {text}" for text, n in _commonest(why, "why")]
    return notes


def _version_notes(commit: Row, commits: pl.DataFrame) -> list[str]:
    """An alias such as `gpt-5.5` can move to another model while its name stays the same."""
    now = commit["model_version"]
    if " + " in now:
        return [
            f"its answers come from several model versions ({now}); --fresh asks them all again"
        ]
    before = commits.filter(
        pl.col("started_at") < commit["started_at"],
        pl.col("n_answers") > 0,
        model=commit["model"],
        model_fingerprint=commit["model_fingerprint"],
    ).sort("started_at")["model_version"]
    if len(before) and before[-1] != now and commit["provider"] != "recorded":
        return [f"the model version has moved from {before[-1]} to {now} since the last run"]
    return []
