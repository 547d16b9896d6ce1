from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bhgen_cli.errors import DataError
from bhgen_cli.genotypes import GenotypeBlock
from bhgen_cli.mcmc.chains import Sampling
from bhgen_cli.models.brsvd import genome
from bhgen_cli.models.brsvd.eigenvectors import eigenvectors
from bhgen_cli.models.brsvd.genome import Shape, choose_method
from bhgen_cli.models.brsvd.options import BrsvdOptions
from bhgen_cli.models.regression import fit_null
from tests.brsvd_studies import analyse, relative_error, simulate
from tests.reference import brsvd as reference

COLUMNS = ["z", "standard_error", "log10_bf", "p_perm", "post_mean", "post_sd"]


def with_major_alleles(study):
    flipped = (np.arange(len(study.counts)) % 3 == 0)[:, None] & (study.counts >= 0)
    return replace(study, counts=np.where(flipped, 2 - study.counts, study.counts))


@pytest.fixture(scope="module", params=[(120, 200), (200, 45)], ids=["wide", "tall"])
def study(request):
    n, k = request.param
    return with_major_alleles(simulate(1, samples=n, variants=k, sibship=4, missing=0.03))


def assert_close(values, expected, tolerance=2e-5):
    assert_allclose(values, expected, rtol=tolerance, atol=tolerance * np.std(expected))


@pytest.mark.parametrize("options", [{}, {"prior_scale": 1.0}, {"standardize": True}])
def test_posterior_and_test_equal_direct_solves(study, options):
    result, x = analyse(study, **options), study.x
    scale = result.parameters["prior_scale"].mean
    assert scale == pytest.approx(options.get("prior_scale", scale))
    if options.get("standardize"):
        scale = scale / x.var(axis=0)
    mean, sd = reference.ridge_posterior(x, study.z, study.y, scale)
    assert_close(result.post_mean, mean)
    assert_close(result.post_sd, sd)
    beta, error = reference.mixed_model_test(x, x, study.z, study.y, scale)
    assert_close(result.z, beta / error)
    assert_close(result.standard_error, error)
    prior_sd = 0.2 * study.y.std(ddof=1)
    assert_close(result.log10_bf, reference.extra_effect_log10_bf(beta, error, prior_sd), 1e-4)


def test_a_vague_prior_gives_least_squares():
    study = simulate(2, samples=3000, variants=12)
    result = analyse(study, prior_scale=1e4)
    mean, sd = reference.ridge_posterior(study.x, study.z, study.y, 1e12)
    assert_close(result.post_mean, mean)
    assert_close(result.post_sd, sd)


def test_single_precision_decomposition_is_accurate():
    study = simulate(2, samples=1200, variants=1250)
    result = analyse(study)
    mean, _ = reference.ridge_posterior(study.x, study.z, study.y, result.fit.prior_scale)
    assert_close(result.post_mean, mean)


def test_heritability_equals_dense_reml_and_quadrature(study):
    result, data = analyse(study), (study.x, study.z, study.y)
    estimate = reference.reml(*data)
    mean, sd, log10_bf = reference.heritability_posterior(*data)
    heights = [reference.restricted_log_likelihood(*data, estimate + d) for d in (-1e-3, 0, 1e-3)]
    h2, reml = result.parameters["h2"], result.parameters["h2_reml"]
    assert (reml.mean, h2.mean, h2.sd) == pytest.approx((estimate, mean, sd), abs=1e-4)
    assert reml.sd == pytest.approx(1e-3 / np.sqrt(np.dot(heights, [-1, 2, -1])), rel=1e-3)
    assert result.heritability.log10_bf == pytest.approx(log10_bf, abs=1e-3)
    assert result.fit.prior_scale == pytest.approx(reference.scale_of(study.x, estimate), rel=1e-4)


def test_loco_leaves_the_chromosome_out_of_the_test_only(study):
    result, whole, x = analyse(study, loco=True), analyse(study), study.x
    assert_close(result.post_mean, whole.post_mean)
    chromosome = np.array(study.block().variants.chromosome.to_pylist())
    for name in "123":
        on = chromosome == name
        scale = reference.scale_of(x[:, ~on], reference.reml(x[:, ~on], study.z, study.y))
        beta, error = reference.mixed_model_test(x[:, on], x[:, ~on], study.z, study.y, scale)
        assert_close(result.z[on], beta / error, 1e-4)


