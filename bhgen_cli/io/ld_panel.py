"""The genotypes that a reference panel holds for a list of variants."""

from dataclasses import replace

import numpy as np

from bhgen_cli.arrays import Ints
from bhgen_cli.genotypes import GenotypeBlock
from bhgen_cli.io.genotypes import GenotypeOptions, open_genotypes
from bhgen_cli.io.matching import VariantIndex, check_overlap
from bhgen_cli.ledger import Ledger
from bhgen_cli.resources import require_memory
from bhgen_cli.variants import Variants


def read_ld_panel(
    options: GenotypeOptions, variants: Variants, ledger: Ledger, threads: int
) -> tuple[GenotypeBlock, Ints]:
    """The panel's rows, and which of `variants` each is. Those it lacks have no row."""
    # The ids and frequencies that were filtered on are the study's, not the panel's.
    unfiltered = replace(options, extract=None, exclude=None, min_maf=0.0, max_maf=0.5)
    source = open_genotypes(unfiltered, ledger)
    wanted = VariantIndex(variants)

    def select(block: GenotypeBlock) -> tuple[Variants, Ints, GenotypeBlock]:
        rows = np.unique(wanted.pairs(block.variants).target)
        return block.variants, rows, block.take(rows)

    # A variant that the panel cannot use is still analysed, so it is not listed as dropped.
    dropped, counts = list(ledger.dropped), ledger.counts.copy()
    listed, held, blocks, n_listed, n_bytes = [], [], [], 0, 0
    for everything, rows, block in source.map(select, threads):
        listed.append(everything)
        held.append(n_listed + rows)
        blocks.append(block)
        n_listed, n_bytes = n_listed + len(everything), n_bytes + block.calls.nbytes
        if len(blocks) % 64 == 1:
            cure = "Use fewer people with --keep, or fewer variants with --min-maf."
            require_memory(3 * n_bytes + 150 * n_listed, "The LD panel", cure)
    ledger.dropped, ledger.counts = dropped, counts

    index, held_rows = VariantIndex(Variants.concat(listed), threads), np.concatenate(held)
    row = index.match(variants).row
    found = np.flatnonzero(np.isin(row, held_rows))
    check_overlap(source.readers[0].path, index, variants, len(found), ledger)
    panel = GenotypeBlock.concat(blocks)
    blocks.clear()
    return panel.take(np.searchsorted(held_rows, row[found])), found
