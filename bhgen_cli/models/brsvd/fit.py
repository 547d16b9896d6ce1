"""The model's variance components, and the vectors from which each variant's row follows."""

import math
from dataclasses import dataclass

import numpy as np

from bhgen_cli.arrays import Floats
from bhgen_cli.errors import DataError
from bhgen_cli.models.brsvd import probit
from bhgen_cli.models.brsvd.heritability import Heritability, prior_scale, restricted_likelihood
from bhgen_cli.models.brsvd.kinship import Kinship
from bhgen_cli.models.evidence import Parameter
from bhgen_cli.models.special import Z_95

# Past this m · t, rounding in the genotype products would show in the effects.
_LARGEST_RATIO = 1e6


@dataclass(frozen=True)
class Fit:
    """At the prior scale m: E β_j = `gain` · w_j g′`scores`, and P has `ridge` in place of m.

    `prior_variance` is the mean of m σ² given m.

    For a quantitative trait `scores` is Py and `ridge` is m. For a binary one `scores` is α, and
    `propagation` has the rest of the probit model's fixed point.
    """

    kinship: Kinship
    heritability: Heritability
    prior_scale: float
    ridge: float
    scores: Floats
    gain: float
    prior_variance: float
    residual_variance: Parameter
    propagation: probit.Propagation | None = None

    @property
    def h2(self) -> float:
        ratio = self.prior_scale * self.kinship.mean_diagonal
        return ratio / (ratio + 1)


def constant(name: str, value: float) -> Parameter:
    return Parameter(name, value, 0.0, value, value)


def fit_model(kinship: Kinship, given_scale: float | None) -> Fit:
    if not kinship.eigenvalues.values.max() > 1e-5 * kinship.mean_diagonal:
        raise DataError("No variant varies once the covariates are allowed for. Add more variants.")
    if given_scale and given_scale * kinship.mean_diagonal > _LARGEST_RATIO:
        raise DataError(
            f"--prior-scale {given_scale:g} means a heritability above 0.999999 for these "
            f"genotypes. Give at most {_LARGEST_RATIO / kinship.mean_diagonal:.2g}."
        )
    return (_fit_probit if kinship.trait.binary else _fit_linear)(kinship, given_scale)


def _fit_linear(kinship: Kinship, given_scale: float | None) -> Fit:
    t = kinship.mean_diagonal
    heritability = Heritability.of(
        restricted_likelihood(kinship.eigenvalues, kinship.trait_spectrum, t)
    )
    scale = given_scale or prior_scale(heritability.plug_in, t)
    scores = kinship.solve_trait(scale)
    freedom = kinship.trait.degrees_of_freedom
    squares, mass = np.array([scores @ kinship.trait.residuals]), np.ones(1)
    prior_variance = scale * float(squares[0]) / (freedom - 2)
    if not given_scale:
        squares = kinship.trait_spectrum.resolvent(prior_scale(heritability.grid, t))
        mass = heritability.mass
    variance = _residual_variance(squares, mass, freedom)
    return Fit(kinship, heritability, scale, scale, scores, scale, prior_variance, variance)


def _residual_variance(squares: Floats, mass: Floats, freedom: int) -> Parameter:
    """σ² is y′Py / χ² given h²; this mixes over h², with Wilson and Hilferty's χ² quantiles."""
    means = squares / (freedom - 2)
    mean = float(mass @ means)
    sd = math.sqrt(mass @ (means**2 * 2 / (freedom - 4) + (means - mean) ** 2))
    normal = np.linspace(-2 * Z_95, 2 * Z_95, 101)
    chi_squared = freedom * (1 - 2 / (9 * freedom) + normal * math.sqrt(2 / (9 * freedom))) ** 3
    values = np.outer(squares, 1 / chi_squared).ravel()
    weights = np.outer(mass, np.exp(-(normal**2) / 2)).ravel()
    order = np.argsort(values)
    below = (np.cumsum(weights[order]) - weights[order] / 2) / weights.sum()
    lower, upper = np.interp([0.025, 0.975], below, values[order])
    return Parameter("residual_variance", mean, sd, lower, upper)


def _fit_probit(kinship: Kinship, given_scale: float | None) -> Fit:
    t = kinship.mean_diagonal
    heritability = Heritability.of(probit.marginal_likelihood(kinship), probit.LARGEST_H2)
    scale = given_scale or prior_scale(heritability.plug_in, t)
    h2 = scale * t / (scale * t + 1)
    state = probit.Propagation.start(kinship, np.array([h2])).converge()
    ridge, gain = h2 / t / float(state.noise[0]), h2 / t / math.sqrt(1 - h2)
    variance = constant("residual_variance", 1.0)
    return Fit(kinship, heritability, scale, ridge, state.alpha[:, 0], gain, scale, variance, state)
