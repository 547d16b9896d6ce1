"""Finds the bases that have more reads than sequencing error explains. Status plays no part."""

import numpy as np

from bhgen_cli.arrays import Array, Floats, Ints

_LEAST_READS = 3
_SURPRISE = 7.0  # a log likelihood ratio; error exceeds it about once in 10,000 tries
_ERROR_RANGE = (1e-4, 0.02)  # for each wrong base


def find_candidates(counts: Array, reference: Ints) -> tuple[Ints, Ints]:
    """(position, base) pairs, from `counts[position, pool, base]` and the reference's bases.

    A base qualifies through all pools together or through one pool, in which a single carrier
    stands out. The error rate is that of the window's other bases.
    """
    totals = counts.sum(axis=1)
    depth = totals.sum(axis=1, keepdims=True)
    other = (np.arange(4) != reference[:, None]) & (reference < 4)[:, None]
    rate = _ERROR_RANGE[1]
    for _ in range(3):
        quiet = other & (_surprise(totals, rate * depth) <= _SURPRISE)
        rate = float(np.clip(totals[quiet].sum() / max((quiet * depth).sum(), 1), *_ERROR_RANGE))
    site, base = np.nonzero(other & (totals >= _LEAST_READS))
    found = _surprise(totals[site, base], rate * depth[site, 0]) > _SURPRISE
    pool_depth = np.einsum("spb->sp", counts)
    reads = counts[site, :, base]
    row, pool = np.nonzero(reads >= _LEAST_READS)
    alone = _surprise(reads[row, pool], rate * pool_depth[site[row], pool])
    found[row[alone > _SURPRISE + np.log(counts.shape[1])]] = True
    return site[found], base[found]


def _surprise(observed: Array, expected: Floats) -> Floats:
    """The Poisson log likelihood ratio of an excess, and 0 for a shortfall."""
    expected = np.maximum(expected, 1e-9)
    high = np.maximum(observed, expected)
    surprise: Floats = high * np.log(high / expected) - (high - expected)
    return surprise
