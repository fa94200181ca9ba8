"""Seeded simulations of the statistics: coverage, false alarms and power; and their speed."""

import argparse
import resource
import time
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from squer_assets.metrics import Batch, create_metrics
from squer_assets.metrics.base import Corpus
from squer_assets.metrics.scoring import evaluate
from squer_assets.metrics.totals import Scored
from squer_assets.pipeline.drift import REFERENCE_DAYS, drift_rows
from squer_assets.pipeline.slice import slice_rows
from squer_assets.stats import family
from squer_assets.stats.intervals import mean_estimate
from squer_assets.stats.resampling import Design

Random = np.random.Generator
SET_LEVEL = ("bleu", "macro_f1", "pr_auc")
POPULATION = 20_000


def _pass_fail(random: Random, n: int, turn: int) -> tuple[float, Any, int]:
    rate = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95)[turn % 6]
    return rate, random.random(n) < rate, 1


def _skewed(random: Random, n: int, turn: int) -> tuple[float, Any, int]:
    a, b = ((0.5, 4.5), (2, 8), (8, 1), (0.3, 0.3), (1, 1), (5, 0.5))[turn % 6]
    return a / (a + b), random.beta(a, b, n), 1


def _clustered(random: Random, n: int, turn: int) -> tuple[float, Any, int]:
    """n clusters of five pass/fail scores, each cluster with its own rate."""
    a, b = ((1, 1), (4, 1), (0.9, 0.1))[turn % 3]
    return a / (a + b), (random.random((n, 5)) < random.beta(a, b, (n, 1))).ravel(), 5


MEANS: dict[str, Callable[[Random, int, int], tuple[float, Any, int]]] = {
    "pass/fail": _pass_fail,
    "skewed": _skewed,
    "clustered": _clustered,
}


@cache
def population(name: str) -> Scored:
    """Many scored answers, whose total stands for the truth."""
    random = np.random.default_rng(1)
    if name == "bleu":
        lines = [random.integers(300, size=random.integers(5, 40)) for _ in range(POPULATION)]
        noisy = [np.where(random.random(len(x)) < random.beta(2, 4), 999, x) for x in lines]
        references, outputs = ([" ".join(map(str, x)) for x in side] for side in (lines, noisy))
    elif name == "macro_f1":
        true = random.choice(5, POPULATION, p=[0.45, 0.25, 0.15, 0.1, 0.05])
        said = np.where(random.random(POPULATION) < 0.75, true, random.integers(5, size=POPULATION))
        references, outputs = list(map(str, true)), list(map(str, said))
    else:
        true = random.random(POPULATION) < 0.15
        references = list(map(str, true.astype(int)))
        outputs = list(map(str, 1 / (1 + np.exp(1 - random.normal(1.5 * true)))))
    metric = create_metrics([name])[name]
    metric.bind(Corpus(None, ["reference"], lambda _: references))
    batch = Batch(outputs, [[text] for text in references], outputs, [None] * POPULATION, {})
    return Scored.of(metric, evaluate(name, metric, batch)[0], is_part=False)


