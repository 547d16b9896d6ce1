"""The prior of the hyperparameters θ = (π₀, π, and log σ for a quantitative trait).

For a binary trait it has a factor (1 + V / V₀)^(−q/2), where V is the prior variance of the
genetic predictor and V₀ = 3.29 that of the logistic. That makes the q covariates' flat prior
flat in their population-average effects. Without it, the room that a larger V leaves them would
itself count as evidence for a larger V, by a power of q.
"""

from dataclasses import dataclass

import numpy as np

from bhgen_cli.arrays import Floats
from bhgen_cli.models.hlasso.problem import LOGISTIC_VARIANCE, Problem

SCALE_SD = 2.0


@dataclass(frozen=True)
class Prior:
    """θ is N(mean, 1 / precision), log(1 / λ) = design @ θ, and V / V₀ = Σ loads / λ²."""

    problem: Problem
    design: Floats
    mean: Floats
    precision: Floats
    loads: Floats

    @staticmethod
    def of(problem: Problem, annotations: Floats) -> Prior:
        noise_column = np.zeros((problem.p, 0 if problem.binary else 1))
        design = np.column_stack([np.ones(problem.p), annotations, noise_column])
        mean, precision = np.zeros(design.shape[1]), np.ones(design.shape[1])
        mean[0], precision[0] = problem.prior_centre, SCALE_SD**-2
        loads = 2 * problem.binary / LOGISTIC_VARIANCE * problem.variances
        return Prior(problem, design, mean, precision, loads)

    def penalties(self, theta: Floats) -> Floats:
        # Only an annotation with wild outliers reaches these bounds.
        log_scales: Floats = np.clip(self.design @ theta, self.mean[0] - 25, self.mean[0] + 25)
        return np.exp(-log_scales)

    def noise(self, theta: Floats) -> float:
        return 1.0 if self.problem.binary else float(np.exp(theta[-1]))

    def gradient(self, theta: Floats) -> Floats:
        parts = self.loads / self.penalties(theta) ** 2
        room = self.problem.q * (parts @ self.design) / (1 + parts.sum())
        return np.asarray(self.precision * (self.mean - theta) - room)
