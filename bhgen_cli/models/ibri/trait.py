"""The trait and its covariates, in the form that the kernels update.

Each person has a *state*. For a binary trait it is the odds of the outcome that they do not have,
exp(sign · predictor), with sign +1 for a control and −1 for a case; their likelihood is
1 / (1 + state). For a quantitative trait it is predictor − y / σ, with likelihood exp(−state² / 2).

The coefficients are measured from the null fit, along a `basis[q, n]` with unit information. For a
quantitative trait the last one, c, sets 1 / σ = (1 + stretch · c) / σ₀, and the likelihood gains
the factor (1 + stretch · c) ** power.
"""

import math
from dataclasses import dataclass

import numpy as np

from bhgen_cli.arrays import Floats
from bhgen_cli.errors import DataError
from bhgen_cli.models.evidence import Parameter
from bhgen_cli.models.regression import Design, NullFit, fit_null

# Covariates that predict someone this well leave a gene nothing to explain in them.
_SEPARATED_ODDS = 1e-8


@dataclass(frozen=True)
class Trait:
    binary: bool
    design: Design
    null: NullFit
    sign: Floats
    state: Floats
    weight: Floats
    basis: Floats
    by_person: Floats
    # From the basis to the design's coefficients; NaN for those that separation leaves open.
    to_design: Floats
    leverage: Floats
    # The gradient of the log determinant of the information, and the weighted mean outcome.
    tilt: Floats
    typical_mean: float
    power: float = 0.0
    stretch: float = 0.0

    @staticmethod
    def of(design: Design, values: Floats, binary: bool, maximised: bool = False) -> Trait:
        """`maximised` is for the AIC, in which σ is fitted, not integrated out."""
        null = fit_null(design.matrix, values, binary)
        if binary:
            return _binary(design, null, 1 - 2 * values)
        n, q = design.matrix.shape
        if n < q + 3 or null.residual_variance <= 1e-12 * values.var():
            raise DataError(
                "The covariates explain all of the trait. Use fewer covariates or more people."
            )
        return _quantitative(design, null, n if maximised else n - q - 1)

    @property
    def n_separated(self) -> int:
        return int(np.count_nonzero(self.weight == 0))

    @property
    def log_median_load(self) -> float:
        return 0.0 if self.binary else math.log(0.5)

    @property
    def names(self) -> list[str]:
        return ["intercept", *self.design.names, *([] if self.binary else ["residual_sd"])]

    def natural(self, coefficients: Floats, centring: Floats) -> Floats:
        """`coefficients[draw, q]` as the effects that `names` lists, per unit as given."""
        moved = coefficients[:, : self.to_design.shape[1]] @ self.to_design.T
        moved[:, 0] -= centring
        scales = np.concatenate([[1], self.design.scales])
        if self.binary:
            return np.asarray((self.null.coefficients + moved) / scales)
        null_sd = math.sqrt(self.null.residuals @ self.null.residuals / self.power)
        sd = null_sd / (1 + self.stretch * coefficients[:, -1:])
        return np.hstack([(self.null.coefficients + sd * moved) / scales, sd])

    def null_parameters(self) -> list[Parameter]:
        """The intercept and covariates with no gene in the model."""
        scales = np.concatenate([[1], self.design.scales])
        sds = np.sqrt((self.to_design**2).sum(axis=1) * self.null.residual_variance) / scales
        means = np.where(np.isnan(sds), np.nan, self.null.coefficients / scales)
        return [Parameter.normal(*row) for row in zip(self.names, means, sds, strict=False)]


def _whiten(matrix: Floats, weight: Floats) -> tuple[Floats, Floats]:
    """The design in directions of unit information, and the map back from them."""
    information, directions = np.linalg.eigh((matrix.T * weight) @ matrix)
    known = information > 1e-12 * information[-1]
    back = directions[:, known] / np.sqrt(information[known])
    white = (matrix @ back) * (weight > 0)[:, None]
    back[np.abs(directions[:, ~known]).sum(axis=1) > 1e-6] = np.nan
    return white, back


def _binary(design: Design, null: NullFit, sign: Floats) -> Trait:
    state = np.exp(sign * null.predictor)
    state[state < _SEPARATED_ODDS] = 0
    if not state.any():
        raise DataError(
            "The covariates predict every case and control exactly. Leave out the one that "
            "repeats the trait."
        )
    weight = state / (1 + state) ** 2
    white, back = _whiten(design.matrix, weight)
    signed, leverage = white * sign[:, None], (white**2).sum(axis=1)
    tilt = (weight * (1 - 2 * null.mean) * leverage) @ white
    mean = float(weight @ null.mean / weight.sum())
    basis = np.ascontiguousarray(signed.T)
    return Trait(True, design, null, sign, state, weight, basis, signed, back, leverage, tilt, mean)


def _quantitative(design: Design, null: NullFit, power: int) -> Trait:
    ones = np.ones(len(null.residuals))
    state = -null.residuals * math.sqrt(power / (null.residuals @ null.residuals))
    stretch = 1 / math.sqrt(2 * power)
    white, back = _whiten(design.matrix, ones)
    rows = np.column_stack([white, stretch * state])
    basis, leverage, tilt = np.ascontiguousarray(rows.T), 0 * ones, np.zeros(rows.shape[1])
    return Trait(
        False, design, null, ones, state, ones, basis, rows, back, leverage, tilt, 0, power, stretch
    )
