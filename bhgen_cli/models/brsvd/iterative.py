"""The solver for large studies: it holds the genotypes packed, and only multiplies by them.

One Lanczos run on the trait and on random probes z gives the likelihood for every h² (stochastic
Lanczos quadrature). The same kind of probe gives each variant's g′Pg = E (g′P^½ z)², as a ratio
to (g′z)², whose mean g′Mg is known.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bhgen_cli.arrays import Floats, Singles
from bhgen_cli.ledger import Ledger
from bhgen_cli.models.brsvd.heritability import Heritability, prior_scale, restricted_likelihood
from bhgen_cli.models.brsvd.kinship import Forms, Spectrum, Trait, column_products
from bhgen_cli.models.brsvd.lanczos import Lanczos
from bhgen_cli.models.panels import Panel
from bhgen_cli.parallel import ordered_map, seeded

_COLUMNS = 32
_SOLVE_TOLERANCE = 1e-4
# Quadrature errs by the square of the residual, and a probe's noise dwarfs an error of this size.
_PROBE_TOLERANCE = 1e-2
# Probes are added until the root-mean-square relative error of g′Pg is this small; z has half.
_TARGET_ERROR = 0.02
# Between these numbers, until probes times genotypes reach the budget.
_PROBE_LIMITS = 96, 2048
_PROBE_BUDGET = 1e11
_PROBE_BATCH = 64
# The strongest variants get a solve of their own in place of the probes' estimate.
_EXACT_FROM_Z = 4.5
_MOST_EXACT = 256


class Workers(NamedTuple):
    threads: int
    seed: int
    ledger: Ledger


class Iterative:
    dtype: type[np.floating] = np.float32

    def __init__(self, trait: Trait, panels: Sequence[Panel], workers: Workers) -> None:
        self.trait, self._panels, self._workers = trait, panels, workers
        self._rng = seeded(workers.seed, "probes")
        self._advance: Callable[[float], None] = lambda amount: None
        n = len(trait.values)
        self.mean_diagonal = sum(float(panel.weights @ panel.squares) for panel in panels) / n
        trace = float(np.concatenate([p.weights for p in panels]) @ self._adjusted_squares(panels))
        # Small studies need more probes for the same precision, and can afford them.
        probes = self._probes(_COLUMNS * min(8, -(-8192 // n)) - 1)
        with workers.ledger.progress("solver steps", None) as self._advance:
            self._krylov = Lanczos(self.multiply, np.column_stack([trait.residuals, probes]))
            while self._krylov.residual(self._largest_plausible_ridge(trace)) > _PROBE_TOLERANCE:
                self._krylov.step()
        self._advance = lambda amount: None

    def _probes(self, count: int) -> Floats:
        return self.trait.adjust(self._rng.choice([-1.0, 1.0], (len(self.trait.values), count)))

    def _each(self, function: Callable[[Panel], Floats], panels: Sequence[Panel]) -> Floats:
        return np.concatenate(list(ordered_map(function, panels, self._workers.threads)))

    def _adjusted_squares(self, panels: Sequence[Panel]) -> Floats:
        basis = self.trait.basis.astype(np.float32)
        return self._each(lambda panel: panel.adjusted_squares(basis), panels)

    def _largest_plausible_ridge(self, trace: float) -> float:
        """Brings both spectra up to date, and says up to which m they must hold."""
        self.trait_spectrum = self._krylov.spectrum(slice(0, 1))
        self.eigenvalues = _with_known_moments(
            self._krylov.spectrum(slice(1, None)), self.trait.degrees_of_freedom, trace
        )
        curve = restricted_likelihood(self.eigenvalues, self.trait_spectrum, self.mean_diagonal)
        return prior_scale(max(Heritability.of(curve).quantile(0.9999), 0.5), self.mean_diagonal)

    def _sum(self, effects: Callable[[Panel], Singles]) -> Floats:
        """M Σ G′ · effects."""
        total = np.zeros(())
        for part in ordered_map(
            lambda panel: panel.combine(effects(panel)), self._panels, self._workers.threads
        ):
            total = total + part.astype(np.float64)
        self._advance(1)
        return self.trait.adjust(total)

    def multiply(self, vectors: Floats) -> Floats:
        adjusted = self.trait.adjust(vectors).astype(np.float32)
        return self._sum(lambda panel: panel.times(adjusted) * np.float32(panel.weights[:, None]))

    def solve(self, ridge: float, vectors: Floats) -> Floats:
        adjusted = self.trait.adjust(vectors)
        batches = np.split(adjusted, range(_COLUMNS, adjusted.shape[1], _COLUMNS), axis=1)
        spaces = (Lanczos(self.multiply, batch) for batch in batches)
        return np.hstack([s.converge(ridge, _SOLVE_TOLERANCE).power(ridge, -1) for s in spaces])

    def solve_trait(self, ridge: float) -> Floats:
        return self._krylov.converge(ridge, _SOLVE_TOLERANCE).power(ridge, -1)[:, 0]

    def genetic_values(self, rng: np.random.Generator, count: int) -> Floats:
        seed = int(rng.integers(2**62))

        def effects(panel: Panel) -> Singles:
            normals = seeded(seed, panel.first).standard_normal((len(panel), count))
            return (normals * np.sqrt(panel.weights)[:, None]).astype(np.float32)

        return self._sum(effects)

    def _probe_sums(
        self, space: Lanczos, columns: slice, ridge: float, panels: Sequence[Panel]
    ) -> Floats:
        """[k, 5]: the sums over probes of x², xu, u², xv, v², for x, u, v = g′(I, P^½, P) z."""
        space.converge(ridge, _PROBE_TOLERANCE)
        powers = [space.power(ridge, exponent)[:, columns] for exponent in (0, -0.5, -1)]
        stacked = np.hstack(powers, dtype=np.float32)

        def sums(panel: Panel) -> Floats:
            x, u, v = np.hsplit(panel.times(stacked).astype(np.float64), 3)
            pairs = (x, x), (x, u), (u, u), (x, v), (v, v)
            return np.column_stack([np.vecdot(*pair) for pair in pairs])

        return self._each(sums, panels)

    def _refine_strongest(self, table: Floats, ridge: float, panels: Sequence[Panel]) -> None:
        """Solves for the variants that a reader will look at. `table` holds `Forms`' arrays."""
        information, error, spread = table
        solved = self.solve_trait(ridge)
        vector = solved[:, None].astype(np.float32)
        scores = self._each(lambda panel: panel.times(vector)[:, 0], panels)
        variance = solved @ self.trait.residuals / self.trait.degrees_of_freedom
        z = np.abs(scores) / np.sqrt(variance * np.maximum(information, 1e-100))
        wanted = np.flatnonzero((z > _EXACT_FROM_Z) & (error > _TARGET_ERROR / 2) & (spread > 1e-6))
        wanted = np.sort(wanted[np.argsort(-z[wanted])[:_MOST_EXACT]])
        for start in range(0, len(wanted), _PROBE_BATCH):
            chosen = wanted[start : start + _PROBE_BATCH]
            places = (panels[0].first + chosen - panel.first for panel in panels)
            dense = [
                panel.dense(rows=rows[(rows >= 0) & (rows < len(panel))])
                for panel, rows in zip(panels, places, strict=True)
            ]
            genotypes = self.trait.adjust(np.concatenate(dense).T)
            space = Lanczos(self.multiply, genotypes).converge(ridge, _PROBE_TOLERANCE)
            images = space.power(ridge, -1)
            information[chosen] = column_products(genotypes, images)
            error[chosen], spread[chosen] = _PROBE_TOLERANCE**2, column_products(images, images)

    def forms(self, ridge: float, left_out: Sequence[Panel]) -> Callable[[Panel], Forms]:
        panels = left_out or self._panels
        genotypes = len(self.trait.values) * sum(map(len, self._panels))
        limit = np.clip(_PROBE_BUDGET / genotypes, *_PROBE_LIMITS)
        with self._workers.ledger.progress("probes", None) as advance:
            sums = self._probe_sums(self._krylov, slice(1, None), ridge, panels)
            probes = self._krylov.columns - 1
            while True:
                ratio, error = _pooled_ratios(sums[:, :3], probes)
                if np.mean(error**2) < _TARGET_ERROR**2 or probes + 1 >= limit:
                    break
                space = Lanczos(self.multiply, self._probes(_PROBE_BATCH))
                sums += self._probe_sums(space, slice(None), ridge, panels)
                probes += _PROBE_BATCH
                advance(_PROBE_BATCH)
        squares = self._adjusted_squares(panels)
        spread = squares * _pooled_ratios(sums[:, [0, 3, 4]], probes)[0]
        table = np.stack([squares * ratio, error, spread])
        self._refine_strongest(table, ridge, panels)

        def of_panel(panel: Panel) -> Forms:
            start = panel.first - panels[0].first
            information, error, spread = table[:, start : start + len(panel)]
            # Mg stands in for Pg, which it resembles with heavier tails.
            return Forms(
                information, error, spread, lambda i: self.trait.adjust(panel.dense(rows=i).T).T
            )

        return of_panel


