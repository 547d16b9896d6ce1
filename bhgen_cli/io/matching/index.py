"""Finds the rows of one list of variants that are the variants of another."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from enum import IntEnum
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from bhgen_cli.arrays import Array, Bools, Hashes, Ints
from bhgen_cli.io.matching.keys import UNKNOWN, Keys, complement, hash_ids, hash_text
from bhgen_cli.io.tables.cells import as_mask
from bhgen_cli.kernels.hashing import RowsByKey
from bhgen_cli.parallel import ordered_map, slices
from bhgen_cli.resources import require_memory
from bhgen_cli.text import stacked, take, to_numpy
from bhgen_cli.variants import Variants

# Two files share a strand if at least this many SNPs show it, and next to none say otherwise.
STRAND_WITNESSES = 10
STRAND_DISSENT = 0.001
BYTES_PER_CANDIDATE = 150
BLOCK_TARGETS = 1 << 16


class Alleles(IntEnum):
    """How two variants' alleles compare. A later member is a better match."""

    DIFFERENT = 0
    NOT_GIVEN = 1
    FLIPPED_SWAPPED = 2
    FLIPPED = 3
    SWAPPED = 4
    SAME = 5


_SIGNS = np.array([0, 0, -1, 1, -1, 1], np.int8)


@dataclass(frozen=True)
class Pairs:
    """Each target with every row that matches it best."""

    target: Ints
    row: Ints
    alleles: Array  # of Alleles
    by_id: Bools
    moved: Bools  # the id is the same but the place is not

    def take(self, keep: Array | slice) -> Pairs:
        return Pairs(*(getattr(self, field.name)[keep] for field in fields(self)))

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
    sign_as_written: Array  # +1 same effect allele, -1 the other one, 0 unknown
    palindromic: Bools  # A/T or C/G: the letters cannot tell a swap from a change of strand
    strand: Array  # +1 seen to be on the same strand, -1 on the other, 0 no evidence

    @property
    def sign(self) -> Array:
        """The sign that is certain, however few variants were matched."""
        return np.where(self.palindromic, 0, self.sign_as_written)

    @property
    def strands_agree(self) -> bool:
        """Whether `sign_as_written` can be trusted. Ask it of all variants, not of a block."""
        same, flipped = (self.strand > 0).sum(), (self.strand < 0).sum()
        return bool(same >= STRAND_WITNESSES and flipped <= STRAND_DISSENT * same)


def _find(table: RowsByKey, wanted: Hashes) -> tuple[Ints, Ints]:
    """Every (i, row) whose key is wanted[i], in the order of i."""
    room = len(wanted)
    while (found := table.find(wanted, room)) is None:
        room *= 2
        require_memory(
            room * BYTES_PER_CANDIDATE,
            "Matching these variants",
            cure="Give each variant an id and a position of its own.",
        )
    return found


