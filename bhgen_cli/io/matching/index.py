"""Finds the rows of one list of variants that are the variants of another."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import IntEnum
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from bhgen_cli.arrays import Array, Bools, Ints
from bhgen_cli.io.matching.keys import (
    UNKNOWN,
    Hashes,
    Keys,
    complement,
    expand,
    hash_ids,
    hash_text,
)
from bhgen_cli.io.tables.cells import as_mask
from bhgen_cli.resources import require_memory
from bhgen_cli.text import take, to_numpy
from bhgen_cli.variants import Variants

# Two files share a strand if at least this many SNPs show it, and next to none say otherwise.
STRAND_WITNESSES = 10
STRAND_DISSENT = 0.001
BYTES_PER_CANDIDATE = 150
BLOCK_TARGETS = 1 << 17


class Alleles(IntEnum):
    """How two variants' alleles compare. A later member is a better match."""

    DIFFERENT = 0
    NOT_GIVEN = 1
    FLIPPED_SWAPPED = 2
    FLIPPED = 3
    SWAPPED = 4
    SAME = 5


_SIGNS = np.array([0, 0, -1, 1, -1, 1])


@dataclass(frozen=True)
class Pairs:
    """Each target with every row that matches it best."""

    target: Ints
    row: Ints
    alleles: Array  # of Alleles
    by_id: Bools
    moved: Bools  # the id is the same but the place is not

    def take(self, keep: Array) -> "Pairs":
        return Pairs(*(getattr(self, field.name)[keep] for field in fields(self)))

    @staticmethod
    def concat(parts: Sequence["Pairs"]) -> "Pairs":
        return Pairs(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(Pairs)))

    @property
    def flipped(self) -> Bools:
        return np.isin(self.alleles, [Alleles.FLIPPED, Alleles.FLIPPED_SWAPPED])

    @property
    def other_build(self) -> bool:
        return bool(2 * self.moved.sum() > len(self.moved))


@dataclass(frozen=True)
class Match:
    """One entry for each target."""

    row: Ints  # -1 if there is none
    sign_as_written: Ints  # +1 same effect allele, -1 the other one, 0 unknown
    palindromic: Bools  # A/T or C/G: the letters cannot tell a swap from a change of strand
    strand: Ints  # +1 seen to be on the same strand, -1 on the other, 0 no evidence

    @property
    def sign(self) -> Ints:
        """The sign that is certain, however few variants were matched."""
        return np.where(self.palindromic, 0, self.sign_as_written)

    @property
    def strands_agree(self) -> bool:
        """Whether `sign_as_written` can be trusted. Ask it of all variants, not of a block."""
        same, flipped = (self.strand > 0).sum(), (self.strand < 0).sum()
        return bool(same >= STRAND_WITNESSES and flipped <= STRAND_DISSENT * same)

    @staticmethod
    def concat(parts: Sequence["Match"]) -> "Match":
        return Match(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(Match)))


class _Sorted:
    def __init__(self, keys: Hashes) -> None:
        known = np.flatnonzero(keys != UNKNOWN)
        self.rows = known[np.argsort(keys[known])]
        self.keys = keys[self.rows]

    def is_unique(self, n_rows: int) -> bool:
        return len(self.keys) == n_rows and bool((self.keys[1:] != self.keys[:-1]).all())

    def find(self, wanted: Hashes) -> tuple[Ints, Ints]:
        """Every (i, row) whose key is wanted[i], in the order of i."""
        order = np.argsort(wanted)  # searching in order is many times kinder to the cache
        ordered = wanted[order]
        first, end = np.empty((2, len(wanted)), np.int64)
        first[order] = np.searchsorted(self.keys, ordered)
        end[order] = np.searchsorted(self.keys, ordered, side="right")
        require_memory(
            int((end - first).sum()) * BYTES_PER_CANDIDATE,
            "Matching these variants",
            cure="Give each variant an id and a position of its own.",
        )
        owner, slot = expand(first, end)
        return owner, self.rows[slot]