def coverage(name: str, n: int, repeats: int) -> float:
    """How often the 95% interval holds the truth."""
    random, covered = np.random.default_rng(n), 0
    truth = population(name).total() if name in SET_LEVEL else 0
    for turn in range(repeats):
        if name in SET_LEVEL:
            drawn = population(name).take(random.integers(POPULATION, size=n))
            _, low, high, _ = drawn.estimate(Design.of(np.arange(n)))
        else:
            truth, values, size = MEANS[name](random, n, turn)
            _, low, high, _ = mean_estimate(
                values * 1.0, Design.of(np.arange(n * size) // size), (0, 1)
            )
        covered += low <= truth <= high
    return covered / repeats


def _slices(name: str, values: Any) -> dict[tuple[str, str], Any]:
    return {(name, str(value)): np.flatnonzero(values == value) for value in np.unique(values)}


def _searched(random: Random, n: int, columns: list[int]) -> dict[tuple[str, str], Any]:
    """Columns with those numbers of values, which have nothing to do with the scores."""
    found = {}
    for index, size in enumerate(columns):
        found |= _slices(f"other{index}", random.integers(size, size=n))
    return found


def false_alarms(kind: str, repeats: int, n: int = 1_200) -> float:
    """How often two equal models get any flag, with 40 declared slices and 20 searched ones."""
    random, flagged, cases = np.random.default_rng(2), 0, np.arange(n)
    clusters = cases // 3 if kind == "clustered" else cases
    for _ in range(repeats):
        ease = random.normal(size=n)
        new, old = (ease + random.normal(size=n)[clusters] for _ in range(2))
        scores = [np.exp(-np.exp(x)) if kind == "skewed" else (x > -0.5) * 1.0 for x in (new, old)]
        declared = {family.ALL: cases, **_slices("topic", cases * 40 // n)}
        pair = family.Pair("m", *scores, bounds=(0, 1))
        rows = family.compare([pair], declared, _searched(random, n, [4, 6, 10]), clusters)
        flagged += any(row["verdict"] != "unclear" for row in rows)
    return flagged / repeats


def power(is_declared: bool, repeats: int) -> float:
    """How often a language where 29% regress and 2% improve is flagged, under an overall gain."""
    random, flagged, cases = np.random.default_rng(3), 0, np.arange(400)
    language = _slices("language", cases // 100)
    down, up = np.where(cases < 100, 0.29, 0.02), np.where(cases < 100, 0.02, 0.15)
    for _ in range(repeats):
        draw = random.random(400)
        old, new = (
            (draw < down) | (draw > 0.6),
            ((draw >= down) & (draw < down + up)) | (draw > 0.6),
        )
        others = _searched(random, 400, [4, 5])  # as bands of length and one more column would be
        declared = {family.ALL: cases, **(language if is_declared else {})}
        pair = family.Pair("m", new * 1.0, old * 1.0, bounds=(0, 1))
        rows = family.compare([pair], declared, {**language, **others}, cases)
        flagged += ("language", "0", "worse") in [
            (r["slice"], r["slice_value"], r["verdict"]) for r in rows
        ]
    return flagged / repeats


def _month(random: Random, kind: str, planted: int | None) -> set[tuple[int, str]]:
    """The flagged days and slices of thirty days of 2,000 rows in four languages."""
    languages, days = np.arange(2_000) % 4, []
    slices = {family.ALL: np.arange(2_000), **_slices("language", languages)}
    layout = SimpleNamespace(slices=slices, cases=languages, clusters=slices[family.ALL])
    layout.weights_of = lambda _: None
    metric = create_metrics(["token_f1"])["token_f1"]
    for day in range(30):
        rates = np.array([0.85, 0.8, 0.7, 0.75]) - np.array([0, 0, 0.15, 0]) * (day == planted)
        means = rates[languages]
        values = (
            random.random(2_000) < means if kind == "pass/fail" else random.beta(means, 1 - means)
        )
        scores = {"m": (Scored(metric, values.astype(float), None), slices[family.ALL])}
        days.append(slice_rows(scores, layout, 1))
    return {
        (day, row["slice_value"])
        for day, own in enumerate(days)
        for row in drift_rows(
            own, [r for rows in days[:REFERENCE_DAYS] if rows is not own for r in rows]
        )
        if row["verdict"] != "steady"
    }


def quiet_months(repeats: int, kind: str = "pass/fail") -> float:
    random = np.random.default_rng(6)
    return np.mean([not _month(random, kind, None) for _ in range(repeats)])


def drift_power(repeats: int, kind: str = "pass/fail") -> float:
    """A drop of 15 points on one day, which may be a reference day, in one language."""
    random = np.random.default_rng(7)
    return np.mean([(n % 30, "2") in _month(random, kind, n % 30) for n in range(repeats)])


def speed() -> None:
    """The slice table of 100,000 cases, 8 continuous metrics and 40 slices."""
    from scipy.stats import bootstrap

    cases, values = np.arange(100_000), np.random.default_rng(4).beta(2, 5, (8, 100_000))
    slices = {
        family.ALL: cases,
        **_slices("topic", np.random.default_rng(5).integers(40, size=len(cases))),
    }
    layout = SimpleNamespace(slices=slices, cases=cases, clusters=cases, weights_of=lambda _: None)
    metric = create_metrics(["token_f1"])["token_f1"]
    started = time.perf_counter()
    slice_rows(
        {f"m{i}": (Scored(metric, row, None), cases) for i, row in enumerate(values)}, layout, 1
    )
    ours, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    times = []
    for rows in slices.values():
        started = time.perf_counter()
        options = {"n_resamples": 1_000, "method": "percentile", "batch": 50, "axis": -1}
        bootstrap((values[:, rows],), np.mean, **options)
        times.append(time.perf_counter() - started)
    print(f"speed: {ours:.2f} s, {peak / 1024:.0f} MB; {sum(times) / ours:.1f}× SciPy")
    print(f"  without the whole set, which needs no resampling here: {sum(times[1:]) / ours:.1f}×")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1_200)
    repeats = parser.parse_args().repeats
    speed()
    for name in [*MEANS, *SET_LEVEL]:
        sizes = (200, 500) if name in SET_LEVEL else (20, 50, 200)
        shares = [f"{coverage(name, n, repeats):.1%} at {n}" for n in sizes]
        print(f"coverage, {name}: {', '.join(shares)}", flush=True)
    for kind in MEANS:
        print(f"false alarms, {kind}: {false_alarms(kind, repeats):.1%}", flush=True)
    for kind, months in (("pass/fail", repeats), ("skewed", repeats // 4)):
        quiet, found = quiet_months(months, kind), drift_power(months, kind)
        print(f"drift, {kind}: {quiet:.1%} of months quiet, {found:.1%} of drops found")
    print(f"power: {power(True, repeats):.1%} declared, {power(False, repeats):.1%} discovered")
