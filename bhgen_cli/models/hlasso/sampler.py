"""Samples the posterior that expectation propagation approximates.

A sweep draws the Pólya-Gamma weights, and then each effect from its exact conditional, a pair
of truncated normals. Variants in LD then trade effects in pairs, and θ and the covariates take
Metropolis steps. The approximation supplies the start and shapes those steps, but cannot bias them.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bhgen_cli.arrays import Array, Floats
from bhgen_cli.kernels.hlasso_gibbs import Gibbs
from bhgen_cli.mcmc.chains import Batch, Samples, Sampling, Schedule, run_chains
from bhgen_cli.models.hlasso.effects import Effects, Mixture
from bhgen_cli.models.hlasso.learning import Hyperparameters
from bhgen_cli.models.hlasso.moves import Moves, pairs_in_ld, plan_moves
from bhgen_cli.models.hlasso.prior import Prior
from bhgen_cli.models.hlasso.problem import COVARIATE_PRECISION
from bhgen_cli.models.hlasso.propagation import Propagation

BINS = 256
_WARMUP, _CAP = 600, 1_000_000
# About this many genotypes are visited between chances to stop or save.
_BATCH_ENTRIES = 5e8
# The Monte Carlo error allowed in an effect's mean, in its posterior standard deviations.
_MEAN_ERROR = 0.07
# A Bayes factor is estimated from the draws near zero, and trusted up to this relative error.
_BF_ERROR = 0.1


@dataclass(frozen=True)
class Model:
    """All that the chains share. Histograms have the given `centres` and `widths`."""

    prior: Prior
    mixture: Mixture
    moves: Moves
    pairs: NDArray[np.int32]
    covariate_axes: Floats
    centres: Floats
    widths: Floats
    covariate_precision: float = COVARIATE_PRECISION


class _Chain:
    def __init__(
        self, model: Model, start: Propagation, theta: Floats, rng: np.random.Generator
    ) -> None:
        problem, self.rng = model.prior.problem, rng
        self.state: dict[str, Array] = {
            "effects": start.coefficients[: problem.p].copy(),
            "covariates": start.coefficients[problem.p :].copy(),
            "theta": theta.copy(),
            "rates": model.mixture.narrow.copy(),
            "steps": np.full(len(model.moves.carries) + problem.q, 0.3),
            "histogram": np.zeros((problem.p, BINS), np.int32),
        }
        # Chains start apart, so that R-hat can tell whether they meet.
        for m in range(len(model.moves.into)):
            step = rng.standard_normal()
            self.state["theta"] += step * model.moves.directions[m]
            self.state["rates"] *= np.exp(step * model.moves.rate_powers[m])
        self._gibbs = Gibbs(model, self.state, rng)

    def advance(self, sweeps: int, warming: bool) -> Batch:
        return Batch(*self._gibbs.advance(sweeps, warming))


def _moments(samples: Samples) -> tuple[Floats, Floats]:
    mean, square, _ = samples.means.reshape(3, -1)
    return mean, np.sqrt(square - mean**2)


def _is_precise(samples: Samples) -> bool:
    return bool(np.all(samples.errors.reshape(3, -1)[0] < _MEAN_ERROR * _moments(samples)[1]))


def _quantile(model: Model, histogram: Array, level: float) -> Floats:
    cumulative = np.cumsum(histogram, axis=1)
    target, rows = level * cumulative[0, -1], np.arange(len(histogram))
    bins = np.argmax(cumulative >= target, axis=1)
    folded = 2 * (bins + 1 - (cumulative[rows, bins] - target) / histogram[rows, bins]) / BINS - 1
    return np.asarray(model.centres + model.widths * folded / (1 + 1e-9 - np.abs(folded)))


def _summarise(model: Model, samples: Samples, histogram: Array, approximate: Effects) -> Effects:
    """1 / BF is the mean of its conditional value. Where draws seldom near zero, EP's stands."""
    inverse_bf, error = samples.means.reshape(3, -1)[2], samples.errors.reshape(3, -1)[2]
    trusted = (error < _BF_ERROR * inverse_bf) & (inverse_bf > 1e-100)
    sampled_bf = -np.log10(np.where(trusted, inverse_bf, 1))
    return Effects(
        *_moments(samples),
        _quantile(model, histogram, 0.025),
        _quantile(model, histogram, 0.975),
        np.where(trusted, sampled_bf, approximate.log10_bf),
    )


def sample(
    start: Propagation,
    prior: Prior,
    mixture: Mixture,
    hyperparameters: Hyperparameters,
    sampling: Sampling,
) -> tuple[Effects, Samples]:
    """Draws θ, the covariates' effects and Σ |β|. Under a true mixture, π₀ and π stay fixed."""
    problem, approximate = prior.problem, mixture.posterior(start.cavities)
    information = (problem.covariates.T * start.weights) @ problem.covariates
    model = Model(
        prior,
        mixture,
        plan_moves(start, prior, hyperparameters.covariance, mixture.is_single),
        pairs_in_ld(problem),
        np.ascontiguousarray(np.linalg.eigh(information)[1].T),
        approximate.mean,
        2 * approximate.sd,
    )
    chains: list[_Chain] = []

    def make_chain(index: int, rng: np.random.Generator) -> _Chain:
        chains.append(_Chain(model, start, hyperparameters.mode, rng))
        return chains[-1]

    batch = int(np.clip(_BATCH_ENTRIES / (problem.n * problem.p * len(prior.mean)), 1, 100))
    samples = run_chains(
        make_chain,
        [str(k) for k in range(len(prior.mean) + problem.q + 1)],
        sampling,
        Schedule(_WARMUP, batch, _CAP),
        _is_precise,
        ("laplace" if mixture.is_single else "mixture",),
    )
    histogram = np.sum([chain.state["histogram"] for chain in chains], axis=0)
    return _summarise(model, samples, histogram, approximate), samples
