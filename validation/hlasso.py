"""The hierarchical lasso: recovery of annotation effects, accuracy, prediction and real LD."""

from dataclasses import replace

import numpy as np

from benchmarks.harness import rscript
from bhgen_cli.io.genotypes import GenotypeOptions, open_genotypes
from bhgen_cli.ledger import Ledger
from tests.hlasso_studies import Study, gaps, simulated, two_variants, with_trait
from tests.reference.hlasso import TwoVariants
from validation.harness import SHARED, Check

CROSS_VALIDATED_LASSO = """
set.seed(1)
d <- matrix(readBin("{path}", "double", 1001000), 1000)
cat(coef(cv.glmnet(d[, -1], d[, 1], family = "binomial"), s = "lambda.min")[-1])
"""
FEW_LARGE = {"log_effect_scale": -50, "n_large": 10, "annotation_effects": (0.0, 0.0)}


def recovery():
    """The thesis's design: π = (−1, 1), with a null annotation added."""
    for n, ld, replicates in [(1000, 0, 15), (1000, 0.97, 15), (100, 0, 30), (100, 0.97, 30)]:
        design = {"samples": n, "variants": 1000, "ld": ld, "log_effect_scale": -1}
        fits = [simulated(seed, **design).fit() for seed in range(replicates)]
        real, null = ([fit.parameters[k] for fit in fits] for k in (1, 2))
        covered = [p.lower < 1 < p.upper for p in real] + [p.lower < 0 < p.upper for p in null]
        name = f"n = {n}, p = 1000, LD {ld}, {replicates} studies"
        yield Check(f"{name}: annotation effect of 1", np.mean([p.mean for p in real]), 0.75, 1.35)
        yield Check(f"{name}: null annotation", np.mean([p.mean for p in null]), -0.15, 0.15)
        yield Check(f"{name}: coverage of 95% intervals", np.mean(covered), 0.85)
        yield Check(f"{name}: unconverged", sum(not fit.converged for fit in fits), high=0)


def largest_gaps(name, pairs, bounds):
    errors = [gaps(*pair) for pair in pairs]
    for what, bound in bounds.items():
        yield Check(f"{name}: largest error in {what}", max(e[what] for e in errors), high=bound)


def accuracy():
    studies = [
        two_variants(seed, binary, (0.35, 0), ld)
        for seed, ld in enumerate([0, 0.8, 0.95, 0.999])
        for binary in (True, False)
    ]
    fits = [study.fit() for study in studies]
    pairs = [
        (fit.effects, TwoVariants(study.genotypes, study.trait).given(fit.penalties))
        for study, fit in zip(studies, fits, strict=True)
    ]
    bounds = {"mean": 0.05, "sd": 0.05, "interval": 0.35, "log10_bf": 0.3}
    yield from largest_gaps("EP against quadrature, two variants", pairs, bounds)
    studies = [simulated(1, variants=200, ld=0.9, quantitative=kind) for kind in (False, True)]
    fits = [(study.fit(), study.fit(sampled=True)) for study in studies]
    name = "EP against MCMC, n = 1000, p = 200, LD 0.9"
    pairs = [(fast.effects, sampled.effects) for fast, sampled in fits]
    yield from largest_gaps(name, pairs, {"mean": 0.25, "sd": 0.4, "log10_bf": 0.3})
    shifts = [
        abs(first.mean - second.mean) / second.sd
        for fast, sampled in fits
        for first, second in zip(fast.parameters, sampled.parameters, strict=True)
    ]
    yield Check(f"{name}: largest error in a parameter", max(shifts), high=0.5)


def glmnet_effects(study, path):
    np.vstack([study.trait, study.genotypes]).tofile(path)
    result = rscript(CROSS_VALIDATED_LASSO.format(path=path), packages=["glmnet"])
    return result and np.array(result.stdout.split(), float)


def prediction(work):
    for name, design, least in [
        ("an informative annotation", {"annotation_effects": (1.0,), "log_effect_scale": -3}, 0.02),
        ("useless annotations", {"annotation_effects": (0.0,) * 3, "log_effect_scale": -2}, -0.01),
        ("ten large effects", FEW_LARGE, -0.01),
        ("ten large effects, LD 0.95", {**FEW_LARGE, "ld": 0.95}, -0.01),
    ]:
        gains = []
        for seed in range(4):
            study = simulated(seed, samples=6000, variants=1000, **design)
            train, test = study.people(slice(1000)), study.people(slice(1000, None))
            if (peer := glmnet_effects(train, work / "train.bin")) is None:
                return
            fits = [train.fit(large_effects=large) for large in (True, "n_large" not in design)]
            gains.append([test.auc(fit.effects.mean) - test.auc(peer) for fit in fits])
        default, single = np.mean(gains, axis=0)
        yield Check(f"Held-out AUC minus cv.glmnet's, {name}", default, least)
        if "n_large" in design:
            yield Check(f"The same with --no-large-effects, {name}", single)


def on_real_genotypes(name, prefix, replicates):
    source = open_genotypes(GenotypeOptions(bfile=(SHARED / "data" / prefix,)), Ledger())
    genotypes, rng = source.read_all().dense()[:, :1000], np.random.default_rng(1)
    genotypes = Study.of(genotypes, genotypes[0]).genotypes
    p = len(genotypes)

    def fit(k, log_scale):
        annotation = rng.standard_normal(p)
        effects = rng.laplace(0, np.exp(log_scale + annotation))
        study = with_trait(rng, genotypes, effects, binary=k % 2 == 0)
        return replace(study, annotations=annotation[:, None]).fit()

    null, real = ([fit(k, log_scale) for k in range(replicates)] for log_scale in (-50, -3.5))
    log10_bf = np.concatenate([fit.effects.log10_bf for fit in null])
    selected = np.mean([np.count_nonzero(fit.mode.effects) for fit in null])
    yield Check(f"{name}: unconverged", sum(not fit.converged for fit in null + real), high=0)
    yield Check(f"{name}, null traits: variants selected", selected, high=0.5)
    for bayes_factor in (3, 20):
        rate = np.mean(log10_bf > np.log10(bayes_factor))
        yield Check(f"{name}, null traits: P(BF > {bayes_factor})", rate, high=1 / bayes_factor)
    estimates = [fit.parameters[1] for fit in real]
    yield Check(f"{name}: annotation effect of 1", np.mean([p.mean for p in estimates]))
    yield Check(f"{name}: its posterior sd", np.mean([p.sd for p in estimates]))
    covered = np.mean([p.lower < 1 < p.upper for p in estimates])
    yield Check(f"{name}: coverage of its 95% interval, {replicates} studies", covered, 0.8)


def checks(work):
    yield from recovery()
    yield from accuracy()
    yield from prediction(work)
    if SHARED.is_dir():
        yield from on_real_genotypes("Lactase region", "1kg-eur-lct/LCT", 40)
        yield from on_real_genotypes("Mice", "mouse-hs1940/mouse_chr17-19", 6)
