"""Learns the priors of ε and β₀ together, by maximum marginal likelihood over many sites.

A low rate of variant reads can be error or a rare allele. The two differ in how they vary
between pools, and error is a floor under every site's rate. To let only those facts speak, a
site's rate is max(T, ε) with a free histogram for T, while the normal prior of u = logit 2ε is
fitted. A normal spectrum of frequencies would move ε to improve its own shape.
Each group of like pools counts as a site of its own, so that the effects of status and of
covariates do not look like dispersion.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bhgen_cli.arrays import Floats, Ints, Singles
from bhgen_cli.kernels.pool_tables import rate_likelihoods
from bhgen_cli.models.pool.ladders import Layout
from bhgen_cli.models.pool.quadrature import in_pieces
from bhgen_cli.models.pool.study import Pools, Prior, Reads, true_frequency
from bhgen_cli.models.special import expit, logit
from bhgen_cli.parallel import ordered_map

_BINS = np.linspace(-10, 0, 41)  # logit T
FIRST_NODES = Prior().scale_of(np.geomspace(4e-5, 0.08, 12))
_ERROR_SDS = (0.1, 0.3, 0.55, 0.9, 1.5)
# Wider than the best fit may be, so that an unusual site can still speak for itself.
_MIN_ERROR_SD = 0.3
_MIN_ODDS_SD = 0.75
_EM_STEPS = 20
_SEARCHED_SITES = 600
# The sites count as this many against the stated prior. Where they say almost nothing about ε,
# as when all are common, thousands of them would otherwise magnify the grid's small biases.
_EVIDENCE_SITES = 100


@dataclass(frozen=True)
class LearnedPrior:
    prior: Prior
    errors: Floats  # each site's posterior mean of ε
    next_nodes: Floats  # values of u that cover this prior more finely


def learn_prior(
    reads: Reads, pools: Pools, dispersion: float, nodes: Floats, threads: int
) -> LearnedPrior:
    """`nodes` are the evenly spaced values of u on which the prior of ε is laid."""
    stated = Prior()
    errors = stated.error_at(nodes)
    groups = _like_pools(pools)
    tables: list[Singles] = []
    for group in groups:
        layout = Layout.one_group(pools.chromosomes[group], reads.depth.max(initial=1))
        tabulate = partial(_likelihoods, layout, errors, dispersion)
        tables += ordered_map(tabulate, in_pieces(reads.in_pools(group)), threads)
    table = np.concatenate(tables)
    searched = table[:: 1 + len(table) // (_SEARCHED_SITES * min(len(groups), 6))]
    weight = min(1, _EVIDENCE_SITES * len(groups) / len(searched))
    mean, sd, spectrum = _fit_error_prior(searched, nodes, weight)
    cells = _masses(nodes, mean, sd)[:, None] * spectrum
    posterior = table * cells.astype(np.float32)
    posterior /= posterior.sum(axis=(1, 2), keepdims=True)
    odds_mean, odds_sd = _odds_moments(posterior.mean(axis=0, dtype=np.float64), errors, pools)
    prior = replace(
        stated,
        error_mean=mean,
        error_sd=max(sd, _MIN_ERROR_SD),
        odds_mean=odds_mean,
        odds_sd=max(odds_sd, _MIN_ODDS_SD),
    )
    by_site = (posterior.sum(axis=2) @ errors).reshape(len(groups), -1).mean(axis=0)
    reach = max(3 * sd, 0.9)
    return LearnedPrior(prior, by_site, np.linspace(mean - reach, min(mean + reach, -0.5), 11))


def _like_pools(pools: Pools) -> list[Ints]:
    """The arms, each cut along its most variable covariate until the parts are alike or small."""
    waiting = [np.flatnonzero(pools.case == status) for status in (False, True)]
    if min(map(len, waiting)) < 2:
        return [np.arange(len(pools))]
    groups = []
    while waiting:
        group = waiting.pop()
        spread = pools.covariates[group].std(axis=0)
        if len(group) < 4 or spread.max(initial=0) < 1e-6:
            groups.append(group)
            continue
        values = pools.covariates[group, spread.argmax()]
        waiting += [group[values <= values.mean()], group[values > values.mean()]]
    return [group for group in groups if len(group) > 1] or groups


def _likelihoods(layout: Layout, errors: Floats, dispersion: float, reads: Reads) -> Singles:
    """[sites, errors, bins], each site's greatest being 1."""
    table, scales = rate_likelihoods(layout, reads.ref, reads.alt, errors, _BINS, dispersion)
    # The part of each bin's triangle that lies below ε describes a site with no variant.
    reach = np.clip((logit(errors)[:, None] - _BINS) / (_BINS[1] - _BINS[0]), -1, 1)
    below = (0.5 + reach - 0.5 * reach * np.abs(reach)).astype(np.float32)
    table = table[:, :, 1:] + table[:, :, :1] * below
    scales += np.log(table.max(axis=2) + 1e-30)
    factor = np.exp(scales - scales.max(axis=1, keepdims=True)) / (table.max(axis=2) + 1e-30)
    table *= factor.astype(np.float32)[:, :, None]
    # The floor bounds what one odd site can do to the fit.
    return np.asarray(table + np.float32(1e-8))


