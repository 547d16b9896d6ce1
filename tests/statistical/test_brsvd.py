"""Calibration. `make validate` does the same at more length, and on real genotypes."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from tests.brsvd_studies import analyse, simulate
from tests.reference import brsvd as reference


def assert_level(p_values, level, least=0.8):
    """Within four binomial standard errors, after `least` allows for a discrete statistic."""
    margin = 4 * np.sqrt(level / len(p_values))
    assert least * level - margin < np.mean(p_values < level) < level + margin


def test_null_p_values_and_bayes_factors_of_unrelated_people():
    result = analyse(simulate(1, samples=400, variants=20_000, heritability=0, ld=0))
    for p_values in (result.p_value, result.p_perm):
        assert stats.kstest(p_values, "uniform").statistic < 0.015
        assert_level(p_values, 0.05, least=1)
        assert_level(p_values, 0.001, least=1)
    for threshold in (3, 20):
        assert np.mean(result.log10_bf > np.log10(threshold)) <= 1 / threshold


@pytest.mark.parametrize("case_fraction", [None, 0.3])
def test_relatives_with_a_polygenic_trait_do_not_inflate_the_test(case_fraction):
    sizes = {"samples": 480, "variants": 15_000, "sibship": 12, "ld": 0, "large_effects": 0}
    study = simulate(2, heritability=0.8, case_fraction=case_fraction, **sizes)
    assert_level(analyse(study).p_value, 0.05, least=1)
    assert np.mean(analyse(study, prior_scale=1e-12).p_value < 0.05) > 0.12


def test_level_holds_with_one_case_to_ten_controls_and_rare_variants():
    study = simulate(3, samples=550, variants=10, heritability=0, case_fraction=1 / 11)
    rng = np.random.default_rng(3)
    counts = (rng.random((2, 60_000, 550), np.float32) < 0.01).sum(axis=0, dtype=np.int8)
    result = analyse(replace(study, counts=counts[counts.any(axis=1)]))
    for level in (0.05, 0.01, 0.001):
        assert_level(result.p_value, level, least=0.5)
    assert np.mean(result.p_value < 1e-4) < 2e-4
    assert np.mean(result.log10_bf > np.log10(3)) <= 1 / 3


def test_heritability_drawn_from_the_prior_has_uniform_ranks_and_effects_are_covered():
    rng, study = np.random.default_rng(4), simulate(4, samples=60, variants=80, sibship=4)
    x, ranks, null_bayes_factors, errors = study.x, [], [], []
    for h2 in rng.random(150):
        beta = rng.normal(0, np.sqrt(reference.scale_of(x, h2)), x.shape[1])
        noise = rng.standard_normal(60)
        heritability = analyse(study.with_trait(x @ beta + noise)).heritability
        ranks.append(heritability.mass[heritability.grid < h2].sum())
        given = analyse(study.with_trait(x @ beta + noise), prior_scale=reference.scale_of(x, h2))
        errors.append((given.post_mean - beta) / given.post_sd)
        null_bayes_factors.append(analyse(study.with_trait(noise)).heritability.log10_bf)
    assert stats.kstest(ranks, "uniform").pvalue > 0.01
    assert np.std(errors) == pytest.approx(1, abs=0.03)
    assert np.mean(np.array(null_bayes_factors) > np.log10(10)) <= 1 / 10


def test_real_permutations_equal_the_oracle_and_the_closed_form():
    study = simulate(5, samples=200, variants=400, lowest_frequency=0.1)
    closed, real = analyse(study), analyse(study, permutations=10_000)
    rng = np.random.default_rng(5)
    oracle = reference.permutation_p(study.x, study.z, study.y, real.fit.prior_scale, rng, 10_000)
    assert np.abs(real.p_perm - oracle).max() < 0.03
    assert np.abs(closed.p_perm - real.p_perm).max() < 0.025
    assert real.p_perm.min() >= 1 / 10_001


def test_closed_form_is_not_anticonservative_for_rare_variants_and_a_skewed_trait():
    rng = np.random.default_rng(6)
    study = simulate(6, samples=300, variants=3000, lowest_frequency=0.002, covariates=0, ld=0)
    study = study.with_trait(rng.lognormal(size=300))
    closed = analyse(study)
    real = reference.permutation_p(study.x, study.z, study.y, closed.fit.prior_scale, rng, 10_000)
    tail = (real > 0.002) & (real < 0.05)
    assert (closed.p_perm[tail] / real[tail]).min() > 0.6
    assert np.median(closed.p_perm[tail] / real[tail]) < 1.3


def test_level_holds_for_rare_variants_and_a_long_tailed_trait():
    rng = np.random.default_rng(7)
    study = simulate(7, samples=400, variants=3000, lowest_frequency=0.002, sibship=2, ld=0)
    results = [analyse(study.with_trait(rng.lognormal(size=400))) for _ in range(8)]
    p_value = np.concatenate([result.p_value for result in results])
    assert 0.04 < np.mean(p_value < 0.05) < 0.06
    assert np.mean(p_value < 0.001) < 0.0015
