"""Each variant's likelihood in β and its ordinary test, from a block of genotypes.

The null model is fitted once. The kernels then need only sums, over each genotype class, of a
row of numbers for each person; they refit a variant only where those would not be accurate.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from bhgen_cli.arrays import Array, Bools, Bytes, Floats, Ints, Singles
from bhgen_cli.genotypes import GenotypeBlock
from bhgen_cli.kernels import mixprior_linear, mixprior_logistic, mixprior_sums
from bhgen_cli.models.codes import coded_calls
from bhgen_cli.models.mixprior.curves import Curves
from bhgen_cli.models.regression import NullFit, fit_null, has_long_tails, independent_columns
from bhgen_cli.models.shuffled_sum import ShuffledSum
from bhgen_cli.models.special import neg_log10_p_from_z
from bhgen_cli.parallel import slices

KernelResult = tuple[Floats, Floats, Ints]
_UNTESTABLE, _EXACT, _FIRTH, _APPROXIMATE = range(4)
_PANEL = 16
_VARIANTS_AT_ONCE = 720
# Up to this many columns, a product with each is quicker than the class sums of all.
_MOST_SINGLE_PRODUCTS = 4
# A person whose status the covariates predict this well tells nothing about any variant.
_PREDICTED = 1e-8


class Calls(NamedTuple):
    """Some rows of a genotype block."""

    values: Array
    counts: Ints

    @property
    def packed(self) -> Bytes | None:
        return self.values if self.values.dtype == np.uint8 else None

    @property
    def dosages(self) -> Singles | None:
        return self.values if self.packed is None else None


@dataclass(frozen=True)
class Fits:
    """`testable` has a row for each variant of the block, the rest for each testable one.

    `beta` and `standard_error` are in the trait's units, and the curves in the prior's.
    """

    testable: Bools
    beta: Floats
    standard_error: Floats
    neg_log10_p: Floats
    firth: Bools
    approximate: Bools  # from the genotype classes alone
    curves: Curves

    @staticmethod
    def of(fit: Callable[[Calls], KernelResult], block: GenotypeBlock, scale: float) -> Fits:
        # The kernels' scratch for a piece this small stays in the cache.
        pieces = slices(len(block), _VARIANTS_AT_ONCE)
        results = [fit(Calls(block.calls[rows], block.counts[rows])) for rows in pieces]
        estimates = np.concatenate([result[0] for result in results])
        curves = Curves.concat([Curves(knots, starts) for _, knots, starts in results])
        testable = estimates[:, 4] != _UNTESTABLE
        beta, error, statistic, freedom, method = estimates[testable].T
        z = _z_of_t(beta / error, freedom) if freedom.any() else np.sqrt(statistic)
        starts = np.append(curves.starts[:-1][testable], curves.starts[-1])
        return Fits(
            testable,
            beta * scale,
            error * scale,
            neg_log10_p_from_z(z),
            method == _FIRTH,
            method == _APPROXIMATE,
            Curves(curves.knots, starts),
        )


def _z_of_t(t: Floats, freedom: Floats) -> Floats:
    """The normal deviate with the tail of Student's t (Hill 1970). It never underflows."""
    a = freedom - 0.5
    b, y = 48 * a * a, a * np.log1p(t * t / freedom)
    series = (((-0.4 * y - 3.3) * y - 24) * y - 85.5) / (0.8 * y * y + 100 + b)
    z: Floats = ((series + y + 3) / b + 1) * np.sqrt(y)
    if (few := freedom < 20).any():
        from scipy.special import ndtri, stdtr

        z[few] = -ndtri(stdtr(freedom[few], -np.abs(t[few])))
    return z


