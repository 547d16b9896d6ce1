"""The hierarchical quantile model.

    T_j | V_j ~ N(V_j, 1)                                  T_j = |z_j|, j = 1..n
    p(V_j | x_j) ∝ Π_k exp(−ρ_τk(V_j − x_j·β_k))           ρ_τ(u) = u (τ − 1[u < 0]), k = 1..K
    β_k ~ N(0, 100² I)                                     `beta[K, p]`, flattened

The pseudo-density of V is not normalised when β is fitted. V integrates out in closed form, and
what remains is log-concave in β. The score is E[V_j | data].
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bhgen_cli.arrays import Floats
from bhgen_cli.kernels.quantile_rank import Hamiltonian, Likelihood
from bhgen_cli.mcmc.chains import Batch, Sampling, Schedule, run_chains
from bhgen_cli.models.quantile_rank.newton import Derivatives, Mode, maximise
from bhgen_cli.models.quantile_rank.rows import Predictors, Ranking, Rows, normal_parameters
from bhgen_cli.models.special import LN10

PAPER_QUANTILES = (0.7, 0.8, 0.9, 0.92, 0.95, 0.98)
PRIOR_PRECISION = 1e-4
_LOG_HALF_NORMAL_AT_ZERO = 0.5 * math.log(2 / math.pi)
_TARGET_ACCEPTANCE = 0.8
_SHORTEST_STEP = 0.02
# Draws over which each variant's posterior is averaged.
_AVERAGED_DRAWS = 48


def log10_against_null(log_density: Floats, statistic: Floats) -> Floats:
    """The Bayes factor of a density on T ≥ 0 against the half-normal."""
    return (log_density + 0.5 * statistic**2 - _LOG_HALF_NORMAL_AT_ZERO) / LN10


def rank_by_quantiles(
    statistic: Floats, predictors: Predictors, taus: Sequence[float], threads: int = 1
) -> Ranking:
    """At the posterior mode of β, with its normal approximation."""
    mode = _mode(Rows.condensed(predictors, statistic), taus, threads)
    names, transform = _reported(predictors, taus)
    parameters = normal_parameters(names, transform, mode.point, mode.covariance)
    ranking = _variant_posteriors(statistic, predictors, taus, mode.point[None], threads)
    return replace(ranking, parameters=parameters)


def sample_quantiles(
    statistic: Floats, predictors: Predictors, taus: Sequence[float], sampling: Sampling
) -> Ranking:
    """The same posterior, sampled."""
    rows = Rows.condensed(predictors, statistic)
    mode = _mode(rows, taus, sampling.threads)
    names, transform = _reported(predictors, taus)
    likelihood = _likelihood(rows, taus)
    reach = _reach(likelihood, mode)
    samples = run_chains(
        lambda _, rng: _Chain(likelihood, mode, reach, transform, rng),
        names,
        sampling,
        Schedule(warmup=60, batch=_sweeps_in_a_batch(rows), cap=20_000),
    )
    draws = np.linalg.solve(transform, samples.draws.reshape(-1, len(names)).T).T
    # Shifting a few draws to the mean of all removes their error to first order.
    few = draws[:: max(1, len(draws) // _AVERAGED_DRAWS)]
    few = few - few.mean(axis=0) + draws.mean(axis=0)
    ranking = _variant_posteriors(statistic, predictors, taus, few, sampling.threads)
    return replace(ranking, parameters=samples.parameters(), samples=samples)


def _reach(likelihood: Likelihood, mode: Mode) -> float:
    """How many times more slowly than a normal the posterior falls, 4 sd out along any coefficient.

    An annotation of few variants leaves its high quantiles a long exponential tail.
    """
    probe = Hamiltonian(likelihood, mode.point, mode.root, PRIOR_PRECISION, 1)
    far = 4 * mode.root / np.linalg.norm(mode.root, axis=1, keepdims=True)
    remainder = max(probe.point_at(u)[-1] for u in np.vstack([far, -far]))
    fall = 8 - remainder + probe.point_at(np.zeros(len(far)))[-1]
    return 8 / max(float(fall), 0.2)


def _sweeps_in_a_batch(rows: Rows) -> int:
    """Short enough for a signal to be noticed within seconds."""
    return min(max(2_000_000 // len(rows.statistic), 1), 30)


def _likelihood(rows: Rows, taus: Sequence[float]) -> Likelihood:
    return Likelihood(rows.design, rows.statistic, rows.weight, np.array(taus, np.float64))


def _reported(predictors: Predictors, taus: Sequence[float]) -> tuple[list[str], Floats]:
    """The names of the reported parameters, annotation by annotation, and their map from β."""
    names = [f"{name}[{tau:g}]" for name in predictors.names for tau in taus]
    blocks = np.einsum("ab,km->akmb", predictors.to_given_units(), np.eye(len(taus)))
    return names, blocks.reshape(len(names), len(names))


def _mode(rows: Rows, taus: Sequence[float], threads: int) -> Mode:
    likelihood = _likelihood(rows, taus)

    def log_posterior(beta: Floats) -> Derivatives:
        parts = rows.map(lambda run: likelihood.derivatives(beta, run.start, run.stop), threads)
        value, gradient = -0.5 * PRIOR_PRECISION * float(beta @ beta), -PRIOR_PRECISION * beta
        information = PRIOR_PRECISION * np.eye(len(beta))
        for part in parts:
            value, gradient = value + part[0], gradient + part[1]
            information += part[2]
        return value, gradient, information

    if pilot := rows.pilot():
        return maximise(log_posterior, _mode(pilot, taus, threads).point)
    start = np.zeros((len(taus), len(rows.design)))
    start[:, 0] = np.average(rows.statistic, weights=rows.weight) + 2 * np.array(taus) - 1
    return maximise(log_posterior, start.ravel())


def _variant_posteriors(
    statistic: Floats, predictors: Predictors, taus: Sequence[float], draws: Floats, threads: int
) -> Ranking:
    """V's posterior, mixed over `draws[d, K · p]`, and the Bayes factor at their mean."""
    rows = Rows.each(predictors, statistic)
    likelihood = _likelihood(rows, taus)
    draws = predictors.for_ranking(draws.reshape(len(draws), len(taus), -1)).reshape(draws.shape)

    summary = np.empty((3, len(statistic)))

    def summarise(run: slice) -> None:
        mean, variance, log_density = likelihood.posterior(
            draws.mean(axis=0), run.start, run.stop, True
        )
        if len(draws) > 1:
            each = np.stack([likelihood.posterior(b, run.start, run.stop, False) for b in draws])
            mean, variance = each[:, 0].mean(axis=0), each[:, 1].mean(axis=0) + each[:, 0].var(0)
        summary[:, run] = mean, np.sqrt(variance), log10_against_null(log_density, statistic[run])

    list(rows.map(summarise, threads))
    mean, sd, log10_bf = summary
    return Ranking(mean, mean, sd, log10_bf, [])


