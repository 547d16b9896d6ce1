"""Finds records that were entered twice, which pass for twins of a wholly heritable trait."""

from collections.abc import Sequence

import numpy as np

from bhgen_cli.arrays import Bools, Ints
from bhgen_cli.errors import DataError
from bhgen_cli.ledger import Ledger
from bhgen_cli.models.brsvd.fit import Fit
from bhgen_cli.parallel import seeded

_FEATURES = 32
# As a share of the squared distance between unrelated people. Siblings have 0.5.
_IDENTICAL = 0.05
# If everyone had a duplicate, eight shuffles would put about eight beside each other.
_SHUFFLES = 8
_BY_CHANCE = 24


def report_duplicates(fit: Fit, ids: Sequence[str], ledger: Ledger) -> None:
    """Warns, or refuses when they have driven h² to its limit."""
    values = fit.kinship.trait.values
    if len(np.unique(values)) == len(values):
        return
    rng = seeded(0, "duplicates")
    features = fit.kinship.genetic_values(rng, _FEATURES)
    near = _IDENTICAL * 2 * np.vecdot(features, features).mean()

    def like_the_next(order: Ints) -> Bools:
        steps = np.diff(features[order], axis=0)
        return np.asarray(np.vecdot(steps, steps) < near)

    order = np.lexsort([features[:, 0], values])
    pairs = np.flatnonzero(like_the_next(order) & (np.diff(values[order]) == 0))
    # With few variants strangers match too, and then a match means nothing.
    by_chance = sum(like_the_next(rng.permutation(len(values))).sum() for _ in range(_SHUFFLES))
    if not len(pairs) or by_chance > _BY_CHANCE:
        return
    first, second = sorted(order[pairs[0] : pairs[0] + 2])
    finding = (
        f"{len(pairs):,} sample{'s' * (len(pairs) > 1)} repeat both the genotypes and the trait of "
        f"another, such as {ids[second]} of {ids[first]}: duplicates or identical twins."
    )
    cure = "Leave out one of each pair with --remove."
    if fit.heritability.at_upper_limit:
        raise DataError(f"{finding} They drive the heritability to 1. {cure}")
    ledger.warn(f"{finding} Duplicates inflate the heritability. {cure}")
