"""Reads the variants of genes as sparse carriers, for the risk index."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bhgen_cli.arrays import Bools, Floats, Ints, Text
from bhgen_cli.errors import DataError
from bhgen_cli.genotypes import GenotypeBlock
from bhgen_cli.io.genes import GeneMap
from bhgen_cli.io.genotypes import GenotypeSource
from bhgen_cli.models.ibri.data import Runs
from bhgen_cli.models.ibri.missingness import is_uneven
from bhgen_cli.models.ibri.trait import Trait
from bhgen_cli.resources import PROGRAM_BYTES, require_memory
from bhgen_cli.text import take
from bhgen_cli.variants import Variants

ONE_GENE = "all"
_BYTES_A_VARIANT = 700
_UNEVEN = "missing at different rates in cases and controls (Fisher p < 1e-4)"


@dataclass(frozen=True)
class Genotypes:
    """One entry a variant. `variants` keep the file's alleles, for joins; `runs` count the minor.

    A variant in no gene keeps its entry, but not its carriers.
    """

    variants: Variants
    runs: Runs
    # [variant, (frequency of ALT, calls, carriers among cases, carriers among controls)]
    tallies: Floats

    @staticmethod
    def concat(parts: list[Genotypes]) -> Genotypes:
        """Empties `parts`."""
        variants = Variants.concat([part.variants for part in parts])
        tallies = np.concatenate([np.empty((0, 4)), *(part.tallies for part in parts)])
        runs = [part.runs for part in parts]
        parts.clear()
        return Genotypes(variants, Runs.concat(runs), tallies)


def members(genes: GeneMap | None, variants: Variants) -> tuple[Sequence[str], Ints, Ints]:
    """The genes' names, then each (variant, gene) pair. With no map, all form one gene."""
    if genes is None:
        return [ONE_GENE], np.arange(len(variants)), np.zeros(len(variants), np.int64)
    return genes.names, *genes.members(variants)


def read_genotypes(
    source: GenotypeSource, trait: Trait, genes: GeneMap | None, threads: int
) -> Genotypes:
    """Drops are listed in the source's ledger."""
    parts, size = [], PROGRAM_BYTES
    for part, uneven in source.map(lambda block: _arrange(block, trait, genes), threads):
        source.ledger.drop("variant", uneven, _UNEVEN)
        parts.append(part)
        size += part.runs.sample.nbytes + 2 * part.runs.value.nbytes
        size += _BYTES_A_VARIANT * len(part.variants)
        require_memory(size, "Holding the carriers", "Lower --max-maf, or use --region.")
    return Genotypes.concat(parts)


def require_variants(genotypes: Genotypes) -> None:
    if not len(genotypes.variants):
        raise DataError(f"No variants are left to analyse: all are {_UNEVEN}.")


def _arrange(block: GenotypeBlock, trait: Trait, genes: GeneMap | None) -> tuple[Genotypes, Text]:
    is_case = trait.sign < 0
    uneven = _is_uneven(block, is_case)
    dropped = take(block.variants.id, uneven)
    if uneven.any():
        block = block.take(~uneven)
    in_gene = np.unique(members(genes, block.variants)[1])
    carriers = (block if len(in_gene) == len(block) else block.take(in_gene)).as_minor().carriers()
    ends = np.zeros(len(block) + 1, np.int64)
    ends[in_gene + 1] = carriers.start[1:]
    carriers = carriers._replace(start=np.maximum.accumulate(ends))
    tallies = np.column_stack([block.frequency, block.n_called, np.full((len(block), 2), np.nan)])
    if trait.binary:
        likely = carriers.copies >= 0.5
        for k, counted in (2, likely & is_case[carriers.sample]), (3, likely):
            tallies[:, k] = np.diff(np.searchsorted(np.flatnonzero(counted), carriers.start))
        tallies[:, 3] -= tallies[:, 2]
    return Genotypes(block.variants, Runs.of(carriers, trait), tallies), dropped


def _is_uneven(block: GenotypeBlock, is_case: Bools) -> Bools:
    missing = block.n_samples - block.n_called
    if not (is_case.any() and missing.any()):
        return np.zeros(len(block), np.bool_)
    return is_uneven(block.missing_among(is_case), missing, int(is_case.sum()), block.n_samples)
