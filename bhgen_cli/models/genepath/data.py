"""The study in the coordinates where sampling is easy.

The covariates are whitened at the fit without genotypes, and each genotype is adjusted for them.
Their prior is flat, so this changes no posterior, but a SNP can now enter or leave without the
covariate effects having to follow it.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bhgen_cli.arrays import Bools, Floats, Singles
from bhgen_cli.errors import DataError
from bhgen_cli.kernels.genepath import Likelihood
from bhgen_cli.models.genepath.strata import Strata
from bhgen_cli.models.regression import Design, independent_columns

# A covariate that separates cases from controls has no proper posterior under a flat prior.
# It gets a normal one, with this standard deviation for the log odds ratio across its range.
SEPARATING_PRIOR_SD = 5.0
# Separation shows as a variance that the fit has multiplied by more than this.
_SEPARATION_GROWTH = 300
_BLOCK = 256


@dataclass(frozen=True)
class Covariates:
    """Which of a design's covariates are estimated, and how."""

    names: tuple[str, ...]
    constant_in_sets: tuple[str, ...]
    collinear_in_sets: tuple[str, ...]
    separating: tuple[str, ...]
    # Effects for one unit as given are `at_null` + `to_effects` @ the sampler's coordinates.
    at_null: Floats
    to_effects: Floats


@dataclass(frozen=True)
class Data:
    """The likelihood's rows are `offset` + c @ `covariates` + γ @ (`unit` × `genotypes`).

    A large study is bound by the speed of memory, so genotypes are held in 16 bits. The rounding
    moves a z score by about 10⁻⁴.
    """

    strata: Strata
    offset: Singles
    covariates: Singles
    genotypes: NDArray[np.int16]
    unit: Floats
    # [variants, covariates]: the multiples of the covariates that were taken from each genotype.
    leak: Floats
    # For each variant: the slope and curvature of the log likelihood, and its squared length.
    score: Floats
    information: Floats
    length: Floats
    # Σ p (1 − p) over the rows, at the null fit.
    null_spread: float
    prior_precision: Floats
    prior_centre: Floats
    estimated: Covariates


def _curve(likelihood: Likelihood, rows: Floats, directions: Floats) -> Floats:
    """The information matrix of the rows times each direction, by differences of the gradient."""
    result = np.zeros(directions.shape)
    for k, direction in enumerate(directions):
        if (size := np.abs(direction).max()) > 0:
            step = 0.2 / size
            above = likelihood((rows + step * direction).astype(np.float32))[1]
            below = likelihood((rows - step * direction).astype(np.float32))[1]
            result[k] = (above - below) / (2 * step)
    return result


def _information(likelihood: Likelihood, rows: Floats, basis: Floats) -> Floats:
    product = _curve(likelihood, rows, basis) @ basis.T
    symmetric: Floats = (product + product.T) / 2
    return symmetric


def _mode(likelihood: Likelihood, offset: Floats, basis: Floats, precision: Floats) -> Floats:
    """Of the coefficients of `basis`, under a prior N(0, precision⁻¹), by Newton's method."""

    def objective(point: Floats) -> tuple[float, Floats]:
        value, fitted = likelihood((offset + point @ basis).astype(np.float32))
        return float(value - point @ precision @ point / 2), -basis @ fitted - precision @ point

    point = np.zeros(len(basis))
    value, gradient = objective(point)
    if not np.isfinite(value):
        raise DataError(
            "The offsets differ too much to be logarithms. Give --offset on the log scale."
        )
    for _ in range(60):
        curvature = _information(likelihood, offset + point @ basis, basis) + precision
        step = np.linalg.solve(curvature, gradient).astype(np.float64)
        if gradient @ step < 1e-6:
            break
        while not objective(point + step)[0] > value - 1e-3:
            step /= 2
        point = point + step
        value, gradient = objective(point)
    return point


