"""Finds records that were entered twice, which pass for twins of a wholly heritable trait."""

from collections.abc import Sequence

import numpy as np

from bhgen_cli.errors import DataError
from bhgen_cli.ledger import Ledger
from bhgen_cli.models.brsvd.heritability import Heritability
from bhgen_cli.models.brsvd.kinship import Kinship
from bhgen_cli.parallel import seeded

_FEATURES = 32
# As a share of the squared distance between unrelated people. Siblings have 0.5.
_IDENTICAL = 0.05
# With fewer independent variants than this strangers match too, and a match means nothing.
_FEWEST_DIMENSIONS = 30


def report_duplicates(
    kinship: Kinship, heritability: Heritability, ids: Sequence[str], ledger: Ledger
) -> None:
    """Warns, or refuses when they have driven h² to its limit."""
    trait, (values, weights) = kinship.trait.values, kinship.eigenvalues
    dimensions = (weights @ values) ** 2 / (weights @ values**2)
    if len(np.unique(trait)) == len(trait) or dimensions < min(_FEWEST_DIMENSIONS, len(trait) / 3):
        return
    features = kinship.genetic_values(seeded(0, "duplicates"), _FEATURES)
    order = np.lexsort([features[:, 0], trait])
    steps = np.diff(features[order], axis=0)
    near = np.vecdot(steps, steps) < _IDENTICAL * 2 * np.vecdot(features, features).mean()
    pairs = np.flatnonzero(near & (np.diff(trait[order]) == 0))
    if not len(pairs):
        return
    first, second = sorted(order[pairs[0] : pairs[0] + 2])
    finding = (
        f"{len(pairs):,} {'samples repeat' if len(pairs) > 1 else 'sample repeats'} the genotypes "
        f"and the trait of another, as {ids[second]} does {ids[first]}'s: duplicates or twins."
    )
    cure = "Leave out one of each pair with --remove."
    if heritability.at_upper_limit:
        raise DataError(f"{finding} They drive the heritability to 1. {cure}")
    ledger.warn(f"{finding} Duplicates inflate the heritability. {cure}")
