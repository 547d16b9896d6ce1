"""A matched study drawn from the model of `genepath`, in the design of Duan (2013, chapter 5)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bhgen_cli.arrays import Bools, Floats, Ints
from bhgen_cli.errors import UsageError
from bhgen_cli.models.genepath.prior import Prior
from bhgen_cli.options import option
from bhgen_cli.simulate.genotypes import draw_genotypes

# Rare, uncommon and common SNPs: their shares, and the frequencies between them.
_SHARES = (0.09, 0.25, 0.66)
_FREQUENCIES = np.array([0.002, 0.01, 0.05, 0.5])
_INTERCEPT = {1: -2.0, 2: 0.0}
_SIGMA = _TAU = 0.5


@dataclass(frozen=True)
class StudyOptions:
    """Simulated study"""

    sets: int = option(200, "Matched sets.", at_least=2, paper=708)
    cases: int = option(1, "Cases in a set.", at_least=1)
    controls: int = option(2, "Controls in a set.", at_least=1)
    variants: int = option(16, "SNPs.", at_least=1, paper=384)
    genes: int = option(5, "Genes.", at_least=1, paper=38)
    pathways: int = option(3, "Pathways.", at_least=0, paper=860)
    covariates: int = option(2, "Covariates.", at_least=0, paper=12)
    pathway_effects: tuple[float, ...] = option(
        (0.25, 0.5, 0.75, 1.0), "Effects of the first pathways on their genes.", metavar="A,B"
    )
    model: int = option(1, "A gene's effect is exp(β) in 1, max(0, β) in 2.", at_least=1, at_most=2)
    inclusion: float = option(
        0.05, "About the chance of each sign for a SNP. 0 gives a null study.", at_least=0
    )
    lead_effect: float = option(
        0.7,
        "The commonest SNP adds risk, with at least this effect. 0 leaves it to chance.",
        at_least=0,
        paper=0.0,
    )
    max_maf: float = option(0.5, "Frequencies are scaled to end here.", above=0, at_most=0.5)
    ld: float = option(0.6, "Latent correlation of a gene's neighbours.", at_least=0, below=1)


@dataclass(frozen=True)
class SimulatedStudy:
    """`genotypes` is [variants, people], and `covariates` is [people, covariates]."""

    prior: Prior
    genotypes: NDArray[np.int8]
    sign: Ints
    effect: Floats
    covariates: Floats
    offset: Floats
    stratum: Ints
    is_case: Bools


def simulate(options: StudyOptions, rng: np.random.Generator) -> SimulatedStudy:
    if options.variants < options.genes:
        raise UsageError("Each gene needs a SNP. Raise --variants or lower --genes.")
    size = options.cases + options.controls
    n, prior = options.sets * size, _draw_structure(options, rng)
    genotypes = np.concatenate(
        [
            draw_genotypes(rng, n, _draw_frequencies(options, k, rng), options.ld)
            for k in prior.sizes
        ]
    )
    # A sign belongs to the minor allele of the sample, as in the analysis.
    major = genotypes.mean(axis=1) > 1
    genotypes[major] = 2 - genotypes[major]
    sign = rng.choice([-1, 1], options.variants)
    sign *= rng.random(options.variants) < prior.inclusion[prior.gene]
    effect = _draw_effects(prior, options, rng)
    if options.lead_effect and options.inclusion:
        lead = genotypes.sum(axis=1).argmax()
        lead_gene = prior.gene[lead]
        sign[lead], effect[lead_gene] = 1, max(effect[lead_gene], options.lead_effect)
    included = sign != 0
    covariates = rng.standard_normal((n, options.covariates)).round(4)
    offset = np.log(rng.choice([1, 2, 3], n)).round(4)
    predictor = (sign * effect[prior.gene])[included] @ genotypes[included]
    predictor += offset + covariates @ rng.normal(0, 0.2, options.covariates)
    is_case = draw_cases(predictor.reshape(-1, size), options.cases, rng).ravel()
    stratum = np.repeat(np.arange(options.sets), size)
    return SimulatedStudy(prior, genotypes, sign, effect, covariates, offset, stratum, is_case)


def _draw_structure(options: StudyOptions, rng: np.random.Generator) -> Prior:
    """Genes of uneven size. As in an ontology, most pathways hold one or two, a few many."""
    n_genes, n_pathways = options.genes, options.pathways
    shares = rng.dirichlet(np.ones(n_genes))
    gene = np.repeat(np.arange(n_genes), 1 + rng.multinomial(options.variants - n_genes, shares))
    terms = np.arange(min(len(options.pathway_effects), n_pathways))
    density = np.minimum(0.6 * rng.pareto(1.3, n_pathways) / n_genes, 0.8)
    density[terms] = max(0.15, 2 / n_genes)
    member = rng.random((n_genes, n_pathways)) < density
    member[rng.integers(n_genes, size=n_pathways), np.arange(n_pathways)] = True
    return Prior(gene, np.arange(len(gene)), member, terms, options.model, options.inclusion)


def _draw_frequencies(options: StudyOptions, count: int, rng: np.random.Generator) -> Floats:
    kind = rng.choice(len(_SHARES), count, p=_SHARES)
    return rng.uniform(_FREQUENCIES[kind], _FREQUENCIES[kind + 1]) * options.max_maf / 0.5


def _draw_effects(prior: Prior, options: StudyOptions, rng: np.random.Generator) -> Floats:
    shared, own = rng.standard_normal((2, options.genes))
    pi = np.array(options.pathway_effects)[prior.terms]
    beta = _INTERCEPT[options.model] + prior.member[:, prior.terms] @ pi + _SIGMA * own
    beta += _TAU * prior.basis.from_basis @ (np.sqrt(prior.basis.eigenvalues) * shared)
    return np.asarray(np.exp(beta) if options.model == 1 else np.maximum(beta, 0))


def draw_cases(predictor: Floats, cases: int, rng: np.random.Generator) -> Bools:
    """From the conditional logistic model, with exactly `cases` in each row of [sets, people]."""
    n_sets, size = predictor.shape
    # later[i, k]: the log of the sum, over every k people from i on, of the product of their odds.
    later = np.full((size + 1, cases + 1, n_sets), -np.inf)
    later[:, 0] = 0
    for i in reversed(range(size)):
        as_case = predictor[:, i] + later[i + 1, :-1]
        later[i, 1:] = np.logaddexp(later[i + 1, 1:], as_case)
    is_case, left, sets = (
        np.zeros((n_sets, size), np.bool_),
        np.full(n_sets, cases),
        np.arange(n_sets),
    )
    for i in range(size):
        log_control = later[i + 1, left, sets] - later[i, left, sets]
        is_case[:, i] = rng.random(n_sets) >= np.exp(log_control)
        left -= is_case[:, i]
    return is_case