class VariantIndex:
    """Matches by id, and what is left by place. Alleles, where both have them, must agree."""

    def __init__(self, variants: Variants) -> None:
        self.variants = variants

    @cached_property
    def _keys(self) -> Keys:
        return Keys.of(self.variants)

    @cached_property
    def _whole_ids(self) -> _Sorted:
        return _Sorted(hash_ids(self.variants.id))

    @cached_property
    def _ids(self) -> _Sorted:
        return _Sorted(self._keys.id)

    @cached_property
    def _places(self) -> _Sorted:
        return _Sorted(self._keys.place)

    def pairs(self, targets: Variants) -> Pairs:
        """For joins in which a variant may have several rows. Ordered by target, then row."""
        return self._one_to_one(targets) or self._pairs(self._keys_of(targets))

    def _one_to_one(self, targets: Variants) -> Pairs | None:
        """The usual case, at a third of the cost: each id occurs once, and nothing else differs."""
        ours = self.variants
        if not 0 < len(targets) <= len(ours):
            return None
        if targets.id.equals(ours.id) and self._whole_ids.is_unique(len(ours)):
            target = row = np.arange(len(ours))
        else:
            target, row = self._whole_ids.find(hash_ids(targets.id))
            if not np.array_equal(target, np.arange(len(targets))) or np.bincount(row).max() > 1:
                return None
        if ours.position.any() and not np.array_equal(ours.position[row], targets.position):
            return None
        spelled = ours.alt.null_count < len(ours)
        if spelled and not (
            take(ours.alt, row).equals(targets.alt) and take(ours.ref, row).equals(targets.ref)
        ):
            return None
        alleles = np.full(len(row), Alleles.SAME if spelled else Alleles.NOT_GIVEN, np.int8)
        return Pairs(
            target, row, alleles, np.ones(len(row), np.bool_), np.zeros(len(row), np.bool_)
        )

    def match(self, targets: Variants) -> Match:
        """The first of each target's best rows."""
        keys = self._keys_of(targets)
        pairs = self._pairs(keys)
        pairs = pairs.take(np.diff(pairs.target, prepend=-1) > 0)
        ours, theirs = self._keys.take(pairs.row), keys.take(pairs.target)
        palindromic = theirs.snv & (complement(theirs.alt) == theirs.ref)
        signs = _SIGNS[pairs.alleles] * (ours.oriented & theirs.oriented)
        witness = theirs.snv & ~palindromic & (pairs.alleles > Alleles.NOT_GIVEN)

        def spread(values: Array, absent: int) -> Array:
            everyone = np.full(len(targets), absent, values.dtype)
            everyone[pairs.target] = values
            return everyone

        strand = np.where(pairs.flipped, -1, 1) * witness
        return Match(
            spread(pairs.row, -1), spread(signs, 0), spread(palindromic, 0), spread(strand, 0)
        )

    def _keys_of(self, targets: Variants) -> Keys:
        """A VCF may give a variant several ids, as in rs1;rs2. The first that is indexed counts."""
        keys = Keys.of(targets)
        several = np.flatnonzero(as_mask(pc.match_substring(targets.id, ";")))
        if len(several):
            lists = pc.split_pattern(take(targets.id, several), ";")
            hashes = hash_text(lists.flatten())
            known = np.unique(self._ids.find(hashes)[0])
            owners = several[to_numpy(pc.list_parent_indices(lists))[known]]
            owners, first = np.unique(owners, return_index=True)
            keys.id[owners] = keys.whole_id[owners] = hashes[known[first]]
        return keys

    def _pairs(self, keys: Keys) -> Pairs:
        pairs = self._search(keys, np.arange(len(keys.id)), self._ids, keys.id)
        left = keys.place != UNKNOWN
        left[pairs.target] = False
        # On another build, equal places are coincidences.
        if left.any() and not (pairs.other_build and len(pairs.target) >= STRAND_WITNESSES):
            by_place = self._search(keys, np.flatnonzero(left), self._places, keys.place)
            pairs = Pairs.concat([pairs, by_place])
        pairs = self._without_mirrored_indels(keys, pairs)
        order = pairs.target * len(self.variants) + pairs.row
        return pairs if (np.diff(order) > 0).all() else pairs.take(np.argsort(order, kind="stable"))

    def _search(self, keys: Keys, targets: Ints, rows: _Sorted, wanted: Hashes) -> Pairs:
        blocks = np.array_split(targets, 1 + len(targets) // BLOCK_TARGETS)
        return Pairs.concat([self._best(keys, b, *rows.find(wanted[b])) for b in blocks])

    def _best(self, keys: Keys, block: Ints, owner: Ints, row: Ints) -> Pairs:
        target = block[owner]
        ours, theirs = self._keys.take(row), keys.take(target)
        alleles = _compare(ours, theirs)
        by_id = (ours.id == theirs.id) & (ours.id != UNKNOWN)
        moved = (ours.place != theirs.place) & (ours.place != UNKNOWN) & (theirs.place != UNKNOWN)
        same_id = ours.whole_id == theirs.whole_id
        # Without alleles, only the suffix tells rs1:100:A:G from rs1:100:A:T.
        suffixed = (ours.id != ours.whole_id) & (theirs.id != theirs.whole_id)
        alleles[by_id & suffixed & ~same_id & (alleles == Alleles.NOT_GIVEN)] = Alleles.DIFFERENT
        score = np.where(alleles == Alleles.DIFFERENT, -1, alleles + len(Alleles) * ~moved)
        best = np.zeros(len(block), score.dtype)
        np.maximum.at(best, owner, score)
        return Pairs(target, row, alleles, by_id, moved).take(score == best[owner])

    def _without_mirrored_indels(self, keys: Keys, pairs: Pairs) -> Pairs:
        """A>AT is not AT>A with its alleles swapped when the targets hold both."""
        taken = np.zeros(len(self.variants), np.bool_)
        taken[pairs.row[pairs.alleles == Alleles.SAME]] = True
        mirrored = keys.indel[pairs.target] & (pairs.alleles == Alleles.SWAPPED) & taken[pairs.row]
        return pairs.take(~mirrored) if mirrored.any() else pairs


def _compare(a: Keys, b: Keys) -> Array:
    given = (a.alt != UNKNOWN) & (b.alt != UNKNOWN)
    result = np.where(given & (a.alt == b.alt) & (a.ref == b.ref), Alleles.SAME, 0).astype(np.int8)
    rest = np.flatnonzero(result == 0)
    a, b, given = a.take(rest), b.take(rest), given[rest]

    def agree(x: Hashes, y: Hashes) -> Bools:
        return np.asarray((x == y) | (x == UNKNOWN) | (y == UNKNOWN))

    # With one allele and no id in common, the other strand would match nearly anything.
    flippable = a.snv & b.snv & ((a.id == b.id) | ((a.ref != UNKNOWN) & (b.ref != UNKNOWN)))
    other_ref, other_alt = complement(a.ref), complement(a.alt)
    cases = {
        Alleles.DIFFERENT: (a.indel & b.snv & (b.ref != UNKNOWN))
        | (b.indel & a.snv & (a.ref != UNKNOWN)),
        Alleles.NOT_GIVEN: ~given,
        Alleles.SAME: (a.alt == b.alt) & agree(a.ref, b.ref),
        Alleles.SWAPPED: agree(a.alt, b.ref)
        & agree(a.ref, b.alt)
        & ((a.alt == b.ref) | (a.ref == b.alt)),
        Alleles.FLIPPED: flippable & (other_alt == b.alt) & agree(other_ref, b.ref),
        Alleles.FLIPPED_SWAPPED: flippable & (other_alt == b.ref) & agree(other_ref, b.alt),
    }
    result[rest] = np.select(list(cases.values()), [int(case) for case in cases], Alleles.DIFFERENT)
    return result
