"""The allele counts over which a pool's likelihood is summed, laid out for the kernels.

A pool of M chromosomes holds 0 to M copies. The summand is a smooth bump whose width grows like
√(z (M − z) / M), so away from both ends a trapezoid rule with steps of about that width equals
the full sum to four digits and needs O(√M) terms. Reads narrow the bump: a ladder's `resolution`
is the factor by which they may have cut its variance.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from bhgen_cli.arrays import Floats, Ints

RUNG_BLOCK = 8
_COARSEST = 1.4
_SQUARED_STEP = 1.6  # in variances of the bump
_WHOLE_RUNGS = 5  # at each end, for each unit of resolution


@lru_cache(maxsize=4096)
def ladder(chromosomes: int, resolution: float = _COARSEST) -> tuple[Floats, Floats]:
    """Copies z and the log of (step × C(M, z)), padded with rungs of no weight."""
    copies, steps = _rungs(chromosomes, resolution)
    log_weights = np.log(steps) + math.lgamma(chromosomes + 1)
    log_weights -= [math.lgamma(z + 1) + math.lgamma(chromosomes - z + 1) for z in copies.tolist()]
    padding = -len(copies) % RUNG_BLOCK
    return (
        np.concatenate([copies, np.full(padding, chromosomes)]),
        np.concatenate([log_weights, np.full(padding, -1e200)]),
    )


def _rungs(chromosomes: int, resolution: float) -> tuple[Floats, Floats]:
    """Whole numbers at both ends, joined by a sine wave whose first and last steps are 1."""
    edge = math.ceil(_WHOLE_RUNGS * resolution)
    half = chromosomes / 2 - edge
    pace = math.sqrt(_SQUARED_STEP / resolution / max(chromosomes, 1))
    count = math.ceil(2 * math.atan(half * pace) / pace)
    if half <= 0 or count > 1.6 * half:
        return np.arange(chromosomes + 1.0), np.ones(chromosomes + 1)
    for _ in range(100):
        pace = 2 * math.atan(half * pace) / count
    angles = pace * (np.arange(count + 1) - count / 2)
    amplitude = half / math.sin(angles[-1])
    steps = amplitude * pace * np.cos(angles)
    steps[[0, -1]] += half * pace**2 / 12  # Euler-Maclaurin, for the kink at each join
    ends = np.arange(float(edge))
    copies = [ends, chromosomes / 2 + amplitude * np.sin(angles), chromosomes - ends[::-1]]
    return np.concatenate(copies), np.concatenate([np.ones(edge), steps, np.ones(edge)])


@dataclass(frozen=True)
class Layout:
    """Pools sorted into groups that share a row of the design, with a ladder for each depth."""

    rows: Floats  # [groups, terms]
    group_start: Ints  # [groups + 1]
    column: Ints  # [pools]: each sorted pool's place in the arrays of reads
    chromosomes: Floats  # [pools]
    resolutions: Floats  # [levels]
    ladder_bounds: Ints  # [pools, levels, 2]: a slice of the next two arrays
    copies: Floats
    log_weights: Floats

    @classmethod
    def of(cls, chromosomes: Ints, design: Floats, max_depth: float) -> Layout:
        rows, group, sizes = np.unique(design, axis=0, return_inverse=True, return_counts=True)
        column = np.argsort(group.ravel(), kind="stable")
        distinct, kind = np.unique(chromosomes[column], return_inverse=True)
        finest = np.ceil(np.log2((1 + max_depth / distinct) / _COARSEST)).clip(0).astype(int)
        levels = int(finest[0]) + 1
        resolutions = _COARSEST * 2.0 ** np.arange(levels)
        ladders = [
            ladder(int(size), float(resolutions[min(level, last)]))
            for size, last in zip(distinct, finest, strict=True)
            for level in range(levels)
        ]
        ends = np.cumsum([0] + [len(copies) for copies, _ in ladders])
        bounds = np.stack([ends[:-1], ends[1:]], axis=1).reshape(len(distinct), levels, 2)
        return cls(
            rows=np.ascontiguousarray(rows, dtype=np.float64),
            group_start=np.concatenate([[0], np.cumsum(sizes)]),
            column=column,
            chromosomes=chromosomes[column].astype(np.float64),
            resolutions=resolutions,
            ladder_bounds=bounds[kind],
            copies=np.concatenate([copies for copies, _ in ladders]),
            log_weights=np.concatenate([weights for _, weights in ladders]),
        )

    @classmethod
    def one_group(cls, chromosomes: Ints, max_depth: float) -> Layout:
        """Pools that share one frequency."""
        return cls.of(chromosomes, np.tile([1.0, 0.0], (len(chromosomes), 1)), max_depth)