class _Chain:
    """Starts more widely spread than the posterior, and tunes its step while warming."""

    def __init__(
        self,
        likelihood: Likelihood,
        mode: Mode,
        reach: float,
        transform: Floats,
        rng: np.random.Generator,
    ) -> None:
        self.rng = rng
        self._origin, self._axes = transform @ mode.point, transform @ mode.root
        self._sampler = Hamiltonian(likelihood, mode.point, mode.root, PRIOR_PRECISION, reach)
        point = self._sampler.point_at(1.5 * rng.standard_normal(len(mode.root)))
        self.state = {"point": point, "step": np.array([0.7]), "tunings": np.zeros(1)}

    def advance(self, sweeps: int, warming: bool) -> Batch:
        point, step, tunings = self.state.values()
        if not warming:
            draws, _ = self._sampler.run(point, step[0], sweeps, self.rng)
            return Batch(self._origin + draws @ self._axes.T, np.empty(0))
        for _ in range(sweeps):
            _, accepted = self._sampler.run(point, step[0], 1, self.rng)
            tunings += 1
            step *= np.exp((accepted - _TARGET_ACCEPTANCE) / np.sqrt(tunings))
            np.clip(step, _SHORTEST_STEP, math.pi, out=step)
        return Batch(np.empty((0, len(self._origin))), np.empty(0))
