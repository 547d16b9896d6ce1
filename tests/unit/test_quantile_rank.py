"""The kernels and fits of quantile-rank against dense grids and the paper's Gibbs sampler."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, softmax
from scipy.stats import norm

from bhgen_cli.kernels.quantile_rank import Likelihood
from bhgen_cli.mcmc.chains import Sampling
from bhgen_cli.models.annotations import Annotations
from bhgen_cli.models.quantile_rank.analysis import ranks
from bhgen_cli.models.quantile_rank.comparisons import rank_by_count, rank_linearly
from bhgen_cli.models.quantile_rank.cutoff import cutoff_p
from bhgen_cli.models.quantile_rank.quantile import (
    PAPER_QUANTILES,
    rank_by_quantiles,
    sample_quantiles,
)
from bhgen_cli.models.quantile_rank.rows import Predictors, Rows
from bhgen_cli.models.quantile_rank.two_groups import rank_by_two_groups
from bhgen_cli.simulate.quantile_rank import Scenario, draw_signals
from tests.reference import quantile_rank as reference

TAUS = np.array(PAPER_QUANTILES)


def annotations_of(values):
    return Annotations.of([f"a{k}" for k in range(len(values[0]))], values)


def study(n, **scenario):
    rng = np.random.default_rng(n)
    signals = draw_signals(rng, Scenario(variants=n, **scenario))
    return np.abs(signals.effect + rng.standard_normal(n)), signals.annotations.copy()


def fit(statistic, values, taus=TAUS, threads=1):
    return rank_by_quantiles(statistic, Predictors.of(annotations_of(values)), taus, threads)


def field(ranking, name):
    return np.array([getattr(parameter, name) for parameter in ranking.parameters])


@pytest.mark.parametrize("taus", [TAUS, [0.5], [0.25, 0.75], [0.1, 0.5, 0.9, 0.6, 0.9]])
def test_posterior_and_marginal_match_integration_with_crossing_and_tied_knots(taus):
    rng, taus = np.random.default_rng(1), np.array(taus)
    for centre, spread in [(1, 0), (1, 0.2), (2, 3), (40, 3), (-20, 3), (198, 2)]:
        knots = rng.normal(centre, spread, len(taus))
        statistic = np.array([0, 0.3, 1, 2.5, 5.45, 9, 38, 200])
        likelihood = Likelihood(np.ones((1, 8), np.float32), statistic, np.ones(8), taus)
        expected = np.array([reference.posterior(t, knots, taus) for t in statistic]).T
        np.testing.assert_allclose(likelihood.posterior(knots, 0, 8, False), expected, atol=1e-8)
        np.testing.assert_allclose(
            likelihood.posterior(knots, 0, 8, True)[2],
            expected[2] - reference.log_mass_above_zero(knots, taus),
            atol=1e-8,
        )


def test_gradient_and_information_match_differences():
    rng, n, step = np.random.default_rng(2), 150, 1e-5
    design = np.vstack([np.ones(n), rng.normal(size=(2, n))]).astype(np.float32)
    statistic, beta = np.abs(rng.normal(0, 2, n)), rng.normal(0.5, 0.7, 18)
    likelihood = Likelihood(design, statistic, np.full(n, 2.0), TAUS)
    value, gradient, information = likelihood.derivatives(beta, 0, n)
    expected = reference.log_likelihood(statistic, design.T, beta.reshape(6, 3), TAUS)
    assert value == pytest.approx(2 * expected, abs=1e-7)
    for k, move in enumerate(step * np.eye(18)):
        up, down = (likelihood.derivatives(beta + sign * move, 0, n) for sign in (1, -1))
        assert gradient[k] == pytest.approx((up[0] - down[0]) / (2 * step), abs=1e-4)
        np.testing.assert_allclose(information[k], (down[1] - up[1]) / (2 * step), atol=1e-4)


def test_reported_coefficients_are_the_mode_in_given_units_and_give_the_variants_results():
    statistic, values = study(200, annotations=2, continuous=1, causal_share=0.1)
    values[:, 0] = 50 + 20 * values[:, 0]
    statistic[0] = 200
    ranking = fit(statistic, values)
    beta, design = field(ranking, "mean").reshape(3, 6).T, np.column_stack([np.ones(200), values])
    best = reference.log_likelihood(statistic, design, beta, TAUS)
    move = (
        0.02 * field(ranking, "sd").reshape(3, 6).T * np.random.default_rng(3).normal(size=(6, 3))
    )
    up, down = (reference.log_likelihood(statistic, design, beta + m, TAUS) for m in (move, -move))
    assert abs(up - down) < 0.1 * (2 * best - up - down)
    for j in range(10):
        mean, variance, _ = reference.posterior(statistic[j], beta @ design[j], TAUS)
        log10_bf = reference.log10_bf(statistic[j], beta @ design[j], TAUS)
        found = ranking.post_mean[j], ranking.post_sd[j] ** 2, ranking.log10_bf[j]
        assert found == pytest.approx((mean, variance, log10_bf), abs=1e-5)


def test_condensed_rows_give_the_same_likelihood():
    statistic, values = study(50_000)
    predictors = Predictors.of(annotations_of(values))
    few, every = Rows.condensed(predictors, statistic), Rows.each(predictors, statistic)
    beta = np.random.default_rng(4).normal(0.3, 0.3, 36)
    assert len(few.statistic) < 5000
    short, long = (
        Likelihood(r.design, r.statistic, r.weight, TAUS).derivatives(beta, 0, len(r.weight))
        for r in (few, every)
    )
    for found, expected in zip(short, long, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-7 * len(statistic))


def test_a_large_study_recovers_its_model_whatever_the_threads():
    statistic, values = study(100_000, annotations=2, continuous=2)
    predictors = Predictors.of(annotations_of(values))
    np.testing.assert_array_equal(*(fit(statistic, values, threads=t).score for t in (1, 2)))
    one, two = (rank_by_two_groups(statistic, predictors, threads) for threads in (1, 2))
    np.testing.assert_array_equal(one.score, two.score)
    true_effect = 2 * norm.ppf(0.8)
    assert np.all(np.abs(field(one, "mean") - true_effect)[1:3] < 3 * field(one, "sd")[1:3])


@pytest.mark.parametrize("largest", [30, 200, 1e4])
def test_fits_survive_an_annotation_that_marks_only_huge_statistics(largest):
    statistic, values = study(1000, annotations=2)
    values[:, 1] = np.arange(1000) < 12
    statistic[:12] = np.linspace(largest / 2, largest, 12)
    predictors = Predictors.of(annotations_of(values))
    for ranking in (fit(statistic, values), rank_by_two_groups(statistic, predictors)):
        assert np.isfinite([ranking.post_mean, ranking.post_sd, ranking.log10_bf]).all()
        np.testing.assert_array_equal(np.argsort(-ranking.score)[:12], np.arange(12)[::-1])


def test_sampler_matches_the_papers_gibbs_sampler_on_a_skewed_posterior():
    statistic, values = study(100, annotations=1, causal_share=0.1)
    taus, design = (0.7, 0.9), np.column_stack([np.ones(100), values])
    draws, post_mean = reference.gibbs(statistic, design, taus, 16_000, np.random.default_rng(5))
    draws = draws[500:].swapaxes(1, 2).reshape(-1, 4)
    predictors = Predictors.of(annotations_of(values))
    ranking = sample_quantiles(statistic, predictors, taus, Sampling(iterations=2000))
    assert ranking.samples.converged
    assert np.all(np.abs(field(ranking, "mean") - draws.mean(axis=0)) < 0.1 * draws.std(axis=0))
    np.testing.assert_allclose(field(ranking, "sd"), draws.std(axis=0), rtol=0.08)
    np.testing.assert_allclose(ranking.post_mean, post_mean, atol=0.05)


def test_engines_agree():
    statistic, values = study(20_000)
    fast = fit(statistic, values)
    sampled = sample_quantiles(statistic, Predictors.of(annotations_of(values)), TAUS, Sampling())
    assert sampled.samples.converged
    assert np.all(np.abs(field(fast, "mean") - field(sampled, "mean")) < 0.25 * field(fast, "sd"))
    np.testing.assert_allclose(field(fast, "sd"), field(sampled, "sd"), rtol=0.12)
    for name in ("post_mean", "post_sd", "log10_bf"):
        np.testing.assert_allclose(getattr(fast, name), getattr(sampled, name), atol=0.02)


def test_two_groups_matches_a_plain_fit():
    statistic, values = study(3000, annotations=1, causal_share=0.1)
    ranking = rank_by_two_groups(statistic, Predictors.of(annotations_of(values)))
    edges, counts = [*np.arange(1, 4, 0.25), 4, 4.5, 5, 6, 8, 12], [0.02] * 4 + [0.1] * 13
    slab, null = reference.slab_moments(statistic, edges), 2 * norm.pdf(statistic)
    x, scale = values[:, 0] - values[:, 0].mean(), ranking.parameters[-1].mean

    def loss(point):
        prior, weights = expit(point[0] + point[1] * x), softmax(np.append(0, point[2:]))
        log_prior = norm.logpdf(point[:2], [-4, 0], [4, scale]).sum() + np.log(weights) @ counts
        return -log_prior - np.log(prior * (slab[0] @ weights) + (1 - prior) * null).sum()

    point = minimize(loss, np.append(-3.0, np.zeros(17))).x
    density, first, second = slab @ softmax(np.append(0, point[2:]))
    assert ranking.parameters[1].mean == pytest.approx(point[1], abs=2e-3)
    np.testing.assert_allclose(ranking.log10_bf, np.log10(density / null), atol=2e-3)
    associated = expit(ranking.score)
    plain = expit(point[0] + point[1] * x + np.log(0.9 * density / null))
    np.testing.assert_allclose(associated, plain, atol=5e-3)
    np.testing.assert_allclose(ranking.post_mean, associated * first / density, atol=2e-3)
    variance = associated * second / density - (associated * first / density) ** 2
    np.testing.assert_allclose(ranking.post_sd**2, variance, atol=5e-3)


def test_linear_model_is_least_squares_shrinkage():
    statistic, values = study(2000, annotations=2, continuous=1, causal_share=0.3, mean_z=5)
    ranking = rank_linearly(statistic, Predictors.of(annotations_of(values)))
    design = np.column_stack([np.ones(2000), values])
    beta, (squares,), *_ = np.linalg.lstsq(design, statistic)
    total, fitted = squares / 1997, design @ beta
    np.testing.assert_allclose(field(ranking, "mean"), [*beta, total - 1], rtol=1e-5)
    np.testing.assert_allclose(
        ranking.post_mean, statistic - (statistic - fitted) / total, atol=1e-5
    )
    density = norm.pdf(statistic, fitted, total**0.5) / norm.sf(0, fitted, total**0.5)
    expected = np.log10(density / (2 * norm.pdf(statistic)))
    np.testing.assert_allclose(ranking.log10_bf, expected, atol=1e-5)


def test_filter_counts_ones_and_scores_above_their_mean():
    ranking = rank_by_count(annotations_of([[1, 1, 9.5], [0, 1, 9], [0, 0, 2], [1, 0, 3]]))
    assert ranking.score.tolist() == [3, 2, 0, 1]


@pytest.mark.parametrize("threshold", [0.8, 0.5, 0.05, 1e-3])
def test_a_cut_off_is_found_even_with_a_few_strays(threshold):
    statistic = study(100_000)[0]
    kept = statistic[2 * norm.sf(statistic) < threshold]
    with_strays = np.append(kept, statistic[: len(kept) // 500])
    assert cutoff_p(with_strays) == pytest.approx(threshold, rel=0.06)


@pytest.mark.parametrize("n", [1, 5, 30, 100, 1000, 100_000])
def test_whole_studies_are_not_taken_for_cut_off(n):
    rng = np.random.default_rng(n)
    for sd in (1, 2, 10):
        statistic = np.abs(rng.normal(0, sd, n))
        assert cutoff_p(statistic) is None
        assert cutoff_p(statistic.round(1)) is None


def test_ties_go_to_the_smaller_p_and_then_to_the_earlier_row():
    statistic, neg_log10_p, score = np.random.default_rng(6).integers(9, size=(3, 5000)) / 8
    by_p, by_score = map(np.argsort, ranks(statistic, neg_log10_p, score, threads=2))
    np.testing.assert_array_equal(by_p, np.lexsort((-statistic, -neg_log10_p)))
    np.testing.assert_array_equal(by_score, np.lexsort((-statistic, -neg_log10_p, -score)))
