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
    prior_scale: float
    ridge: float
    scores: Floats
    gain: float
    prior_variance: float
    propagation: probit.Propagation | None = None

    @property
    def h2(self) -> float:
        ratio = self.prior_scale * self.kinship.mean_diagonal
        return ratio / (ratio + 1)


def constant(name: str, value: float) -> Parameter:
    return Parameter(name, value, 0.0, value, value)


def learn_heritability(kinship: Kinship) -> Heritability:
    t = kinship.mean_diagonal
    if not kinship.eigenvalues.values.max() > 1e-5 * t:
        raise DataError("No variant varies once the covariates are allowed for. Add more variants.")
    if kinship.trait.binary:
        return Heritability.of(probit.marginal_likelihood(kinship), probit.LARGEST_H2)
    return Heritability.of(restricted_likelihood(kinship.eigenvalues, kinship.trait_spectrum, t))


def fit_at(kinship: Kinship, scale: float) -> Fit:
    trait, t = kinship.trait, kinship.mean_diagonal
    if scale * t > _LARGEST_RATIO:
        raise DataError(
            f"--prior-scale {scale:g} means a heritability above 0.999999 for these "
            f"genotypes. Give at most {_LARGEST_RATIO / t:.2g}."
        )
    if not trait.binary:
        scores = kinship.solve_trait(scale)
        variance = float(scores @ trait.residuals) / (trait.degrees_of_freedom - 2)
        return Fit(kinship, scale, scale, scores, scale, scale * variance)
    h2 = scale * t / (scale * t + 1)
    state = probit.Propagation.start(kinship, np.array([h2])).converge()
    ridge, gain = h2 / t / float(state.noise[0]), h2 / t / math.sqrt(1 - h2)
    return Fit(kinship, scale, ridge, state.alpha[:, 0], gain, scale, state)


def residual_variance(fit: Fit, heritability: Heritability | None) -> Parameter:
    """σ² is y′Py / χ² given h². This mixes over h², unless it is fixed at the fit's value."""
    kinship, freedom = fit.kinship, fit.kinship.trait.degrees_of_freedom
    if kinship.trait.binary:
        return constant("residual_variance", 1.0)
    squares, mass = np.array([fit.scores @ kinship.trait.residuals]), np.ones(1)
    if heritability:
        ridges = prior_scale(heritability.grid, kinship.mean_diagonal)
        squares, mass = kinship.trait_spectrum.resolvent(ridges), heritability.mass
    means = squares / (freedom - 2)
    mean = float(mass @ means)
    sd = math.sqrt(mass @ (means**2 * 2 / (freedom - 4) + (means - mean) ** 2))
    # Wilson and Hilferty's quantiles of χ².
    normal = np.linspace(-2 * Z_95, 2 * Z_95, 101)
    chi_squared = freedom * (1 - 2 / (9 * freedom) + normal * math.sqrt(2 / (9 * freedom))) ** 3
    values = np.outer(squares, 1 / chi_squared).ravel()
    weights = np.outer(mass, np.exp(-(normal**2) / 2)).ravel()
    order = np.argsort(values)
    below = (np.cumsum(weights[order]) - weights[order] / 2) / weights.sum()
    lower, upper = np.interp([0.025, 0.975], below, values[order])
    return Parameter("residual_variance", mean, sd, lower, upper)
