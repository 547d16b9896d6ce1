"""Each variant's posterior mean and standard deviation."""

from typing import NamedTuple

import numpy as np

from bhgen_cli.arrays import Floats
from bhgen_cli.models.brsvd.association import Scores
from bhgen_cli.models.brsvd.fit import Fit
from bhgen_cli.models.panels import Panel

# The largest relative error of a posterior variance that is still reported. It is judged against
# the estimate itself, so a looser limit would pass just those that noise has made too large.
_TOO_NOISY = 0.2


class Effects(NamedTuple):
    """For one copy of the minor allele."""

    mean: Floats
    sd: Floats


def effects_given_scale(fit: Fit, panel: Panel, scores: Scores, error: Floats) -> Effects:
    """The closed form. `error` is the relative error of g′Pg."""
    ridge = fit.ridge * panel.weights
    learned = ridge * scores.information
    # Knowing every other effect could only narrow the posterior, so that is a floor.
    left = np.maximum(1 - learned, 1 / (1 + ridge * scores.squares))
    variance = fit.prior_variance * panel.weights * left
    sd = np.where(error * learned > _TOO_NOISY * left, np.nan, np.sqrt(variance))
    return Effects(fit.gain * panel.weights * scores.score, sd)
