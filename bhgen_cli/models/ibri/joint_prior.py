"""The prior of a joint fit, and its probabilities with α and δ integrated out."""

from dataclasses import dataclass

import numpy as np

from bhgen_cli.arrays import Bools, Floats
from bhgen_cli.models.ibri.data import Data
from bhgen_cli.models.ibri.prior import (
    GenePrior,
    IbriOptions,
    UpperPrior,
    chance_of_any,
    inclusion,
    levels_of,
)
from bhgen_cli.models.special import LN2
from bhgen_cli.parallel import seeded

# Draws of α and δ: enough for 1% in a prior probability, unless the rows are very many.
_MOST_DRAWS, _LEAST_DRAWS, _MOST_TERMS = 8192, 512, 4e6
_BLOCK = 128


@dataclass(frozen=True)
class JointPrior:
    """`names` and `scales` describe α and then δ."""

    genes: GenePrior
    upper: UpperPrior
    names: list[str]
    scales: Floats

    @staticmethod
    def of(data: Data, options: IbriOptions) -> JointPrior:
        features, n_genes = data.features, len(data.genes)
        values, names, scales = features.values[data.column], list(features.names), features.scales
        gene_features = np.zeros((n_genes, 0))
        if not options.two_level:
            # With one level only, a gene's pathways annotate its variants, as in the paper.
            values = np.hstack([values, features.pathways[data.gene]])
            names += features.pathway_names
            scales = np.append(scales, np.ones(len(features.pathway_names)))
        elif n_genes > 1:
            gene_features, (more, more_scales) = data.gene_features(), data.gene_feature_labels()
            names, scales = names + more, np.append(scales, more_scales)
        patterns, pattern = np.unique(values, axis=0, return_inverse=True)
        offsets, weights = levels_of(options.two_level, True, len(data.column))
        genes = GenePrior(
            pattern.ravel(),
            np.tile(inclusion(offsets), (len(patterns), 1)),
            np.tile(weights, (n_genes, 1)),
            *options.shares(),
            data.trait.log_median_load,
        )
        beta_binomial = not options.two_level and not values.size
        upper = UpperPrior(
            options.two_level, beta_binomial, offsets, patterns.T.copy(), gene_features.T.copy()
        )
        return JointPrior(genes, upper, names, scales)


@dataclass(frozen=True)
class Marginals:
    """Prior probabilities of association."""

    rows: Floats
    genes: Floats
    sets: Floats


def marginals(data: Data, prior: JointPrior, membership: Bools) -> Marginals:
    """`membership[row, set]`."""
    if prior.upper.beta_binomial:
        p, sizes = len(data.column), membership.sum(axis=0)
        return Marginals(
            np.full(p, 1 / (p + 1)), data.sizes / (p + data.sizes), sizes / (p + sizes)
        )
    upper, weights, pattern = prior.upper, prior.genes.level_weight[0], prior.genes.pattern
    spread = np.sqrt(1 + (upper.row_features**2).sum(axis=0))
    rows = (inclusion(upper.offsets / spread[:, None]) @ weights)[pattern]
    activity, any_row, sets = _averages(data, prior, membership)
    most = np.maximum.reduceat(rows, data.start[:-1])
    any_row = np.where(data.sizes == 1, most, np.maximum(any_row, most))
    return Marginals(activity[data.gene] * rows, activity * any_row, sets)


def _activity(upper: UpperPrior, delta: Floats) -> Floats:
    omega = np.exp(delta @ upper.gene_features)
    omega /= omega.sum(axis=1, keepdims=True)
    chance: Floats = -np.expm1(-LN2 * omega) if upper.two_level else np.ones_like(omega)
    return chance


def _normal_draws(name: str, draws: int, size: int) -> Floats:
    """In blocks, each with its mirror image. The prior is the same whatever the run's seed."""
    half = seeded(0, name).standard_normal((draws // _BLOCK, _BLOCK // 2, size))
    half /= np.sqrt((half**2).mean(axis=(0, 1)))
    return np.concatenate([half, -half], axis=1) if size else np.zeros((len(half), 1, 0))


def _averages(data: Data, prior: JointPrior, membership: Bools) -> tuple[Floats, Floats, Floats]:
    """The chances that each gene is active, that it then includes a row, and that each set does."""
    upper, weights = prior.upper, prior.genes.level_weight
    held = np.add.reduceat(membership, data.start[:-1], dtype=np.int64)
    splits_genes = np.any((held > 0) & (held < data.sizes[:, None]), axis=0)
    terms = len(data.column) * weights.shape[1] * (1 + splits_genes.sum())
    draws = _MOST_DRAWS
    if len(upper.row_features):
        draws = int(np.clip(_MOST_TERMS / terms, _LEAST_DRAWS, _MOST_DRAWS))
    deltas = _normal_draws("delta", _MOST_DRAWS, len(upper.gene_features))
    alphas = _normal_draws("alpha", draws, len(upper.row_features))
    if not len(upper.row_features):
        alphas = alphas[:1]
    any_rows, in_sets = [], []
    for alpha in alphas:
        shift = alpha @ upper.row_features
        theta = inclusion(shift[:, :, None] + upper.offsets)[:, prior.genes.pattern]
        any_rows.append(chance_of_any(theta, weights, data.start))
        in_sets.append(
            [
                chance_of_any(theta * membership[:, k, None], weights, data.start)
                for k in np.flatnonzero(splits_genes)
            ]
        )
    activity, sets = np.zeros(len(data.genes)), np.zeros(len(splits_genes))
    for block, delta in enumerate(deltas):
        active = _activity(upper, delta)
        log_null = _log_none(active * any_rows[block % len(alphas)]) @ (held > 0)
        for k, part in zip(np.flatnonzero(splits_genes), in_sets[block % len(alphas)], strict=True):
            log_null[:, k] = _log_none(active * part).sum(axis=1)
        activity += active.mean(axis=0) / len(deltas)
        sets -= np.expm1(log_null).mean(axis=0) / len(deltas)
    return activity, np.mean(any_rows, axis=(0, 1)), sets


def _log_none(chance: Floats) -> Floats:
    return np.log1p(-np.minimum(chance, 1 - 1e-16))
