"""pool-test on data with known truth. validation/pool_test.py has the wider grid."""

import numpy as np
import pytest
from scipy import special, stats

from bhgen_cli.models.pool.burden import gene_burdens, site_scores
from bhgen_cli.models.pool.candidates import find_candidates
from bhgen_cli.models.pool.power import Scenario, pool_information, simulated_power
from bhgen_cli.models.pool.quadrature import fit_sites
from bhgen_cli.models.pool.study import Pools, Prior, Reads, draw_depths, draw_reads, draw_shares
from tests.pool_studies import alternating, learned, z_scores
from tests.reference import pool as reference


def frequencies(rng, n, low=0.005, high=0.4):
    return np.exp(rng.uniform(np.log(low), np.log(high), n))


def draw(rng, pools, odds, depth, dispersion=0.0, error=0.01):
    shares = draw_shares(rng, pools.chromosomes, special.expit(odds), dispersion)
    return draw_reads(rng, draw_depths(rng, depth, shares.shape), shares, error)


@pytest.mark.parametrize(
    ("sizes", "depth", "unevenness"),
    [([150] * 4, 600, 1), ([20, 20, 90, 90] * 3, 150, 0), ([300, 300], 300, 1)],
)
def test_null_p_values_hold_their_level(sizes, depth, unevenness):
    rng, pools = np.random.default_rng(1), alternating(sizes)
    people = reference.draw_people(rng, frequencies(rng, 6000, low=0.02), sum(sizes))
    reads = Reads.of(*reference.pool_people(rng, people, sizes, depth, unevenness))
    p = 2 * stats.norm.sf(np.abs(z_scores(reads, pools, learned(reads, pools))))
    assert 0.03 < np.mean(p < 0.05) < 0.06
    assert np.mean(p < 1e-3) < 0.0025


@pytest.mark.parametrize(("error", "dispersion"), [(0.001, 0), (0.02, 1)])
def test_error_and_dispersion_are_learned_though_every_site_is_associated(error, dispersion):
    rng, pools = np.random.default_rng(2), alternating([40] * 12)
    odds = special.logit(frequencies(rng, 1500))[:, None] + pools.design[:, -1]
    hyper = learned(draw(rng, pools, odds, 300, dispersion, error), pools)
    assert hyper.prior.error_at(hyper.prior.error_mean) == pytest.approx(error, rel=0.25)
    assert hyper.dispersion.value == pytest.approx(dispersion, abs=0.12)


def test_posterior_ranks_are_uniform_and_null_bayes_factors_are_small():
    rng, pools, n = np.random.default_rng(3), alternating([30, 60] * 3), 2000
    prior = Prior(error_sd=0.5)
    error = prior.error_at(rng.normal(prior.error_mean, prior.error_sd, (n, 1)))
    base, effect = rng.normal(prior.odds_mean, prior.odds_sd, (n, 1)), rng.normal(size=n)
    reads = draw(rng, pools, base + effect[:, None] * pools.design[:, -1], 80, 0.3, error)
    fits = fit_sites(reads, pools, prior, 0.3)
    for tail in (effect < fits["ci_lower"], effect > fits["ci_upper"]):
        assert tail.mean() == pytest.approx(0.025, abs=0.01)
    assert np.std((effect - fits["post_mean"]) / fits["post_sd"]) == pytest.approx(1, abs=0.05)
    null = fit_sites(draw(rng, pools, base, 80, 0.3, error), pools, prior, 0.3)["log10_bf"]
    for k in (3, 20):
        assert np.mean(null > np.log10(k)) < 1 / k


def test_a_confounder_is_adjusted_for():
    rng, plain = np.random.default_rng(4), alternating([50] * 16)
    confounder = stats.zscore(plain.case + rng.normal(0, 0.6, 16))
    pools = Pools(plain.case, plain.chromosomes, confounder[:, None])
    reads = draw(
        rng, pools, special.logit(frequencies(rng, 2500, 0.03))[:, None] + 0.3 * confounder, 100
    )
    assert z_scores(reads, plain, learned(reads, plain)).mean() > 0.5
    hyper = learned(reads, pools)
    assert 0.004 < hyper.prior.error_at(hyper.prior.error_mean) < 0.02
    adjusted = z_scores(reads, pools, hyper)
    assert abs(adjusted.mean()) < 0.06
    assert 0.03 < np.mean(np.abs(adjusted) > 1.96) < 0.065


def burdens(reads, pools, size):
    hyper = learned(reads, pools)
    fits = fit_sites(reads, pools, hyper.prior, hyper.dispersion.value, posterior=False)
    sums = site_scores(reads, fits, pools, hyper).reshape(-1, size, 2, len(pools)).sum(axis=1)
    return gene_burdens(sums, pools, effect_sd=1)


@pytest.mark.parametrize("n_pools", [4, 16])
def test_the_burden_test_holds_its_level_when_variants_are_linked(n_pools):
    rng, sizes = np.random.default_rng(5), [800 // n_pools] * n_pools
    people = reference.draw_people(rng, frequencies(rng, 8000, 0.01, 0.05), 800)
    genes = people.reshape(-1, 4, 800)
    genes[::2, 1:3] = genes[::2, :1]  # in half the genes, three variants of four are one haplotype
    tests = burdens(
        Reads.of(*reference.pool_people(rng, people, sizes, 400, 0.5)), alternating(sizes), 4
    )
    assert 0.03 < np.mean(tests["p_value"] < 0.05) < 0.065
    assert np.mean(tests["log10_bf"] > 1) < 0.1


def test_the_burden_estimates_the_minor_alleles_shared_effect():
    rng, pools = np.random.default_rng(6), alternating([60] * 20)
    odds = special.logit(frequencies(rng, 800, 0.005, 0.03))[:, None] + 0.7 * pools.design[:, -1]
    odds[::2] *= -1  # REF is the minor allele
    tests = burdens(draw(rng, pools, odds, 300), pools, 8)
    assert tests["beta"].mean() == pytest.approx(0.7, abs=0.07)
    assert tests["beta"].std() == pytest.approx(tests["standard_error"].mean(), rel=0.25)
    assert np.mean(tests["p_value"] < 0.05) > 0.9


def test_candidates_are_the_real_variants_at_any_error_rate():
    rng = np.random.default_rng(7)
    for error in (0.0003, 0.005):
        shares = np.tile([1 - 3 * error, error, error, error], (5000, 6, 1))
        shares[::100, 0] += [-0.05, 0, 0.05, 0]  # one carrier, in one pool of ten people
        site, base = find_candidates(rng.multinomial(600, shares), np.zeros(5000, int))
        real = (site % 100 == 0) & (base == 2)
        assert real.sum() == 50
        assert (~real).sum() < 10


def test_promised_power_is_delivered():
    scenario, rng = Scenario(0.03, 2, 0.01, 0.05, one_sided=True), np.random.default_rng(8)
    promised = scenario.power(pool_information(scenario, 500, np.array([141.0])), np.array([10]))
    assert simulated_power(scenario, 10, 500, 141, 2000, rng) == pytest.approx(promised, abs=0.04)
