from dataclasses import astuple, replace

import numpy as np
import pytest
from scipy.special import expit

from bhgen_cli.genotypes import GenotypeBlock
from bhgen_cli.mcmc.chains import Sampling
from bhgen_cli.models.hlasso import problem as problems
from bhgen_cli.models.hlasso.effects import Mixture
from bhgen_cli.models.hlasso.exact import exact_cavities
from bhgen_cli.models.hlasso.learning import learn
from bhgen_cli.models.hlasso.mode import select_mode
from bhgen_cli.models.hlasso.prior import Prior
from bhgen_cli.models.hlasso.problem import COVARIATE_PRECISION, Problem
from bhgen_cli.models.hlasso.propagation import Propagation
from bhgen_cli.models.hlasso.sampler import sample
from bhgen_cli.models.regression import Design
from bhgen_cli.simulate.genotypes import draw_genotypes
from tests.hlasso_studies import Study, gaps, simulated, two_variants, with_trait
from tests.reference import hlasso as reference


def problem_of(study):
    design = Design.of(study.covariates, ["c"] * study.covariates.shape[1])
    return Problem.of(study.block(), design.matrix, study.trait, set(study.trait) == {0, 1})


def with_covariate(study):
    noise = np.random.default_rng(0).standard_normal(len(study.trait))
    return replace(study, covariates=5 + 3 * (noise + study.genotypes[0] + study.trait)[:, None])


@pytest.mark.parametrize(("n", "p"), [(300, 400), (700, 300)])
@pytest.mark.parametrize("scale", [1, 0.9], ids=["calls", "dosages"])
def test_exact_cavities_match_a_dense_inverse(n, p, scale):
    study = with_covariate(simulated(1, samples=n, variants=p, ld=0.95))
    check_cavities(problem_of(replace(study, genotypes=scale * study.genotypes)))


def test_cavities_from_packed_calls_match_a_dense_inverse(monkeypatch):
    monkeypatch.setattr("bhgen_cli.models.panels._PANEL_VARIANTS", 150)
    rng = np.random.default_rng(1)
    counts = draw_genotypes(rng, 601, rng.uniform(0.01, 0.99, 430), ld=0.9, missing=0.03)
    block = GenotypeBlock.from_counts(counts)
    covariates = np.column_stack([np.ones(601), rng.normal(size=601) + block.dense()[0]])
    problem = Problem.of(block, covariates, rng.normal(size=601), False, 2)
    assert len(problem.panels) == 3
    check_cavities(problem)


@pytest.mark.parametrize("trace", [0, np.inf], ids=["double", "single"])
def test_people_of_next_to_no_weight_keep_their_cavities(monkeypatch, trace):
    monkeypatch.setattr("bhgen_cli.models.hlasso.exact._SINGLE_TRACE", trace)
    study = with_covariate(simulated(1, samples=300, variants=400, ld=0.95))
    check_cavities(problem_of(study), weightless=30)


def check_cavities(problem, weightless=0):
    rng, n, p = np.random.default_rng(2), problem.n, problem.p
    tau, weights = np.exp(rng.normal(4, 2, p)), rng.uniform(0.01, 0.25, n)
    weights[rng.choice(n, weightless)] = 1e-9
    design = np.hstack([problem.genotypes.T, problem.covariates])
    ridge = np.diag(np.append(tau, [COVARIATE_PRECISION] * 2))
    covariance = np.linalg.inv((design.T * weights) @ design + ridge)
    precisions, variances = exact_cavities(problem, tau, weights)
    np.testing.assert_allclose(precisions, 1 / covariance.diagonal()[:p] - tau, rtol=1e-3)
    marginal = ((design @ covariance) * design).sum(axis=1)
    np.testing.assert_allclose(1 / variances, 1 / marginal - weights, rtol=1e-3)


