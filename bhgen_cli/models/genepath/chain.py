"""One chain: its start, what its warm-up learns, and the averages that it reports."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bhgen_cli.arrays import Bools, Floats, Ints
from bhgen_cli.kernels.genepath import Sampler
from bhgen_cli.mcmc.chains import Batch
from bhgen_cli.mcmc.checkpoint import Arrays
from bhgen_cli.models.genepath.data import Data
from bhgen_cli.models.genepath.linkage import Links
from bhgen_cli.models.genepath.prior import Basis, Prior

LONGEST_PERIOD = 16
# A slot whose estimate has this variance from sweep to sweep is updated exactly in every one.
_RESTLESS = 0.1
_PRIOR_SHARE = 0.15
_TINY = 1e-300


@dataclass(frozen=True)
class Problem:
    """`sets[genes, sets]` are the distinct groups of several genes whose evidence is wanted."""

    data: Data
    prior: Prior
    links: Links
    sets: Bools

    @property
    def basis(self) -> Basis:
        return self.prior.basis

    def cost(self, genes: Ints | slice) -> int:
        """Of updating these genes, in genotypes looked at, with an allowance for overheads."""
        return (len(self.data.offset) + 300) * (int(self.prior.sizes[genes].sum()) + 20)


class Averages(NamedTuple):
    """Averages over sweeps. Each has the slots, genes, sets or sizes on its last axis."""

    # From the exact updates of slots.
    risk: Floats
    protective: Floats
    null: Floats
    # From the jumps of genes. All are zero for a state that is not associated.
    jump_risk: Floats
    jump_protective: Floats
    associated: Floats
    effect: Floats
    effect_squared: Floats
    log_effect: Floats
    log_effect_squared: Floats
    included: Floats
    # From counting visits.
    set_associated: Floats
    set_genes: Floats
    snp_count: Floats
    gene_count: Floats

    @staticmethod
    def split(values: Floats, problem: Problem) -> Averages:
        slots, (genes, sets) = len(problem.prior.gene), problem.sets.shape
        widths = [slots] * 5 + [genes] * 6 + [sets] * 2 + [slots + 1]
        return Averages(*np.split(values, np.cumsum(widths), axis=-1))

    def if_associated(self, first: Floats, second: Floats) -> tuple[Floats, Floats]:
        """A gene's mean and standard deviation, from two of the fields above."""
        weight = np.where(self.associated > 0, self.associated, np.nan)
        mean = first / weight
        return mean, np.sqrt(np.maximum(second / weight - mean**2, 0))


def _prior_signs(prior: Prior) -> Floats:
    """[slots, 2]: the chances of −1 and +1, given that the gene includes something."""
    chance = prior.inclusion / -np.expm1(prior.log_empty)
    return np.repeat(np.minimum(chance, 0.95)[prior.gene, None] / 2, 2, axis=1)


class GenepathChain:
    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        prior, basis = problem.prior, problem.basis
        n_slots, n_genes = len(prior.gene), len(prior.sizes)
        pi = basis.pi_centre + 0.5 * rng.standard_normal(len(basis.pi_centre))
        self.problem, self.rng = problem, rng
        self.state: Arrays = {
            "sign": np.zeros(n_slots, np.int8),
            "beta": pi @ basis.terms + 0.5 * rng.standard_normal(n_genes),
            "mean": pi @ basis.terms,
            "pi": pi,
            "variances": 0.25 * np.exp(0.5 * rng.standard_normal(2)),
            "nuisance": rng.standard_normal(len(problem.data.covariates)),
            "usual_sign": _prior_signs(prior),
            "usual_effect": np.tile([-1.5, 1.0], (n_genes, 1)),
            "period": np.full(n_slots, 4),
            "strides": np.full(len(pi) + 2, 0.5),
            "recent_null": np.zeros((3, n_slots)),
            "recent": np.zeros(6 * n_slots + 7 * n_genes + 2 * problem.sets.shape[1] + 2),
        }
        self._member = problem.sets.astype(np.float32)

    def advance(self, sweeps: int, warming: bool) -> Batch:
        sampler = Sampler(self.problem, self.state, self.rng)
        draws, included, slots, genes = sampler.run(sweeps, warming)
        exact = slots[:, 1:5].T / slots[:, 0]
        tallies = [*exact[:3], *slots[:, 5:].T / sweeps, *genes.T / sweeps]
        means = np.concatenate([*tallies, *self._visits(included)])
        if warming:
            self.state["recent"][:] = 0.5 * self.state["recent"] + means
            self._learn_proposals(Averages.split(self.state["recent"], self.problem))
            self._learn_periods(exact[2], exact[3])
        return Batch(self._as_reported(draws), means)

    def _visits(self, included: Ints) -> list[Floats]:
        sweeps, n_genes = included.shape
        in_sets = (included > 0).astype(np.float32) @ self._member
        return [
            (in_sets > 0).mean(axis=0),
            in_sets.mean(axis=0, dtype=np.float64),
            np.bincount(included.sum(axis=1), minlength=len(self.problem.prior.gene) + 1) / sweeps,
            np.bincount((included > 0).sum(axis=1), minlength=n_genes + 1) / sweeps,
        ]

    def _as_reported(self, draws: Floats) -> Floats:
        n_terms, covariates = len(self.state["pi"]), self.problem.data.estimated
        return np.column_stack(
            [
                draws[:, :n_terms] @ self.problem.basis.to_terms,
                draws[:, n_terms : n_terms + 2],
                covariates.at_null + draws[:, n_terms + 2 :] @ covariates.to_effects.T,
            ]
        )

    def _learn_proposals(self, recent: Averages) -> None:
        prior, usual = self.problem.prior, self.state["usual_effect"]
        signs = np.column_stack([recent.jump_protective, recent.jump_risk])
        signs /= recent.associated[prior.gene, None] + _TINY
        self.state["usual_sign"][:] = signs + _PRIOR_SHARE * (_prior_signs(prior) - signs)
        centre, spread = recent.if_associated(recent.log_effect, recent.log_effect_squared)
        # The old spread keeps a few heavy draws from narrowing the proposal at once.
        learned = np.column_stack([centre, np.hypot(spread, usual[:, 1] / 3)])
        np.copyto(usual, learned, where=recent.associated[:, None] > 1e-100)

    def _learn_periods(self, null: Floats, null_squared: Floats) -> None:
        period, recent = self.state["period"], self.state["recent_null"]
        recent[:] = 0.6 * recent + [np.ones_like(null), null, null_squared]
        variance = recent[2] / recent[0] - (recent[1] / recent[0]) ** 2
        wanted = np.clip(_RESTLESS / np.maximum(variance, 1e-9), 1, LONGEST_PERIOD)
        period[:] = np.minimum(2 ** np.floor(np.log2(wanted)), 2 * period)
