"""The probit model by expectation propagation, with one cavity variance for all people.

In units of the liability's total standard deviation,

    P(y_i = 1) = Φ(η_i / √ν),   η = Z a + u,   u ~ N(0, s K),   s = h² / t,   ν = 1 − h².

Given everyone else, η_i ~ N(c_i, v). Sharing v (Opper and Winther 2005) means that only products
with K and its eigenvalues are needed, so both solvers serve. The fixed point is

    α_i = ∂/∂c_i log Φ(±c_i / √(ν + v)),   c = Z a + s K α − v α,   Z′α = 0,
    1 / (v + ρ) = mean of −∂α_i/∂c_i = trace (ρ + s MKM)⁻¹ / n,

and β's posterior is then that of a ridge regression with m = s / ρ. Each column is one h².
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Chebyshev

from bhgen_cli.arrays import Floats
from bhgen_cli.errors import DataError
from bhgen_cli.models.brsvd.heritability import Curve
from bhgen_cli.models.brsvd.kinship import Kinship, column_products
from bhgen_cli.models.special import log_normal_cdf, normal_quantile

# Effects are reported against the residual's standard deviation, which vanishes at h² = 1.
LARGEST_H2 = 0.99
_NODES = 16
_MAX_STEPS = 200
_MAX_HALVINGS = 12
# The likelihood is stationary at the fixed point, so it needs a less exact one than the scores do.
_CURVE_TOLERANCE = 1e-3
_FIT_TOLERANCE = 1e-4
_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def log_normal_density(x: Floats) -> Floats:
    return -(x**2) / 2 - _LOG_ROOT_TWO_PI


@dataclass
class Propagation:
    """`alpha[n, c]`, `predictor` = Z a + s K α, and each column's `variance` v and `noise` ρ."""

    kinship: Kinship
    h2: Floats
    alpha: Floats
    predictor: Floats
    variance: Floats
    noise: Floats

    @staticmethod
    def start(kinship: Kinship, h2: Floats) -> Propagation:
        cases = kinship.trait.values
        alpha = np.zeros((len(cases), len(h2)))
        threshold = normal_quantile(cases.mean())
        return Propagation(kinship, h2, alpha, alpha + threshold, h2.copy(), np.ones(len(h2)))

    @property
    def scale(self) -> Floats:
        return self.h2 / self.kinship.mean_diagonal

    @property
    def cavity_sd(self) -> Floats:
        """Of a person's liability given everyone else."""
        return np.sqrt(1 - self.h2 + self.variance)

    @property
    def cavity_z(self) -> Floats:
        """Φ of it is a person's chance of being a case, given everyone else."""
        return (self.predictor - self.variance * self.alpha) / self.cavity_sd

    def _signed(self, values: Floats) -> Floats:
        return (2 * self.kinship.trait.values[:, None] - 1) * values

    def _derivatives(self) -> tuple[Floats, Floats]:
        """The slope and the curvature of each person's log-likelihood in c."""
        z = self._signed(self.cavity_z)
        hazard = np.exp(log_normal_density(z) - log_normal_cdf(z))
        # The floor keeps Newton's equations solvable where covariates separate some people.
        curvature = np.maximum(hazard * (hazard + z), 1e-9) / self.cavity_sd**2
        return self._signed(hazard) / self.cavity_sd, curvature

    def _step(self) -> float:
        """Newton's step in α and a, then v's update. Returns the distance from the fixed point."""
        slope, curvature = self._derivatives()
        precision = 1 / (1 / curvature - self.variance)
        gap = np.linalg.norm(slope - self.alpha, axis=0)
        change, shift = _newton_step(
            self.kinship, self.scale, precision, (slope - self.alpha) / curvature
        )
        alpha, predictor, length = self.alpha, self.predictor, np.ones(len(gap))
        for _ in range(_MAX_HALVINGS):
            self.alpha, self.predictor = alpha + length * change, predictor + length * shift
            slope, curvature = self._derivatives()
            left = np.linalg.norm(slope - self.alpha, axis=0)
            distance = left / np.linalg.norm(slope, axis=0)
            if not (worse := (left > gap) & (distance > _FIT_TOLERANCE)).any():
                break
            length[worse] /= 2
        before = self.cavity_sd
        self.noise = 1 / curvature.mean(axis=0) - self.variance
        resolvent = self.kinship.eigenvalues.resolvent(self.scale / self.noise)
        self.variance = self.noise * (len(self.alpha) / resolvent - 1)
        return float(np.maximum(distance, np.abs(self.cavity_sd / before - 1)).max())

    def converge(self, tolerance: float = _FIT_TOLERANCE) -> Propagation:
        for _ in range(_MAX_STEPS):
            if self._step() < tolerance:
                return self
        raise DataError(
            "The probit model did not converge: the covariates nearly separate cases from "
            "controls. Leave out the covariate that does so."
        )

    def log_likelihood(self) -> Floats:
        spectrum, z = self.kinship.eigenvalues, self.cavity_z
        gaussian = (
            len(z) * np.log(self.variance + self.noise)
            - self.kinship.trait.degrees_of_freedom * np.log(self.noise)
            - spectrum.log_determinant(self.scale / self.noise)
            - column_products(z, self.alpha) * self.cavity_sd
        )
        total: Floats = log_normal_cdf(self._signed(z)).sum(axis=0) + gaussian / 2
        return total