def _estimable(strata: Strata, design: Design) -> tuple[Floats, Bools, Bools]:
    """The design's contrasts, the columns that vary within sets, and those that add something."""
    contrasts = strata.contrasts(design.matrix.T)
    lengths = np.sqrt((contrasts**2).mean(axis=1))
    varies = lengths > 1e-9
    unit = contrasts / np.where(varies, lengths, np.inf)[:, None]
    return contrasts, varies, independent_columns(unit @ unit.T / unit.shape[1])


def _separating(likelihood: Likelihood, offset: Floats, basis: Floats, back: Floats) -> Bools:
    """`back` turns coefficients of the orthonormal `basis` into those of the design."""
    ridge = 1e-9 * np.eye(len(basis))

    def variances(rows: Floats) -> Floats:
        covariance = np.linalg.inv(_information(likelihood, rows, basis) + ridge)
        diagonal: Floats = np.abs(np.diag(back @ covariance @ back.T)).astype(np.float64)
        return diagonal

    fitted = offset + _mode(likelihood, offset, basis, ridge) @ basis
    return variances(fitted) > _SEPARATION_GROWTH * variances(offset)


def prepare(strata: Strata, design: Design, offset: Floats, genotypes: Singles) -> Data:
    """`genotypes` is [variants, people], with nothing missing."""
    likelihood = strata.likelihood()
    known = strata.contrasts((offset - offset.mean())[None])[0]
    contrasts, varies, kept = _estimable(strata, design)
    orthonormal, triangle = np.linalg.qr(contrasts[kept].T)
    basis, back = orthonormal.T, np.linalg.inv(triangle).astype(np.float64)

    separating = np.zeros(len(kept), np.bool_)
    separating[kept] = _separating(likelihood, known, basis, back)
    separating[0] = False
    prior = (separating * np.ptp(design.matrix, axis=0) / SEPARATING_PRIOR_SD)[kept, None] * back
    mode = _mode(likelihood, known, basis, prior.T @ prior)
    rows = known + mode @ basis
    root = np.linalg.cholesky(_information(likelihood, rows, basis) + prior.T @ prior)
    whiten = np.linalg.inv(root).astype(np.float64)
    covariates = whiten @ basis

    def named(mask: Bools) -> tuple[str, ...]:
        return tuple(name for name, chosen in zip(design.names, mask[1:], strict=True) if chosen)

    per_unit = np.eye(len(kept))[1:][kept[1:]][:, kept] / design.scales[kept[1:], None] @ back
    estimated = Covariates(
        named(kept),
        named(~varies),
        named(varies & ~kept),
        named(separating),
        per_unit @ mode,
        per_unit @ whiten.T,
    )
    fitted = likelihood(rows.astype(np.float32))[1]
    return Data(
        strata,
        rows.astype(np.float32),
        np.ascontiguousarray(covariates, np.float32),
        *_adjust(strata, rows, covariates, genotypes),
        max(float(fitted @ (1 - fitted)), 1e-6),
        whiten @ prior.T @ prior @ whiten.T,
        -root.T @ mode,
        estimated,
    )


def _adjust(
    strata: Strata, rows: Floats, covariates: Floats, genotypes: Singles
) -> tuple[NDArray[np.int16], Floats, Floats, Floats, Floats, Floats]:
    """The fields of `Data` from `genotypes` to `length`."""
    likelihood, n = strata.likelihood(), len(genotypes)
    curved = _curve(likelihood, rows, covariates)
    adjusted, leak = np.empty((n, len(rows)), np.int16), np.empty((n, len(covariates)))
    unit, score, information, length = np.empty((4, n))
    fitted = likelihood(rows.astype(np.float32))[1]
    for start in range(0, n, _BLOCK):
        part = slice(start, start + _BLOCK)
        block = strata.contrasts(genotypes[part])
        leak[part] = block @ curved.T
        block -= leak[part] @ covariates
        unit[part] = np.maximum(np.abs(block).max(axis=1), 1e-9) / np.iinfo(np.int16).max
        adjusted[part] = np.rint(block / unit[part, None])
        score[part] = -block @ fitted
        information[part] = np.einsum("ij,ij->i", block, _curve(likelihood, rows, block))
        length[part] = np.einsum("ij,ij->i", block, block)
    return adjusted, unit, leak, score, np.maximum(information, 0), length