def _with_known_moments(sampled: Spectrum, count: int, trace: float) -> Spectrum:
    """Reweights to the exact number and sum of eigenvalues, which removes most of the noise."""
    weights = sampled.weights * count / sampled.weights.sum()
    deviations = sampled.values - weights @ sampled.values / count
    variation = max(float(weights @ deviations**2), 1e-12 * trace**2 / count)
    slope = (trace - weights @ sampled.values) / variation
    return Spectrum(sampled.values, weights * np.maximum(1 + slope * deviations, 0))


def _pooled_ratios(sums: Floats, probes: int) -> tuple[Floats, Floats]:
    """Each variant's E y² / E x² with its relative error, from its sums of x², xy and y².

    Without LD or structure all variants share one ratio, so the estimates are shrunk to their
    mean as far as their spread allows, but none by more than 2.5 of its own standard errors.
    """
    xx, xy, yy = np.maximum(sums, 1e-100).T
    raw = np.log(yy / xx)
    noise = 4 * np.clip(1 - xy**2 / (xx * yy), 1e-12, 1) / (probes - 1)
    between = max(float(raw.var() - noise.mean()), 0) + noise.mean() * np.sqrt(2 / len(raw))
    trust = between / (between + noise.mean())
    reach = 2.5 * np.sqrt(noise)
    shift = (1 - trust) * (raw.mean() - raw)
    return np.exp(raw + np.clip(shift, -reach, reach)), np.sqrt(trust * noise)
