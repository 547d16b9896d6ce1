import numpy as np
import pytest
from scipy import stats
from scipy.linalg import block_diag
from scipy.special import expit

from bhgen_cli.kernels.hlasso_gibbs import polya_gamma_draws
from bhgen_cli.kernels.hlasso_linear import inverse_factors, invert_blocks, times_inverses
from bhgen_cli.kernels.hlasso_mixer import Mixer
from bhgen_cli.kernels.hlasso_sites import (
    balanced_spread,
    cavity_changes,
    laplace_moments,
    logistic_derivatives,
    match_sites,
    upper_quantiles,
)
from tests.reference import hlasso as reference


@pytest.mark.parametrize("rate", [1e-3, 1.0, 19.0, 25.0, 1e5])
@pytest.mark.parametrize("z", [0.0, 0.7, -4.0, 33.0, -500.0])
def test_tilted_laplace_matches_quadrature(z, rate):
    log_bf, mean, variance, size, upper = reference.tilted(z, rate)
    found = laplace_moments(np.array([z]), np.array([rate]))[:, 0]
    assert found[0] == pytest.approx(log_bf, abs=1e-6)
    assert found[1] == pytest.approx(mean, abs=1e-6 * variance**0.5)
    assert found[2:] == pytest.approx([variance, size], rel=1e-6)
    quantile = upper_quantiles(np.array([z]), np.array([[rate], [1.0]]), np.zeros(1))
    assert quantile[0] == pytest.approx(upper, abs=1e-4 * variance**0.5)


def test_logistic_site_matches_quadrature_at_any_width():
    mean, variance = np.reshape(np.meshgrid([-8.0, -1, 0, 3, 12], [1e-3, 1, 30, 1e4]), (2, -1))
    slope, curvature = logistic_derivatives(mean, variance)
    first, second = reference.logistic_tilted(mean, variance)
    # The mixture's error is absolute, so it counts for more where the integral is small.
    tolerance = 1e-6 + 1e-8 / expit(mean)
    assert np.all(np.abs(slope - (first - mean) / variance) < tolerance)
    assert np.all(np.abs((variance - variance**2 * curvature) / second - 1) < 10 * tolerance)
    assert np.isfinite(logistic_derivatives(np.array([-1e6, 1e6]), np.ones(2))).all()


@pytest.mark.parametrize("size", [1, 7, 64])
def test_inverse_factors_invert_singular_matrices_with_a_ridge(size):
    rng = np.random.default_rng(size)
    rows, ridges = rng.standard_normal((3, size, 5)), rng.uniform(0.01, 1, (3, size))
    grams = rows @ rows.transpose(0, 2, 1)
    for factor, gram, ridge in zip(inverse_factors(grams, ridges), grams, ridges, strict=True):
        np.testing.assert_allclose(
            factor.T @ factor, np.linalg.inv(gram + np.diag(ridge)), atol=1e-9
        )


@pytest.mark.parametrize("size", [8, 32])
def test_times_inverses_is_the_product_with_the_whole_matrix(size):
    rng = np.random.default_rng(size)
    factors = rng.standard_normal((3, size, size), np.float32)
    corner, vector = rng.normal(size=(2, 2)), rng.normal(size=3 * size - 3)
    blocks = block_diag(*factors)[:, : len(vector) - 2]
    whole = block_diag(blocks.T @ blocks, corner)
    np.testing.assert_allclose(times_inverses(factors, corner, vector), whole @ vector, atol=1e-3)


@pytest.mark.parametrize("size", [8, 16])
def test_weighted_blocks_are_inverted(size):
    rng = np.random.default_rng(size)
    rows, ridges = rng.standard_normal((3, size, 5)), rng.uniform(0.01, 1, (3, size))
    grams, weights = rows @ rows.transpose(0, 2, 1), np.array([0.1, 1, 7])
    factors, variances = np.empty_like(grams, np.float32), np.empty_like(ridges)
    invert_blocks(grams, weights, ridges, factors, variances)
    expected = np.linalg.inv(weights[:, None, None] * grams + ridges[:, None] * np.eye(size))
    np.testing.assert_allclose(factors.transpose(0, 2, 1) @ factors, expected, atol=1e-5)
    np.testing.assert_allclose(variances, np.einsum("bii->bi", expected))


