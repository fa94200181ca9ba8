"""Compare two runs on the unchanged cases that they share."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

import numpy as np
import polars as pl

from squer_assets.hashing import digest
from squer_assets.lake.store import Row
from squer_assets.metrics import Metric
from squer_assets.metrics.totals import Scored
from squer_assets.pipeline.baseline_file import SavedRun
from squer_assets.pipeline.commit import LATENCY_P95
from squer_assets.pipeline.runs import Run
from squer_assets.pipeline.slice import METHODS
from squer_assets.stats import family
from squer_assets.stats.resampling import Ints, Totals

COUNTS = ("n_shared", "n_added", "n_removed", "n_edited")


@dataclass(frozen=True)
class Comparison:
    kind: str  # what `old` is to `new`: its baseline, its previous run, a file, or chosen
    new: Run
    old: Run | SavedRun
    rows: list[Row]
    counts: dict[str, int]

    @property
    def shown(self) -> list[Row]:
        """The rows without discovered slices that only echo a regression of the whole set."""
        return [row for row in self.rows if not row["is_echo"]]

    @property
    def mismatched(self) -> list[str]:
        return mismatched(self.new, self.old)

    @property
    def other_opponents(self) -> list[str]:
        return _other_opponents(self.new, self.old)


def _versions(run: Run | SavedRun) -> dict[str, str]:
    return {name: entry["version"] for name, entry in run.manifest["metrics"].items()}


def mismatched(new: Run, old: Run | SavedRun) -> list[str]:
    """The metrics that both have, in different versions. Such scores are never compared."""
    theirs = _versions(old)
    return [name for name, ours in _versions(new).items() if theirs.get(name, ours) != ours]


def _other_opponents(new: Run, old: Run | SavedRun) -> list[str]:
    """The win rates that are against different opponents. These are never compared either."""
    are_rivals = isinstance(old, Run) and old.version == new.version and old.model != new.model
    key = "run_id" if are_rivals else "model"  # over time, it is the rate against a name
    ours, theirs = (
        {name: m["opponent"][key] for name, m in run.manifest["metrics"].items() if "opponent" in m}
        for run in (new, old)
    )
    return [name for name, opponent in ours.items() if theirs.get(name, opponent) != opponent]


def mend_for(old: Run | SavedRun) -> str:
    command = f"`squer rescore {old.commit['run_id']}`"
    return (
        f"{command} and `squer baseline save`, where that run is"
        if isinstance(old, SavedRun)
        else command
    )


def compare(kind: str, new: Run, old: Run | SavedRun, *, keep: bool = True) -> Comparison:
    """With `keep`, the rows are stored in the lake, where the next call finds them."""
    lake, suite, eval_set = new.runs.lake, new.commit["suite"], new.eval_set
    sides = [run.commit["slices_part"] for run in (new, old)]
    inputs = [kind, sides, eval_set.layout.spec, eval_set.part, METHODS]
    part = f"{new.commit['run_id']}-{digest(inputs, getattr(old, 'cases', None), length=12)}"
    if lake.has("comparisons", suite, part):
        rows = lake.rows("comparisons", suite, [part])
        return Comparison(kind, new, old, rows, {name: rows[0][name] for name in COUNTS})
    shared, edited, counts = shared_cases(new, old)
    facts = {
        "kind": kind,
        "run_id": new.commit["run_id"],
        "baseline_run_id": old.commit["run_id"],
        "suite": suite,
        "model": new.model,
        "baseline_model": old.model,
        "slices_part": sides[0],
        "baseline_slices_part": sides[1],
        **counts,
    }
    rows = [{**facts, **row} for row in _rows(new, old, shared)]
    if keep and rows:
        if len(edited):
            pair = {name: facts[name] for name in ("run_id", "baseline_run_id")}
            lake.write("edited_cases", suite, part, edited.lazy(), **pair)
        lake.write("comparisons", suite, part, rows, compared_at=datetime.now(UTC))
    return Comparison(kind, new, old, rows, counts)


def shared_cases(
    new: Run, old: Run | SavedRun
) -> tuple[pl.DataFrame, pl.DataFrame, dict[str, int]]:
    """The ids and rows of the cases that both had unchanged, the edited ones, and the counts."""
    shared = new.eval_set.cases.ids.to_frame().with_row_index("row")
    if new.commit["dataset_hash"] == old.commit["dataset_hash"]:
        return shared, shared.clear(), dict(zip(COUNTS, (len(shared), 0, 0, 0), strict=True))
    ours, theirs = (run.contents(old.manifest["case_columns"]) for run in (new, old))
    both, same = (ours.join(theirs, on=on, how="semi") for on in (["case_id"], ours.columns))
    edited = both.join(same, on="case_id", how="anti").select("case_id")
    sizes = (len(same), len(ours) - len(both), len(theirs) - len(both), len(edited))
    return shared.join(same, "case_id", "semi"), edited, dict(zip(COUNTS, sizes, strict=True))


def _rows(new: Run, old: Run | SavedRun, shared: pl.DataFrame) -> list[Row]:
    eval_set = new.eval_set
    unlike = {*mismatched(new, old), *_other_opponents(new, old)}
    layout, size = eval_set.layout, len(eval_set.cases)
    directions = {row["metric"]: row["direction"] for row in new.slices}
    scores = [run.scores().join(shared.lazy(), on="case_id") for run in (new, old)]
    pairs = []
    for full_name, direction in directions.items():
        name = full_name.partition(".")[0]
        if name in old.manifest["metrics"] and name not in unlike:
            sides = [
                side.filter(metric=full_name).sort("row", "sample").collect() for side in scores
            ]
            sign = 1 if direction == "higher" else -1
            pairs.append(_pair(full_name, new.metric(name), sides, size, sign))
    searched = layout.searched([*eval_set.recorded, *new.manifest["metric_columns"]])
    found = [pair for pair in pairs if pair]
    rows = family.compare(found, layout.slices, searched, layout.clusters, layout.weights_of)
    answers = [run.answers().join(shared.lazy(), on="case_id").collect() for run in (new, old)]
    members = {**searched, **layout.slices}
    changes = {
        key: _cost_changes(answers, members[key], size)
        for key in {(r["slice"], r["slice_value"]) for r in rows}
    }
    order = {name: index for index, name in enumerate(directions)}
    rows.sort(key=lambda row: (order[row["metric"]], row["is_discovered"]))
    return [{**row, **changes[row["slice"], row["slice_value"]]} for row in rows]


def _pair(
    name: str, metric: Metric | None, sides: list[pl.DataFrame], size: int, sign: int
) -> family.Pair | None:
    cases = [side["row"].to_numpy().astype(np.int64) for side in sides]
    with np.errstate(invalid="ignore"):
        new, old = (
            np.bincount(rows, side["value"].to_numpy(), size) / np.bincount(rows, minlength=size)
            for rows, side in zip(cases, sides, strict=True)
        )
    both, is_part = pl.concat(sides), "." in name
    with_stats = both["stats"].count()
    if np.isnan(new - old).all() or 0 < with_stats < len(both) or (with_stats and not metric):
        return None
    scored = Scored.of(metric or Metric(), both, is_part=is_part)
    bounds = scored.metric.bounds or ((0, 1) if np.isin(scored.values, (0, 1)).all() else None)
    stacked = None
    if scored.stats is not None:
        is_new = np.arange(len(both)) < len(sides[0])
        has = not scored.metric.no_interval, scored.metric.has_test
        stacked = family.Stacked(np.concatenate(cases), is_new, partial(_totals_on, scored), *has)
    return family.Pair(name, new, old, sign, bounds, is_part, stacked)


def _totals_on(scored: Scored, chosen: family.Flags) -> Totals:
    return scored.take(np.flatnonzero(chosen)).totals


def _cost_changes(answers: list[pl.DataFrame], members: Ints, size: int) -> Row:
    inside = np.zeros(size, bool)
    inside[members] = True
    cost = pl.col("cost_usd")
    figures = {
        "latency_p95_delta_ms": LATENCY_P95,
        "cost_per_1k_delta_usd": pl.when(~cost.has_nulls()).then(cost.mean() * 1000),
    }
    new, old = (side.filter(inside[side["row"].to_numpy()]).select(**figures) for side in answers)
    return (new - old).row(0, named=True)