@pytest.mark.parametrize(("n", "p"), [(120, 150), (300, 90)])
def test_blocks_and_calibration_reach_the_textbook_fixed_point(n, p):
    study = with_covariate(simulated(3, samples=n, variants=p, ld=0.95, annotation_effects=()))
    fit = study.fit(large_effects=False)
    covariates = np.column_stack([np.ones(n), study.covariates])
    mean, sd = reference.propagate(study.genotypes, covariates, study.trait, fit.penalties)
    covariate = fit.parameters[-1]
    np.testing.assert_allclose(fit.effects.mean / sd[:p], mean[:p] / sd[:p], atol=0.01)
    np.testing.assert_allclose(fit.effects.sd, sd[:p], rtol=0.01)
    assert (covariate.mean, covariate.sd) == pytest.approx((mean[-1], sd[-1]), rel=0.01)


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("ld", [0.0, 0.95])
def test_two_variants_match_quadrature(binary, ld):
    study = two_variants(1, binary, (0.35, 0), ld)
    fit = study.fit()
    errors = gaps(
        fit.effects, reference.TwoVariants(study.genotypes, study.trait).given(fit.penalties)
    )
    assert errors["mean"] < 0.02
    assert errors["sd"] < 0.02
    assert errors["interval"] < 0.1
    assert errors["log10_bf"] < 0.1


@pytest.mark.parametrize("binary", [True, False])
def test_sampler_matches_quadrature_over_the_hyperparameters(binary):
    study = replace(two_variants(1, binary, (0.35, 0)), annotations=np.array([[1.0], [0.0]]))
    # So long a run also shows any rounding error that builds up from sweep to sweep.
    fit = study.fit(sampled=True, sampling=Sampling(iterations=100_000))
    exact, means, sds = reference.TwoVariants(study.genotypes, study.trait, 1.5).hierarchical(
        [1, 0]
    )
    assert max(gaps(fit.effects, exact).values()) < 0.04
    for parameter, mean, sd in zip(fit.parameters, means, sds, strict=False):
        assert abs(parameter.mean - mean) < 4 * sd / np.sqrt(parameter.ess)
        assert parameter.sd == pytest.approx(sd, rel=0.05)


def test_sampler_moves_a_large_effect_between_proxies():
    study = two_variants(2, False, (0.6, 0), ld=0.9999)
    problem = problem_of(study)
    prior, start = Prior.of(problem, np.empty((2, 0))), Propagation(problem)
    mixture = Mixture(np.array([20.0, 30.0]), np.array([1.0, 2.0]), np.array([-6.0, -7.0]))
    effects, _ = sample(start, prior, mixture, learn(start, prior), Sampling(iterations=6000))
    oracle = reference.TwoVariants(study.genotypes, study.trait / problem.unit, 1.5, 401)
    masses = oracle.masses(mixture.narrow) + np.exp(mixture.log_odds)[:, None] * oracle.masses(
        mixture.wide
    )
    errors = gaps(effects, oracle.posterior(np.outer(*masses)))
    assert max(errors["mean"], errors["sd"], errors["interval"]) < 0.05


# glmnet 4.1: glmnet(cbind(covariate, genotypes), trait, family, penalty.factor = w,
#   standardize = FALSE, lambda = scale * mean(w) / 200, thresh = 1e-14), w = c(0, penalties)
GLMNET = {
    True: (8.110432, [0.778646, 0, -0.363241, 0, 0, 0.218698, 0, 0, 0, 0, 0, 0]),
    False: (8.908641, [1.092245, 0.108831, -1.069424, 0, 0, 0.709086, 0, 0, -0.122683, 0, 0, 0]),
}


def test_mode_matches_glmnet():
    rng = np.random.default_rng(5)
    genotypes = rng.binomial(2, 0.3, (12, 200))
    genotypes[1] = np.where(rng.random(200) < 0.8, genotypes[0], genotypes[1])
    covariate = rng.standard_normal(200) + 0.5 * genotypes[2]
    predictor = (genotypes.T - 0.6) @ np.r_[1.2, 0, -1, 0, 0, 0.9, np.zeros(6)] + 0.5 * covariate
    for binary, (scale, expected) in GLMNET.items():
        trait = rng.random(200) < expit(predictor) if binary else rng.normal(predictor)
        problem = problem_of(replace(Study.of(genotypes, trait), covariates=covariate[:, None]))
        mode = select_mode(problem, np.linspace(0.5, 2, 12), 0.5)
        assert mode.scale * problem.unit == pytest.approx(scale)
        np.testing.assert_allclose(mode.effects * problem.unit, expected, atol=2e-5)