def _aligned(values: Singles) -> Singles:
    """A copy in which each panel's row is one line of the cache."""
    room = np.empty(values.size + _PANEL, np.float32)
    copy = room[-room.ctypes.data % 64 // 4 :][: values.size].reshape(values.shape)
    copy[...] = values
    return copy


class _ClassSums:
    """Sums of `rows[n, columns]` by genotype class. The first column weighs the dosages' blur."""

    def __init__(self, rows: Floats) -> None:
        n, width = rows.shape
        padded = np.pad(rows.astype(np.float32), [(0, -n % 64), (0, -width % _PANEL)])
        self.totals = padded.sum(axis=0, dtype=np.float64)
        interleaved = padded.reshape(len(padded) // 64, 2, 32, -1, _PANEL).transpose(3, 0, 2, 1, 4)
        self.panels = _aligned(interleaved.reshape(-1, len(padded), _PANEL))

    def of(self, calls: Calls) -> tuple[Floats, Floats]:
        if calls.packed is None:
            return mixprior_sums.sum_dosages(calls.values, self.panels)
        sums = mixprior_sums.sum_calls(calls.values, calls.counts, self.panels, self.totals)
        return sums, np.zeros(len(sums))


def _centred_classes(people: Array) -> Floats:
    """The genotypes of evenly spaced classes, less their mean over `people[variant, class]`."""
    genotypes = np.linspace(0, 2, people.shape[1])
    means: Floats = people @ genotypes / np.maximum(people.sum(axis=1), 1)
    return genotypes - means[:, None]


def _whitened(design: Floats, weights: Floats) -> Floats:
    """A basis Z of the design, intercept first, with Zᵀ W Z = I."""
    mean = weights @ design / weights.sum()
    centred = np.column_stack([design[:, 0], (design - mean)[:, 1:]])
    products = (centred.T * weights) @ centred
    keep = independent_columns(products / weights.sum())
    lower = np.linalg.cholesky(products[np.ix_(keep, keep)])
    basis: Floats = centred[:, keep] @ np.linalg.inv(lower).T
    return basis


class NullModel(Protocol):
    """`scale` is the unit of the prior: 1 for log odds, or the residual standard deviation."""

    fit: NullFit
    scale: float

    def test(self, block: GenotypeBlock, prior: Curves) -> Fits:
        """The curves reach as far as any of the prior's components needs."""
        ...


class LinearNull:
    """If the residuals have long tails, a rare variant's estimate does too.

    Its error is then widened until its normal tail is that of the residuals shuffled.
    """

    def __init__(self, design: Floats, trait: Floats) -> None:
        self.fit = fit_null(design, trait, binary=False)
        self.scale = math.sqrt(self.fit.residual_variance)
        ones = np.ones(len(trait))
        self.basis = np.column_stack([_whitened(design, ones), self.fit.residuals / self.scale])
        self.sums = _ClassSums(np.column_stack([ones, self.basis]))
        residuals = self.basis[:, -1]
        self.long_tail = ShuffledSum(residuals) if has_long_tails(residuals) else None

    def test(self, block: GenotypeBlock, prior: Curves) -> Fits:
        def fit(calls: Calls) -> KernelResult:
            return mixprior_linear.fit(
                calls.packed,
                calls.dosages,
                calls.counts,
                *self._products(calls),
                self.basis,
                prior.knots,
                prior.starts,
            )

        fits = Fits.of(fit, block, self.scale)
        return self._widened(fits, block, self.long_tail) if self.long_tail else fits

    def _products(self, calls: Calls) -> tuple[Floats, Floats]:
        """Of each centred genotype, over the called people: with `basis`, and with itself."""
        if calls.packed is None or self.basis.shape[1] > _MOST_SINGLE_PRODUCTS:
            sums, blur = self.sums.of(calls)
            centred = _centred_classes(sums[:, :-1, 0])
            crossed = (centred[:, None] @ sums[:, :-1, 1:])[:, 0]
            return crossed, np.vecdot(sums[:, :-1, 0], centred**2) - blur
        codes = coded_calls(calls.values, calls.counts, len(self.basis), np.ones(len(calls.counts)))
        # The other columns are orthogonal to the intercept, so they centre the genotype themselves.
        columns = np.ascontiguousarray(self.basis[:, 1:].T)
        crossed = np.column_stack([np.zeros(len(calls.counts)), *map(codes.times, columns)])
        return crossed, np.vecdot(calls.counts[:, :3], _centred_classes(calls.counts[:, :3]) ** 2)

    def _widened(self, fits: Fits, block: GenotypeBlock, tail: ShuffledSum) -> Fits:
        tested, covariates = np.flatnonzero(fits.testable), self.basis[:, :-1].astype(np.float32)

        def adjusted(rows: Ints) -> Array:
            centred = block.take(tested[rows]).dense(center=True)
            return np.asarray(centred - (centred @ covariates) @ covariates.T)

        t = np.abs(fits.beta) / fits.standard_error
        freedom = np.maximum(block.n_called[tested] - covariates.shape[1], 1)
        # The shuffled sum is scaled by the residuals with no variant fitted, and t by those with.
        score = t / np.sqrt(1 + t * t / freedom)
        honest = tail.honest_z(score, adjusted)
        rows = np.flatnonzero(honest < score)
        error, neg_log10_p = fits.standard_error.copy(), fits.neg_log10_p.copy()
        error[rows] = np.abs(fits.beta[rows]) / honest[rows]
        neg_log10_p[rows] = np.minimum(neg_log10_p_from_z(honest[rows]), neg_log10_p[rows])
        curves = fits.curves.with_normal(
            rows, fits.beta[rows] / self.scale, error[rows] / self.scale
        )
        return replace(fits, standard_error=error, neg_log10_p=neg_log10_p, curves=curves)


class LogisticNull:
    """With μ the null model's mean, w = μ (1 − μ) and z a row of the whitened design."""

    def __init__(self, design: Floats, trait: Floats) -> None:
        self.fit = fit_null(design, trait, binary=True)
        self.scale = 1.0
        self.adjusted = design.shape[1] > 1
        spaced = np.zeros(64 * -(-len(trait) // 32), np.bool_)
        spaced[: 2 * len(trait) : 2] = trait > 0
        self.cases = np.packbits(spaced, bitorder="little").view(np.uint64)

        informative = np.abs(self.fit.residuals) > _PREDICTED
        mean, residual = self.fit.mean, self.fit.residuals * informative
        # If nobody is left, as when sex is the trait on X, no variant will be testable.
        w = self.fit.weights * informative if informative.any() else np.full(len(trait), 1e-20)
        z = _whitened(design, w)
        lean, length = 1 - 2 * mean, (z * z).sum(axis=1)
        self.people = np.column_stack([self.fit.predictor, trait, residual, informative, z])
        columns = [w, residual, w * mean, w * mean**2, w * lean * length, w[:, None] * z[:, 1:]]
        self.sums = _ClassSums(np.column_stack(columns))
        # What the kernel needs to judge its shortcuts.
        self.weight = float(w.sum())
        self.skew = (w * lean) @ z
        self.drift = (w * lean * length) @ z
        # For a unit vector u, Σ w (u · z)⁴ is about uᵀ tails u.
        size, axes = np.linalg.eigh((z.T * (w * length)) @ z)
        self.tails = (axes * np.maximum(size - (len(size) - 1) / self.weight, size / 6)) @ axes.T
        self.skew_size = math.sqrt(w @ lean**2 / self.weight)
        self.skew_variance = max(self.skew_size**2 - float(w @ lean / self.weight) ** 2, 0)

    def test(self, block: GenotypeBlock, prior: Curves) -> Fits:
        def adjusted(calls: Calls) -> KernelResult:
            return mixprior_logistic.fit_adjusted(
                calls.packed, calls.dosages, *self.sums.of(calls), self, prior.knots, prior.starts
            )

        def tables(calls: Calls) -> KernelResult:
            return mixprior_logistic.fit_tables(*calls, self.cases, prior.knots, prior.starts)

        return Fits.of(
            adjusted if self.adjusted or block.has_dosages else tables, block, self.scale
        )


def null_model(design: Floats, trait: Floats, binary: bool) -> NullModel:
    return LogisticNull(design, trait) if binary else LinearNull(design, trait)