@pytest.mark.parametrize("solver", ["decomposition", "iterative"])
def test_dosages_and_hard_calls_agree(study, solver):
    block = study.block()
    dosages = GenotypeBlock.of(block.variants, block.n_samples, block.dense(missing="nan"))
    hard, soft = (
        analyse(study, block=b, solver=solver, standardize=True) for b in (block, dosages)
    )
    for column in COLUMNS:
        assert_close(getattr(soft, column), getattr(hard, column), 1e-3)


@pytest.mark.parametrize("options", [{}, {"solver": "iterative"}, {"loco": True}])
def test_threads_and_the_cache_change_nothing(options, monkeypatch):
    study = simulate(3, samples=60, variants=9000, ld=0, case_fraction=0.3)
    first = analyse(study, **options)
    monkeypatch.setattr(genome, "_CACHE_BYTES", 0)
    second = analyse(study, threads=3, **options)
    for column in COLUMNS:
        assert_array_equal(getattr(first, column), getattr(second, column))


@pytest.mark.parametrize(
    ("case_fraction", "options"),
    [(None, {}), (None, {"loco": True}), (None, {"permutations": 100}), (0.2, {})],
)
def test_iterative_solver_agrees_with_the_decomposition(case_fraction, options):
    study = simulate(4, samples=500, variants=1500, sibship=2, ld=0.9, case_fraction=case_fraction)
    exact, iterated = analyse(study, **options), analyse(study, solver="iterative", **options)
    for name in ("h2", "h2_reml"):
        assert iterated.parameters[name].mean == pytest.approx(
            exact.parameters[name].mean, abs=0.01
        )
    for column in ("z", "post_mean", "post_sd", "p_perm"):
        assert relative_error(getattr(iterated, column), getattr(exact, column)) < 0.025
    claimed = np.sqrt(np.mean(iterated.z_error**2))
    assert 0.5 < relative_error(iterated.standard_error, exact.standard_error) / claimed < 2


def test_iterative_solver_is_exact_for_the_strongest_variants():
    study = simulate(4, samples=600, variants=5000, sibship=3, ld=0.95, large_share=0.8)
    exact, iterated = (analyse(study, solver=s, prior_scale=0.001) for s in ("auto", "iterative"))
    strong = np.abs(exact.z) > 4.8
    assert strong.sum() >= 2
    assert_allclose(iterated.z[strong], exact.z[strong], rtol=5e-4)


def test_iterative_solver_withholds_a_post_sd_that_it_cannot_measure():
    study = simulate(5, samples=600, variants=30, ld=0.95, heritability=0.8)
    exact, iterated = analyse(study), analyse(study, solver="iterative")
    known = ~np.isnan(iterated.post_sd)
    assert not known.all()
    assert_allclose(iterated.post_sd[known], exact.post_sd[known], rtol=0.5)
    assert relative_error(iterated.post_mean, exact.post_mean) < 0.01


def test_gibbs_sampler_equals_quadrature(study):
    fast, sampled = analyse(study), analyse(study, Sampling())
    assert sampled.sampled.samples.converged
    mean, sd = reference.averaged_posterior(study.x, study.z, study.y)
    assert np.abs((sampled.post_mean - mean) / sd).max() < 0.02
    assert_allclose(sampled.post_sd, sd, rtol=0.02)
    for name in ("h2", "residual_variance"):
        exact, drawn = fast.parameters[name], sampled.parameters[name]
        assert (drawn.mean, drawn.sd) == pytest.approx((exact.mean, exact.sd), abs=0.05 * exact.sd)
        ends = (exact.lower, exact.upper)
        assert (drawn.lower, drawn.upper) == pytest.approx(ends, abs=0.15 * exact.sd)


def test_gibbs_sampler_keeps_a_given_scale(study):
    fast, sampled = (analyse(study, sampling, prior_scale=0.02) for sampling in (None, Sampling()))
    assert_close(sampled.post_mean, fast.post_mean)
    assert_allclose(sampled.post_sd, fast.post_sd, rtol=0.01)


def test_probit_engines_equal_importance_sampling():
    study = simulate(3, samples=60, variants=2, covariates=0, large_effects=0, case_fraction=0.4)
    mean, sd, log10_bf = reference.probit_posterior(study.x, study.y, np.random.default_rng(0))
    fast, sampled = analyse(study), analyse(study, Sampling(iterations=10_000))
    h2 = sampled.parameters["h2"]
    assert np.abs(([h2.mean, *sampled.post_mean] - mean) / sd).max() < 0.04
    assert_allclose([h2.sd, *sampled.post_sd], sd, rtol=0.05)
    assert fast.parameters["h2"].mean == pytest.approx(mean[0], abs=0.1 * sd[0])
    # The approximation's stated bound; with two variants and 60 people it is at its weakest.
    assert fast.heritability.log10_bf == pytest.approx(log10_bf, abs=0.1)


