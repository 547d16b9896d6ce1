"""The prior, and the probabilities that it gives to sets and to model sizes."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bhgen_cli.arrays import Bools, Floats, Ints
from bhgen_cli.models.special import log_sum_exp, normal_cdf, normal_quantile
from bhgen_cli.parallel import seeded

_MOST_INCLUSION = 0.9
_INTERCEPT_MEAN = {1: -1.5, 2: 0.0}
# Model 2's genes are on or off together, so its prior is averaged over this many draws.
_DRAWS = 16384
_DRAWS_FOR_SIZES = 2048
_BLOCK = 256


class Basis(NamedTuple):
    """The pathway level in orthogonal coordinates. Their π times `to_terms` is the model's."""

    terms: Floats
    terms_in_basis: Floats
    to_basis: Floats
    from_basis: Floats
    eigenvalues: Floats
    pi_centre: Floats
    to_terms: Floats


@dataclass(frozen=True)
class Prior:
    """Slots are sorted by `gene`. `member` is [genes, pathways]; `terms` are the columns in Z."""

    gene: Ints
    variant: Ints
    member: Bools
    terms: Ints
    model: int = 1
    phi: float = 0.05
    # The shape and scale of the inverse gamma prior of σ² and τ².
    variance_prior: tuple[float, float] = (3.0, 0.5)

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.gene)

    @cached_property
    def start(self) -> Ints:
        return np.concatenate([[0], np.cumsum(self.sizes)])

    @cached_property
    def inclusion(self) -> Floats:
        """P(W ≠ 0) for a slot of each gene."""
        least = self.sizes.min()
        either_sign = 2 * self.phi * (self.sizes.mean() + least) / (self.sizes + least)
        return np.asarray(np.minimum(either_sign, _MOST_INCLUSION))

    @property
    def log_empty(self) -> Floats:
        """log P(every W of the gene is 0)."""
        return np.asarray(self.sizes * np.log1p(-self.inclusion))

    @property
    def chance_on(self) -> float:
        """P(a gene's effect is not zero). In model 2, β is symmetric about 0."""
        return 1.0 if self.model == 1 else 0.5

    @property
    def log_null_of_slots(self) -> Floats:
        return np.log1p(-self.chance_on * self.inclusion[self.gene])

    @property
    def log_null_of_genes(self) -> Floats:
        if self.model == 1:
            return self.log_empty
        return np.asarray(np.log1p(np.exp(self.log_empty)) + np.log(self.chance_on))

    def slots_of(self, genes: Iterable[int]) -> Ints:
        return np.concatenate([np.arange(self.start[g], self.start[g + 1]) for g in sorted(genes)])

    def correlation(self) -> Floats:
        """A. A gene in no pathway, or in all, has no pattern and is independent of the others."""
        centred = self.member - self.member.sum(axis=1, keepdims=True) / max(
            self.member.shape[1], 1
        )
        unit = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-12)
        correlation: Floats = unit @ unit.T
        np.fill_diagonal(correlation, 1)
        return correlation

    @cached_property
    def basis(self) -> Basis:
        eigenvalues, vectors = np.linalg.eigh(self.correlation())
        z = np.column_stack([np.ones(len(self.sizes)), self.member[:, self.terms]])
        turn = np.linalg.eigh(z.T @ z)[1]
        terms = np.ascontiguousarray((z @ turn).T)
        return Basis(
            terms,
            terms @ vectors,
            np.ascontiguousarray(vectors.T),
            np.ascontiguousarray(vectors),
            np.maximum(eigenvalues, 0),
            _INTERCEPT_MEAN[self.model] * turn[0],
            turn.T,
        )

    @cached_property
    def draws_of_chance_on(self) -> Floats:
        """[draws, genes]: P(the effect is not zero | π, b, σ). Genes are independent in a row.

        π₀ is stratified, and each draw is followed by its mirror image. The seed is fixed, as the
        prior is no result of a run.
        """
        if self.model == 1:
            return np.ones((1, len(self.sizes)))
        rng, n, (shape, scale) = seeded(0, "prior"), _DRAWS // 2, self.variance_prior
        sigma, tau = np.sqrt(scale / rng.gamma(shape, size=(2, n, 1)))
        b = rng.standard_normal((n, len(self.sizes))) * np.sqrt(self.basis.eigenvalues)
        mean = tau * b @ self.basis.to_basis
        mean += rng.standard_normal((n, len(self.terms))) @ self.member[:, self.terms].T
        # Multiples of the golden ratio spread evenly however many of them are taken.
        mean += normal_quantile(np.arange(1, n + 1) * 0.6180339887498949 % 1)[:, None]
        on = normal_cdf(mean / sigma)
        return np.stack([on, 1 - on], axis=1).reshape(_DRAWS, -1)

    def log_null(self, sets: Bools) -> Floats:
        """log P(no gene of the set is associated), for `sets[genes, sets]`."""
        on = self.draws_of_chance_on
        with np.errstate(divide="ignore"):
            genes = np.logaddexp(np.log1p(-on), np.log(on) + self.log_empty)
        blocks = np.array_split(sets, 1 + sets.shape[1] // _BLOCK, axis=1)
        totals = np.concatenate([log_sum_exp(genes @ block, axis=0) for block in blocks])
        return np.asarray(totals - np.log(len(on)))

    def snp_counts(self, length: int) -> Floats:
        """P(k slots are associated), for k below `length`."""
        pairs = zip(self.sizes, self.inclusion, strict=True)
        return self._sum_over_genes([binomial(*pair) for pair in pairs], length)

    def gene_counts(self) -> Floats:
        """P(k genes are associated)."""
        counts = [np.array([np.exp(empty), -np.expm1(empty)]) for empty in self.log_empty]
        return self._sum_over_genes(counts, len(counts) + 1)

    def _sum_over_genes(self, counts_if_on: list[Floats], length: int) -> Floats:
        on = self.draws_of_chance_on[:_DRAWS_FOR_SIZES].T
        total = np.ones((1, on.shape[1]))
        for counts, chance in zip(counts_if_on, on, strict=True):
            grown = np.zeros((min(len(total) + len(counts) - 1, length), on.shape[1]))
            for k, probability in enumerate(counts[:length]):
                reach = min(len(total), len(grown) - k)
                weight = chance * probability + (k == 0) * (1 - chance)
                grown[k : k + reach] += weight * total[:reach]
            total = grown
        return np.asarray(total.mean(axis=1))


def binomial(n: int, p: float) -> Floats:
    """The probabilities of 0 to n successes."""
    k = np.arange(n)
    steps = np.log((n - k) / (k + 1) * p / (1 - p))
    return np.asarray(np.exp(n * np.log1p(-p) + np.concatenate([[0], np.cumsum(steps)])))
