"""Intervals, against SciPy and by their coverage."""

import numpy as np
import pytest
import simulations
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from squer_assets.stats.intervals import mean_estimate
from squer_assets.stats.resampling import Design


def estimate(values, bounds=(0, 1), cases=None):
    values = np.asarray(values, dtype=float)
    return mean_estimate(
        values, Design.of(np.arange(len(values)) if cases is None else cases), bounds
    )


def test_twelve_of_twelve():
    assert estimate([1] * 12)[1:] == (pytest.approx(0.7575, abs=1e-4), 1, "wilson")


@given(st.integers(0, 50), st.integers(1, 50))
def test_pass_fail_is_scipys_wilson(passed, failed):
    expected = stats.binomtest(passed, passed + failed).proportion_ci(method="wilson")
    assert estimate([1] * passed + [0] * failed)[1:3] == pytest.approx(tuple(expected))


def test_a_constant_slice_keeps_a_width():
    _, low, high, _ = estimate([0.5] * 10)
    assert low < 0.3 < 0.7 < high


@pytest.mark.parametrize("n", [400, 6000])
def test_a_mean_is_close_to_students_interval(n):
    values = np.random.default_rng(1).normal(10, 2, n)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert estimate(values, None)[1:3] == pytest.approx(tuple(expected), abs=0.02)


def test_copies_of_a_sample_add_no_certainty():
    values = np.random.default_rng(2).random(30)
    copied = estimate(np.repeat(values, 5), cases=np.repeat(np.arange(30), 5))
    assert copied[:3] == pytest.approx(estimate(values)[:3])


@pytest.mark.parametrize("family", ["pass/fail", "skewed", "clustered"])
def test_intervals_cover_from_twenty_cases(family):
    assert simulations.coverage(family, 20, 900) >= 0.93


def test_intervals_of_set_level_metrics_cover_from_200_cases():
    assert np.mean([simulations.coverage(name, 200, 60) for name in simulations.SET_LEVEL]) >= 0.92
