"""The burden test: do a gene's minor alleles share one log odds ratio?

Each site gives every pool a score u (its weighted residual in read rate under no association)
and an information i. A gene's sums U_p and I_p, [genes, pools], are regressed on status. Linked
variants make U_p vary more than I_p says. That excess is estimated from the scatter of pools
within arms, and shrunk across genes as in limma (Smyth 2004), so that few pools suffice.
"""

import math

import numpy as np

from bhgen_cli.arrays import Array, Floats
from bhgen_cli.models.pool.association import z_from_t
from bhgen_cli.models.pool.dispersion import has_replicates
from bhgen_cli.models.pool.learning import Hyper
from bhgen_cli.models.pool.linear import fit_rates, status_given_covariates
from bhgen_cli.models.pool.study import Pools, Reads, rate_variance, true_frequency
from bhgen_cli.models.special import LN10, neg_log10_p_from_z

_FEW_GENES = 20
_STATED_DEGREES = 4.0
_MOST_DEGREES = 200.0
_LEAST_RELATIVE_BURDEN = 0.02


def site_scores(reads: Reads, fits: Array, pools: Pools, hyper: Hyper) -> Floats:
    """[sites, 2, pools]: u and i, for the log odds of the minor allele."""
    error, rate, depth = fits["null_error"][:, None], reads.minor_rate[:, None], reads.depth
    variance = rate_variance(
        np.maximum(rate, 1e-9), error, depth, pools.chromosomes, hyper.dispersion.value
    )
    weights = (depth > 0) / variance
    fit = fit_rates(reads.minor / np.maximum(depth, 1), weights, pools.design[:, :-1])
    # A site whose reads look like error still has some chance of being a variant.
    frequency = np.maximum(true_frequency(rate, error), 0.1 * rate)
    slope = (1 - 2 * error) * frequency * (1 - frequency)
    return np.stack([slope * weights * fit.residuals, slope**2 * weights], axis=1)


def gene_burdens(sums: Floats, pools: Pools, effect_sd: float) -> dict[str, Floats]:
    """Columns of the genes table, from each gene's sum of `site_scores`."""
    score, information = sums[:, 0], sums[:, 1]
    contrast = status_given_covariates(information, pools.design)
    precision = np.maximum((information * contrast**2).sum(axis=1), 1e-12)
    difference = (score * contrast).sum(axis=1) / precision

    design = pools.design if has_replicates(pools) else pools.design[:, :-1]
    fit = fit_rates(score / np.maximum(information, 1e-300), information, design)
    degrees = np.maximum((information > 0).sum(axis=1) - design.shape[1], 0).astype(np.float64)
    excess, total_degrees = _moderate((information * fit.residuals**2).sum(axis=1), degrees)
    z = z_from_t(difference * np.sqrt(precision / excess), total_degrees)

    # `difference` is between the arms' burdens, relative to their mean; the effect is their ratio.
    share = (information * pools.case).sum(axis=1) / np.maximum(information.sum(axis=1), 1e-300)
    cases = np.maximum(1 + difference * (1 - share), _LEAST_RELATIVE_BURDEN)
    beta = np.log(cases / np.maximum(1 - difference * share, _LEAST_RELATIVE_BURDEN))
    error = np.sqrt(excess / precision)
    np.divide(beta, z, out=error, where=np.abs(z) > 1e-6)
    shrinkage = effect_sd**2 / (effect_sd**2 + error**2)
    neg_log10_p = neg_log10_p_from_z(z)
    return {
        "beta": beta,
        "standard_error": error,
        "p_value": 10.0**-neg_log10_p,
        "neg_log_10_p_value": neg_log10_p,
        "log10_bf": 0.5 * (np.log1p(-shrinkage) + shrinkage * z**2) / LN10,  # Wakefield (2009)
    }


def _moderate(squares: Floats, degrees: Floats) -> tuple[Floats, Floats]:
    """Each gene's variance factor, and its degrees of freedom."""
    usable = (degrees > 0) & (squares > 0)
    typical, prior_degrees = 1.0, _STATED_DEGREES
    if usable.sum() >= _FEW_GENES:
        typical, prior_degrees = _fit_variances(squares[usable], degrees[usable])
    total = degrees + prior_degrees
    return (squares + prior_degrees * typical) / total, total


def _fit_variances(squares: Floats, degrees: Floats) -> tuple[float, float]:
    """The scale and degrees of the scaled inverse chi-squared that best explains the squares."""
    log_gamma = np.vectorize(math.lgamma)
    kinds, counts = np.unique(degrees, return_counts=True)
    best = (-math.inf, 1.0, _STATED_DEGREES)
    for prior in np.geomspace(2, _MOST_DEGREES, 15):
        scale = 1.0
        for _ in range(50):
            scale = 1 / np.mean((degrees + prior) / (squares + prior * scale))
        # Sparse genes scatter less than their information says, which must not excuse the rest.
        scale = max(scale, 1.0)
        value = counts @ (log_gamma((kinds + prior) / 2) - math.lgamma(prior / 2)) + 0.5 * np.sum(
            prior * math.log(prior * scale) - (degrees + prior) * np.log(squares + prior * scale)
        )
        best = max(best, (float(value), float(scale), float(prior)))
    return best[1:]
