"""What offline and online results, together, say of each change of model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl

from squer_assets.errors import InputError, unknown
from squer_assets.hashing import digest
from squer_assets.lake.store import Row
from squer_assets.pipeline.compare import compare
from squer_assets.pipeline.runs import Runs
from squer_assets.project.online import KEY, daily_totals, new_events, read_online
from squer_assets.stats.family import with_verdicts
from squer_assets.stats.periods import Period, difference, matched_difference
from squer_assets.yamlfile import label

_MISSES = "the eval set misses what users care about"
_MISMATCH = "the eval set doesn't match production"
_STRAY_SHARE, _STRAY_COUNT = 0.04, 1000  # so that a holdback of 5%, or a large one, is service
_READINGS = {  # by offline and online
    ("up", "up"): "ship",
    ("down", "down"): "roll back",
    ("up", "flat"): f"{_MISMATCH}: users don't see the gain",
    ("down", "flat"): f"{_MISMATCH}: users don't see the loss",
    ("flat", "up"): f"ship; {_MISSES}",
    ("flat", "down"): f"roll back; {_MISSES}",
    ("down", "up"): "they conflict, so trust online: ship",
    ("up", "down"): "they conflict, so trust online: roll back",
    ("flat", "flat"): "no difference: choose by cost and latency",
}


@dataclass(frozen=True)
class Reading:
    old: str
    new: str
    offline: str  # up, down, flat, mixed, unclear or missing
    online: str
    basis: str
    rows: list[Row]  # a difference for each side and metric

    @property
    def text(self) -> str:
        if found := _READINGS.get((self.offline, self.online)):
            return found
        if self.online in ("up", "down"):
            action = "ship" if self.online == "up" else "roll back"
            return f"offline can't tell, so trust online: {action}"
        why = {
            "mixed": "the online metrics disagree",
            "unclear": "online, neither a change nor its absence shows yet",
            "missing": "the two have no online metric in common",
            "flat": f"online is flat, and offline is {self.offline}",
        }
        return f"the data can't tell: {why[self.online]}"


def _latest(runs: Runs, table: str) -> pl.DataFrame:
    stored = runs.lake.read(table, runs.suite.name).sort("imported_at")
    return stored.unique(KEY, keep="last", maintain_order=True).collect()


def import_online(runs: Runs, path: Path, directions: Mapping[str, str]) -> int:
    """A metric keeps the direction that it was last given."""
    lake, suite = runs.lake, runs.suite.name
    with lake.lock("online", suite):
        stored = _latest(runs, "online")
        before = dict(stored.select("metric", "direction").rows())
        results, events = read_online(path, before), None
        models = {*runs.suite.spec.models, *runs.table["model"], *runs.project.models.homes}
        try:
            for kind, given, known in (
                ("model", set(results["model"]), models),
                ("metric", set(directions), set(results["metric"])),
            ):
                if stray := given - known:
                    raise InputError(unknown(kind, min(stray), known))
            if "values" in results:
                results, events = _totalled(results, _latest(runs, "online_events"), stored)
        except InputError as error:
            raise InputError(f"{label(path)}: {error}") from None
        directions, now = {**before, **directions}, datetime.now(UTC)
        rows = [
            row | {"direction": directions.get(row["metric"], "higher")}
            for row in results.to_dicts()
        ]
        part = digest(rows, now)
        if events is not None:
            lake.write("online_events", suite, part, events.lazy(), imported_at=now)
        lake.write("online", suite, part, rows, imported_at=now)
    return len(rows)


def _totalled(
    given: pl.DataFrame, earlier: pl.DataFrame, results: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The totals of a file's days, with the events of earlier files, and the events to store."""
    events = new_events(given, earlier)
    known = pl.concat([earlier.select(events.columns).join(events, KEY, "anti"), events])
    days = given.with_columns(pl.col("period").dt.truncate("1d"))
    totals = daily_totals(known.join(given, "metric", "semi")).join(days, KEY, "semi")
    if len(fewer := totals.join(results, KEY).filter(pl.col("n") < pl.col("n_right"))):
        model, metric, day, n = fewer.sort(KEY).select(*KEY, "n_right").row(0)
        raise InputError(
            f"{model} already has a total of {n:,.0f} for {metric} on {day:%Y-%m-%d}, and nothing "
            "tells whether it counts these events. Leave that day out, or import its new total."
        )
    return totals, events