def test_matched_sites_give_cavities_the_moments_of_quadrature():
    rng, p, n = np.random.default_rng(3), 260, 270
    precision, shift = rng.uniform(0.5, 4, p + n), rng.normal(size=p + n)
    penalties, trait, sites = (
        rng.uniform(1, 3, p),
        1.0 * (rng.random(n) < 0.5),
        np.empty((2, p + n)),
    )
    match_sites(precision, shift, penalties, trait, sites)
    variance = 1 / (precision + sites[0])
    mean = (shift + sites[1]) * variance
    for j in (0, 255, 259):
        error = precision[j] ** -0.5
        _, first, second, _, _ = reference.tilted(shift[j] * error, penalties[j] * error)
        assert (mean[j], variance[j]) == pytest.approx((first * error, second * error**2), 1e-5)
    sign = 2 * trait - 1
    first, second = reference.logistic_tilted(sign * shift[p:] / precision[p:], 1 / precision[p:])
    np.testing.assert_allclose([mean[p:], variance[p:]], [sign * first, second], atol=1e-5)


def test_cavity_changes_are_in_deviations_and_logs():
    new, old = ([4.0, 1 / 3], [6.0, 2.0]), ([1.0, 1.0], [1.0, 2.0])
    changes = cavity_changes(*np.array([*new, *old]), 1)
    np.testing.assert_allclose(changes, [3 - 1, (6 - 2) / 2, np.log(4), -np.log(3)])


def test_the_mixer_finds_a_fixed_point_that_damping_alone_would_flee():
    rng = np.random.default_rng(5)
    axes = np.linalg.qr(rng.normal(size=(40, 3)))[0]
    slopes, fixed = axes * [-2.0, 0.97, 0.5] @ axes.T, rng.uniform(5, 6, (2, 20))
    mixer, sites = Mixer(20), fixed + rng.normal(0, 0.1, (2, 20))
    for _ in range(14):
        matched = fixed + (slopes @ (sites - fixed).ravel()).reshape(2, 20)
        sites = mixer.next(sites, matched, np.linspace(-1, 1, 20), np.linspace(1, 2, 20))
    np.testing.assert_allclose(sites, fixed, atol=1e-5)


def test_the_mixer_shortens_a_step_that_sheds_too_much_precision():
    sites, matched = np.array([[1.0, 1], [0, 0]]), np.array([[0.0, 2], [1, 1]])
    moved = Mixer(2).next(sites, matched, np.zeros(2), np.ones(2))
    np.testing.assert_allclose(moved, [[0.4, 1.8], [0.6, 0.8]])


@pytest.mark.parametrize("start", [0.0, 1e4])
def test_the_balanced_spread_solves_its_equation(start):
    rng = np.random.default_rng(4)
    weights, ratios = rng.uniform(0.01, 0.25, 200), rng.lognormal(size=300)
    spread = balanced_spread(weights, ratios, 0.98, start)
    damped = weights / (1 + weights * spread)
    explained = damped.mean() / (damped.mean() + ratios)
    assert explained.sum() == pytest.approx(0.98 * spread * damped.sum())


@pytest.mark.parametrize("tilt", [0.0, -1.0, 3.0, 3.3, 12.0, 60.0])
def test_polya_gamma_matches_its_defining_sum(tilt):
    rng, count = np.random.default_rng(1), 200_000
    draws = polya_gamma_draws(rng, np.full(count, tilt))
    weights = 1 / (2 * np.pi**2 * (np.arange(100_000) + 0.5) ** 2 + tilt**2 / 2)
    assert abs(draws.mean() - weights.sum()) < 4 * np.sqrt(weights @ weights / count)
    sums = rng.standard_exponential((30_000, 100)) @ weights[:100] + weights[100:].sum()
    assert stats.ks_2samp(draws, sums).pvalue > 1e-3