def _masses(nodes: Floats, mean: float, sd: float) -> Floats:
    squares = ((nodes - mean) / sd) ** 2
    masses: Floats = np.exp(-0.5 * np.minimum(squares - squares.min(), 40))
    return masses / float(masses.sum())


def _fit_error_prior(table: Singles, nodes: Floats, weight: float) -> tuple[float, float, Floats]:
    """Search for the mean and sd of u, refitting the spectrum by EM for each candidate."""
    by_node = np.ascontiguousarray(table.transpose(1, 0, 2)).reshape(len(nodes), -1)
    fits: dict[tuple[float, float], tuple[float, Floats]] = {}

    def score(candidate: tuple[float, float]) -> float:
        if candidate not in fits:
            mixed = _masses(nodes, *candidate).astype(np.float32) @ by_node
            value, spectrum = _fit_spectrum(mixed.reshape(len(table), -1))
            fits[candidate] = weight * value + _log_hyperprior(*candidate), spectrum
        return fits[candidate][0]

    spacing = float(nodes[1] - nodes[0])
    best = max(((float(mean), sd) for mean in nodes for sd in _ERROR_SDS[:3:2]), key=score)
    for step in (spacing, spacing / 2):
        sds = [sd for sd in _ERROR_SDS if sd > 0.4 * step]
        best = max(((best[0] + move * step, sd) for move in (-1, 0, 1) for sd in sds), key=score)
    return *best, fits[best][1]


def _log_hyperprior(mean: float, sd: float) -> float:
    """The mean of u has the stated prior of u, and its sd is half-normal."""
    return -0.5 * ((mean - Prior().error_mean) / Prior().error_sd) ** 2 - 0.5 * (sd / 0.5) ** 2


def _fit_spectrum(likelihoods: Singles) -> tuple[float, Floats]:
    n_sites, n_bins = likelihoods.shape
    spectrum = np.full(n_bins, 1 / n_bins, np.float32)
    for _ in range(_EM_STEPS):
        spectrum = spectrum * ((1 / (likelihoods @ spectrum)) @ likelihoods) / n_sites + 1e-9
    return float(np.log(likelihoods @ spectrum).sum(dtype=np.float64)), spectrum.astype(np.float64)


def _odds_moments(cells: Floats, errors: Floats, pools: Pools) -> tuple[float, float]:
    """The mean and sd of the minor allele's log odds. No variant counts as a tenth of a copy."""
    least = 0.1 / pools.chromosomes.sum()
    odds = logit(np.maximum(true_frequency(expit(_BINS), errors[:, None]), least))
    mean = float((cells * odds).sum())
    return mean, float(np.sqrt((cells * (odds - mean) ** 2).sum()))
