"""Notices summary statistics from which the large p-values were removed."""

import numpy as np

from bhgen_cli.arrays import Floats
from bhgen_cli.models.special import normal_cdf

_STRAY_SHARE = 0.01
_SMALLEST_EDGE = 0.1
_JUMP = 10


def cutoff_p(statistic: Floats) -> float | None:
    """The p-value above which at most 1% of variants lie, if the density of |z| jumps there.

    In a whole study that density is flat near 0, so about as many variants lie between the 1%
    point and twice that point as lie below it. In a filtered one, many times more do.
    """
    strays = int(_STRAY_SHARE * len(statistic))
    edge = np.partition(statistic, strays)[strays]
    beyond = np.count_nonzero(statistic <= 2 * edge) - strays - 1
    if edge > _SMALLEST_EDGE and beyond > _JUMP * (strays + 1):
        return float(2 * normal_cdf(-edge))
    return None
