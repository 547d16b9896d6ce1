"""Runs the quadrature kernel over sites, on threads."""

from collections.abc import Iterator
from dataclasses import asdict

import numpy as np

from bhgen_cli.arrays import Array
from bhgen_cli.kernels import pool_quadrature
from bhgen_cli.models.pool.study import Pools, Prior, Reads
from bhgen_cli.parallel import ordered_map, slices

_CELLS_A_CALL = 5000  # sites × pools: short enough for an interrupt to be felt


def in_pieces(reads: Reads) -> Iterator[Reads]:
    step = max(1, _CELLS_A_CALL // reads.ref.shape[1])
    return map(reads.take, slices(len(reads), step))


def fit_sites(
    reads: Reads,
    pools: Pools,
    prior: Prior,
    dispersion: float,
    *,
    posterior: bool = True,
    threads: int = 1,
) -> Array:
    """One record of `pool_quadrature.ESTIMATE` a site.

    `ratio`, `beta`, `standard_error` and the frequencies maximise the likelihood times the prior
    of ε; `null_error` does so with β₁ = 0. The other fields describe the posterior.
    """
    layout, priors = pools.layout(reads), asdict(prior)

    def fit(piece: Reads) -> Array:
        return pool_quadrature.fit_sites(
            layout, piece.ref, piece.alt, priors, dispersion, posterior
        )

    return np.concatenate(list(ordered_map(fit, in_pieces(reads), threads)))
