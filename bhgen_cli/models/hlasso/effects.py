"""The prior of each variant's effect, and its posterior given a cavity."""

from dataclasses import dataclass

import numpy as np

from bhgen_cli.arrays import Floats
from bhgen_cli.kernels.hlasso_sites import upper_quantiles
from bhgen_cli.models.hlasso.propagation import Cavities
from bhgen_cli.models.special import LN10, expit


@dataclass(frozen=True)
class Effects:
    """Posterior summaries, each [p], with central 95% intervals."""

    mean: Floats
    sd: Floats
    lower: Floats
    upper: Floats
    log10_bf: Floats

    def times(self, unit: float) -> Effects:
        lengths = (self.mean, self.sd, self.lower, self.upper)
        mean, sd, lower, upper = (unit * values for values in lengths)
        return Effects(mean, sd, lower, upper, self.log10_bf)


@dataclass(frozen=True)
class Mixture:
    """Two Laplace penalties for each effect, and the prior log odds of the second."""

    narrow: Floats
    wide: Floats
    log_odds: Floats

    @staticmethod
    def single(penalties: Floats) -> Mixture:
        return Mixture(penalties, penalties, np.full(len(penalties), -np.inf))

    @property
    def is_single(self) -> bool:
        return bool(np.isneginf(self.log_odds).all())

    def tilted(self, cavities: Cavities) -> tuple[Floats, Floats, Floats, Floats]:
        """The log Bayes factor, P(wide), and the mean and variance in standard errors."""
        narrow, wide = cavities.tilted(self.narrow), cavities.tilted(self.wide)
        log_odds = self.log_odds + wide[0] - narrow[0]
        log_bf = narrow[0] + np.logaddexp(0, log_odds) - np.logaddexp(0, self.log_odds)
        share, gap = expit(log_odds), wide[1] - narrow[1]
        variance = (1 - share) * narrow[2] + share * wide[2] + share * (1 - share) * gap**2
        return log_bf, share, narrow[1] + share * gap, variance

    def posterior(self, cavities: Cavities) -> Effects:
        log_bf, share, mean, variance = self.tilted(cavities)
        rates, errors = np.array([self.narrow, self.wide]) * cavities.errors, cavities.errors
        return Effects(
            mean * errors,
            np.sqrt(variance) * errors,
            -upper_quantiles(-cavities.z, rates, share) * errors,
            upper_quantiles(cavities.z, rates, share) * errors,
            log_bf / LN10,
        )
