"""The sampler of `genepath` against enumeration, and on data from its own prior."""

import numpy as np
import pytest

from bhgen_cli.simulate.genotypes import draw_genotypes
from tests.genepath_studies import draw_status, fit_arrays, prior_ranks, uniformity
from tests.reference.genepath import enumerate_posterior

FREQUENCIES = np.array([0.3, 0.3, 0.28, 0.2, 0.03])


def assert_matches(result, exact, gene):
    assert result.samples.converged
    assert result.precise
    for g in range(gene.max() + 1):
        slots = np.flatnonzero(gene == g)
        evidence = result.genes.evidence
        assert evidence.prior_prob[g] == pytest.approx(exact.prior_prob(slots), abs=1e-3)
        assert evidence.log10_bf[g] == pytest.approx(exact.log10_bf(slots), abs=0.2)
        assert result.effect_mean[g] == pytest.approx(exact.effect_mean[g], abs=0.04)
    for s in range(len(gene)):
        assert result.slots.evidence.log10_bf[s] == pytest.approx(exact.log10_bf([s]), abs=0.2)
        assert result.pp_risk[s] == pytest.approx(exact.probability(s, 1), abs=0.03)
        assert result.pp_protective[s] == pytest.approx(exact.probability(s, -1), abs=0.03)
    everything = np.arange(len(gene))
    study = result.study.evidence
    assert study.prior_prob[0] == pytest.approx(exact.prior_prob(everything), abs=2e-3)
    assert study.log10_bf[0] == pytest.approx(exact.log10_bf(everything), abs=0.2)


@pytest.mark.parametrize("model", [1, 2])
@pytest.mark.parametrize(
    ("ld", "effects", "least"),
    [
        (0.0, [0, 0, 0, 0, 0], -2),
        (0.0, [0.6, 0, -0.6, 0, 0], 2),
        (0.999, [0, 1.1, 0, 0, 0], 10),
    ],
    ids=["null", "two signs", "overwhelming in LD"],
)
def test_one_gene(model, ld, effects, least):
    rng, gene = np.random.default_rng(1), np.zeros(5, np.int64)
    counts = draw_genotypes(rng, 800, FREQUENCIES, ld)
    is_case, stratum = draw_status(rng, np.array(effects) @ counts, size=2)
    exact = enumerate_posterior(counts, gene, is_case, stratum, model)
    assert exact.log10_bf(np.arange(5)) > least
    assert_matches(fit_arrays(counts, gene, is_case, stratum, model), exact, gene)


def test_confounder_offset_and_sets_with_two_cases():
    rng, gene = np.random.default_rng(2), np.zeros(2, np.int64)
    counts = draw_genotypes(rng, 480, FREQUENCIES[:2])
    confounder = 1.0 * (rng.random(480) < 0.2 + 0.3 * counts[0])
    offset = np.log(rng.choice([1, 3], 480))
    is_case, stratum = draw_status(rng, 0.9 * counts[0] + confounder + offset, size=4, cases=2)
    exact = enumerate_posterior(
        counts, gene, is_case, stratum, 1, offset=offset, covariate=confounder, step=0.04
    )
    result = fit_arrays(counts, gene, is_case, stratum, 1, offset=offset, covariates=confounder)
    assert_matches(result, exact, gene)


def test_without_matching():
    rng, gene = np.random.default_rng(3), np.zeros(3, np.int64)
    counts = draw_genotypes(rng, 600, FREQUENCIES[:3], 0.8)
    is_case = rng.logistic(size=600) < 0.8 * counts[1] - 1
    exact = enumerate_posterior(counts, gene, is_case, None, 2)
    assert_matches(fit_arrays(counts, gene, is_case, None, 2), exact, gene)


@pytest.mark.parametrize("model", [1, 2])
@pytest.mark.parametrize(
    ("variant", "effects"),
    [([0, 1, 1], [0, 1.1, 0]), ([0, 1, 2], [1.0, 0, 0.8]), ([0, 1, 2], [0, 0, 0])],
    ids=["one strong SNP in both", "both strong", "null"],
)
def test_two_genes_in_a_pathway(model, variant, effects):
    rng, gene, variant = np.random.default_rng(4), np.array([0, 0, 1]), np.array(variant)
    counts = draw_genotypes(rng, 600, FREQUENCIES[:3], 0.3)
    is_case, stratum = draw_status(rng, np.array(effects) @ counts, size=2)
    member = np.array([[1, 1, 0], [1, 0, 0]], bool)
    exact = enumerate_posterior(
        counts[variant], gene, is_case, stratum, model,
        z=member[:, 1:2] * 1.0, correlation=np.corrcoef(member), step=0.04,
    )  # fmt: skip
    result = fit_arrays(
        counts, gene, is_case, stratum, model, variant=variant, member=member, terms=[1]
    )
    assert_matches(result, exact, gene)
    snps, genes = result.sizes
    n_snps = np.count_nonzero(exact.signs, axis=1)
    n_genes = 1 * exact.signs[:, :2].any(axis=1) + exact.signs[:, 2:].any(axis=1)
    for sizes, count in ((snps, n_snps), (genes, n_genes)):
        assert sizes.prior_prob == pytest.approx(
            np.bincount(count, np.exp(exact.log_prior)), abs=3e-3
        )
        assert sizes.post_prob == pytest.approx(
            np.bincount(count, np.exp(exact.log_posterior)), abs=0.03
        )


@pytest.mark.parametrize("effect", [0.5, 0.65, 1.1])
def test_the_evidence_of_genes_that_stand_in_for_each_other_is_unbiased(effect):
    rng, gene, variant = np.random.default_rng(4), np.array([0, 0, 1]), np.array([0, 1, 1])
    counts = draw_genotypes(rng, 600, FREQUENCIES[:2], 0.3)
    study = gene, *draw_status(rng, effect * counts[1], size=2), 1
    exact = enumerate_posterior(counts[variant], *study, step=0.04).log10_bf(np.arange(3))
    fits = [fit_arrays(counts, *study, variant=variant, seed=seed) for seed in range(6)]
    assert np.mean([fit.study.evidence.log10_bf for fit in fits]) == pytest.approx(exact, abs=0.07)


@pytest.mark.parametrize("model", [1, 2])
def test_ranks_are_uniform_on_data_from_the_prior(model):
    ranks = prior_ranks(np.random.default_rng(5), model, replicates=60)
    for name, values in ranks.items():
        assert uniformity(values) > 0.001, name