def _trend(rows: list[Row], margin: float) -> str:
    """Flat is a finding: each interval must rule out a change beyond the margin."""
    if moved := {row["verdict"] for row in rows} - {"unclear"}:
        return {"better": "up", "worse": "down"}[moved.pop()] if len(moved) == 1 else "mixed"
    is_flat = all(
        row["ci_low"] is not None
        and max(-row["ci_low"], row["ci_high"]) <= margin * max(1, abs(row["baseline_value"]))
        for row in rows
    )
    return "missing" if not rows else "flat" if is_flat else "unclear"


def _offline(runs: Runs, old: str, new: str) -> list[Row]:
    """On the last version that both have run, or else on the cases that their last runs share."""
    theirs = runs.table.filter(model=old)["dataset_hash"].implode()
    ours = runs.last(pl.col("dataset_hash").is_in(theirs), model=new) or runs.last(model=new)
    other = ours and (runs.last(model=old, **ours.version) or runs.last(model=old))
    rows = compare("chosen", ours, other, keep=False).rows if ours and other else []
    return [row for row in rows if row["slice"] == "all" and "." not in row["metric"]]


def _in_service(results: pl.DataFrame) -> pl.DataFrame:
    """Each model's periods, without those that have only a few stray events of it."""
    n, periods = pl.col("n"), results.group_by("model", "period").agg(pl.max("n"))
    return periods.filter((n >= _STRAY_COUNT) | (n >= _STRAY_SHARE * n.max().over("model")))


def _online(results: pl.DataFrame, old: str, new: str) -> tuple[list[Row], str]:
    """Periods in which both served are the fairer test, unless they are a mere handover."""
    ours, theirs = (set(_in_service(results).filter(model=model)["period"]) for model in (new, old))
    results = results.filter(pl.col("model").is_in([new, old]))
    if together := 2 * len(ours & theirs) >= len(ours):
        results = results.filter(pl.len().over("metric", "period") == 2)
    rows: list[Row] = []
    for (metric,), own in results.sort("metric", "period").group_by("metric", maintain_order=True):
        sides = [
            [
                Period(row["value"], row["n"], None if row["is_rate"] else row["sd"] ** 2)
                for row in own.filter(model=model).to_dicts()
            ]
            for model in (new, old)
        ]
        if all(sides):
            found = (matched_difference if together else difference)(*sides)
            ends = (found.low, found.high) if np.isfinite(found.low) else (None, None)
            rows.append(
                {"metric": metric, "direction": own.sort("imported_at")["direction"][-1]}
                | {"n": int(sum(period.n for period in sides[0])), "p_value": found.p}
                | {"baseline_value": found.old, "value": found.new, "delta": found.new - found.old}
                | dict(zip(("ci_low", "ci_high"), ends, strict=True))
            )
    return with_verdicts(rows), "side by side" if together else "before and after"


def readings(runs: Runs, margin: float) -> Iterator[Reading]:
    """Each model that came into service, against the one that served most just before or then."""
    results = _latest(runs, "online")
    served = _in_service(results)
    order = {model: place for place, model in enumerate(runs.suite.spec.models)}
    starts = sorted(
        served.group_by("model").agg(pl.min("period")).rows(),
        key=lambda row: (
            row[1],
            row[0] != runs.suite.spec.baseline_model,
            order.get(row[0], len(order)),
            row[0],
        ),
    )
    for place, (new, start) in enumerate(starts[1:], 1):
        earlier = [model for model, first in starts[:place] if first < start] or [starts[0][0]]
        serving = served.filter(pl.col("model").is_in(earlier), pl.col("period") <= start)
        old = serving.sort("period", "n", "model")["model"][-1]
        offline, (online, basis) = _offline(runs, old, new), _online(results, old, new)
        rows = [{**row, "side": "offline"} for row in offline]
        rows += [{**row, "side": "online"} for row in online]
        yield Reading(old, new, _trend(offline, margin), _trend(online, margin), basis, rows)
