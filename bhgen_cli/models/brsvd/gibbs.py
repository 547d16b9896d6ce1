"""The posterior by Gibbs sampling, with m sampled too unless it is given.

Given a sweep's m, σ² and (for a binary trait) liabilities, β is normal with mean w g′U c / t,
where c = t m U′Py. Averages of that mean and of its variance replace draws of β.
"""

import numpy as np

from bhgen_cli.arrays import Array, Floats
from bhgen_cli.kernels.brsvd_gibbs import LinearSampler, ProbitSampler
from bhgen_cli.mcmc.chains import Batch, Sampling, Schedule, run_chains
from bhgen_cli.models.brsvd import probit
from bhgen_cli.models.brsvd.decomposition import Decomposition
from bhgen_cli.models.brsvd.effects import Effects
from bhgen_cli.models.brsvd.heritability import LARGEST_H2
from bhgen_cli.models.panels import Panel

# The spread of c comes from the last so many draws of each chain, taken so many sweeps apart.
_KEPT = 256
_SPACING = 10
_LEAST_SWEEPS = 2_560
_SCHEDULE = Schedule(warmup=500, batch=50, cap=500_000)


class _Chain:
    def __init__(
        self, kinship: Decomposition, axes: Array, fixed: float | None, rng: np.random.Generator
    ) -> None:
        trait, self.rng = kinship.trait, rng
        values = kinship.values / kinship.mean_diagonal
        h2 = np.array([fixed or rng.uniform(0.05, 0.9)])
        largest = 0.0 if fixed else probit.LARGEST_H2 if trait.binary else LARGEST_H2
        self.state: dict[str, Array] = {
            "h2": h2,
            "kept": np.zeros((_KEPT, len(values)), np.float32),
            "n_kept": np.zeros(1, np.int64),
        }
        if trait.binary:
            signs = 2.0 * trait.values - 1
            liability = (signs * np.abs(rng.standard_normal(len(signs)))).astype(np.float32)
            self.state["liability"] = liability
            self._sampler: LinearSampler = ProbitSampler(
                values, axes, signs, largest, h2, liability, rng
            )
        else:
            freedom = trait.degrees_of_freedom
            self._sampler = LinearSampler(
                values, kinship.coordinates, kinship.outside, freedom, largest, h2, rng
            )

    def advance(self, sweeps: int, warming: bool) -> Batch:
        draws, total = [], np.zeros(())
        for start in range(0, sweeps, _SPACING):
            part, last, means = self._sampler.advance(min(_SPACING, sweeps - start))
            draws.append(part)
            total = total + len(part) * means
            if not warming:
                self.state["kept"][self.state["n_kept"][0] % _KEPT] = last
                self.state["n_kept"] += 1
        return Batch(np.concatenate(draws), total / sweeps)

    def kept(self) -> Array:
        return self.state["kept"][: self.state["n_kept"][0]]


class SampledPosterior:
    """`fixed` is the h² of a given prior scale."""

    def __init__(self, kinship: Decomposition, fixed: float | None, sampling: Sampling) -> None:
        axes = np.empty(0, np.float32)
        if kinship.trait.binary:
            axes = np.vstack([kinship.vectors.T, kinship.trait.basis.T]).astype("f4", order="C")
        chains: list[_Chain] = []

        def make_chain(index: int, rng: np.random.Generator) -> _Chain:
            chains.append(_Chain(kinship, axes, fixed, rng))
            return chains[-1]

        self.samples = run_chains(
            make_chain,
            ["h2", "residual_variance"],
            sampling,
            _SCHEDULE,
            lambda samples: samples.sweeps >= _LEAST_SWEEPS,
        )
        t, r = kinship.mean_diagonal, len(kinship.values)
        mean, learned, (prior,) = np.split(self.samples.means / t, [r, 2 * r])
        kept = np.concatenate([chain.kept() for chain in chains]) / t
        deviations = (kept - mean) / np.sqrt(len(kept))
        self._vectors = kinship.expand(np.vstack([mean, deviations]).T).astype(kinship.dtype)
        self._prior_variance, self._learned_scale = prior, learned.max() / t
        self._forms = kinship.forms_with(learned / learned.max())

    def effects(self, panel: Panel) -> Effects:
        products: Floats = panel.times(self._vectors) * panel.weights[:, None]
        learned = self._learned_scale * panel.weights**2 * self._forms(panel).information
        within = np.maximum(self._prior_variance * panel.weights - learned, 0)
        between = np.vecdot(products[:, 1:], products[:, 1:])
        return Effects(products[:, 0], np.sqrt(within + between))
