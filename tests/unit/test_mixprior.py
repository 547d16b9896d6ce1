import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import norm

from bhgen_cli.genotypes import GenotypeBlock, made_up_variants
from bhgen_cli.mcmc.chains import Sampling
from bhgen_cli.models.mixprior.components import NAMED_COMPONENTS, Component, Components
from bhgen_cli.models.mixprior.curves import Curves
from bhgen_cli.models.mixprior.likelihood import Calls, _ClassSums, null_model
from bhgen_cli.models.mixprior.posterior import MixtureSampler, by_quadrature, within_components
from bhgen_cli.models.mixprior.weights import PriorEvidence, fixed_weights, learn_weights
from bhgen_cli.models.regression import Design
from tests.reference import mixprior as reference

PROBABILITIES = ["pp_protective", "pp_null", "pp_risk", "pp_direction"]
EFFECTS = ["post_mean", "post_sd", "post_median", "ci_lower", "ci_upper"]
GWAS, PAPER = NAMED_COMPONENTS["gwas"], NAMED_COMPONENTS["paper1"]


def weights_for(components, k=1):
    return np.tile([0.5, 0, 0.5] if components.single else [0.05, 0.8, 0.15], (k, 1))


def posterior(curves, components, weights=None):
    weights = weights_for(components, len(curves)) if weights is None else weights
    return by_quadrature(curves, components, within_components(curves, components), weights)


def fit(design, trait, genotypes, components=GWAS, binary=True):
    if (genotypes % 1 > 0).any():
        variants = made_up_variants(len(genotypes))
        block = GenotypeBlock.of(variants, len(trait), genotypes.astype(np.float32))
    else:
        block = GenotypeBlock.from_counts(np.nan_to_num(genotypes, nan=-1).astype(np.int8))
    return null_model(design, trait, binary).test(block, components.curves)


def from_table(cases, totals):
    genotype = np.repeat([0.0, 1, 2], totals)
    trait = np.concatenate([np.arange(n) < y for y, n in zip(cases, totals, strict=True)])
    return np.ones((len(trait), 1)), trait.astype(float), genotype


def assert_matches(found, v, expected, components):
    assert abs(found["log10_bf"][v] - expected["log10_bf"]) < 0.03 + 0.01 * abs(
        expected["log10_bf"]
    )
    for name in PROBABILITIES[3:] if components.single else PROBABILITIES:
        assert found[name][v] == pytest.approx(expected[name], abs=0.01), name
    for name in EFFECTS:
        assert found[name][v] == pytest.approx(expected[name], abs=0.1 * expected["post_sd"]), name


def draw_study(n, covariates, base, sd, missing=0.0, dosage=False, binary=True, k=40):
    """Variants from singletons to common, many with effects and many tied to a covariate."""
    rng = np.random.default_rng(n + covariates)
    values = rng.normal(size=(n, covariates))
    predictor = base + sd * values[:, 0]
    trait = 1.0 * (rng.logistic(size=n) < predictor) if binary else predictor + rng.normal(size=n)
    f = np.geomspace(1 / n, 0.5, k)[:, None]
    effect = np.clip(rng.normal(0, 2.5, (k, 1)) / np.sqrt(2 * f * n), -1, 1)
    tilt = effect * (trait - trait.mean()) / trait.std() + rng.normal(0, 0.2, (k, 1)) * values[:, 0]
    genotypes = rng.binomial(2, expit(np.log(f / (1 - f)) + tilt)).astype(float)
    if dosage:
        genotypes = np.float32(0.8 * genotypes + 0.4 * f * rng.random((k, n))).astype(float)
    genotypes[::3] = 2 - genotypes[::3]
    # Calls fail more often in those with a high trait.
    genotypes[rng.random((k, n)) < missing * (1 + (trait > trait.mean()))] = np.nan
    genotypes = genotypes[np.nanstd(genotypes, axis=1) > 0]
    return Design.of(values, list(map(str, range(covariates)))).matrix, trait, genotypes


