"""Runs the stages of a fit, and puts the results in the units of the input."""

from dataclasses import dataclass, field, replace

import numpy as np

from bhgen_cli.arrays import Floats
from bhgen_cli.genotypes import GenotypeBlock
from bhgen_cli.mcmc.chains import Samples, Sampling
from bhgen_cli.models.annotations import Annotations
from bhgen_cli.models.evidence import Parameter
from bhgen_cli.models.hlasso.effects import Effects, Mixture
from bhgen_cli.models.hlasso.large_effects import refit_large_effects
from bhgen_cli.models.hlasso.learning import Hyperparameters, accuracy_for, learn
from bhgen_cli.models.hlasso.mode import Mode, select_mode
from bhgen_cli.models.hlasso.moves import FLOW_BLOCK
from bhgen_cli.models.hlasso.prior import Prior
from bhgen_cli.models.hlasso.problem import Problem
from bhgen_cli.models.hlasso.profile import profile_spreads
from bhgen_cli.models.hlasso.propagation import Propagation
from bhgen_cli.models.hlasso.sampler import BINS, sample
from bhgen_cli.models.hlasso.variances import MAX_WHOLE
from bhgen_cli.models.regression import Design
from bhgen_cli.models.special import LN10
from bhgen_cli.resources import PROGRAM_BYTES

# With fewer variants, each has had too much say in π for π's error to count as independent of it.
_MIN_FOR_SPREAD = 20


@dataclass(frozen=True)
class Settings:
    ebic_gamma: float = 0.5
    large_effects: bool = True
    sampled: bool = False
    sampling: Sampling = field(default_factory=Sampling)


@dataclass(frozen=True)
class Fit:
    """`large_share` [p] is the probability that each effect comes from the wider Laplace."""

    penalties: Floats
    effects: Effects
    large_share: Floats
    mode: Mode
    parameters: list[Parameter]
    converged: bool
    iterations: int
    exact_passes: int
    samples: Samples | None


def memory_needed(n: int, p: int, k: int, dosages: bool, chains: int, threads: int) -> float:
    """Bytes, for n people, p variants and k annotations. The fast engine has no chains."""
    factor = 14 * min(n, 1.5 * p) ** 2 + 22 * p**2 * (p <= MAX_WHOLE)
    working_set = 24 * n * min(p, n / 2)
    chunks = 24 * n * min(p, 1024 * max(threads, 2))
    per_variant = (
        2000 + (32 + 8 * (FLOW_BLOCK + 8) * bool(chains)) * (k + 2) + chains * (4 * BINS + 2400)
    )
    unpacked = bool(chains) or n >= 1.5 * p or p <= MAX_WHOLE
    genotypes = n * p * ((8 if dosages else 1.25) + 4 * unpacked)
    return (
        PROGRAM_BYTES + genotypes + max(factor, working_set) + chunks + per_variant * p + 1000 * n
    )


class _Units:
    """Turns (θ, the covariates' coefficients) into effects for one unit of each given column."""

    def __init__(self, problem: Problem, design: Design, annotations: Annotations) -> None:
        self.problem, self.design = problem, design
        self.matrix, self.scales = annotations.standardised()
        means = annotations.values.mean(axis=0, dtype=np.float64)
        self.centres = np.where(annotations.binary, 0, means)
        self.noise = [] if problem.binary else ["log_residual_sd"]
        self.theta_names = ["log_effect_scale", *annotations.names, *self.noise]
        self.names = [*self.theta_names, *design.names]

    def theta(self, theta: Floats) -> Floats:
        """Along the last axis."""
        given, slopes = theta.copy(), slice(1, 1 + len(self.scales))
        given[..., slopes] /= self.scales
        given[..., 0] += np.log(self.problem.unit) - given[..., slopes] @ self.centres
        given[..., slopes.stop :] += np.log(self.problem.unit)
        return given

    def covariates(self, coefficients: Floats) -> Floats:
        given = self.problem.baseline + self.problem.unit * coefficients
        return given[..., 1:] / self.design.scales

    def approximate(
        self, propagation: Propagation, prior: Prior, theta: Hyperparameters
    ) -> list[Parameter]:
        origin = self.theta(0 * theta.mode)
        spread = self.theta(theta.root.T) - origin
        coefficients, deviations = propagation.covariate_effects()
        means = np.append(self.theta(theta.mode), self.covariates(coefficients))
        deviations = self.problem.unit * deviations / self.design.scales
        deviations = np.append(np.linalg.norm(spread, axis=0), deviations)
        parameters = list(map(Parameter.normal, self.names, means, deviations, strict=True))
        for k, profile in profile_spreads(propagation, prior, theta).items():
            sd, below, above = profile / self.scales[k - 1]
            parameters[k] = Parameter(
                self.names[k], means[k], sd, means[k] + below, means[k] + above
            )
        return parameters

    def sampled(self, samples: Samples) -> Samples:
        d = len(self.theta_names)
        theta, covariates = samples.draws[..., :d], samples.draws[..., d:-1]
        draws = np.concatenate([self.theta(theta), self.covariates(covariates)], axis=-1)
        kept = np.delete(np.arange(len(samples.names)), [d, -1])
        r_hat, ess = samples.r_hat[kept], samples.ess[kept]
        return replace(samples, names=tuple(self.names), draws=draws, r_hat=r_hat, ess=ess)


