"""Paired tests and their correction, against SciPy, statsmodels and simulation."""

import numpy as np
import pytest
import simulations
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

from squer_assets.stats import family, paired
from squer_assets.stats.resampling import Design


def p_of(differences, units=None):
    differences = np.asarray(differences, dtype=float)
    units = np.arange(len(differences)) if units is None else units
    return paired.mean_test(differences, Design.of(units)).p


@given(st.integers(0, 300), st.integers(0, 300), st.integers(1, 50))
def test_pass_fail_is_mcnemars_exact_test(up, down, same):
    expected = mcnemar([[same, up], [down, 0]], exact=True).pvalue
    assert p_of([1] * up + [-1] * down + [0] * same) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(5))
def test_few_differences_get_the_exact_permutation_test_and_many_the_t_test(seed):
    few, many = (np.random.default_rng(seed).normal(1.5 / n**0.5, 1, n) for n in (12, 500))
    exact = stats.permutation_test((few,), np.mean, permutation_type="samples", n_resamples=np.inf)
    assert p_of(few) == pytest.approx(exact.pvalue, abs=2e-3)
    assert p_of(many) == pytest.approx(stats.ttest_1samp(many, 0).pvalue)


def test_a_cluster_counts_once():
    assert p_of([1] * 40, np.arange(40) // 10) == p_of([1] * 4) == 0.125


@settings(max_examples=5)  # statsmodels collects garbage on each call
@given(st.lists(st.floats(0, 1), min_size=4, max_size=12))
def test_equal_weights_give_holms_correction(p):
    expected = multipletests(p, method="holm")[1]
    assert family.holm(np.array(p), np.ones(len(p))) == pytest.approx(expected)


def test_cases_needed():
    assert paired.cases_needed(1 / 9, 0.03, 0.05) == 969


def test_a_set_level_test_agrees_with_the_exact_one_on_a_mean():
    for up, down in [(14, 6), (30, 2)]:
        old = np.array([0.0] * up + [1] * down + [1] * 60)
        new = np.array([1.0] * up + [0] * down + [1] * 60)
        both, cases = np.concatenate([new, old]), np.tile(np.arange(len(new)), 2)
        found = paired.aggregate_test(
            lambda w, both=both: w @ both / w.sum(axis=1),
            np.arange(len(both)) < len(new),
            Design.of(cases),
            len(new),
        )
        assert np.log(found.p) == pytest.approx(np.log(p_of(new - old)), rel=0.25)


@pytest.mark.parametrize("kind", ["pass/fail", "skewed", "clustered"])
def test_equal_models_are_rarely_flagged(kind):
    assert simulations.false_alarms(kind, 100) <= 0.05 + 2 * (0.05 * 0.95 / 100) ** 0.5


@pytest.mark.parametrize("is_declared", [True, False])
def test_a_hidden_regression_is_found(is_declared):
    assert simulations.power(is_declared, 200) >= 0.9


def test_intervals_of_differences_cover():
    random, design, covered = np.random.default_rng(0), Design.of(np.arange(40)), []
    for _ in range(400):
        flips = random.choice([-1.0, 0, 1], 40, p=[0.03, 0.87, 0.1])
        for differences, truth in [(flips, 0.07), (flips * random.random(40), 0.035)]:
            low, high = paired.mean_interval(differences, design, (0, 1))
            covered.append(low <= truth <= high)
    assert min(np.mean(covered[::2]), np.mean(covered[1::2])) >= 0.93
