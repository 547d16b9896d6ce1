"""Rank-normalised split R-hat and bulk effective sample size (Vehtari et al. 2021)."""

import numpy as np

from bhgen_cli.arrays import Floats
from bhgen_cli.kernels.diagnostics import split_r_hat_and_ess
from bhgen_cli.models.special import half_ranks, normal_scores_by_half_rank


def r_hat_and_ess(draws: Floats) -> tuple[Floats, Floats]:
    """For each parameter of `draws[chain, draw, parameter]`.

    R-hat is the larger of those of the draws and of their distances from the median, so it also
    notices chains that differ only in spread.
    """
    chains, length, n_parameters = draws.shape
    scores = normal_scores_by_half_rank(chains * length)
    r_hat, ess = np.empty(n_parameters), np.empty(n_parameters)
    for k in range(n_parameters):
        values = np.ascontiguousarray(draws[:, :, k])
        folded = np.abs(values - np.median(values))
        both = scores[np.stack([half_ranks(values), half_ranks(folded)])]
        r_hats, sizes = split_r_hat_and_ess(both)
        r_hat[k], ess[k] = r_hats.max(), sizes[0]
    return r_hat, ess
