"""The exact cavity variances of expectation propagation, at a cost of min(n, p)² max(n, p).

Given the sites' precisions, τ [p] on effects and w [n] on predictors, each effect has a cavity
precision ρ and each predictor a cavity variance v.
"""

from collections.abc import Callable, Iterator

import numpy as np

from bhgen_cli.arrays import Array, Floats
from bhgen_cli.kernels.hlasso_linear import inverse_factors
from bhgen_cli.models.hlasso.problem import BLOCK, COVARIATE_PRECISION, Problem, chunks_of
from bhgen_cli.models.panels import Panel
from bhgen_cli.parallel import for_each, ordered_map, slices

_BAND = 256
# Keeps positive the cavity of a variant that the data say nothing about, relative to τ.
_LEAST_INFORMATION = 1e-10
_MOST_LEVERAGE = 1 - 1e-6


def _bands(size: int) -> list[slice]:
    """Narrower in a small matrix, where wide ones would skip few of a triangle's zeros."""
    return slices(size, min(BLOCK * (1 + size // 512), _BAND))


def _each_band(action: Callable[[slice], None], size: int, threads: int) -> None:
    """From the last, which in a lower triangle is the longest."""
    for_each(action, _bands(size)[::-1], threads)


def _invert_factor(matrix: Floats, ridge: Floats, threads: int) -> None:
    """Overwrites the lower triangle A with the M for which MᵀM = (A + diag(ridge))⁻¹.

    Products go band by band, so that they skip the triangles' zeros and share out among threads.
    """
    if len(matrix) <= BLOCK:
        matrix[:] = inverse_factors(np.ascontiguousarray(matrix)[None], ridge[None])[0]
        return
    half, rest = len(matrix) // 2, len(matrix) - len(matrix) // 2
    first, between, second = matrix[:half, :half], matrix[half:, :half], matrix[half:, half:]
    work, coefficients = np.empty((rest, half)), matrix[:half, half:]

    def whiten(band: slice) -> None:
        work[:, band] = between[:, : band.stop] @ first[band, : band.stop].T

    def condition(band: slice) -> None:
        second[band, : band.stop] -= work[band] @ work[: band.stop].T

    def regress(band: slice) -> None:
        coefficients[band] = (work[:, band.start :] @ first[band.start :, band]).T

    def join(band: slice) -> None:
        between[band] = -second[band, : band.stop] @ coefficients[:, : band.stop].T

    _invert_factor(first, ridge[:half], threads)
    _each_band(whiten, half, threads)
    _each_band(condition, rest, threads)
    _invert_factor(second, ridge[half:], threads)
    _each_band(regress, half, threads)
    _each_band(join, rest, threads)
    coefficients[:] = 0


def _gram(pieces: Iterator[Array], size: int, threads: int) -> Floats:
    """The lower triangle of the sum of piece.T @ piece."""
    gram = np.zeros((size, size))
    for piece in pieces:

        def add(rows: slice, piece: Array = piece) -> None:
            band = piece[:, rows]
            gram[rows, : rows.start] += band.T @ piece[:, : rows.start]
            gram[rows, rows] += band.T @ band

        _each_band(add, size, threads)
    return gram


def _squared_norms(factor: Array, vectors: Array) -> Floats:
    """|M x|² for each row x, skipping the zero half of M."""
    norms = np.zeros(len(vectors))
    for rows in _bands(len(factor)):
        product = vectors[:, : rows.stop] @ factor[rows, : rows.stop].T
        norms += np.einsum("ij,ij->i", product, product)
    return norms


def _packed_gram(problem: Problem, tau: Floats) -> Floats:
    """The lower triangle of Σ g gᵀ / τ, summed over centred calls and then rid of covariates."""
    gram, variances = np.zeros((problem.n, problem.n)), (problem.variances > 0) / tau

    def add(rows: slice) -> None:
        for panel in problem.panels:
            scaled = panel.of_samples(rows)
            scaled *= variances[panel.first :][: len(panel), None].astype(np.float32)
            gram[rows, : rows.stop] += panel.combine(scaled, rows=rows.stop).T
        gram[: rows.start, rows] = gram[rows, : rows.start].T

    for_each(add, slices(problem.n, _BAND)[::-1], problem.threads)
    basis = problem.basis
    image = gram @ basis
    image -= basis @ (basis.T @ image) / 2

    def adjust(rows: slice) -> None:
        gram[rows] -= np.hstack([basis[rows], image[rows]]) @ np.hstack([image, basis]).T

    _each_band(adjust, problem.n, problem.threads)
    return gram


def _packed_norms(problem: Problem, factor: Array) -> Floats:
    """`_squared_norms` of the genotypes, each being its centred calls less their fitted part."""
    basis = problem.basis.astype(np.float32)
    image = factor @ basis

    def of_panel(panel: Panel) -> Floats:
        norms, loadings = np.zeros(len(panel)), panel.times(basis)
        for rows in slices(problem.n, _BAND):
            product = panel.times(factor[rows, : rows.stop].T)
            product -= loadings @ image[rows].T
            norms += np.vecdot(product, product)
        return norms

    norms = np.concatenate(list(ordered_map(of_panel, problem.panels, problem.threads)))
    return np.where(problem.variances > 0, norms, 0)


def _exact_by_people(problem: Problem, tau: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The share of each site's variance that the rest explains, from an n × n matrix."""
    root, deviation = np.sqrt(weights), (tau**-0.5).astype(np.float32)[:, None]
    chunks, packed = chunks_of(problem.p, problem.n), not problem.calls.has_dosages
    pieces = (problem.rows(rows) * deviation[rows] for rows in chunks)
    factor = _packed_gram(problem, tau) if packed else _gram(pieces, problem.n, problem.threads)

    def weigh(rows: slice) -> None:
        factor[rows] += problem.covariates[rows] @ problem.covariates.T / COVARIATE_PRECISION
        factor[rows] *= np.outer(root[rows], root)

    _each_band(weigh, problem.n, problem.threads)
    _invert_factor(factor, np.ones(problem.n), problem.threads)
    leverage = 1 - np.einsum("ij,ij->j", factor, factor)
    factor *= root
    singles = factor.astype(np.float32)
    if packed:
        return _packed_norms(problem, singles) / tau, leverage
    norms = ordered_map(
        lambda rows: _squared_norms(singles, problem.rows(rows)), chunks, problem.threads
    )
    return np.concatenate(list(norms)) / tau, leverage


def _weighted_people(problem: Problem, weights: Floats, people: slice) -> Floats:
    rows = np.vstack([problem.genotypes[:, people], problem.covariates[people].T])
    rows *= np.sqrt(weights[people])
    return rows.T


def covariance_factor(problem: Problem, tau: Floats, weights: Floats) -> Floats:
    """MᵀM is the covariance of (β, a). Strong LD makes it nearly singular, hence the doubles."""
    size = problem.p + problem.q
    pieces = (_weighted_people(problem, weights, people) for people in chunks_of(problem.n, size))
    factor = _gram(pieces, size, problem.threads)
    _invert_factor(factor, np.append(tau, np.full(problem.q, COVARIATE_PRECISION)), problem.threads)
    return factor


def _exact_by_variants(problem: Problem, tau: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The same from a p × p matrix."""
    factor = covariance_factor(problem, tau, weights)
    variances = np.einsum("ij,ij->j", factor, factor)[: problem.p]
    norms = ordered_map(
        lambda people: _squared_norms(factor, _weighted_people(problem, weights, people)),
        chunks_of(problem.n, len(factor)),
        problem.threads,
    )
    return 1 - tau * variances, np.concatenate(list(norms))


def odds(share: Floats) -> Floats:
    share = np.clip(share, _LEAST_INFORMATION, _MOST_LEVERAGE)
    return share / (1 - share)


def exact_cavities(problem: Problem, tau: Floats, weights: Floats) -> tuple[Floats, Floats]:
    exact = _exact_by_people if problem.n < 1.5 * problem.p else _exact_by_variants
    explained, leverage = exact(problem, tau, weights)
    return tau * odds(explained), odds(leverage) / weights
