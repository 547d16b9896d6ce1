"""The exact cavity variances of expectation propagation, at a cost of min(n, p)² max(n, p).

Given the sites' precisions, τ [p] on effects and w [n] on predictors, each effect has a cavity
precision ρ and each predictor a cavity variance v.
"""

from collections.abc import Callable, Iterator

import numpy as np

from bhgen_cli.arrays import Array, Floats, Singles
from bhgen_cli.kernels.hlasso_linear import inverse_factors
from bhgen_cli.models.hlasso.problem import BLOCK, COVARIATE_PRECISION, Problem, chunks_of
from bhgen_cli.models.panels import Panel
from bhgen_cli.parallel import for_each, ordered_map, slices

_BAND = 256
# Keeps positive the cavity of a variant that the data say nothing about, relative to τ.
_LEAST_INFORMATION = 1e-10
_MOST_LEVERAGE = 1 - 1e-6
# The trace of W½ K W½ bounds its condition. Below this, inverting it in single precision
# adds about as much error as summing it did.
_SINGLE_TRACE = 1e6


def _bands(size: int) -> list[slice]:
    """Narrower in a small matrix, where wide ones would skip few of a triangle's zeros."""
    return slices(size, min(BLOCK * (1 + size // 512), _BAND))


def _each_band(action: Callable[[slice], None], size: int, threads: int) -> None:
    """From the last, which in a lower triangle is the longest."""
    for_each(action, _bands(size)[::-1], threads)


def _invert_factor(matrix: Array, ridge: Floats, threads: int) -> Floats:
    """Overwrites the lower triangle A with the M for which MᵀM = (A + diag(ridge))⁻¹.

    Products go band by band, so that they skip the triangles' zeros and share out among threads.
    M's diagonal is returned too, in double precision.
    """
    if len(matrix) <= BLOCK:
        matrix[:] = factor = inverse_factors(matrix.astype(np.float64)[None], ridge[None])[0]
        return np.asarray(factor.diagonal())
    half, rest = len(matrix) // 2, len(matrix) - len(matrix) // 2
    first, between, second = matrix[:half, :half], matrix[half:, :half], matrix[half:, half:]
    work, coefficients = np.empty((rest, half), matrix.dtype), matrix[:half, half:]

    def whiten(band: slice) -> None:
        work[:, band] = between[:, : band.stop] @ first[band, : band.stop].T

    def condition(band: slice) -> None:
        second[band, : band.stop] -= work[band] @ work[: band.stop].T

    def regress(band: slice) -> None:
        coefficients[band] = (work[:, band.start :] @ first[band.start :, band]).T

    def join(band: slice) -> None:
        between[band] = -second[band, : band.stop] @ coefficients[:, : band.stop].T

    head = _invert_factor(first, ridge[:half], threads)
    _each_band(whiten, half, threads)
    _each_band(condition, rest, threads)
    tail = _invert_factor(second, ridge[half:], threads)
    _each_band(regress, half, threads)
    _each_band(join, rest, threads)
    coefficients[:] = 0
    return np.append(head, tail)


def _add_squares(gram: Array, pieces: Iterator[Array], threads: int) -> None:
    """Adds each piece.T @ piece to the lower triangle."""
    for piece in pieces:

        def add(rows: slice, piece: Array = piece) -> None:
            band = piece[:, rows]
            gram[rows, : rows.start] += band.T @ piece[:, : rows.start]
            gram[rows, rows] += band.T @ band

        _each_band(add, len(gram), threads)


def _squared_norms(factor: Array, vectors: Array) -> Floats:
    """|M x|² for each row x, skipping the zero half of M."""
    norms = np.zeros(len(vectors))
    for rows in _bands(len(factor)):
        product = vectors[:, : rows.stop] @ factor[rows, : rows.stop].T
        norms += np.einsum("ij,ij->i", product, product)
    return norms


def _add_packed_squares(gram: Array, problem: Problem, variances: Floats) -> None:
    """Σ variance · g gᵀ in the lower triangle: over centred calls, and then rid of covariates."""

    def add(rows: slice) -> None:
        for panel in problem.panels:
            scaled = panel.of_samples(rows)
            scaled *= variances[panel.first :][: len(panel), None].astype(np.float32)
            gram[: rows.stop, rows] += panel.combine(scaled, rows=rows.stop)
        gram[rows, : rows.start] = gram[: rows.start, rows].T

    for_each(add, slices(problem.n, _BAND)[::-1], problem.threads)
    basis = problem.basis.astype(gram.dtype)
    image = gram @ basis
    image -= basis @ (basis.T @ image) / 2
    left, right = np.hstack([basis, image]), np.hstack([image, basis])

    def adjust(rows: slice) -> None:
        gram[rows, : rows.stop] -= left[rows] @ right[: rows.stop].T

    _each_band(adjust, problem.n, problem.threads)


def _people_factor(problem: Problem, tau: Floats, weights: Floats) -> tuple[Array, Floats]:
    """The M with MᵀM = (I + W½ K W½)⁻¹ for K = Σ g gᵀ / τ, and the diagonal of I − MᵀM."""
    n, threads = problem.n, problem.threads
    trace = weights.sum() * (problem.variances @ (1 / tau))
    factor = np.zeros((n, n), np.float32 if trace < _SINGLE_TRACE else np.float64)
    if problem.calls.has_dosages:
        deviation = (tau**-0.5).astype(np.float32)[:, None]
        pieces = (problem.rows(rows) * deviation[rows] for rows in chunks_of(problem.p, n))
        _add_squares(factor, pieces, threads)
    else:
        _add_packed_squares(factor, problem, (problem.variances > 0) / tau)
    root = np.sqrt(weights).astype(factor.dtype)

    def weigh(rows: slice) -> None:
        factor[rows, : rows.stop] *= root[rows, None] * root[: rows.stop]

    _each_band(weigh, n, threads)
    diagonal = _invert_factor(factor, np.ones(n), threads)
    # A person of next to no weight has a leverage that single precision would lose beside 1.
    np.fill_diagonal(factor, 0)
    leverage = 1 - diagonal**2 - np.einsum("ij,ij->j", factor, factor)
    np.fill_diagonal(factor, diagonal)
    return factor, leverage


def _information(problem: Problem, whitener: Singles, whitened: Floats, fitting: Floats) -> Floats:
    """min over a of |whitener (g − covariates a)|² + precision |a|², for each variant's g.

    `whitened` is whitener @ covariates, and the best a is g @ `fitting`.
    """
    image = whitened.astype(np.float32)

    def of_dosages(rows: slice) -> Floats:
        genotypes = problem.rows(rows)
        best = genotypes @ fitting
        genotypes -= best @ problem.covariates.T
        cost: Floats = COVARIATE_PRECISION * np.vecdot(best, best)
        return _squared_norms(whitener, genotypes) + cost

    # Centred calls differ from g by a fit on the covariates, which must go as well.
    of_centred = problem.without_covariates(fitting.T).T
    regressions = np.hstack([of_centred, of_centred + problem.projector.T]).astype(np.float32)

    def of_panel(panel: Panel) -> Floats:
        best, loadings = np.hsplit(panel.times(regressions), 2)
        norms: Floats = COVARIATE_PRECISION * np.vecdot(best, best).astype(np.float64)
        for rows in slices(problem.n, _BAND):
            product = panel.times(whitener[rows, : rows.stop].T)
            product -= np.dot(loadings, image[rows].T)
            norms += np.vecdot(product, product)
        return norms

    if problem.calls.has_dosages:
        parts = ordered_map(of_dosages, chunks_of(problem.p, problem.n), problem.threads)
    else:
        parts = ordered_map(of_panel, problem.panels, problem.threads)
    return np.where(problem.variances > 0, np.concatenate(list(parts)), 0)


def _exact_by_people(problem: Problem, tau: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The share of each site's variance that the rest explains, from an n × n matrix.

    The covariates' wide prior would spoil its condition, so they join by Woodbury's identity.
    """
    factor, leverage = _people_factor(problem, tau, weights)
    root = np.sqrt(weights)[:, None]
    whitened = factor @ (root * problem.covariates).astype(factor.dtype)
    solved, whitened = factor.T @ whitened, whitened.astype(np.float64)
    gain = solved @ np.linalg.inv(whitened.T @ whitened + COVARIATE_PRECISION * np.eye(problem.q))
    factor *= root.T.astype(factor.dtype)
    whitener = factor.astype(np.float32, copy=False)
    information = _information(problem, whitener, whitened, root * gain)
    return information / tau, leverage + np.vecdot(gain, solved)


def _weighted_people(problem: Problem, weights: Floats, people: slice) -> Floats:
    rows = np.vstack([problem.genotypes[:, people], problem.covariates[people].T])
    rows *= np.sqrt(weights[people])
    return rows.T


def covariance_factor(problem: Problem, tau: Floats, weights: Floats) -> Floats:
    """MᵀM is the covariance of (β, a). Strong LD makes it nearly singular, hence the doubles."""
    size = problem.p + problem.q
    pieces = (_weighted_people(problem, weights, people) for people in chunks_of(problem.n, size))
    factor = np.zeros((size, size))
    _add_squares(factor, pieces, problem.threads)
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
    share = np.minimum(np.maximum(share, _LEAST_INFORMATION), _MOST_LEVERAGE)
    return share / (1 - share)


def exact_cavities(problem: Problem, tau: Floats, weights: Floats) -> tuple[Floats, Floats]:
    exact = _exact_by_people if problem.n < 1.5 * problem.p else _exact_by_variants
    explained, leverage = exact(problem, tau, weights)
    return tau * odds(explained), odds(leverage) / weights
