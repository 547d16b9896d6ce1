"""The posterior of each effect, by quadrature or by sampling."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bhgen_cli.arrays import Array, Floats
from bhgen_cli.kernels import mixprior_posterior, mixprior_sampler
from bhgen_cli.mcmc.chains import ESS_TARGET, PROBABILITY_ERROR_TARGET, R_HAT_TARGET, Sampling
from bhgen_cli.models.mixprior.components import Components
from bhgen_cli.models.mixprior.curves import Curves
from bhgen_cli.models.special import LN10
from bhgen_cli.parallel import seeded

Scale = float | Floats
# Draws over all chains: where sampling first stops to check, and where it gives up.
_FIRST_DRAWS = 2048
_MOST_DRAWS = 512 * _FIRST_DRAWS


def within_components(curves: Curves, components: Components) -> Floats:
    """[variant, component, 4]: the log marginal likelihood against β = 0, then the mean, sd and
    P(β < 0) of the posterior. None of these depends on the weights.
    """
    prior = components.curves
    return mixprior_posterior.integrate(curves.knots, curves.starts, prior.knots, prior.starts)


def _columns(
    summary: Floats, marginals: Floats, weights: Floats, components: Components, scale: Scale
) -> dict[str, Array]:
    protective, null, risk, negative, positive = summary[:, :5].T
    mean, sd, lower, median, upper = summary[:, 5:10].T * scale
    largest = np.maximum(marginals[:, 0], marginals[:, 2])
    effect = sum(weights[:, k] * np.exp(marginals[:, k] - largest) for k in (0, 2))
    prior_effect = weights[:, 0] + weights[:, 2]
    effect = largest + np.log(effect / prior_effect)
    return {
        "prior_null": weights[:, 1],
        "pp_protective": negative if components.single else protective,
        "pp_null": null,
        "pp_risk": positive if components.single else risk,
        "pp_direction": np.maximum(negative, positive),
        "post_mean": mean,
        "post_sd": sd,
        "post_median": median,
        "ci_lower": lower,
        "ci_upper": upper,
        "log10_bf": (effect - marginals[:, 1]) / LN10,
    }


def by_quadrature(
    curves: Curves, components: Components, parts: Floats, weights: Floats, scale: Scale = 1.0
) -> dict[str, Array]:
    """The posterior's columns. `parts` is from `within_components`; `scale` is the curves' unit."""
    prior = components.curves
    summary = mixprior_posterior.summarise(
        curves.knots, curves.starts, prior.knots, prior.starts, parts, weights
    )
    return _columns(summary, parts[:, :, 0], weights, components, scale)


@dataclass(frozen=True)
class _Limits:
    chains: int
    first_length: int
    cap: int
    r_hat: float = R_HAT_TARGET
    ess: float = ESS_TARGET
    probability_error: float = PROBABILITY_ERROR_TARGET
    marginal_error: float = 0.02  # relative: about 0.01 in log10_bf


@dataclass(frozen=True)
class MixtureSampler:
    """`strength` is T, the concentration of each variant's Dirichlet distribution."""

    components: Components
    strength: float
    sampling: Sampling

    def sample(
        self, curves: Curves, weights: Floats, names: Sequence[str], scale: Scale = 1.0
    ) -> dict[str, Array]:
        """The columns of `by_quadrature`, then the sampler's own. Each name seeds its variant."""
        chains, fixed = self.sampling.chains, self.sampling.iterations
        first = fixed or max(_FIRST_DRAWS // chains, 128)
        limits = _Limits(chains, first, fixed or _MOST_DRAWS // chains)
        sampler = mixprior_sampler.Sampler(self.components.table, self.strength, limits)
        guesses = within_components(curves, self.components)
        summary = np.empty((len(curves), 19))
        for v, name in enumerate(names):
            knots = curves.knots[curves.starts[v] : curves.starts[v + 1]]
            rng = seeded(self.sampling.seed, "variant", name)
            summary[v] = sampler.sample(knots, weights[v], guesses[v], rng)
        own = ("q_protective", "q_null", "q_risk", "ess", "r_hat")
        columns = _columns(summary, summary[:, 10:13], weights, self.components, scale)
        columns |= dict(zip(own, summary[:, 13:18].T, strict=True))
        return columns | {"converged": summary[:, 18].astype(np.int8)}
