"""A missing call counts as no copy, so calls that fail more in one group mimic an effect."""

import math
from functools import cache

import numpy as np

from bhgen_cli.arrays import Bools, Floats, Ints

THRESHOLD = 1e-4
# No table closer than this to its expectation, in standard deviations, reaches the threshold.
_WORTH_TESTING = 2.5


def is_uneven(in_cases: Ints, missing: Ints, cases: int, n: int) -> Bools:
    """Whether Fisher's two-sided test finds each variant's missing calls unevenly spread."""
    expected = missing * cases / n
    variance = expected * (1 - cases / n) * (1 - missing / n)
    uneven: Bools = (in_cases - expected) ** 2 > _WORTH_TESTING**2 * variance
    for v in np.flatnonzero(uneven):
        uneven[v] = fisher_p(int(in_cases[v]), int(missing[v]), cases, n) < THRESHOLD
    return uneven


def fisher_p(in_cases: int, missing: int, cases: int, n: int) -> float:
    k = np.arange(max(0, missing + cases - n), min(missing, cases) + 1)
    table = _log_factorials(n)
    log_p = -table[k] - table[cases - k] - table[missing - k] - table[n - cases - missing + k]
    p = np.exp(log_p - log_p.max())
    return float(p[p <= p[in_cases - k[0]] * (1 + 1e-7)].sum() / p.sum())


@cache
def _log_factorials(n: int) -> Floats:
    return np.array([math.lgamma(k + 1) for k in range(n + 1)])
