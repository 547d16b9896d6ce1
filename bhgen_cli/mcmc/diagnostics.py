"""Rank-normalised split R-hat and bulk effective sample size (Vehtari et al. 2021)."""

import numpy as np

from bhgen_cli.arrays import Floats
from bhgen_cli.kernels.diagnostics import split_r_hat_and_ess
from bhgen_cli.models.special import normal_quantile


def _normal_scores(draws: Floats, scores: Floats) -> Floats:
    """Replaces each draw by the score of its rank. Ties take their mean rank."""
    _, value, counts = np.unique(draws, return_inverse=True, return_counts=True)
    twice_mean_rank = 2 * np.cumsum(counts) - counts - 1
    return scores[twice_mean_rank][value].reshape(draws.shape)


def r_hat_and_ess(draws: Floats) -> tuple[Floats, Floats]:
    """For each parameter of `draws[chain, draw, parameter]`.

    R-hat is the larger of those of the draws and of their distances from the median, so it also
    notices chains that differ only in spread.
    """
    chains, length, n_parameters = draws.shape
    total = chains * length
    scores = normal_quantile((np.arange(2 * total - 1) / 2 + 0.625) / (total + 0.25))
    r_hat, ess = np.empty(n_parameters), np.empty(n_parameters)
    for k in range(n_parameters):
        values = np.ascontiguousarray(draws[:, :, k])
        folded = np.abs(values - np.median(values))
        both = np.stack([_normal_scores(values, scores), _normal_scores(folded, scores)])
        r_hats, sizes = split_r_hat_and_ess(both)
        r_hat[k], ess[k] = r_hats.max(), sizes[0]
    return r_hat, ess
