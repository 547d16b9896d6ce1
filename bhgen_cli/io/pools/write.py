"""Writes simulated pooled reads as sync, VCF and BAM files."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from bhgen_cli.arrays import Array, Ints
from bhgen_cli.io.output import TableWriter
from bhgen_cli.io.pools.sites import BASES, SiteBlock
from bhgen_cli.io.pools.sync import SYNC_BASES
from bhgen_cli.text import index_in, join, text

_QUALITY = 30
_MAPPING_QUALITY = 60


def write_sync(path: Path, blocks: Iterable[SiteBlock]) -> None:
    with TableWriter(path, header=False) as table:
        for block in blocks:
            sites, rows = block.variants, np.arange(len(block))
            counts = np.zeros((block.reads.ref.shape[1], 6, len(block)), np.int64)
            counts[:, index_in(sites.ref, text(SYNC_BASES)), rows] = block.reads.ref.T
            counts[:, index_in(sites.alt, text(SYNC_BASES)), rows] = block.reads.alt.T
            cells = {str(pool): join(":", *bases) for pool, bases in enumerate(counts)}
            table.append(
                {"contig": sites.chromosome, "at": sites.position, "ref": sites.ref} | cells
            )


def write_depths(path: Path, contig: str, names: list[str], blocks: Iterable[SiteBlock]) -> None:
    """A VCF with AD and no genotypes."""
    header = [
        "##fileformat=VCFv4.2",
        f"##contig=<ID={contig}>",
        '##FORMAT=<ID=AD,Number=R,Type=Integer,Description="Reads of each allele">',
        "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t" + "\t".join(names),
    ]
    with path.open("w") as file:
        print(*header, sep="\n", file=file)
        for block in blocks:
            sites, fixed = block.variants, text([".\tPASS\t.\tAD"] * len(block))
            pairs = zip(block.reads.ref.T.copy(), block.reads.alt.T.copy(), strict=True)
            depths = [join(",", *pair) for pair in pairs]
            leading = sites.chromosome, sites.position, sites.id, sites.ref, sites.alt
            print(*join("\t", *leading, fixed, *depths).to_pylist(), sep="\n", file=file)


def write_fasta(path: Path, index: Path, contig: str, genome: Array) -> None:
    import pysam

    letters = np.frombuffer(BASES.encode(), np.uint8)[genome].tobytes().decode()
    lines = (letters[start : start + 60] for start in range(0, len(letters), 60))
    path.write_text("\n".join([f">{contig}", *lines, ""]))
    pysam.faidx(str(path), "--fai-idx", str(index))


def write_bam(
    path: Path, index: Path, contig: str, length: int, starts: Ints, bases: Array
) -> None:
    """Unpaired reads that align end to end. `bases` [reads, length] indexes `BASES`."""
    import pysam

    header = {"HD": {"VN": "1.6", "SO": "coordinate"}, "SQ": [{"SN": contig, "LN": length}]}
    letters, size = np.frombuffer(BASES.encode(), np.uint8)[bases], bases.shape[1]
    qualities = bytes([_QUALITY]) * size
    with pysam.AlignmentFile(str(path), "wb", header=header, format_options=["level=1"]) as file:
        read = pysam.AlignedSegment(file.header)
        read.reference_id, read.mapping_quality = 0, _MAPPING_QUALITY
        read.cigartuples = [(0, size)]
        for number, start in enumerate(starts.tolist()):
            read.query_name, read.reference_start = f"r{number}", start
            read.query_sequence = letters[number].tobytes().decode()
            read.query_qualities = qualities
            file.write(read)
    pysam.index(str(path), str(index))
