"""Writes simulated genotypes, block by block, in each format that can be read."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bhgen_cli.io.output import TableWriter
from bhgen_cli.variants import Variants

# Copies of ALT, variants by samples; -1 is missing.
Counts = NDArray[np.int8]
_VCF_CALLS = np.frombuffer(b"0/0\t0/1\t1/1\t./.\t", np.uint32)


def _vcf_text(ids: Sequence[str], variants: Variants, blocks: Iterable[Counts]) -> Iterator[bytes]:
    header = [
        "##fileformat=VCFv4.2",
        *(f"##contig=<ID={name}>" for name in variants.chromosome.unique().to_pylist()),
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">',
        "\t".join(["#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT", *ids]),
    ]
    yield "".join(f"{line}\n" for line in header).encode()
    columns = (variants.chromosome, pa.array(variants.position), variants.id, variants.ref)
    sites = zip(*(column.to_pylist() for column in (*columns, variants.alt)), strict=True)
    for block in blocks:
        calls = _VCF_CALLS[block].view(np.uint8)
        calls[:, -1] = ord("\n")
        starts = ("\t".join(map(str, next(sites))) + "\t.\tPASS\t.\tGT\t" for _ in block)
        yield b"".join(s.encode() + row.tobytes() for s, row in zip(starts, calls, strict=True))


def write_vcf(
    path: Path, index: Path | None, ids: Sequence[str], variants: Variants, blocks: Iterable[Counts]
) -> None:
    """Compressed if it is to have an index."""
    import pysam

    with pysam.BGZFile(str(path), "wb", None) if index else path.open("wb") as file:
        for data in _vcf_text(ids, variants, blocks):
            file.write(data)
    if index:
        pysam.tabix_index(str(path), preset="vcf", index=str(index), force=True)


def write_bcf(
    path: Path, index: Path, ids: Sequence[str], variants: Variants, blocks: Iterable[Counts]
) -> None:
    from pysam import bcftools

    with tempfile.NamedTemporaryFile(dir=path.parent) as vcf:
        write_vcf(Path(vcf.name), None, ids, variants, blocks)
        bcftools.view("--no-version", "-Ob", "-o", str(path), vcf.name, catch_stdout=False)
    bcftools.index("--force", "-o", str(index), str(path), catch_stdout=False)


def write_bed(
    bed: Path,
    bim: Path,
    fam: Path,
    ids: Sequence[str],
    variants: Variants,
    blocks: Iterable[Counts],
) -> None:
    codes = np.array([0b11, 0b10, 0b00, 0b01], np.uint8)
    with bed.open("wb") as file:
        file.write(b"\x6c\x1b\x01")
        for block in blocks:
            quads = np.pad(codes[block], ((0, 0), (0, -len(ids) % 4))).view(np.uint32)
            file.write((quads | quads >> 6 | quads >> 12 | quads >> 18).astype(np.uint8).tobytes())
    fam.write_text("".join(f"{name}\t{name}\t0\t0\t0\t-9\n" for name in ids))
    v = variants
    columns = [v.chromosome, v.id, np.zeros(len(v)), v.position, v.alt, v.ref]
    with TableWriter(bim, header=False) as table:
        table.append({str(k): column for k, column in enumerate(columns)})


def write_pgen(
    pgen: Path, pvar: Path, psam: Path, ids: Sequence[str], v: Variants, blocks: Iterable[Counts]
) -> None:
    import pgenlib

    with pgenlib.PgenWriter(os.fsencode(pgen), len(ids), len(v), nonref_flags=False) as writer:
        for block in blocks:
            writer.append_biallelic_batch(np.where(block < 0, -9, block).astype(np.int8, order="C"))
    psam.write_text("".join(f"{name}\n" for name in ["#IID", *ids]))
    with TableWriter(pvar) as table:
        table.append(
            {"#CHROM": v.chromosome, "POS": v.position, "ID": v.id, "REF": v.ref, "ALT": v.alt}
        )