def test_reported_mode_is_optimal_at_the_reported_penalties():
    study = simulated(4, samples=300, variants=400, ld=0.97, quantitative=True)
    study = replace(study, trait=7 * study.trait)
    fit = study.fit()
    effects, bounds = fit.mode.effects, fit.mode.scale * fit.penalties
    residuals = study.trait - effects @ study.genotypes
    slopes = study.genotypes @ (residuals - residuals.mean()) / bounds
    assert np.count_nonzero(effects) > 3
    np.testing.assert_allclose(slopes[effects != 0], np.sign(effects[effects != 0]), atol=1e-4)
    assert np.abs(slopes).max() < 1 + 1e-4
    assert np.count_nonzero(study.fit(ebic_gamma=3).mode.effects) < np.count_nonzero(effects)


def test_results_follow_the_units_of_trait_and_annotation():
    study = with_covariate(simulated(5, samples=200, variants=60, quantitative=True))
    study = replace(study, annotations=study.annotations[:, :1])
    other = replace(study, trait=1e6 * study.trait + 1e9, annotations=50 + 10 * study.annotations)
    fit, scaled = study.fit(), other.fit()
    np.testing.assert_allclose(scaled.effects.mean / 1e6, fit.effects.mean, atol=1e-4)
    np.testing.assert_allclose(scaled.effects.log10_bf, fit.effects.log10_bf, atol=1e-3)
    scale, slope, noise, covariate = scaled.parameters
    np.testing.assert_allclose(
        scaled.penalties, np.exp(-scale.mean - slope.mean * other.annotations[:, 0]), 1e-4
    )
    assert (10 * slope.mean, 10 * slope.sd) == pytest.approx(astuple(fit.parameters[1])[1:3], 1e-3)
    assert noise.mean == pytest.approx(fit.parameters[2].mean + np.log(1e6))
    assert covariate.mean == pytest.approx(1e6 * fit.parameters[3].mean, 1e-3)


@pytest.mark.parametrize("dosages", [False, True])
@pytest.mark.parametrize("n", [101, 700])
def test_compact_products_match_dense_ones(monkeypatch, dosages, n):
    monkeypatch.setattr(problems, "_CODED_ENTRIES", 1)
    rng = np.random.default_rng(6)
    counts = draw_genotypes(rng, n, rng.uniform(0.05, 0.95, 1027), missing=0.05)
    values, block = np.where(counts < 0, np.nan, counts), GenotypeBlock.from_counts(counts)
    if dosages:
        values = np.abs(values - 0.3 * rng.random(values.shape)).astype(np.float32)
        block = GenotypeBlock.of(block.variants, n, values)
    values = np.where(counts < 0, np.nanmean(values, axis=1, keepdims=True), values)
    covariates = np.column_stack([np.ones(n), values[0]])
    residuals = values - (covariates @ np.linalg.lstsq(covariates, values.T)[0]).T
    design, problem = (
        np.vstack([residuals, covariates.T]),
        Problem.of(block, covariates, rng.normal(size=n), False),
    )
    coefficients, vector = rng.standard_normal(1029), rng.standard_normal(n)
    assert problem.variances[0] == 0
    np.testing.assert_allclose(problem.genotypes, residuals, atol=1e-5)
    np.testing.assert_allclose(problem.predict(coefficients), coefficients @ design, atol=2e-3)
    np.testing.assert_allclose(
        problem.score(vector), design @ vector, atol=2e-3 if dosages else 1e-4
    )


@pytest.mark.parametrize("p", [60, 400])
def test_dosages_of_half_the_calls_have_twice_the_effects(p):
    study = with_covariate(simulated(5, samples=300, variants=p, ld=0.9))
    halved = replace(study, genotypes=study.genotypes / 2)
    assert halved.block().has_dosages
    calls, dosages = study.fit().effects, halved.fit().effects
    np.testing.assert_allclose(dosages.mean / 2 / calls.sd, calls.mean / calls.sd, atol=0.01)
    np.testing.assert_allclose(dosages.log10_bf, calls.log10_bf, atol=0.01)


