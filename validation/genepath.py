"""genepath: enumeration, calibration, outside answers, and real genomes."""

import json

import numpy as np

from bhgen_cli.io.genotypes import GenotypeOptions, open_genotypes
from bhgen_cli.ledger import Ledger
from bhgen_cli.simulate.genotypes import draw_genotypes
from tests.genepath_studies import (
    CLOGIT,
    draw_status,
    fit_arrays,
    prior_ranks,
    uniformity,
    write_crohn,
    write_infert,
    write_several_cases,
)
from tests.reference.genepath import enumerate_posterior
from validation.harness import SHARED, Check, bhgen, table

# The latent correlation of neighbouring SNPs, and their effects.
DESIGNS = [
    (0.0, [0, 0, 0, 0, 0]),
    (0.0, [0.35, 0, 0, 0, 0]),
    (0.0, [0.6, 0, -0.6, 0, 0]),
    (0.0, [0, 1, 0, 0, 0]),
    (0.99, [0, 0.9, 0, 0, 0]),
    (0.95, [0.8, 0, 0, 0.8, 0]),
]


def checks(work):
    for model in (1, 2):
        yield from _enumeration(model)
        ranks = prior_ranks(np.random.default_rng([11, model]), model, replicates=200)
        for name, values in ranks.items():
            label = f"Model {model}, 200 studies from the prior: KS p of the ranks of {name}"
            yield Check(label, uniformity(values), low=0.001)
    yield from _clogit(work, "sets with several cases", write_several_cases(work), CLOGIT, 0.15)
    if SHARED.is_dir():
        infert = [*write_infert(work, SHARED), "--covar-name", "spontaneous,induced"]
        known = {"spontaneous": (1.985876, 0.352444), "induced": (1.409012, 0.360712)}
        yield from _clogit(work, "infert", infert, known, 0.3)
        yield from _crohn(work)
        counts = _lactase_genotypes()
        yield from _null_traits(counts)
        yield from _strong_ld(counts)


def _enumeration(model):
    gene, rows = np.zeros(5, np.int64), []
    for k, (ld, effects) in enumerate(DESIGNS):
        rng = np.random.default_rng([10, k])
        counts = draw_genotypes(rng, 800, np.array([0.3, 0.3, 0.28, 0.2, 0.03]), ld)
        study = (counts, gene, *draw_status(rng, np.array(effects) @ counts, size=2), model)
        exact, found = enumerate_posterior(*study), fit_arrays(*study)
        snps = np.array(
            [[exact.log10_bf([s]), *(exact.probability(s, w) for w in (1, -1))] for s in range(5)]
        )
        errors = np.abs(
            snps.T - [found.slots.evidence.log10_bf, found.pp_risk, found.pp_protective]
        )
        true = exact.log10_bf(np.arange(5))
        rows.append(
            [true, abs(found.genes.evidence.log10_bf[0] - true), errors[0].max(), errors[1:].max()]
        )
    largest, genes, variants, probabilities = np.max(rows, axis=0)
    label = f"Model {model}, six single genes against enumeration:"
    yield Check(f"{label} largest log10 BF", largest, low=10)
    yield Check(f"{label} worst error of a gene's log10 BF", genes, high=0.2)
    yield Check(f"{label} worst error of a SNP's log10 BF", variants, high=0.2)
    yield Check(f"{label} worst error of a probability", probabilities, high=0.03)


def _clogit(work, name, options, known, most):
    bhgen("genepath", *options)
    found = table(work / "fit.parameters.tsv").set_index("parameter").post_mean
    gap = max(abs(found[k] - estimate) / error for k, (estimate, error) in known.items())
    yield Check(f"Covariates of {name}: distance from clogit, in standard errors", gap, high=most)


def _crohn(work):
    options, r2 = write_crohn(work, SHARED)
    for label, extra in (("Crohn trios", []), ("Crohn trios, unpruned", ["--prune-r2", 1])):
        bhgen("genepath", *options, *extra)
        gene = table(work / "fit.genes.tsv").iloc[0]
        r_hat = json.loads((work / "fit.run.json").read_text())["diagnostics"]["max_r_hat"]
        yield Check(f"{label}: log10 BF of the gene", gene.log10_bf, low=np.log10(150))
        yield Check(f"{label}: r² of the top SNP with IGR2063b_1", r2[gene.top_variant], low=0.8)
        yield Check(f"{label}: largest R-hat less 1", r_hat - 1, high=0.01)


def _lactase_genotypes():
    options = GenotypeOptions(vcf=(SHARED / "data/1kg-eur-lct/LCT.vcf.gz",))
    return open_genotypes(options, Ledger()).read_all().as_minor().dense()[:, :501]


def _null_traits(counts):
    """Under the null, P(BF > k) is at most 1 / k."""
    rng, gene = np.random.default_rng(12), np.repeat(np.arange(4), 5)
    for model in (1, 2):
        genes, snps, studies = [], [], []
        for _ in range(30):
            chosen = counts[np.sort(rng.choice(len(counts), len(gene), replace=False))]
            found = fit_arrays(chosen, gene, *draw_status(rng, np.zeros(501), size=3), model)
            genes += found.genes.evidence.log10_bf.tolist()
            snps += found.slots.evidence.log10_bf.tolist()
            studies += found.study.evidence.log10_bf.tolist()
        for name, values in (("genes", genes), ("SNPs", snps), ("studies", studies)):
            label = f"Model {model}, null traits on LCT: share of {len(values)} {name} with BF > 10"
            yield Check(label, np.mean(np.array(values) > 1), high=0.1)


def _strong_ld(counts):
    """A strong signal in one long haplotype, unpruned and cut into three genes."""
    rng, gene = np.random.default_rng(13), np.repeat(np.arange(3), 20)
    counts = counts[::10][: len(gene)][:, rng.integers(501, size=1500)]
    causal = np.argmax((np.corrcoef(counts) ** 2 > 0.8).sum(axis=1))
    is_case, stratum = draw_status(rng, 1.0 * counts[causal], size=3)
    for model in (1, 2):
        first, second = (fit_arrays(counts, gene, is_case, stratum, model, seed=s) for s in (1, 2))
        label = f"Model {model}, a strong signal on LCT in three unpruned genes:"
        yield Check(
            f"{label} runs converged",
            sum(fit.samples.converged and fit.precise for fit in (first, second)),
            low=2,
        )
        gap = np.abs(first.slots.evidence.post_prob - second.slots.evidence.post_prob).max()
        yield Check(f"{label} largest gap between two seeds in a probability", gap, high=0.04)
        gap = np.abs(first.genes.evidence.log10_bf - second.genes.evidence.log10_bf).max()
        yield Check(f"{label} largest gap in a gene's log10 BF", gap, high=0.2)
