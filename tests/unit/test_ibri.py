from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

from bhgen_cli.mcmc.chains import Sampling
from bhgen_cli.models.ibri import path
from bhgen_cli.models.ibri.joint import fit_jointly
from bhgen_cli.models.ibri.learn import learn
from bhgen_cli.models.ibri.missingness import fisher_p, is_uneven
from bhgen_cli.models.ibri.prior import IbriOptions, levels_of
from bhgen_cli.models.ibri.scan import scan_genes
from bhgen_cli.models.sets import SetEvidence
from bhgen_cli.simulate.genotypes import draw_genotypes
from tests.ibri_cases import CASES, arrange, draw, errors, modes, scan_of
from tests.reference import ibri as reference

LIMITS = {
    **dict.fromkeys(["gene", "set"], 0.2),
    **dict.fromkeys(["inclusion", "risk", "model", "prior"], 0.03),
    **dict.fromkeys(["variant", "within"], 0.5),
    "load": 0.08,
}
# `make validate` also runs these.
SLOW = ("common, very strong", "two genes, AIC")


def assert_close(found):
    assert {kind: error for kind, error in found.items() if not error < LIMITS[kind]} == {}


@pytest.mark.parametrize(
    ("name", "scan"), [(n, scan) for n, c in CASES.items() if n not in SLOW for scan in modes(c)]
)
def test_matches_enumeration(name, scan):
    assert_close(errors(CASES[name], scan)[0])


@pytest.mark.parametrize("name", ["strong, identical variants", "two genes, annotated"])
def test_paths_match_enumeration_where_a_handicap_would_do(name, monkeypatch):
    monkeypatch.setattr(path.Paths, "log_odds", lambda *arguments: None)
    assert_close(errors(CASES[name], scan=False)[0])


def one_gene(data, scan):
    if scan:
        return scan_genes(scan_of(data), np.zeros(0), np.array([0.5])).findings
    return fit_jointly(data, IbriOptions(), Sampling()).findings


@pytest.mark.parametrize("scan", [False, True])
def test_identical_variants_get_equal_results(scan):
    genotypes, y, _ = draw(CASES["strong, identical variants"])
    data = arrange(genotypes, y, np.zeros(5, int))
    rows = one_gene(data, scan).rows
    first, second = np.flatnonzero(data.column >= 3)
    assert rows.log10_bf[first] == rows.log10_bf[second]


@pytest.mark.parametrize("scan", [False, True])
def test_people_whom_covariates_separate_count_for_nothing(scan):
    genotypes, y, _ = draw(CASES["shared carriers"])
    alone = one_gene(arrange(genotypes, y, np.zeros(5, int)), scan)
    more = np.hstack([genotypes, np.ones((5, 10))]), np.append(y, np.ones(10))
    clinic = (np.arange(len(y) + 10) >= len(y))[:, None] * 1.0
    joined = one_gene(arrange(*more, np.zeros(5, int), covariates=clinic), scan)
    assert joined.genes.log10_bf == pytest.approx(alone.genes.log10_bf, abs=0.1)


@pytest.mark.parametrize("scan", [False, True])
def test_an_overwhelming_gene_stays_finite_and_right(scan):
    rng = np.random.default_rng(0)
    genotypes = draw_genotypes(rng, 1500, np.array([0.04]))
    y = 4.0 * genotypes[0] + rng.standard_normal(1500)
    gene, models = np.zeros(1, int), reference.all_models(1)
    fit = reference.integrated(models, gene, y, np.ones((1500, 1)), genotypes, False, 0.01)
    prior = reference.two_level_prior(models, gene, np.zeros(1), False)
    exact = reference.Enumeration(models, *fit, prior).log10_bf(0)
    assert exact > 200
    assert one_gene(arrange(genotypes, y, gene), scan).genes.log10_bf == pytest.approx(
        exact, abs=0.2
    )


def test_a_scan_learns_the_mode_that_enumeration_gives():
    rng, genes, n = np.random.default_rng(0), 30, 600
    genotypes = draw_genotypes(rng, n, np.full(3 * genes, 0.02))
    annotation = np.tile([1.0, 0, 0], genes)
    y = (annotation * (np.arange(3 * genes) < 18)) @ genotypes + rng.standard_normal(n)
    models, one = reference.all_models(3), np.zeros(3, int)
    logs = np.array(
        [
            reference.integrated(models, one, y, np.ones((n, 1)), part, False, 0.25)[0]
            for part in genotypes.reshape(genes, 3, n)
        ]
    )
    ratios = np.exp(logs - logs[:, ~models.any(axis=1)])
    alphas, rates = np.arange(0, 3, 0.02), np.exp(np.arange(0, 4, 0.02))
    active = (
        ratios
        @ np.array([reference.active_prior(models, a * annotation[:3], False) for a in alphas]).T
    )
    chance = -np.expm1(-rates / genes)[:, None, None]
    log_posterior = np.log(1 - chance + chance * active).sum(axis=1) - alphas**2 / 2
    log_posterior += np.log(rates / (1 + rates) ** 2)[:, None]
    rate, alpha = np.unravel_index(log_posterior.argmax(), log_posterior.shape)
    data = arrange(genotypes, y, np.repeat(np.arange(genes), 3), annotation=annotation)
    learned = learn(scan_of(data))
    assert learned.alpha[0] == pytest.approx(alphas[alpha], abs=0.1)
    assert learned.parameters[0].mean == pytest.approx(np.log(rates[rate]), abs=0.2)


@pytest.mark.parametrize("rows", [1, 2, 40, 3000])
def test_quadrature_gives_the_beta_binomial(rows):
    probits, weights = levels_of(False, False, rows)
    theta = special.ndtr(probits)
    for k in range(min(rows, 25) + 1):
        exact = special.betaln(1 + k, 2 * rows - k) - special.betaln(1, rows)
        found = special.logsumexp(k * np.log(theta) + (rows - k) * np.log1p(-theta), b=weights)
        assert found == pytest.approx(exact, abs=1e-3)


def test_uneven_missingness_is_fishers_test():
    rng, cases, n = np.random.default_rng(0), 60, 500
    missing = rng.integers(0, 200, 150)
    in_cases = np.minimum(rng.binomial(missing, rng.uniform(0, 0.4, 150)), cases)
    exact = np.array(
        [
            stats.fisher_exact([[a, m - a], [cases - a, n - cases - m + a]]).pvalue
            for a, m in zip(in_cases, missing, strict=True)
        ]
    )
    found = [fisher_p(a, m, cases, n) for a, m in zip(in_cases, missing, strict=True)]
    assert found == pytest.approx(exact, rel=1e-6)
    assert is_uneven(in_cases, missing, cases, n).tolist() == (exact < 1e-4).tolist()


def test_set_evidence_keeps_both_extremes():
    evidence = SetEvidence(np.log([0.5, 0.5]), np.array([-5000, -1e-40]))
    assert evidence.log10_bf == pytest.approx([5000 / np.log(10), -40])


def test_threads_do_not_change_a_joint_fit():
    genotypes, y, _ = draw(replace(CASES["two genes"], effect=(2.5, 0, 0, 2)))
    data = arrange(genotypes, y, np.array([0, 0, 1, 1]))
    one, two = (fit_jointly(data, IbriOptions(), Sampling(threads=t)) for t in (1, 2))
    assert one.findings.rows.log10_bf.tolist() == two.findings.rows.log10_bf.tolist()
    assert one.sets.log10_bf.tolist() == two.sets.log10_bf.tolist()