def _covariate_fitter(basis: Floats, precision: Floats) -> Callable[[Floats], Floats]:
    """Weighted least squares on the covariates, with its own weights for each column."""
    inverses = np.linalg.inv([(basis.T * weights) @ basis for weights in precision.T])

    def fitted(values: Floats) -> Floats:
        fit: Floats = basis @ np.einsum("cpq,qc->pc", inverses, basis.T @ (precision * values))
        return fit

    return fitted


def _newton_step(
    kinship: Kinship, scale: Floats, precision: Floats, target: Floats
) -> tuple[Floats, Floats]:
    """δ and Z a + s K δ such that δ / precision + s K δ + Z a = target and Z′δ = 0.

    Conjugate gradients stop at a tenth of the first residual: the next step makes up the rest.
    """
    fitted = _covariate_fitter(kinship.trait.basis, precision)
    change, shift = np.zeros_like(target), fitted(target)
    residual = target - shift
    direction = precision * residual
    size = column_products(residual, direction) + 1e-300
    enough = 0.1 * np.linalg.norm(direction, axis=0) + 1e-10
    for _ in range(_MAX_STEPS):
        genetic = scale * kinship.multiply(direction)
        genetic -= fitted(genetic)
        image = genetic + direction / precision
        length = size / (column_products(direction, image) + 1e-300)
        change += length * direction
        shift += length * genetic
        residual -= length * image
        weighted = precision * residual
        if np.all(np.linalg.norm(weighted, axis=0) < enough):
            break
        previous, size = size, column_products(residual, weighted) + 1e-300
        direction = weighted + size / previous * direction
    return change, shift


def marginal_likelihood(kinship: Kinship) -> Curve:
    """log p(y | h²), interpolated between nodes that crowd where it bends: near 0 and near 1."""
    near_zero = min(1.0, 2 * kinship.mean_diagonal / max(kinship.eigenvalues.values.max(), 1e-9))

    def stretch(h2: Floats) -> Floats:
        return np.log((h2 + near_zero) / (1.05 - h2))

    low, high = stretch(np.array([0, LARGEST_H2]))
    nodes = low + (high - low) * (1 - np.cos(np.linspace(0, np.pi, _NODES))) / 2
    h2 = np.maximum((1.05 * np.exp(nodes) - near_zero) / (1 + np.exp(nodes)), 0)
    heights = Propagation.start(kinship, h2).converge(_CURVE_TOLERANCE).log_likelihood()
    polynomial = Chebyshev.fit(nodes, heights - heights.max(), _NODES - 1)
    return lambda h2: np.asarray(polynomial(stretch(h2)))
