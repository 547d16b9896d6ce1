"""Genes of known architecture, and what the risk index, a burden test and SKAT make of them."""

import numpy as np
from scipy import stats
from scipy.special import expit

from bhgen_cli.models.ibri.prior import IbriOptions
from bhgen_cli.models.ibri.scan import scan_genes
from bhgen_cli.simulate.ibri import SimulatedStudy, StudyOptions
from tests.ibri_cases import arrange, scan_of

N, SIZE = 2000, 20
# The share of variants that are causal, the share of those that add risk, and the log odds ratio.
KINDS = {"sparse": (0.1, 1, 1.6), "dense": (0.7, 1, 0.55), "mixed signs": (0.4, 0.5, 1.0)}


def frequentist(genotypes, y):
    """−log p of a burden test and of SKAT (by Liu's four moments), with Beta(1, 25) weights."""
    weighted = genotypes * stats.beta.pdf(genotypes.mean(axis=1) / 2, 1, 25)[:, None]
    weighted -= weighted.mean(axis=1, keepdims=True)
    score, covariance = weighted @ y, y.var() * weighted @ weighted.T
    first, second, fourth = (np.sum(np.linalg.eigvalsh(covariance) ** k) for k in (1, 2, 4))
    freedom = second**2 / fourth
    skat = (score @ score - first) * np.sqrt(freedom / second) + freedom
    return -stats.chi2.logsf([score.sum() ** 2 / covariance.sum(), skat], [1, freedom])


def statistics(genes, y, options=IbriOptions()):  # noqa: B008
    """[gene, (log10 Bayes factor, burden, SKAT)]."""
    data = arrange(np.concatenate(genes), y, np.repeat(np.arange(len(genes)), SIZE))
    fit = scan_genes(scan_of(data, options), np.zeros(0), np.full(len(genes), 1e-9))
    return np.column_stack([fit.findings.genes.log10_bf, [frequentist(g, y) for g in genes]])


def draw_genes(count, seed):
    study = SimulatedStudy(StudyOptions(N, count, SIZE, 0, max_frequency=0.01), seed)
    return [study.counts(g) for g in range(count)]


def null_statistics(count, seed, options=IbriOptions(), case_share=0.5):  # noqa: B008
    y = 1.0 * (np.random.default_rng(seed).random(N) < case_share)
    return statistics(draw_genes(count, seed), y, options)


def causal_statistics(kind, count, seed):
    """Each gene has a study of its own."""
    rng, (share, risk, effect), rows = np.random.default_rng(seed), KINDS[kind], []
    for genotypes in draw_genes(count, seed):
        causal = rng.permutation(SIZE) < share * SIZE
        predictor = effect * (causal * np.where(rng.random(SIZE) < risk, 1, -1)) @ genotypes
        rows.append(statistics([genotypes], 1.0 * (rng.random(N) < expit(predictor)))[0])
    return np.array(rows)