def test_probit_engines_agree_on_effects_at_a_given_scale():
    study = simulate(6, samples=250, variants=300, sibship=2, case_fraction=0.3)
    fast, sampled = (analyse(study, sampling, prior_scale=0.01) for sampling in (None, Sampling()))
    assert relative_error(fast.post_mean, sampled.post_mean) < 0.04
    assert_allclose(fast.post_sd, sampled.post_sd, rtol=0.05)


def test_binary_beta_is_a_log_odds_ratio():
    study = simulate(7, samples=3000, variants=20, heritability=0.01, case_fraction=0.3)
    result = analyse(study, prior_scale=1e-9)
    fits = [fit_null(np.column_stack([study.z, g]), study.y, True) for g in study.x.T]
    errors = np.sqrt([fit.covariance[-1, -1] for fit in fits])
    assert_allclose(result.standard_error, errors, rtol=0.08)
    assert_allclose(result.z, [fit.coefficients[-1] for fit in fits] / errors, atol=0.1)


def test_a_covariate_that_holds_only_cases_is_survived():
    study = simulate(8, samples=200, variants=250, case_fraction=0.3)
    study = replace(study, z=np.column_stack([study.z, (study.y == 1) & (np.arange(200) < 50)]))
    fast, sampled = analyse(study), analyse(study, Sampling())
    assert sampled.sampled.samples.converged
    assert sampled.parameters["h2"].mean == pytest.approx(fast.parameters["h2"].mean, abs=0.1)
    assert 0.8 < fast.z.std() < 1.2


def test_a_variant_among_the_covariates_gets_no_test(study):
    result = analyse(replace(study, z=np.column_stack([study.z, study.x[:, 4]])))
    for column in ("z", "p_perm", "log10_bf"):
        assert np.flatnonzero(~np.isfinite(getattr(result, column))).tolist() == [4]
    assert abs(result.post_mean[4]) < 1e-4 * result.post_sd[4]


def test_an_estimate_of_zero_gives_the_plain_test_and_uncertain_effects():
    study = simulate(9, samples=200, variants=400, covariates=0)
    study = study.with_trait(np.linalg.eigh(study.x @ study.x.T)[1][:, 1:120].sum(axis=1))
    result = analyse(study)
    assert result.parameters["h2_reml"].mean == 0
    assert result.fit.h2 == pytest.approx(result.parameters["h2"].mean)
    assert result.heritability.log10_bf < 0
    assert result.post_sd.min() > 0
    beta, error = reference.mixed_model_test(study.x, study.x, study.z, study.y, 0)
    assert_close(result.z, beta / error)


@pytest.mark.parametrize(
    ("n", "k", "gigabytes", "method"),
    [
        (5_000, 200_000, 2, "over samples"),
        (100_000, 1_000, 16, "over variants"),
        (5_000, 4_900, 1.5, "over samples"),
        (15_000, 100_000, 4, "iterative"),
        (50_000, 100_000, 1000, "iterative"),
        (50_000, 100_000, 4, "iterative"),
    ],
)
def test_the_solver_suits_the_size_and_the_memory(n, k, gigabytes, method, monkeypatch):
    monkeypatch.setattr(genome, "available_memory", lambda: gigabytes * 1e9)
    monkeypatch.setattr(genome, "require_memory", lambda *arguments: None)
    assert choose_method(Shape(n, k, False), BrsvdOptions()) == method


def test_a_study_too_large_is_refused_with_its_size():
    with pytest.raises(DataError, match=r"Decomposing 900,000 samples .* GB .*--solver iterative"):
        choose_method(Shape(900_000, 10**6, False), BrsvdOptions(solver="decomposition"))


@pytest.mark.parametrize("rank", [0, 40, 900])
def test_eigenvectors_are_right_and_the_same_on_threads(rank):
    root = np.random.default_rng(rank).standard_normal((600, rank), np.float32)
    matrix = root @ root.T / max(rank, 1) + np.diag(np.arange(600, dtype=np.float32) % 3)
    (values, vectors), (_, again) = (eigenvectors(matrix.copy(), threads) for threads in (1, 3))
    np.testing.assert_allclose(values, np.linalg.eigvalsh(matrix.astype(float)), atol=1e-4)
    np.testing.assert_allclose(matrix @ vectors, vectors * values, atol=1e-4)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(600), atol=1e-4)
    np.testing.assert_array_equal(vectors, again)
