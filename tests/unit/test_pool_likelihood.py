"""The pooled kernels against brute force."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from bhgen_cli.kernels.pool_tables import pool_likelihoods
from bhgen_cli.mcmc.chains import Sampling
from bhgen_cli.models.pool.association import is_testable, z_from_t
from bhgen_cli.models.pool.calibration import Calibration
from bhgen_cli.models.pool.dispersion import Dispersion
from bhgen_cli.models.pool.ladders import Layout
from bhgen_cli.models.pool.learning import Hyper
from bhgen_cli.models.pool.quadrature import fit_sites
from bhgen_cli.models.pool.sampler import sample_sites
from bhgen_cli.models.pool.study import (
    PAPER_PRIOR,
    Pools,
    Prior,
    Reads,
    draw_depths,
    draw_reads,
    draw_shares,
)
from tests.pool_studies import alternating
from tests.reference import pool as reference

INFORMATIVE = Prior(error_mean=-3.9, error_sd=0.3)
POSTERIOR = ("post_mean", "post_sd", "ci_lower", "ci_upper")


def draw(pools, depth, frequency, dispersion=0.0, n_sites=1, covariate_effect=0.0):
    rng = np.random.default_rng(1)
    odds = special.logit(frequency) + 0.7 * pools.design[:, -1]
    odds = odds + covariate_effect * pools.covariates.sum(axis=1)
    frequencies = np.tile(special.expit(odds), (n_sites, 1))
    shares = draw_shares(rng, pools.chromosomes, frequencies, dispersion)
    return draw_reads(rng, draw_depths(rng, depth, shares.shape), shares, 0.01)


@pytest.mark.parametrize("dispersion", [0, 0.02, 1, 30])
@pytest.mark.parametrize("chromosomes", [1, 2, 40, 124, 1000, 20_000])
def test_a_pool_likelihood_is_the_sum_over_every_allele_count(chromosomes, dispersion):
    layout = Layout.one_group(np.array([chromosomes]), 50_000)
    for frequency in (0.004, 0.05, 0.5, 0.97):
        depth = np.array([5.0, 60, 900, 50_000])
        alt = np.round(depth * (0.01 + 0.98 * round(frequency * chromosomes) / chromosomes))
        odds = special.logit(frequency) + 0.1
        value, _ = pool_likelihoods(layout, depth, alt, odds, 0.01, dispersion)
        value += special.gammaln(depth + 1) - special.gammaln([alt + 1, depth - alt + 1]).sum(
            axis=0
        )
        copies = reference.copies_given_odds(chromosomes, np.array(odds))
        exact = [
            reference.reads_given_copies(a, d, chromosomes, 0.01, dispersion) @ copies
            for a, d in zip(alt, depth, strict=True)
        ]
        assert value == pytest.approx(np.log(exact), abs=2e-3)


@pytest.mark.parametrize(
    ("sizes", "depth", "frequency", "dispersion", "prior"),
    [
        ([62] * 20, 25, 0.03, 0, INFORMATIVE),
        ([10, 30, 60, 100, 20], 80, 0.1, 0.5, Prior()),
        ([20, 20], 5, 0.2, 0, Prior()),
        ([1] * 12, 30, 0.3, 0.1, INFORMATIVE),
        ([500] * 4, 60, 0.9, 10, Prior()),
        ([20] * 4, 50_000, 0.1, 0.3, INFORMATIVE),
        ([62] * 10, 25, 0.03, 0, replace(PAPER_PRIOR, effect_sd=10)),
    ],
)
def test_the_posterior_matches_dense_grids(sizes, depth, frequency, dispersion, prior):
    pools = alternating(sizes)
    reads = draw(pools, depth, frequency, dispersion)
    (fit,) = fit_sites(reads, pools, prior, dispersion)
    odds = np.arange(-55, 5, 0.08) if prior.error_uniform else np.arange(-13, 9, 0.03)
    data = reads.ref[0], reads.alt[0], pools.case, pools.chromosomes
    exact = reference.fit(*data, prior, dispersion, odds, n_errors=301 if depth > 1000 else 41)
    for name in POSTERIOR:
        assert fit[name] == pytest.approx(exact[name], abs=0.02 * exact["post_sd"])
    assert fit["log10_bf"] == pytest.approx(exact["log10_bf"], abs=0.01)
    assert fit["error_rate"] == pytest.approx(exact["error_rate"], rel=0.02)
    assert fit["ratio"] == pytest.approx(exact["ratio"], abs=0.1)
    if fit["standard_error"] < 1:
        assert fit["beta"] == pytest.approx(exact["beta"], abs=0.05)


def test_the_standard_error_is_the_textbook_one_where_reads_reveal_the_genotypes():
    pools, copies = alternating([100, 100]), np.array([[60, 30]])
    reads = Reads.of(2000 * (200 - copies), 2000 * copies)
    (fit,) = fit_sites(reads, pools, Prior(error_mean=-14, error_sd=0.1), 0.0)
    assert fit["beta"] == pytest.approx(np.log(60 * 170 / (30 * 140)), abs=1e-3)
    assert fit["standard_error"] == pytest.approx(
        np.sqrt(1 / np.array([60, 140, 30, 170]) @ np.ones(4)), rel=0.01
    )
    assert (fit["case_frequency"], fit["control_frequency"]) == pytest.approx((0.3, 0.15), abs=1e-3)


def with_covariate():
    plain = alternating([40] * 12)
    covariate = stats.zscore(np.arange(12) + 4 * plain.case)
    pools = Pools(plain.case, plain.chromosomes, covariate[:, None])
    return pools, draw(pools, 60, 0.1, covariate_effect=0.4)


def test_a_covariate_is_integrated_out():
    pools, reads = with_covariate()
    (fit,) = fit_sites(reads, pools, INFORMATIVE, 0.0)
    grids = np.linspace(-3.5, -1, 26), np.linspace(-2, 3, 101), np.linspace(-0.6, 1.4, 21)
    data = reads.ref[0], reads.alt[0], pools.case, pools.chromosomes, pools.covariates[:, 0]
    exact = reference.fit_with_covariate(*data, INFORMATIVE, grids)
    for name in (*POSTERIOR, "log10_bf"):
        assert fit[name] == pytest.approx(exact[name], abs=0.01)


@pytest.mark.parametrize("case", ["rare", "ridge", "covariate"])
def test_the_sampler_agrees_with_the_quadrature(case):
    pools = alternating([200] * 6 if case == "ridge" else [62] * 8)
    reads = draw(pools, 3000 if case == "ridge" else 40, 0.02)
    if case == "covariate":
        pools, reads = with_covariate()
    fits = fit_sites(reads, pools, Prior(), 0.2)
    hyper, sampling = Hyper(Prior(), Dispersion(0.2), Calibration()), Sampling(iterations=5000)
    sampled = sample_sites(reads, ["site"], fits["null_error"], pools, hyper, sampling)
    error = fits["post_sd"] / np.sqrt(sampled["ess"])
    assert sampled["ess"] > 400
    for name, errors in zip(POSTERIOR, (3, 3, 8, 8), strict=True):
        assert abs(sampled[name] - fits[name]) < errors * error
    assert sampled["error_rate"] == pytest.approx(fits["error_rate"], rel=0.1)


def test_swapping_alleles_negates_the_effect_and_empty_pools_add_nothing():
    pools = alternating([30, 50, 30, 80, 20, 20])
    reads = draw(pools, 50, 0.1, n_sites=5)
    reads.ref[:, 4:] = reads.alt[:, 4:] = 0
    fits = fit_sites(reads, pools, Prior(), 0.3)
    swapped = fit_sites(Reads(reads.alt, reads.ref), pools, Prior(), 0.3)
    fewer = fit_sites(reads.in_pools(np.arange(4)), alternating([30, 50, 30, 80]), Prior(), 0.3)
    for name in ("beta", "post_mean"):
        assert swapped[name] == pytest.approx(-fits[name])
    assert swapped["ci_lower"] == pytest.approx(-fits["ci_upper"])
    assert swapped["frequency"] == pytest.approx(1 - fits["frequency"])
    for name in ("ratio", "log10_bf"):
        assert swapped[name] == pytest.approx(fits[name])
        assert fewer[name] == pytest.approx(fits[name])


COUNTS = st.sampled_from([0, 0, 1, 3, 40, 900, 50_000, 2_000_000])


@given(
    st.lists(
        st.tuples(st.sampled_from([1, 7, 300, 20_000]), COUNTS, COUNTS), min_size=2, max_size=6
    ),
    st.sampled_from([0.0, 0.005, 2.0, 500.0]),
    st.sampled_from([Prior(), INFORMATIVE]),
)
def test_any_counts_give_finite_results(rows, dispersion, prior):
    sizes, ref, alt = np.array(rows).T
    pools, reads = alternating(sizes), Reads.of(ref[None], alt[None])
    if is_testable(reads, pools)[0]:
        (fit,) = fit_sites(reads, pools, prior, dispersion)
        assert np.isfinite(fit.tolist()).all()
        assert fit["ci_lower"] < fit["post_mean"] < fit["ci_upper"]


def test_t_statistics_keep_their_tail_area():
    t = np.array([-6, -2, 0, 1, 2.5, 4])
    for degrees in (4, 20, 500):
        exact = np.sign(t) * stats.norm.isf(stats.t.sf(np.abs(t), degrees))
        assert z_from_t(t, degrees) == pytest.approx(exact, rel=0.012)
