"""Reports how much of a join matched, and stops one that matched almost nothing."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bhgen_cli.arrays import Text
from bhgen_cli.errors import DataError
from bhgen_cli.io.matching.index import Pairs, VariantIndex
from bhgen_cli.io.matching.keys import located
from bhgen_cli.ledger import Ledger
from bhgen_cli.text import index_in, to_numpy
from bhgen_cli.variants import Variants, chromosome_key

# Of the matches that were possible. Chance gives two builds under 1% even in sequence data.
LEAST_OVERLAP = 0.02
UNDENIABLE_MATCHES = 500
SAMPLE = 20_000


def check_overlap(
    path: Path | str,
    index: VariantIndex,
    targets: Variants,
    n_matched: int,
    ledger: Ledger,
    other_build_cure: str | None = None,
) -> None:
    """`index` holds the variants of `path`, which matched `n_matched` of the targets.

    With `other_build_cure`, ids that match on another build stop the run too.
    """
    if not len(index.variants):
        raise DataError(f"{path} lists no variants. Check the step that wrote it.")
    summary = f"{path} matches {n_matched:,} of {len(targets):,} variants"
    sample = targets.take(slice(None, None, 1 + len(targets) // SAMPLE))
    pairs = index.pairs(sample)
    _refuse_other_bases(summary, index, sample, pairs)
    if 2 * n_matched < min(len(targets), len(index.variants)):
        source = located(index.variants)
        _refuse_shift(summary, index, located(sample))
        if n_matched < max(1, LEAST_OVERLAP * _possible(source, located(targets))):
            # Two thin selections from one genome share little, but hundreds of ids are no accident.
            if n_matched < UNDENIABLE_MATCHES or 2 * pairs.by_id.sum() < max(1, len(pairs.row)):
                raise DataError(f"{summary}. {_likely_cause(source, index, located(sample))}")
            ledger.warn(f"{summary}: the two have few variants in common.")
    if pairs.other_build:
        cause = (
            f"{path} has the same variant ids at other positions, so it is probably on another "
            "genome build."
        )
        if other_build_cure:
            raise DataError(f"{cause} {other_build_cure}")
        ledger.warn(f"{cause} It was matched by id.")
    ledger.info(f"{summary}.")


def _without_alleles(variants: Variants) -> Variants:
    absent = pa.nulls(len(variants), pa.string())
    return replace(variants, ref=absent, alt=absent)


def _refuse_other_bases(summary: str, index: VariantIndex, sample: Variants, pairs: Pairs) -> None:
    """Where positions coincide by chance, a third of SNPs match, and half of those by a flip."""
    by_place = ~pairs.by_id
    if by_place.sum() < 10 or pairs.flipped[by_place].mean() < 0.25:
        return
    unnamed = replace(_without_alleles(sample), id=pa.nulls(len(sample), pa.string()))
    if len(pairs.row) < 0.6 * (index.match(unnamed).row >= 0).sum():
        raise DataError(
            f"{summary}, and has other alleles at most shared positions. It is probably on "
            "another genome build: lift it over."
        )


def _possible(source: Variants, targets: Variants) -> int:
    """The most that could match: a genome-wide file says little about one region."""
    if not (source.position.any() and targets.position.any()):
        return min(len(source), len(targets))
    return min(_n_within(source, targets), _n_within(targets, source))


def _n_within(variants: Variants, other: Variants) -> int:
    """How many lie between the other list's first and last positions on their chromosome."""
    keys = chromosome_key(other.chromosome.fill_null(""))
    names = pc.unique(keys)
    code = index_in(keys, names)
    low, high = np.full(len(names) + 1, np.iinfo(np.int64).max), np.zeros(len(names) + 1, np.int64)
    np.minimum.at(low, code, other.position)
    np.maximum.at(high, code, other.position)
    own = index_in(chromosome_key(variants.chromosome.fill_null("")), names)
    return int(((variants.position >= low[own]) & (variants.position <= high[own])).sum())


def _refuse_shift(summary: str, index: VariantIndex, sample: Variants) -> None:
    unnamed = replace(sample, id=pa.nulls(len(sample), pa.string()))
    found = {0: (index.match(sample).row >= 0).sum()}
    for shift in (-1, 1):
        moved = replace(unnamed, position=np.where(sample.position > 0, sample.position + shift, 0))
        found[shift] = (index.match(moved).row >= 0).sum()
    for shift in (-1, 1):
        if found[shift] > 3 * (max(found[0], found[-shift]) + 1):
            raise DataError(
                f"{summary}, but far more one base away: its positions are off by one. "
                f"{'Add 1 to' if shift < 0 else 'Subtract 1 from'} them; the first base is 1."
            )


def _likely_cause(source: Variants, index: VariantIndex, targets: Variants) -> str:
    if 2 * len(index.pairs(_without_alleles(targets)).row) > len(targets):
        return (
            f"Its alleles differ ({_alleles(source)} against {_alleles(targets)}). "
            "Check the allele columns and the genome build."
        )
    if not (source.position.any() and targets.position.any()):
        return (
            f"It may use another id style ({_example(source.id)} against {_example(targets.id)}), "
            "or have no variants in common. Use the same ids, or add positions on the same "
            "genome build."
        )
    return (
        no_shared_chromosome(source.chromosome, targets.chromosome)
        or "It is probably on another genome build, or has no variants in common. "
        "Lift it over, or give both files the same ids."
    )


def no_shared_chromosome(theirs: Text, ours: Text) -> str | None:
    """The explanation, if that is why nothing matched."""
    theirs, ours = pc.unique(theirs).drop_null(), pc.unique(ours).drop_null()
    if (index_in(chromosome_key(theirs), chromosome_key(ours)) >= 0).any():
        return None
    return (
        f"It has no chromosome in common with them ({_example(theirs)} against {_example(ours)}). "
        "Check the chromosome names, the species and the genome build."
    )


def _example(values: Text) -> str:
    return ", ".join(value[:40] for value in to_numpy(values.drop_null()[:2])) or "none"


def _alleles(variants: Variants) -> str:
    return f"{variants.ref[0].as_py()}/{variants.alt[0].as_py()}"[:40]
