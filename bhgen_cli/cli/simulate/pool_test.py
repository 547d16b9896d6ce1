"""bhgen simulate pool-test."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa

from bhgen_cli.cli.run import Run
from bhgen_cli.cli.simulate.files import write_config
from bhgen_cli.errors import UsageError
from bhgen_cli.io.pools import write
from bhgen_cli.io.pools.counts import count_columns
from bhgen_cli.io.pools.sites import BASES, SiteBlock, unnamed_variants
from bhgen_cli.options import option
from bhgen_cli.parallel import seeded
from bhgen_cli.resources import require_memory
from bhgen_cli.simulate import pool_test as simulation
from bhgen_cli.simulate.pool_test import READ_LENGTH, StudyOptions, Truth
from bhgen_cli.text import join, take, text
from bhgen_cli.variants import Variants

_CONTIG = "1"
_SITES_A_GENE = 10


@dataclass(frozen=True)
class FileOptions:
    """Simulated files"""

    format: Literal["counts", "sync", "vcf", "bam"] = option("counts", "Form of the reads.")
    spacing: int = option(20, "Bases between sites.", at_least=1, at_most=10_000)


def command(run: Run, options: StudyOptions, files: FileOptions) -> None:
    """Write a pooled case-control study in which a few sites differ between the arms.

    Example: bhgen simulate pool-test --format bam --out study
    """
    if options.min_maf > options.max_maf:
        raise UsageError(f"--min-maf {options.min_maf} is above --max-maf {options.max_maf}.")
    run.stop_if_dry(f"Would simulate {options.n_sites:,} sites in {options.n_pools} pools.")
    rng = seeded(run.seed, "pool-test")
    truth = simulation.draw_truth(rng, options)
    index, letters = np.arange(options.n_sites), text(BASES)
    variants = unnamed_variants(
        pa.repeat(_CONTIG, options.n_sites),
        READ_LENGTH + files.spacing * index,
        take(letters, truth.ref),
        take(letters, truth.alt),
    )
    names = [f"pool{k + 1}" for k in range(options.n_pools)]
    manifest = {
        "pool": names,
        "status": np.where(truth.pools.case, "case", "control").tolist(),
        "size": truth.pools.chromosomes // 2,
    }
    if files.format == "bam":
        reads = _write_alignments(run, rng, truth, variants, names, options)
        manifest["bam"] = [run.final_path(f"{name}.bam").name for name in names]
    else:
        reads = _write_counts(run, rng, truth, variants, names, options, files.format)
    genes = join("", pa.repeat("GENE", options.n_sites), 1 + index // _SITES_A_GENE)
    run.write_table(
        "truth", {"variant_id": variants.id, "frequency": truth.frequency, "beta": truth.effect}
    )
    config = {
        "pools": run.write_table("pools", manifest),
        "genes": run.write_table("gene_map", {"variant_id": variants.id, "gene": genes}),
    }
    write_config(run, config | reads)


def _write_counts(
    run: Run,
    rng: np.random.Generator,
    truth: Truth,
    variants: Variants,
    names: list[str],
    options: StudyOptions,
    format: str,
) -> dict[str, Path]:
    blocks = (
        SiteBlock(variants.take(sites), reads)
        for sites, reads in simulation.draw_counts(rng, truth, options)
    )
    if format == "counts":
        table = run.open_table("counts")
        for block in blocks:
            table.append(count_columns(block, names))
        return {"counts": run.final_path("counts.tsv" + ".gz" * run.options.compress)}
    if format == "sync":
        write.write_sync(run.path("sync"), blocks)
    else:
        write.write_depths(run.path("vcf"), _CONTIG, names, blocks)
    return {format: run.final_path(format)}


def _write_alignments(
    run: Run,
    rng: np.random.Generator,
    truth: Truth,
    variants: Variants,
    names: list[str],
    options: StudyOptions,
) -> dict[str, Path]:
    length, places = int(variants.position[-1]) + READ_LENGTH, variants.position - 1
    needed = 6 * length * options.depth + 40 * options.n_sites * options.n_pools
    require_memory(needed, "Simulating these reads", "Lower --n-sites, --spacing or --depth.")
    genome = rng.integers(4, size=length, dtype=np.uint8)
    genome[places] = truth.ref
    write.write_fasta(run.path("fa"), run.path("fa.fai"), _CONTIG, genome)
    shares = simulation.draw_pool_shares(rng, truth, slice(None), options.dispersion)
    for name, share in zip(names, shares.T, strict=True):
        reads = simulation.draw_alignments(rng, genome, places, truth.alt, share, options)
        paths = run.path(f"{name}.bam"), run.path(f"{name}.bam.bai")
        write.write_bam(*paths, _CONTIG, length, *reads)
    return {"reference": run.final_path("fa")}