class VariantIndex:
    """Matches by id, and what is left by place. Alleles, where both have them, must agree."""

    def __init__(self, variants: Variants, threads: int = 1) -> None:
        self.variants, self._threads = variants, threads

    @cached_property
    def _keys(self) -> Keys:
        return self._by_blocks(lambda rows: Keys.of(self.variants.take(rows)), len(self.variants))

    @cached_property
    def _whole_ids(self) -> RowsByKey:
        return RowsByKey(hash_ids(self.variants.id))

    @cached_property
    def _ids(self) -> RowsByKey:
        return RowsByKey(self._keys.id)

    @cached_property
    def _places(self) -> RowsByKey:
        return RowsByKey(self._keys.place)

    def _by_blocks[Result](self, function: Callable[[slice], Result], n: int) -> Result:
        parts = ordered_map(function, slices(n, BLOCK_TARGETS), self._threads)
        return stacked(list(parts), self._threads)

    def pairs(self, targets: Variants) -> Pairs:
        """For joins in which a variant may have several rows. Ordered by target, then row."""
        return self._one_to_one(targets) or self._pairs(self._keys_of(targets))

    def _one_to_one(self, targets: Variants) -> Pairs | None:
        """The usual case, at a third of the cost: each id occurs once, and nothing else differs."""
        ours, n = self.variants, len(targets)
        if not 0 < n <= len(ours):
            return None
        table, placed = self._whole_ids, ours.position.any()
        spelled = ours.alt.null_count < len(ours)
        row, taken = np.empty(n, np.int64), np.zeros(len(ours), np.bool_)

        def pair_off(block: slice) -> bool:
            theirs = targets.take(block)
            found = table.find(hash_ids(theirs.id), len(theirs))
            if found is None or not np.array_equal(found[0], np.arange(len(theirs))):
                return False
            row[block] = rows = found[1]
            taken[rows] = True
            if placed and not np.array_equal(ours.position[rows], theirs.position):
                return False
            return not spelled or (
                take(ours.alt, rows).equals(theirs.alt) and take(ours.ref, rows).equals(theirs.ref)
            )

        paired = ordered_map(pair_off, slices(n, BLOCK_TARGETS), self._threads)
        if not all(paired) or np.count_nonzero(taken) < n:
            return None
        alleles = np.full(n, Alleles.SAME if spelled else Alleles.NOT_GIVEN, np.int8)
        return Pairs(np.arange(n), row, alleles, np.ones(n, np.bool_), np.zeros(n, np.bool_))

    def match(self, targets: Variants) -> Match:
        """The first of each target's best rows."""
        keys = self._keys_of(targets)
        pairs = self._pairs(keys)

        def first_rows(block: slice) -> Match:
            own = pairs.take(slice(*np.searchsorted(pairs.target, [block.start, block.stop])))
            own = own.take(np.diff(own.target, prepend=-1) > 0)
            snv, ref, alt = keys.snv[own.target], keys.ref[own.target], keys.alt[own.target]
            palindromic = snv & (complement(alt) == ref)
            signs = _SIGNS[own.alleles] * (self._keys.oriented[own.row] & keys.oriented[own.target])
            witness = snv & ~palindromic & (own.alleles > Alleles.NOT_GIVEN)

            def spread(values: Array, absent: int = 0) -> Array:
                everyone = np.full(block.stop - block.start, absent, values.dtype)
                everyone[own.target - block.start] = values
                return everyone

            strand = (1 - 2 * own.flipped.astype(np.int8)) * witness
            return Match(spread(own.row, -1), spread(signs), spread(palindromic), spread(strand))

        return self._by_blocks(first_rows, len(targets))

    def _keys_of(self, targets: Variants) -> Keys:
        """A VCF may give a variant several ids, as in rs1;rs2. The first that is indexed counts."""
        table = self._ids

        def of_block(block: slice) -> Keys:
            keys, ids = Keys.of(targets.take(block)), targets.id[block]
            several = np.flatnonzero(as_mask(pc.match_substring(ids, ";")))
            if len(several):
                lists = pc.split_pattern(take(ids, several), ";")
                hashes = hash_text(lists.flatten())
                known = np.unique(_find(table, hashes)[0])
                owners = several[to_numpy(pc.list_parent_indices(lists))[known]]
                owners, first = np.unique(owners, return_index=True)
                keys.id[owners] = keys.whole_id[owners] = hashes[known[first]]
            return keys

        return self._by_blocks(of_block, len(targets))

    def _pairs(self, keys: Keys) -> Pairs:
        pairs = self._search(keys, np.arange(len(keys.id)), self._ids, keys.id)
        left = keys.place != UNKNOWN
        left[pairs.target] = False
        # On another build, equal places are coincidences.
        if left.any() and not (pairs.other_build and len(pairs.target) >= STRAND_WITNESSES):
            by_place = self._search(keys, np.flatnonzero(left), self._places, keys.place)
            pairs = stacked([pairs, by_place])
            pairs = pairs.take(np.argsort(pairs.target, kind="stable"))
        return self._without_mirrored_indels(keys, pairs)

    def _search(self, keys: Keys, targets: Ints, table: RowsByKey, wanted: Hashes) -> Pairs:
        def of_block(block: slice) -> Pairs:
            return self._best(keys, targets[block], *_find(table, wanted[targets[block]]))

        return self._by_blocks(of_block, len(targets))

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
        swapped = keys.indel[pairs.target] & (pairs.alleles == Alleles.SWAPPED)
        if not swapped.any():
            return pairs
        taken = np.zeros(len(self.variants), np.bool_)
        taken[pairs.row[pairs.alleles == Alleles.SAME]] = True
        return pairs.take(~(swapped & taken[pairs.row]))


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
