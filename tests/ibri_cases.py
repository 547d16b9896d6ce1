"""Small studies that are hard for the risk index, and its errors against enumeration on them."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.special import expit

from bhgen_cli.genotypes import Carriers
from bhgen_cli.mcmc.chains import Sampling
from bhgen_cli.models.ibri.data import Data, Features, Runs, starts_of
from bhgen_cli.models.ibri.joint import fit_jointly
from bhgen_cli.models.ibri.prior import IbriOptions
from bhgen_cli.models.ibri.scan import Scan, scan_genes
from bhgen_cli.models.ibri.trait import Trait
from bhgen_cli.models.regression import Design
from bhgen_cli.simulate.genotypes import draw_genotypes
from tests.reference import ibri as reference


def arrange(genotypes, y, gene, column=None, covariates=None, annotation=None, aic=False):
    n = len(y)
    covariates = np.zeros((n, 0)) if covariates is None else covariates
    design = Design.of(covariates, [f"c{k}" for k in range(covariates.shape[1])])
    trait = Trait.of(design, y, set(y) == {0, 1}, aic)
    carries = genotypes > 0
    sample, copies = np.nonzero(carries)[1].astype(np.int32), genotypes[carries].astype(np.float32)
    runs = Runs.of(Carriers(starts_of(carries.sum(axis=1)), sample, copies), trait)
    features = Features.none(len(genotypes), gene.max() + 1)
    if annotation is not None:
        binary = np.array([set(annotation) == {0, 1}])
        values = np.array(annotation, float)[:, None]
        features = replace(features, names=("a",), values=values, scales=np.ones(1), binary=binary)
    column = np.arange(len(gene)) if column is None else column
    return Data.of(trait, runs, [f"G{g}" for g in range(gene.max() + 1)], gene, column, features)


def scan_of(data, options=IbriOptions(), seed=1):  # noqa: B008
    on_x = np.zeros(len(data.genes), bool)
    return Scan(data, options, Sampling(seed), on_x, data.trait)


@dataclass(frozen=True)
class Case:
    """`copies` makes a variant a copy of another, but for that share of the people."""

    frequency: tuple
    effect: tuple
    n: int = 1000
    ld: float = 0.0
    copies: tuple = ()
    genes: tuple | None = None
    annotation: tuple | None = None
    intercept: float = 0.0
    covariate: bool = False
    binary: bool = True
    dosage: bool = False
    options: IbriOptions = IbriOptions()  # noqa: RUF009
    seed: int = 0


PAPER, RISK = IbriOptions(prior="paper"), IbriOptions(direction="risk")
AIC = replace(PAPER, likelihood="aic")
RARE = (0.004, 0.008, 0.012, 0.02, 0.03)
COMMON = (0.3, 0.3, 0.25, 0.4, 0.1)
TWO = ((0, 1), (2, 3))
CASES = {
    "null": Case(RARE, (0, 0, 0, 0, 0)),
    "shared carriers": Case(RARE, (1, 0, 1, 0, 0), ld=0.97),
    "strong, mixed signs": Case(RARE, (2, 2, -2, 0, 2)),
    "strong, identical variants": Case(RARE, (0, 0, 0, 0, 2.2), copies=((3, 4, 0), (2, 4, 0.1))),
    "confounded, few cases": Case(RARE, (1.5, 0, 1.5, 1.5, 0), intercept=-2.5, covariate=True),
    "common, in LD": Case(COMMON, (0.8, 0, 0, 0, 0), ld=0.98, intercept=-1.5),
    "common, null": Case(COMMON, (0, 0, 0, 0, 0), ld=0.9, covariate=True),
    "common, very strong": Case(COMMON, (1.5, 0, -1.5, 0, 0), ld=0.9, n=2000),
    "one variant": Case((0.03,), (2,)),
    "dosages": Case(RARE[2:], (1.5, 0, 1.5), dosage=True),
    "quantitative": Case(RARE, (1, 0, -1, 0, 0.5), ld=0.9, binary=False, covariate=True),
    "quantitative, common": Case(COMMON, (0.5, 0, 0, 0, 0), ld=0.98, binary=False, n=400),
    "risk only": Case(RARE, (1, 0, -2, 1, 0), ld=0.8, options=RISK),
    "paper's prior": Case(RARE, (0, 1.5, 0, -1.5, 0), ld=0.9, options=PAPER),
    "paper's prior, annotated": Case(
        RARE, (0, 2, 0, 2, 0), annotation=(0, 1, 1, 1, 0), options=PAPER
    ),
    "annotated": Case(RARE, (0, 0, 2, 2, 0), annotation=(0, 1, 1, 1, 0)),
    "AIC": Case(RARE[:4], (0, 0, 2.5, -1.5), covariate=True, options=AIC),
    "AIC, risk only": Case(
        RARE[:4], (0, 1, 1, 0), binary=False, options=replace(AIC, direction="risk")
    ),
    "two genes": Case(RARE[1:], (1.5, 0, 0, 0.7), genes=TWO),
    "two genes in LD": Case(RARE[1:], (0, 0, 0, 2.2), genes=TWO, copies=((1, 3, 0.15),)),
    "two genes, one variant in both": Case(RARE[2:], (0, 2.5, 0), genes=((0, 1), (1, 2))),
    "two genes, annotated": Case(RARE[1:], (2, 2, 0, 2), genes=TWO, annotation=(1.4, 1, -1, 0.2)),
    "two genes, quantitative": Case(RARE[1:], (1, 1, 0, -1), genes=TWO, binary=False, ld=0.9),
    "two genes, AIC": Case(RARE[1:], (0, 2.5, 0, 1), genes=TWO, options=AIC),
}


def draw(case):
    rng = np.random.default_rng(case.seed)
    genotypes = draw_genotypes(rng, case.n, np.array(case.frequency), case.ld).astype(float)
    for copy, original, share in case.copies:
        genotypes[copy] = np.where(rng.random(case.n) < share, 0, genotypes[original])
    if case.dosage:
        genotypes *= rng.choice([0.625, 1], genotypes.shape)
    covariate = 1.0 * (
        rng.random(case.n) < np.where(genotypes[len(genotypes) // 2 :][:2].any(axis=0), 0.8, 0.3)
    )
    covariates = covariate[:, None][:, : int(case.covariate)]
    predictor = case.intercept + np.array(case.effect) @ genotypes + covariates.sum(axis=1)
    if case.binary:
        return genotypes, 1.0 * (rng.random(case.n) < expit(predictor)), covariates
    return genotypes, 3 * (predictor + rng.standard_normal(case.n)), covariates


@cache
def prepare(case):
    """The data, and their enumeration with the rows in the same order."""
    genotypes, y, covariates = draw(case)
    genes, options = case.genes or (range(len(genotypes)),), case.options
    gene = np.repeat(np.arange(len(genes)), [len(members) for members in genes])
    data = arrange(
        genotypes, y, gene, np.concatenate(genes), covariates, case.annotation, options.maximised
    )
    risk_only, rows = options.direction == "risk", genotypes[data.column]
    models = reference.all_models(len(gene), risk_only)
    study = models, gene, y, np.column_stack([np.ones(case.n), covariates]), rows, case.binary
    if options.maximised:
        log_likelihood = reference.maximised(*study, 0 if risk_only else None)
        load = np.full(len(models), np.nan)
    else:
        log_likelihood, load = reference.integrated(*study, 0.35 if case.genes else 0.1)
    annotation = data.features.values[data.column].sum(axis=1)
    if options.two_level:
        prior = reference.two_level_prior(models, gene, annotation, risk_only)
    else:
        prior = reference.paper_prior(models, annotation, risk_only)
    return data, reference.Enumeration(models, log_likelihood, load, prior)


def _gap(found, exact):
    """How hopeless a hopeless variant is, no sampler can say."""
    return np.maximum(found, -2) - np.maximum(exact, -2)


def errors(case, scan, seed=1):
    """The largest error of each kind, and the true log10 Bayes factor of the first gene."""
    data, exact = prepare(case)
    everything, found = np.ones(len(data.column), bool), {}
    if scan:
        findings = scan_genes(
            scan_of(data, case.options, seed),
            np.zeros(0),
            np.ones(1) / (1 + case.options.two_level),
        ).findings
    else:
        fit = fit_jointly(data, case.options, Sampling(seed))
        assert fit.samples.converged
        findings, sets = fit.findings, [everything, *data.marks(slice(None)).T]
        found["set"] = fit.sets.log10_bf - [exact.log10_bf(rows) for rows in sets]
        best = (exact.models == fit.models[0]).all(axis=1)
        found["model"] = 0 if case.options == AIC else fit.model_probs[0] - exact.probability(best)
    genes, rows = [data.gene == g for g in range(len(data.genes))], range(len(data.column))
    found["gene"] = findings.genes.log10_bf - [exact.log10_bf(gene) for gene in genes]
    found["prior"] = findings.genes.prior_prob / [exact.prior @ exact.any_of(g) for g in genes] - 1
    found["inclusion"] = findings.rows.post_prob - [
        exact.probability(exact.any_of(v)) for v in rows
    ]
    if case.options != AIC:
        found["risk"] = findings.risk - [exact.probability(exact.models[:, v] > 0) for v in rows]
    found["variant"] = _gap(findings.rows.log10_bf, [exact.log10_bf(v) for v in rows])
    if len(rows) > 1:
        within = [exact.log10_bf(v, exact.any_of(genes[data.gene[v]])) for v in rows]
        found["within"] = _gap(findings.log10_bf_within_gene, within)
    if not case.options.maximised:
        found["load"] = findings.within.load_mean[0] / exact.mean_load(genes[0]) - 1
    return {k: float(np.abs(v).max()) for k, v in found.items()}, exact.log10_bf(genes[0])


def modes(case):
    """Whether to scan: a scan has one gene in its likelihood, and α plugged in."""
    return (False,) if case.genes or case.annotation else (False, True)