def test_whole_dosages_are_packed_with_their_gaps():
    counts = draw_genotypes(np.random.default_rng(1), 37, np.full(5, 0.4), missing=0.2)
    calls = GenotypeBlock.from_counts(counts)
    dosages = GenotypeBlock.of(calls.variants, 37, calls.dense(missing="nan"))
    np.testing.assert_array_equal(dosages.packed_if_whole().calls, calls.calls)
    dosages.calls[-1, -1] = 1.5
    assert dosages.packed_if_whole().has_dosages


def test_threads_change_nothing(monkeypatch):
    monkeypatch.setattr(problems, "_CODED_ENTRIES", 1)
    monkeypatch.setattr(problems, "_CHUNK_ENTRIES", 1)
    study = simulated(6, samples=300, variants=2200)
    one, two = (study.fit(sampling=Sampling(threads=threads)) for threads in (1, 2))
    np.testing.assert_array_equal(astuple(one.effects), astuple(two.effects))


@pytest.mark.parametrize("copies", [2, 20])
def test_copies_share_an_effect_and_one_is_selected(copies):
    rng = np.random.default_rng(7)
    distinct = draw_genotypes(rng, 500, np.full(300 // copies, 0.3))
    trait = with_trait(rng, distinct, np.eye(len(distinct))[0], binary=False).trait
    genotypes = np.repeat(distinct, copies, axis=0)
    genotypes[1] = 2 - genotypes[1]
    fit = Study.of(genotypes, trait).fit()
    shares = np.abs(fit.effects.mean[:copies])
    assert fit.converged
    np.testing.assert_allclose(shares, shares.mean(), rtol=0.01)
    assert shares.sum() == pytest.approx(1, abs=0.25)
    assert np.count_nonzero(fit.mode.effects[:copies]) == 1


def awkward_studies():
    rng = np.random.default_rng(8)
    study = simulated(8, samples=200, variants=120, ld=0.9)
    genotypes, trait = study.genotypes, study.trait
    rare = draw_genotypes(rng, 400, rng.uniform(0.001, 0.005, 200))
    return {
        "separable": replace(study, trait=1.0 * (genotypes[5] > 0)),
        "no noise": replace(study, trait=2 * genotypes[5] + genotypes[50]),
        "rare": with_trait(rng, rare, rng.laplace(0, 1, 200)),
        "singletons": Study.of(np.eye(200)[:150], trait),
        "one variant": Study.of(genotypes[:1], trait),
        "one case": replace(study, trait=np.eye(200)[0]),
        "four people": Study.of(genotypes[:, :4], np.array([0, 1, 0, 1])),
        "separating covariate": replace(
            study, covariates=(trait * (rng.random(200) < 0.1))[:, None]
        ),
        "wild annotation": replace(study, annotations=np.exp(5 * study.annotations)),
    }


@pytest.mark.parametrize("name", awkward_studies())
def test_converges_on_awkward_data(name):
    fit = awkward_studies()[name].fit()
    assert fit.converged
    assert np.isfinite(astuple(fit.effects)).all()
    assert np.all((fit.effects.lower < fit.effects.mean) & (fit.effects.mean < fit.effects.upper))


@pytest.mark.parametrize("sampled", [False, True])
def test_a_variant_that_is_also_a_covariate_keeps_its_prior(sampled):
    study = simulated(9, samples=200, variants=15, annotation_effects=(), quantitative=True)
    fit = replace(study, covariates=study.genotypes[:1].T).fit(sampled=sampled)
    assert (fit.effects.mean[0], fit.effects.log10_bf[0]) == pytest.approx((0, 0), abs=1e-6)
    assert fit.mode.effects[0] == 0


def test_covariates_do_not_inflate_the_scale_of_a_null_trait():
    study = simulated(10, samples=150, variants=1500, log_effect_scale=-50, annotation_effects=())
    covariates = np.random.default_rng(10).standard_normal((150, 10))
    plain, adjusted = (
        s.fit().parameters[0] for s in (study, replace(study, covariates=covariates))
    )
    assert adjusted.mean < plain.mean + plain.sd
