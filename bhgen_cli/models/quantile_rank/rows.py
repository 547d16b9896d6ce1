"""What the four models take and give, and two ways to make a genome smaller for fitting."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from bhgen_cli.arrays import Floats, Ints, Singles
from bhgen_cli.mcmc.chains import Samples
from bhgen_cli.models.annotations import Annotations
from bhgen_cli.models.evidence import Parameter
from bhgen_cli.parallel import for_each, ordered_map, slices
from bhgen_cli.text import to_numpy

_CHUNK = 2**15
_CACHED_ROWS = 2**12
_CELLS_PER_UNIT = 8
_BITS_FOR_PATTERNS = 40
_PILOT_ROWS = 30_000


@dataclass(frozen=True)
class Predictors:
    """`design[1 + k, n]`: ones, then each column less its centre and over its scale.

    A 0/1 column has scale 1. The last `nuisance` columns adjust the fit but earn no rank.
    """

    names: tuple[str, ...]
    design: Singles
    centres: Floats
    scales: Floats
    binary: bool
    nuisance: int

    @staticmethod
    def of(
        annotations: Annotations, nuisance: Annotations | None = None, threads: int = 1
    ) -> Predictors:
        parts = [annotations] if nuisance is None else [annotations, nuisance]
        names = ("intercept", *(name for part in parts for name in part.names))
        binary = np.concatenate([[True], *(part.binary for part in parts)])
        means, variances = zip(*(part.moments(threads) for part in parts), strict=True)
        centres = np.concatenate([[0], *means])
        scales = np.where(binary, 1, np.sqrt(np.concatenate([[1], *map(np.diag, variances)])))
        design = np.empty((len(names), len(annotations.values)), np.float32)

        def fill(rows: slice) -> None:
            values = np.hstack([part.values[rows] for part in parts])
            design[0, rows], design[1:, rows] = 1, ((values - centres[1:]) / scales[1:]).T

        for_each(fill, slices(design.shape[1], _CACHED_ROWS), threads)
        extra = len(names) - 1 - len(annotations.names)
        return Predictors(names, design, centres, scales, bool(binary.all()), extra)

    def to_given_units(self) -> Floats:
        """The matrix that turns coefficients of the design into those of the columns as given."""
        matrix = np.diag(1 / self.scales)
        matrix[0] -= self.centres / self.scales
        return matrix

    def for_ranking(self, coefficients: Floats) -> Floats:
        """`coefficients[..., 1 + k]` with the nuisance columns held at their means."""
        held = coefficients.copy()
        held[..., len(self.names) - self.nuisance :] = 0
        return held


@dataclass(frozen=True)
class Ranking:
    """A value for each variant. Larger scores rank first."""

    score: Floats
    post_mean: Floats
    post_sd: Floats
    log10_bf: Floats
    parameters: list[Parameter]
    prior_prob: Floats | None = None
    samples: Samples | None = None


@dataclass(frozen=True)
class Rows:
    """`design[p, n]`, `statistic[n]`, and how many variants each row stands for."""

    design: Singles
    statistic: Floats
    weight: Floats

    @staticmethod
    def each(predictors: Predictors, statistic: Floats) -> Rows:
        return Rows(predictors.design, statistic, np.ones(len(statistic)))

    @staticmethod
    def condensed(predictors: Predictors, statistic: Floats) -> Rows:
        """As few rows as give the same likelihood.

        Variants with the same 0/1 annotations and a statistic in the same cell of width 1/8
        become the two points that keep their count, mean, variance and skewness. That is Gauss's
        rule: exact for a cubic, and within 1e-7 a variant for the quantile model.
        """
        if not predictors.binary or len(predictors.names) > _BITS_FOR_PATTERNS:
            return Rows.each(predictors, statistic)
        cell, n_cells = _cells(predictors.design, statistic)
        if 4 * n_cells > len(statistic):
            return Rows.each(predictors, statistic)
        example = np.empty(n_cells, np.int64)
        example[cell] = np.arange(len(cell))
        nodes, weights = _two_point_rule(cell, statistic)
        return Rows(np.tile(predictors.design.take(example, axis=1), 2), nodes, weights)

    def pilot(self) -> Rows | None:
        """An even sample of a large study, whose fit is a start for the whole."""
        stride = len(self.statistic) // _PILOT_ROWS
        if stride < 3:
            return None
        design = self.design[:, ::stride].copy()
        return Rows(design, self.statistic[::stride].copy(), self.weight[::stride].copy())

    def map[Result](self, function: Callable[[slice], Result], threads: int) -> Iterator[Result]:
        """`function` of each run of rows. The runs do not depend on the threads."""
        return ordered_map(function, slices(len(self.statistic), _CHUNK), threads)


def normal_parameters(
    names: Sequence[str], transform: Floats, mean: Floats, covariance: Floats
) -> list[Parameter]:
    """Summaries of `transform @ x`, for a normal x."""
    sd = np.sqrt(np.diag(transform @ covariance @ transform.T))
    return [Parameter.normal(*row) for row in zip(names, transform @ mean, sd, strict=True)]


def distinct(keys: Ints) -> tuple[Ints, Ints]:
    """The different keys, and each row's index among them, without sorting."""
    encoded = pa.array(keys).dictionary_encode()
    return to_numpy(encoded.dictionary), to_numpy(encoded.indices).astype(np.int64)


def _cells(design: Singles, statistic: Floats) -> tuple[Ints, int]:
    key = distinct(np.floor(statistic * _CELLS_PER_UNIT).astype(np.int64))[1]
    for column in design[1:]:
        key += key
        key += column > 0
    keys, cell = distinct(key)
    return cell, len(keys)


def _two_point_rule(cell: Ints, values: Floats) -> tuple[Floats, Floats]:
    count = np.bincount(cell)
    mean = np.bincount(cell, values) / count
    deviation = values - mean[cell]
    squares = deviation * deviation
    sd = np.sqrt(np.bincount(cell, squares) / count)
    half_skew = np.bincount(cell, squares * deviation) / count / np.maximum(sd, 1e-9) ** 3 / 2
    reach = np.sqrt(1 + half_skew**2)
    nodes = np.concatenate([mean + sd * (half_skew - reach), mean + sd * (half_skew + reach)])
    lower_share = (1 + half_skew / reach) / 2
    return nodes, np.concatenate([count * lower_share, count * (1 - lower_share)])