TABLES = {
    "20 and 20": ([4, 10, 6], [15, 17, 8]),
    "1 to 20": ([60, 32, 8], [1400, 630, 70]),
    "rare": ([995, 5, 0], [1994, 6, 0]),
    "singleton": ([100, 0, 0], [2099, 1, 0]),
    "only cases carry it": ([13, 6, 1], [33, 6, 1]),
    "complete separation": ([0, 15, 5], [20, 15, 5]),
    "strong": ([1000, 1300, 400], [2450, 2100, 450]),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_matches_dense_quadrature(name):
    design, trait, genotype = from_table(*TABLES[name])
    separated = name in ("singleton", "only cases carry it", "complete separation")
    reach = 160 if separated else 12
    likelihood = reference.table_likelihood(trait, genotype, reach)
    for components in NAMED_COMPONENTS.values():
        fits = fit(design, trait, genotype[None], components)
        expected = reference.posterior(
            likelihood, components.table, weights_for(components)[0], reach
        )
        assert_matches(posterior(fits.curves, components), 0, expected, components)
    ordinary = reference.logistic_test(design, trait, genotype)
    assert fits.firth[0] == separated
    beta = reference.firth_estimate(design, trait, genotype) if separated else ordinary.beta
    assert fits.beta[0] == pytest.approx(beta, abs=2e-3 if separated else 1e-5)
    assert fits.neg_log10_p[0] == pytest.approx(-np.log10(ordinary.p_value), abs=2e-3)


@pytest.mark.parametrize(
    "study",
    [
        {"n": 40, "covariates": 2, "base": 0, "sd": 0.5},
        {"n": 1000, "covariates": 14, "base": 0, "sd": 0.5, "missing": 0.02},
        {"n": 2100, "covariates": 5, "base": -3.3, "sd": 1},
        {"n": 600, "covariates": 2, "base": -1, "sd": 2, "missing": 0.2},
        {"n": 600, "covariates": 2, "base": -1, "sd": 0.5, "missing": 0.02, "dosage": True},
    ],
    ids=["tiny", "many covariates", "1 to 20", "strong covariate", "dosages"],
)
def test_shortcuts_with_covariates_match_a_full_refit(study):
    design, trait, genotypes = draw_study(**study)
    fits = fit(design, trait, genotypes, PAPER)
    found = posterior(fits.curves, PAPER)
    assert fits.testable.all()
    assert not fits.approximate.all()
    assert fits.approximate.any() or study["n"] == 40 or study["sd"] == 2
    for v, genotype in enumerate(genotypes):
        expected = reference.logistic_test(design, trait, genotype)
        assert fits.firth[v] == (expected.standard_error > 2000)
        if fits.firth[v]:
            firth = reference.firth_estimate(design, trait, genotype)
            assert abs(fits.beta[v] - firth) < 0.05 * fits.standard_error[v]
        else:
            assert abs(fits.beta[v] - expected.beta) < 0.05 * expected.standard_error
            assert fits.standard_error[v] == pytest.approx(expected.standard_error, rel=0.02)
        assert fits.neg_log10_p[v] == pytest.approx(-np.log10(expected.p_value), rel=0.01, abs=0.01)
        if v % 5 == 0:
            likelihood = reference.laplace_likelihood(design, trait, genotype)
            exact = reference.posterior(likelihood, PAPER.table, weights_for(PAPER)[0])
            assert_matches(found, v, exact, PAPER)


@pytest.mark.parametrize(
    ("n", "covariates", "dosage"), [(12, 1, False), (2500, 17, False), (300, 2, True)]
)
def test_a_quantitative_trait_matches_least_squares(n, covariates, dosage):
    design, trait, genotypes = draw_study(n, covariates, 50, 1, 0.03, dosage, binary=False, k=15)
    fits = fit(design, 7 * trait, genotypes, binary=False)
    found = posterior(fits.curves, GWAS)
    for v, genotype in enumerate(genotypes):
        expected = reference.linear_test(design, 7 * trait, genotype)
        assert abs(fits.beta[v] - expected.beta) < 1e-4 * expected.standard_error
        assert fits.standard_error[v] == pytest.approx(expected.standard_error, rel=1e-4)
        assert fits.neg_log10_p[v] == pytest.approx(-np.log10(expected.p_value), abs=1e-3)
        likelihood = reference.linear_likelihood(design, trait, genotype)
        exact = reference.posterior(likelihood, GWAS.table, weights_for(GWAS)[0])
        assert_matches(found, v, exact, GWAS)


@pytest.mark.parametrize("binary", [True, False])
def test_a_variant_that_covariates_determine_is_untestable(binary):
    design, trait, genotypes = draw_study(500, 2, 0, 0.5, binary=binary)
    design = Design.of(np.column_stack([design[:, 1:], genotypes[-1]]), "abc").matrix
    fits = fit(design, trait, genotypes[-3:], binary=binary)
    assert fits.testable.tolist() == [True, True, False]
    assert len(fits.curves) == len(fits.beta) == 2


@pytest.mark.parametrize("columns", [1, 3])
def test_a_variant_called_only_in_cases_is_untestable(columns):
    design, trait, genotypes = draw_study(500, 2, 0, 0.5)
    genotypes[-1, trait == 0] = np.nan
    assert fit(design[:, :columns], trait, genotypes[-2:]).testable.tolist() == [True, False]


def test_separation_within_strata_gets_firths_estimate():
    """Both alleles occur in cases and in controls, yet in each stratum the genotype decides."""
    stratum = np.repeat([0.0, 1], 20)
    trait = np.tile(np.repeat([0.0, 1], 10), 2)
    genotype = stratum + trait * (np.arange(40) % 2)
    design = Design.of(stratum[:, None], ["stratum"]).matrix
    fits = fit(design, trait, genotype[None])
    assert fits.firth[0]
    assert fits.beta[0] == pytest.approx(
        reference.firth_estimate(design, trait, genotype), abs=0.01
    )


def test_tiny_studies_get_firths_estimate_just_when_there_is_no_maximum():
    rng = np.random.default_rng(5)
    heavy = NAMED_COMPONENTS["paper3"]
    for n in [6, 10, 16, 30] * 8:
        values = np.column_stack([rng.normal(size=n), rng.random(n) < 0.4])
        trait = 1.0 * (rng.logistic(size=n) < 2 * values[:, 0])
        design = Design.of(values, "ab").matrix
        genotypes = rng.binomial(2, expit(rng.normal(-1, 1, (5, 1)) + 2 * trait - 1)).astype(float)
        genotypes = genotypes[genotypes.std(axis=1) > 0]
        fits = fit(design, trait, genotypes, heavy)
        assert fits.firth.tolist() == [
            reference.separates(design, trait, genotype) for genotype in genotypes[fits.testable]
        ]
        # No effect can do much better than a perfect fit.
        assert (posterior(fits.curves, heavy)["log10_bf"] < n * np.log10(2) + 1).all()


def test_normal_estimates_match_the_closed_form_at_any_size():
    beta = np.array([0, 0.1, -0.3, 0.095, 2, 1e-4, 30])
    error = np.array([0.05, 1e-3, 0.2, 0.01, 0.01, 1e-5, 100])
    spread = np.hypot(error, 0.15)
    sides = [np.log(w) + norm.logpdf(beta, m, spread) for w, m in ((0.25, -0.15), (0.75, 0.15))]
    expected = (np.logaddexp(*sides) - norm.logpdf(beta, 0, error)) / np.log(10)
    found = posterior(Curves.normal(beta, error), GWAS)
    np.testing.assert_allclose(found["log10_bf"], expected, atol=1e-5)


def test_a_heavy_tailed_component_keeps_both_modes_of_a_conflict():
    components = Components.symmetric(Component(0.1, 0, 2, 0.001), Component(0, 0, 1.5, 1e-4))
    found = posterior(Curves.normal(np.array([1.0]), np.array([0.2])), components)
    expected = reference.posterior(
        lambda b: (b - b * b / 2) / 0.04, components.table, weights_for(components)[0]
    )
    assert_matches(found, 0, expected, components)


@pytest.mark.parametrize("name", NAMED_COMPONENTS)
def test_the_engines_agree(name):
    components = NAMED_COMPONENTS[name]
    tables = [from_table(*table) for table in TABLES.values()]
    curves = Curves.concat([fit(z, y, g[None], components).curves for z, y, g in tables])
    weights = weights_for(components, len(curves))
    exact = posterior(curves, components)
    stopped, sampled = (
        MixtureSampler(components, 100, sampling).sample(curves, weights, list(TABLES))
        for sampling in (Sampling(), Sampling(iterations=10_000))
    )
    assert stopped["converged"].all()
    np.testing.assert_allclose(stopped["pp_null"], exact["pp_null"], atol=0.03)
    for column in [*PROBABILITIES, "log10_bf"]:
        np.testing.assert_allclose(
            sampled[column], exact[column], atol=0.012 if column in PROBABILITIES else 0.03
        )
    for column in EFFECTS:
        assert (abs(sampled[column] - exact[column]) < 0.15 * exact["post_sd"]).all(), column
    np.testing.assert_allclose(
        sampled["q_null"], (100 * weights[:, 1] + exact["pp_null"]) / 101, atol=1e-3
    )


def test_the_papers_model_agrees_with_jags():
    """JAGS 4.3 ran `reference.jags_code([4, 10, 6], [15, 17, 8], [0.1, 0.8, 0.1], 10**6)`."""
    jags = {"pp_protective": 0.02705, "pp_null": 0.44389, "pp_direction": 0.86773}
    jags |= {"post_mean": 0.54246, "post_sd": 0.52386, "ci_lower": -0.1107, "ci_upper": 1.5764}
    design, trait, genotype = from_table(*TABLES["20 and 20"])
    curves = fit(design, trait, genotype[None], PAPER).curves
    found = posterior(curves, PAPER, np.array([[0.1, 0.8, 0.1]]))
    assert {name: found[name][0] for name in jags} == pytest.approx(jags, abs=0.01)


def test_fixed_weights_follow_the_papers_rule():
    evidence = PriorEvidence(np.array([2, 2, np.nan, 0, 900]), np.array([0, -1, 0, 0, 60.0]))
    weights, rest = fixed_weights(evidence), 1 - np.exp(-2)
    np.testing.assert_allclose(weights[0], [rest / 2, 1 - rest, rest / 2])
    np.testing.assert_allclose(weights[1], [rest * norm.cdf(1), 1 - rest, rest * norm.cdf(-1)])
    np.testing.assert_allclose(weights[2], [0.01, 0.98, 0.01])
    assert 0 < weights[3:].min() < 1e-5


@pytest.mark.parametrize("share", [0, 0.05, 0.9])
def test_learned_weights_are_the_fixed_point_of_em(share):
    rng = np.random.default_rng(3)
    beta = (rng.random(900) < share) * rng.choice([-0.2, 0.2], 900)
    error, z = np.full(900, 0.05), beta / 0.1 + rng.normal(size=900)
    marginals = within_components(Curves.normal(rng.normal(beta, error), error), GWAS)[:, :, 0]
    evidence = PriorEvidence(np.where(np.arange(900) < 750, np.abs(z), np.nan), z)
    learned = learn_weights(marginals, evidence, 100)
    assert learned.sizes.tolist() == [100, 200, 450, 150]

    oriented = np.exp(np.where(z[:, None] > 0, marginals, marginals[:, ::-1]))
    pooled = reference.shares_by_em(oriented, np.array([1.0, 98, 1]), 1000)
    top = np.argsort(-evidence.neg_log10_p)[:100]
    shares = reference.shares_by_em(oriented[top], 100 * pooled, 1000)
    np.testing.assert_allclose(learned.pooled, pooled, rtol=1e-4)
    expected = np.where(z[top, None] > 0, shares, shares[::-1])
    np.testing.assert_allclose(learned(evidence)[top], expected, rtol=1e-4)


def test_ties_share_a_bin_and_unsigned_evidence_is_symmetric():
    evidence = PriorEvidence(np.repeat([3.0, 2, 1], [60, 300, 640]), np.zeros(1000))
    marginals = np.random.default_rng(1).normal(size=(1000, 3))
    learned = learn_weights(marginals, evidence, 100)
    assert learned.sizes.tolist() == [360, 640, 0]
    np.testing.assert_allclose(learned.shares[:, 0], learned.shares[:, 2])


@pytest.mark.parametrize("n", [5, 97, 4500])
def test_class_sums_match_plain_ones(n):
    rng = np.random.default_rng(n)
    counts = rng.binomial(2, np.linspace(0.005, 0.995, 60)[:, None], (60, n)).astype(np.int8)
    counts[rng.random(counts.shape) < 0.02] = -1
    counts[0, : n // 50] = 2  # few in all, but many in one word
    block, rows = GenotypeBlock.from_counts(counts), rng.normal(size=(n, 19))
    sums = _ClassSums(rows).of(Calls(block.calls, block.counts))[0]
    for place, code in enumerate([0, 1, 2, -1]):
        np.testing.assert_allclose(sums[:, place, :19], (counts == code) @ rows, atol=1e-3)