def _widened(parameter: Parameter, factor: float) -> Parameter:
    mean = parameter.mean
    lower, upper = (mean + factor * (end - mean) for end in (parameter.lower, parameter.upper))
    return replace(parameter, sd=factor * parameter.sd, lower=lower, upper=upper)


def _approximate_effects(
    propagation: Propagation, prior: Prior, mixture: Mixture, theta: Hyperparameters
) -> Effects:
    """Means and Bayes factors are those at the mode of θ. Spreads allow for the error in π."""
    cavities = propagation.cavities
    if not mixture.is_single or prior.problem.p < _MIN_FOR_SPREAD:
        return mixture.posterior(cavities)
    # The overall scale is left out: it moves the cavities too, so they cannot show its effect.
    explained = 1 / (1 + propagation.tau * cavities.errors**2)
    centred = prior.design - np.average(prior.design, axis=0, weights=explained**2)
    factors = np.exp(np.minimum(np.linalg.norm(centred @ theta.root, axis=1), 10))
    either = Mixture(mixture.narrow * factors, mixture.narrow / factors, np.zeros(len(factors)))
    log_bf, mean, _, _ = cavities.tilted(mixture.narrow)
    return replace(either.posterior(cavities), mean=mean * cavities.errors, log10_bf=log_bf / LN10)


def fit(
    genotypes: GenotypeBlock,
    design: Design,
    trait: Floats,
    binary: bool,
    annotations: Annotations,
    settings: Settings,
) -> Fit:
    """The parameters are always those of the single Laplace."""
    sampling = settings.sampling
    problem = Problem.of(genotypes, design.matrix, trait, binary, sampling.threads)
    units = _Units(problem, design, annotations)
    prior, propagation = Prior.of(problem, units.matrix.astype(np.float64)), Propagation(problem)
    with propagation.reporting(sampling.progress):
        theta = learn(propagation, prior)
    penalties, samples = propagation.penalties, None
    mixture, at_rest = Mixture.single(penalties), True
    if settings.sampled:
        effects, samples = sample(propagation, prior, mixture, theta, sampling)
        penalties = prior.penalties(samples.draws.mean(axis=(0, 1))[: len(theta.mode)])
        samples = units.sampled(samples)
        parameters = samples.parameters()
    else:
        parameters = units.approximate(propagation, prior, theta)
    if settings.large_effects:
        with propagation.reporting(sampling.progress):
            mixture, at_rest = refit_large_effects(propagation, accuracy_for(problem))
    if samples is None:
        effects = _approximate_effects(propagation, prior, mixture, theta)
    elif not mixture.is_single:
        effects, again = sample(propagation, prior, mixture, theta, sampling)
        samples = replace(samples, converged=samples.converged and again.converged)
    if not mixture.is_single:
        parameters[: len(theta.mode)] = map(_widened, parameters, theta.widening, strict=False)
    penalties = penalties / problem.unit
    mode = select_mode(problem, penalties, settings.ebic_gamma)
    return Fit(
        penalties,
        effects.times(problem.unit),
        mixture.tilted(propagation.cavities)[1],
        replace(mode, effects=mode.effects * problem.unit, scale=mode.scale * problem.unit),
        parameters,
        theta.converged and at_rest,
        propagation.iterations,
        propagation.passes,
        samples,
    )
