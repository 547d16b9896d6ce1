"""From statistics and annotations to ranks: the choice of model, and what regions change."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from bhgen_cli.arrays import Floats, Ints
from bhgen_cli.errors import UsageError
from bhgen_cli.kernels.quantile_rank import MAX_QUANTILES
from bhgen_cli.ledger import Ledger
from bhgen_cli.mcmc.chains import Sampling
from bhgen_cli.models.annotations import Annotations
from bhgen_cli.models.quantile_rank.comparisons import rank_by_count, rank_linearly
from bhgen_cli.models.quantile_rank.quantile import (
    PAPER_QUANTILES,
    rank_by_quantiles,
    sample_quantiles,
)
from bhgen_cli.models.quantile_rank.regions import Regions
from bhgen_cli.models.quantile_rank.rows import Predictors, Ranking
from bhgen_cli.models.quantile_rank.two_groups import rank_by_two_groups
from bhgen_cli.options import option
from bhgen_cli.parallel import both
from bhgen_cli.resources import require_memory

# A 0/1 annotation needs this many rows in each state, or this share of a small study's.
_LEAST_ROWS, _LEAST_SHARE = 10, 0.02
_LEAST_TAIL = 0.001
# Scores that differ by less than rounding are ties.
_SCORE_DECIMALS = 9


@dataclass(frozen=True)
class ModelOptions:
    """Model"""

    model: Literal["quantile", "two-groups", "linear", "filter"] = option(
        "quantile",
        "quantile: the paper's model. two-groups: probabilities of association and an FDR. "
        "linear and filter: the paper's comparisons.",
    )
    quantiles: tuple[float, ...] = option(
        PAPER_QUANTILES, "The quantiles that annotations may shift.", metavar="A,B"
    )
    region_size: Literal["adjust", "ignore"] = option(
        "adjust",
        "Whether to allow for a larger clump's smaller p-value and many annotations.",
        paper="ignore",
    )

    def check(self) -> None:
        taus = self.quantiles
        if not all(_LEAST_TAIL <= tau <= 1 - _LEAST_TAIL for tau in taus):
            raise UsageError("--quantiles must lie between 0.001 and 0.999, as in 0.7,0.9,0.98.")
        if not 0 < len(taus) <= MAX_QUANTILES or len({f"{tau:g}" for tau in taus}) < len(taus):
            raise UsageError(f"--quantiles takes from 1 to {MAX_QUANTILES} different values.")


def without_rare(annotations: Annotations, unit: str, ledger: Ledger) -> Annotations:
    """A few variants would set their annotation's effect themselves, and so escape shrinkage."""
    n = len(annotations.values)
    least = min(_LEAST_ROWS, math.ceil(_LEAST_SHARE * n))
    present = annotations.totals(ledger.threads)
    rare = annotations.binary & (np.minimum(present, n - present) < least)
    if rare.any():
        counts = [f"{annotations.names[a]} ({present[a]:,.0f})" for a in np.flatnonzero(rare)]
        ledger.warn(
            f"Annotations left out because they mark almost none or almost all of the {n:,} "
            f"{unit}: {', '.join(counts)}."
        )
    return annotations.columns(~rare)


def region_annotations(annotations: Annotations, regions: Regions, ledger: Ledger) -> Annotations:
    """One row a region, without the columns that regions have made uninformative."""
    reduced = replace(annotations, values=regions.annotation_values(annotations))
    reduced = without_rare(reduced, "regions", ledger)
    size = regions.size_terms()
    joint = Annotations.of([*size.names, *reduced.names], np.hstack([size.values, reduced.values]))
    redundant = np.logical_or(*joint.redundant())[len(size.names) :]
    if redundant.any():
        names = ", ".join(reduced.names[a] for a in np.flatnonzero(redundant))
        ledger.warn(f"Annotations left out because among regions they are collinear: {names}.")
    return reduced.columns(~redundant)


def require_room(annotations: Annotations, options: ModelOptions) -> None:
    n, k = annotations.values.shape
    coefficients = (k + 1) * (len(options.quantiles) if options.model == "quantile" else 1)
    require_memory(
        n * (8 * k + 300) + 120 * coefficients**2,
        f"Ranking {n:,} variants with {k:,} annotations",
        cure="Choose fewer with --annot-name or --min-maf.",
    )


def rank(
    statistic: Floats,
    annotations: Annotations,
    options: ModelOptions,
    regions: Regions | None = None,
    sampling: Sampling | None = None,
    threads: int = 1,
) -> Ranking:
    """With `regions`, each row is a region and `statistic` its largest. `sampling` means MCMC."""
    if options.model == "filter":
        return rank_by_count(annotations)
    if options.region_size == "ignore":
        regions = None
    predictors = Predictors.of(annotations, regions.size_terms() if regions else None, threads)
    if options.model == "two-groups":
        corrected = regions.corrected(statistic) if regions else statistic
        return rank_by_two_groups(corrected, predictors, threads)
    if options.model == "linear":
        ranking = rank_linearly(statistic, predictors)
    elif sampling:
        ranking = sample_quantiles(statistic, predictors, options.quantiles, sampling)
    else:
        ranking = rank_by_quantiles(statistic, predictors, options.quantiles, threads)
    if regions:
        # The best member's share of the mean Bayes factor of all members.
        return replace(ranking, log10_bf=ranking.log10_bf - np.log10(regions.sizes))
    return ranking


def ranks(
    statistic: Floats, neg_log10_p: Floats, score: Floats, threads: int = 1
) -> tuple[Ints, Ints]:
    """By p and by score, from 1. Ties go to the smaller p, then to the earlier row."""

    def rank_by_p() -> Ints:
        order = _untied(*_descending(statistic))
        return _places(order[np.argsort(-neg_log10_p[order], kind="stable")])

    by_p, by_score = both(rank_by_p, lambda: _descending(score.round(_SCORE_DECIMALS)), threads)
    order, tie = by_score
    return by_p, _places(_untied(by_p[order] - 1, tie))[by_p - 1]


def _descending(values: Floats) -> tuple[Ints, Ints]:
    """An order, and for each place in it a number that rises unless the value is tied."""
    order = np.argsort(-values)
    ordered = values[order]
    return order, np.cumsum(np.diff(ordered, prepend=ordered[0]) != 0)


def _untied(order: Ints, tie: Ints) -> Ints:
    """Ties in rising order. Two vectorised sorts are quicker than one that is stable."""
    offset = len(order) * tie
    return np.sort(offset + order) - offset


def _places(order: Ints) -> Ints:
    places = np.empty(len(order), np.int64)
    places[order] = np.arange(1, len(order) + 1)
    return places
