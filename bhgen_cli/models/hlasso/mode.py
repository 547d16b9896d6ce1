"""The weighted lasso, at the overall penalty that minimises the extended BIC.

    minimise  −log likelihood + t Σ λ_j |β_j|
    EBIC(t) = −log likelihood + (k / 2) log n + γ log C(p, k),   k = the non-zero effects

For a quantitative trait the first line has half the residual sum of squares, and the second has
σ at its best. The path runs down from the t at which the first variant enters. Each point is
found by Newton steps, with coordinate descent on the Gram matrix of a working set.
"""

import math
from dataclasses import dataclass

import numpy as np

from bhgen_cli.arrays import Floats, Ints
from bhgen_cli.kernels.hlasso_linear import coordinate_descent
from bhgen_cli.models.hlasso.problem import Problem
from bhgen_cli.models.regression import fit_null, logistic_log_likelihood
from bhgen_cli.models.special import expit

_PATH = 0.93 ** np.arange(1, 160)
# The path ends this many variants past twice the best model so far.
_PATIENCE = 100
_MAX_NEWTON_STEPS = 100
_MAX_SWEEPS = 2000
# Log likelihood left to gain: along the path, and at the chosen point.
_ROUGH, _FINE = 1e-3, 1e-10
# When one variant must join the working set, so do all under this share of the pressure needed.
_NEAR = 0.8
_COPY_R2 = 1 - 1e-9


@dataclass(frozen=True)
class Mode:
    """`effects` [p] minimise the objective at t = `scale`."""

    effects: Floats
    scale: float
    ebic: float

    @property
    def size(self) -> int:
        return int(np.count_nonzero(self.effects))


class _Lasso:
    """A solution that follows t. `rows` and `values` hold the covariates, then the working set."""

    def __init__(self, problem: Problem, penalties: Floats) -> None:
        self.problem, self.penalties = problem, penalties
        self.working: Ints = np.empty(0, np.int64)
        self.rows = np.ascontiguousarray(problem.covariates.T)
        self.move_to(fit_null(problem.covariates, problem.trait, problem.binary).coefficients)
        self._waiting = np.ones(problem.p, np.bool_)
        self._gram: Floats | None = None
        self.pressure = self._pressure()

    def move_to(self, values: Floats) -> None:
        self.values, trait, predictor = values, self.problem.trait, values @ self.rows
        if self.problem.binary:
            self._residuals = trait - expit(predictor)
            self.loss = -logistic_log_likelihood(trait, predictor)
        else:
            self._residuals = trait - predictor
            self.loss = float(self._residuals @ self._residuals / 2)

    def _pressure(self) -> Floats:
        """The t below which each variant would leave zero."""
        return np.abs(self.problem.score(self._residuals)[: self.problem.p]) / self.penalties

    def _admit(self, scale: float) -> bool:
        """Adds variants if any would leave zero. Of exact copies, the least penalised enters."""
        if not np.any(self.pressure[self._waiting] > scale):
            return False
        new = np.flatnonzero(self._waiting & (self.pressure > _NEAR * scale))
        new = new[np.argsort(self.penalties[new], kind="stable")]
        self._waiting[new] = False
        rows, old = np.vstack([self.rows, self.problem.rows(new)]), len(self.rows)
        squares = np.vecdot(rows, rows)
        same = (rows[old:] @ rows.T) ** 2 > _COPY_R2 * np.outer(squares[old:], squares)
        fresh = ~np.tril(same, old - 1).any(axis=1)
        self.working = np.append(self.working, new[fresh])
        self.rows = rows if fresh.all() else np.delete(rows, old + np.flatnonzero(~fresh), axis=0)
        self.values = np.append(self.values, np.zeros(fresh.sum()))
        self._gram = None
        return True

    def _curvature(self) -> Floats:
        """It only steers the steps, so single precision does."""
        rows = self.rows.astype(np.float32)
        if self.problem.binary:
            chance = self.problem.trait - self._residuals
            rows *= np.sqrt(chance * (1 - chance) + 1e-10).astype(np.float32)
        product: Floats = (rows @ rows.T).astype(np.float64)
        return product

    def _descend(self, scale: float, tolerance: float) -> None:
        penalties = np.append(np.zeros(self.problem.q), scale * self.penalties[self.working])
        objective = self.loss + penalties @ np.abs(self.values)
        for taken in range(_MAX_NEWTON_STEPS):
            if self._gram is None or (self.problem.binary and taken % 4 == 3):
                self._gram = self._curvature()
            slope, start = self.rows @ self._residuals, self.values
            values = coordinate_descent(
                self._gram, slope, penalties, start, tolerance / 1000, _MAX_SWEEPS
            )
            for _ in range(40):
                self.move_to(values)
                gain = objective - self.loss - penalties @ np.abs(values)
                if gain > -tolerance:
                    break
                values = (values + start) / 2
            objective -= gain
            if gain < tolerance:
                return

    def solve(self, scale: float, tolerance: float) -> None:
        self._admit(scale)
        while True:
            self._descend(scale, tolerance)
            self.pressure = self._pressure()
            if not self._admit(scale):
                return

    def effects(self) -> Floats:
        effects = np.zeros(self.problem.p)
        effects[self.working] = self.values[self.problem.q :]
        return effects


def _complexity(k: int, problem: Problem, gamma: float) -> float:
    choices = math.lgamma(problem.p + 1) - math.lgamma(k + 1) - math.lgamma(problem.p - k + 1)
    return k / 2 * math.log(problem.n) + gamma * choices


def _rate(lasso: _Lasso, scale: float, gamma: float) -> Mode:
    problem, effects, loss = lasso.problem, lasso.effects(), lasso.loss
    if not problem.binary:
        loss = problem.n / 2 * math.log(max(2 * loss / problem.n, 1e-12))
    return Mode(effects, scale, loss + _complexity(int(np.count_nonzero(effects)), problem, gamma))


def select_mode(problem: Problem, penalties: Floats, gamma: float) -> Mode:
    lasso = _Lasso(problem, penalties)
    best = _rate(lasso, float(lasso.pressure.max()), gamma)
    values = lasso.values
    for scale in best.scale * _PATH:
        lasso.solve(scale, _ROUGH)
        mode = _rate(lasso, scale, gamma)
        k = mode.size
        # As a model nears a perfect fit its likelihood outgrows any penalty, on noise too.
        if k > (problem.n - problem.q) / 2:
            break
        if mode.ebic < best.ebic:
            best, values = mode, lasso.values
        hopeless = problem.binary and _complexity(k, problem, gamma) > best.ebic
        if hopeless or k > 2 * best.size + _PATIENCE:
            break
    if not best.size:
        return best
    lasso.move_to(np.pad(values, (0, len(lasso.values) - len(values))))
    lasso.solve(best.scale, _FINE)
    return _rate(lasso, best.scale, gamma)
