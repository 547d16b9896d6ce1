import numpy as np
import pytest
from scipy import optimize, special, stats

from bhgen_cli.models import special as ours
from bhgen_cli.models.evidence import benjamini_hochberg, inflation, posterior_fdr
from bhgen_cli.models.regression import Design, fit_null


def test_normal_functions_match_scipy_far_into_the_tails():
    z = np.concatenate([np.linspace(0.01, 45, 500), [200, 1e5]])
    np.testing.assert_allclose(ours.log_normal_cdf(-z), special.log_ndtr(-z), rtol=1e-12)
    np.testing.assert_allclose(ours.z_from_neg_log10_p(ours.neg_log10_p_from_z(z)), z, rtol=1e-8)
    p = np.array([0, 1e-300, 0.01, 0.5, 0.75, 1 - 1e-12, 1])
    np.testing.assert_allclose(ours.normal_quantile(p), special.ndtri(p), atol=1e-9)


def test_false_discovery_rates():
    p = np.random.default_rng(1).random(200).round(2) ** 3
    np.testing.assert_allclose(benjamini_hochberg(p), stats.false_discovery_control(p))
    np.testing.assert_allclose(posterior_fdr(p), [p[p <= value].mean() for value in p])
    assert np.isnan(posterior_fdr(np.array([np.nan, 0.2]))).tolist() == [True, False]


def test_inflation_is_the_scale_of_the_statistics():
    z = np.random.default_rng(2).normal(scale=1.2, size=200_000)
    assert inflation(ours.neg_log10_p_from_z(z)) == pytest.approx(1.44, abs=0.02)


def test_design_leaves_out_collinear_columns_whatever_their_scales():
    a, b = np.random.default_rng(3).normal(size=(2, 50))
    columns = np.column_stack([1e9 + 1e6 * a, np.full(50, 0.1), 1e-9 * b, a - b])
    design = Design.of(columns, ["huge", "constant", "tiny", "difference"])
    assert design.names == ("huge", "tiny")
    np.testing.assert_allclose(design.scales, [1e6 * a.std(), 1e-9 * b.std()])


def test_logistic_fit_is_the_maximum():
    rng = np.random.default_rng(4)
    design, offset = Design.of(rng.normal(size=(300, 2)), "ab").matrix, rng.normal(size=300)
    trait = (rng.random(300) < special.expit(design @ [-2, 1, 0] + offset)).astype(float)
    best = optimize.minimize(
        lambda a: -stats.bernoulli.logpmf(trait, special.expit(design @ a + offset)).sum(),
        [0, 0, 0],
    )
    fit = fit_null(design, trait, True, offset)
    np.testing.assert_allclose(fit.coefficients, best.x, atol=1e-4)
    assert fit.log_likelihood == pytest.approx(-best.fun)


def test_separated_people_drop_out_of_a_logistic_fit():
    only_cases = np.arange(100) < 10
    trait = (only_cases | (np.arange(100) % 3 == 0)).astype(float)
    fit = fit_null(Design.of(only_cases[:, None].astype(float), "a").matrix, trait, True)
    np.testing.assert_allclose(fit.mean, np.where(only_cases, 1, trait[10:].mean()), atol=1e-7)
