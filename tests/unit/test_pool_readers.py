"""Pooled reads from alignments, VCF, sync files and count tables."""

import json
import random
import shutil
from contextlib import suppress

import numpy as np
import pysam
import pysam.bcftools
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bhgen_cli.errors import BhgenError, DataError
from bhgen_cli.io.genotypes.filters import VariantFilter, VariantOptions
from bhgen_cli.io.parts import Shard
from bhgen_cli.io.pools import alignments
from bhgen_cli.io.pools.alignments import AlignmentFile, Reference
from bhgen_cli.io.pools.source import PoolOptions, PoolSource
from bhgen_cli.kernels.pool_pileup import N_SLOTS, count_bases
from bhgen_cli.ledger import Ledger
from tests.reference import pool as reference

LENGTH = 400
TWO_POOLS = "pool status size\nA 1 10\nB 0 10\n"
COUNT_HEADER = "chromosome base_pair_location ref alt pool ref_count alt_count\n"
VCF_HEADER = (
    "##fileformat=VCFv4.2\n##contig=<ID=1>\n"
    + "".join(
        f'##FORMAT=<ID={key},Number=.,Type={kind},Description="">\n'
        for key, kind in (("GT", "String"), ("AD", "Integer"), ("RD", "Integer"))
    )
    + "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\tB\tA\n"
)


def read(folder, manifest=TWO_POOLS, ledger=None, shard=None, **options):
    """{variant id: (ref counts, alt counts)}."""
    (folder / "pools.txt").write_text(manifest)
    ledger = ledger or Ledger()
    chosen = VariantFilter(VariantOptions(), ledger)
    source = PoolSource(PoolOptions(folder / "pools.txt", **options), chosen, 1, ledger)
    return {
        name: (ref, alt)
        for block in source.blocks(shard)
        for name, ref, alt in zip(
            block.variants.id.to_pylist(),
            block.reads.ref.tolist(),
            block.reads.alt.tolist(),
            strict=True,
        )
    }


def written(path, content):
    path.write_text(content)
    return path


def random_read(rng, header, name, start, genome, spliced=False):
    kinds = rng.choice([[0], [0], [4, 0], [0, 1, 0], [0, 2, 0, 4], [5, 7, 3 if spliced else 2, 8]])
    cigar = [
        (kind, rng.randint(10, 30) if kind in (0, 7, 8) else rng.randint(1, 4)) for kind in kinds
    ]
    bases, at = "", start
    for kind, size in cigar:
        if kind in (0, 1, 4, 7, 8):
            bases += genome[at : at + size]
        at += size * (kind in (0, 2, 3, 7, 8))
    read = pysam.AlignedSegment(header)
    read.query_name, read.reference_id, read.reference_start = name, 0, start
    read.query_sequence = "".join(b if rng.random() < 0.8 else rng.choice("ACGTN") for b in bases)
    read.query_qualities = bytes(rng.choice([5, 12, 13, 16, 30]) for _ in bases)
    read.cigartuples, read.mapping_quality = cigar, rng.choice([10, 20, 60, 60])
    read.flag = rng.choice([0] * 12 + [16, 256, 512, 1024, 2048])
    return read


def random_alignments(folder, seed, paired):
    """Writes genome.fa, reads.bam and reads.cram, and returns the reads."""
    rng = random.Random(seed)
    genome = "".join(rng.choices("ACGT", k=LENGTH))
    fasta = str(written(folder / "genome.fa", f">chr1\n{genome}\n"))
    header = pysam.AlignmentHeader.from_references(["chr1"], [LENGTH])
    reads = []
    for number in range(600):
        start = rng.randrange(LENGTH - 150)
        reads.append(first := random_read(rng, header, f"r{number}", start, genome, not paired))
        if paired:
            second = random_read(rng, header, f"r{number}", start + rng.randrange(60), genome)
            reads.append(second)
            proper = rng.choice([0, 2, 2, 2])
            for read, mate, flag in ((first, second, 65), (second, first, 129)):
                read.flag |= flag | proper
                read.next_reference_id, read.next_reference_start = 0, mate.reference_start
    reads.sort(key=lambda read: read.reference_start)
    for suffix, mode in (("bam", "wb"), ("cram", "wc")):
        path = str(folder / f"reads.{suffix}")
        with pysam.AlignmentFile(path, mode, header=header, reference_filename=fasta) as file:
            for read in reads:
                file.write(read)
        pysam.index(path)
    return reads


def counted(folder, name, start=0, stop=LENGTH):
    file = AlignmentFile(folder / name, Reference(folder / "genome.fa", Ledger()), Ledger())
    return file.count("1", start, stop, (20, 13))[:, :4]


@pytest.mark.parametrize("name", ["reads.bam", "reads.cram"])
def test_bases_are_counted_as_a_plain_loop_counts_them(tmp_path, name):
    expected = reference.pileup(random_alignments(tmp_path, 1, paired=False), LENGTH, 20, 13)
    assert (counted(tmp_path, name) == expected).all()
    assert (counted(tmp_path, name, 100, 131) == expected[100:131]).all()


@pytest.mark.parametrize("name", ["reads.bam", "reads.cram"])
@pytest.mark.parametrize("chunk_bytes", [500, 1 << 20])
def test_overlapping_mates_are_counted_as_samtools_does(tmp_path, monkeypatch, name, chunk_bytes):
    """No mate is spliced: just after a splice, htslib can count a pair twice."""
    random_alignments(tmp_path, 2, paired=True)
    monkeypatch.setattr(alignments, "_CHUNK_BYTES", chunk_bytes)
    filters = ["-B", "-A", "-d", "0", "-q", "20", "-Q", "13", "--ff", "0xF04", "--no-output-ends"]
    filters += ["--no-output-ins", "--no-output-del"] * 2
    expected = np.zeros((LENGTH, 4), int)
    for line in pysam.mpileup(*filters, str(tmp_path / "reads.bam")).splitlines():
        _, position, _, _, bases, _ = line.upper().split("\t")
        expected[int(position) - 1] = [bases.count(base) for base in "ACGT"]
    assert (counted(tmp_path, name) == expected).all()
    assert (counted(tmp_path, name, 150, 151) == expected[150]).all()


@given(st.lists(st.tuples(st.integers(0, 299), st.integers(0, 255)), max_size=6))
def test_damaged_records_never_crash_the_counter(changes):
    header = pysam.AlignmentHeader.from_references(["chr1"], [LENGTH])
    rng = random.Random(3)
    reads = [random_read(rng, header, "pair", start, "ACGT" * 100) for start in (0, 1, 2, 3, 4, 5)]
    for read in reads:
        read.flag, read.next_reference_id, read.next_reference_start = 3, 0, 5
    data = bytearray(b"".join(map(alignments._encode, reads)))
    for at, value in changes:
        data[at] = value
    counts = np.zeros((50, N_SLOTS), np.int32)
    with suppress(ValueError):
        count_bases(data, counts, 0, 0, 0, 0, True)
    assert counts.sum(axis=1).max() <= len(reads)


def with_bams(*paths):
    return f"pool status size bam\nA 1 10 {paths[0]}\nB 0 10 {paths[-1]}\n"


@pytest.mark.parametrize("name", ["sites.bam", "deep.bam", "sites.cram"])
def test_known_read_counts(tmp_path, shared, name):
    sites = json.loads((shared / "cases/expected.json").read_text())["reads"][f"reads/{name}"][
        "sites"
    ]
    listing = "".join(f"1 {site['pos']} {site['ref']} {site['alt']}\n" for site in sites)
    folder = shared / "cases/reads"
    options = {"reference": folder / "ref.fa", "sites": written(tmp_path / "sites.txt", listing)}
    found = read(tmp_path, with_bams(folder / name), **options)
    assert list(found.values()) == [([s["ref_count"]] * 2, [s["alt_count"]] * 2) for s in sites]


@pytest.mark.parametrize(
    ("name", "fasta", "cause"),
    [
        ("sites.cram", "wrong_ref.fa", "wrong reference"),
        ("sites.cram", None, "needs its reference"),
        ("no_index.bam", "ref.fa", "has no index"),
        ("no_eof.bam", "ref.fa", "truncated"),
        ("cut.cram", "ref.fa", "truncated"),
        ("ref.fa", "ref.fa", "not a BAM"),
    ],
)
def test_unusable_alignments_are_refused(tmp_path, shared, name, fasta, cause):
    folder = shared / "cases/reads"
    with pytest.raises(DataError, match=cause):
        read(tmp_path, with_bams(folder / name), reference=fasta and folder / fasta)


@pytest.mark.parametrize(
    ("name", "fasta", "cause"),
    [
        ("reads.bam", ">1\n" + "ACGT" * 100, "the reads differ"),
        ("reads.bam", ">1\nACGT", "has 4 bases"),
        ("reads.bam", ">2\nACGT", "lacks chr1"),
        # htslib would go looking for the sequence, though the header's own path still works.
        ("reads.cram", ">2\nACGT", "lacks chr1"),
    ],
)
def test_a_wrong_reference_is_named(tmp_path, name, fasta, cause):
    random_alignments(tmp_path, 1, paired=False)
    with pytest.raises(DataError, match=f"wrong reference.*{cause}"):
        read(tmp_path, with_bams(name), reference=written(tmp_path / "other.fa", fasta + "\n"))


def test_sites_may_be_positions_a_vcf_or_regions(tmp_path):
    random_alignments(tmp_path, 1, paired=False)
    genome = (tmp_path / "genome.fa").read_text().split()[1]
    totals, ledger = counted(tmp_path, "reads.bam"), Ledger()

    def at(name, content):
        sites = written(tmp_path / name, content)
        return read(
            tmp_path, with_bams("reads.bam"), ledger, sites=sites, reference=tmp_path / "genome.fa"
        )

    found = at("sites.txt", "chr1 200\nchr1 90\nchr9 5\n")
    assert [name.split(":")[1] for name in found] == ["200", "90"]
    (name, (ref, alt)), _ = found.items()
    assert [ref[0], alt[0]] == sorted(totals[199])[:1:-1]
    records = f"1 200 rs1 {genome[199]} {name[-1]} . . .\n1 210 rs2 A AT . . .\n".replace(" ", "\t")
    assert at("sites.vcf", VCF_HEADER + records) == {"rs1": (ref, alt)}
    assert [group.ids.to_pylist() for group in ledger.dropped] == [["chr9:5"], ["rs2"]]
    assert {int(name.split(":")[1]) for name in at("t.bed", "1\t99\t200\n")} <= set(range(100, 201))


@pytest.mark.parametrize("binary", [False, True])
def test_vcf_depths_in_both_conventions(tmp_path, binary):
    records = [
        "1 10 a A G,T . . . GT:AD 0/1:5,7,300 0/0:9,0,1",
        "1 20 b A G . . . GT:RD:AD 0/1:11:4 ./.",
        "1 30 c A G . . . GT:AD 0/0:12 0/1:3,2",
        "1 40 d A G . . . AD:GT .,4:0/1 70000,2:0/1",
        "1 50 e A G,C . . . GT:RD:AD 0/1:11:4 0/2:3:3",
    ]
    path = written(tmp_path / "d.vcf", VCF_HEADER + "\n".join(records).replace(" ", "\t") + "\n")
    if binary:
        pysam.bcftools.view("-Ob", "-o", str(tmp_path / "d.bcf"), str(path), catch_stdout=False)
    assert read(tmp_path, vcf=(path.with_suffix(".bcf") if binary else path,)) == {
        "a": ([9, 5], [1, 300]),  # its second ALT, which has the same id
        "b": ([0, 11], [0, 4]),
        "c": ([3, 0], [2, 0]),
        "d": ([70000, 0], [2, 0]),
    }


def test_real_depths(tmp_path, shared):
    manifest = "pool status size\n" + "".join(f"Sample{k} {k % 2} 50\n" for k in range(1, 16))
    varscan = read(tmp_path, manifest, vcf=(shared / "data/poolfstat-varscan/ex.vcf.gz",))
    ref, alt = varscan["Contig0:2820:A:ACCTGAAACT"]
    assert (len(varscan), ref[:4], alt[:4]) == (193, [20, 14, 0, 25], [0, 0, 0, 6])

    path = shared / "data/hapmap-exome-chr22/hapmap_exome_chr22.vcf.gz"
    with pysam.VariantFile(str(path)) as vcf:
        names = list(vcf.header.samples)
        manifest = "pool status size\n" + "".join(f"{n} {k % 2} 1\n" for k, n in enumerate(names))
        gatk = read(tmp_path, manifest, vcf=(path,))
        records = [r for r in vcf if r.id in gatk]
        for record in records:
            depths = [sample["AD"] for sample in record.samples.values()]
            assert gatk[record.id] == ([d[0] for d in depths], [d[-1] for d in depths])
    assert len(records) > 800


def test_sync_alleles(tmp_path):
    rows = [
        "#chr pos ref A B C",
        "1 1 a 9:0:2:0:5:5 1:1:1:1:0:0 4:0:8:0:0:0",  # REF is the minor allele
        "1 2 G 9:3:0:0:0:0 0:0:0:9:0:0 .:.:.:.:.:.",  # the reference base is neither
        "1 3 T 0:0:7:0:0:0 0:0:0:0:0:0 0:0:6:0:0:0",  # fixed for ALT
        "1 4 C 0:0:7:0:0:0 9:0:0:0:0:0 0:0:6:0:0:0",  # no ALT
        "1 5 A 30:9:0:6:0:0 0:0:0:0:0:0 30:1:1:0:0:0",  # a third allele, and an error
    ]
    path = written(tmp_path / "a.sync", "\n".join(rows).replace(" ", "\t"))
    assert read(tmp_path, "pool status size\nA 1 5\nB NA 5\nC 0 5\n", sync=path) == {
        "1:1:A:C": ([9, 4], [2, 8]),
        "1:2:A:T": ([9, 0], [3, 0]),
        "1:3:T:C": ([0, 0], [7, 6]),
        "1:5:A:T": ([30, 30], [9, 1]),
        "1:5:A:G": ([30, 30], [6, 0]),
    }


def test_count_rows_may_come_in_any_order(tmp_path, monkeypatch):
    monkeypatch.setattr("bhgen_cli.io.pools.counts._SITES_A_BLOCK", 4)
    rows = [f"1 {k} a G {pool} {k} {ord(pool)}\n" for k in range(1, 12) for pool in "BAC"][1:]
    random.Random(1).shuffle(rows)
    path, ledger = written(tmp_path / "c.txt", COUNT_HEADER + "".join(rows)), Ledger()
    whole = read(tmp_path, ledger=ledger, counts=path)
    expected = {f"1:{k}:A:G": ([k, k], [65, 66]) for k in range(2, 12)}
    assert whole == expected | {"1:1:A:G": ([1, 0], [65, 0])}
    assert "Pool C" in ledger.warnings[0]
    parts = [read(tmp_path, shard=Shard(k, 5), counts=path) for k in range(1, 6)]
    assert [item for part in parts for item in part.items()] == list(whole.items())


@pytest.mark.parametrize(
    ("kind", "content", "cause"),
    [
        ("counts", "1 5 A G A 3 1\n", "Pool B of .* is missing from"),
        ("counts", "1 5 A G A 3 1\n1 5 A G B 3 1\n1 5 A G A 1 1\n", "duplicate rows for pool A"),
        ("counts", "1 5 A G A 3 1\n1 5 A G B -1 1\n", "line 3.*not a number of reads"),
        ("counts", "1 5 A G A 0.3 1\n", "not a whole number"),
        ("sync", "1\t5\tA\t1:2:0:0:0:0\n", "has 1 pools but"),
        ("sync", "1\t5\tA\t1:2:0:0:0:0\t1:2:0\n", "line 1.*not six counts"),
        ("vcf", "1 5 . A G . . . GT 0/1 0/1\n", "no read depths"),
        ("vcf", "1 5 . A G . . . AD 3,1\n", "at 1:5: malformed"),
        ("vcf", "1 5 . A G . . . AD 3,1 2.5,1\n", "at 1:5: malformed"),
    ],
)
def test_bad_counts_are_refused(tmp_path, kind, content, cause):
    header = {"counts": COUNT_HEADER, "sync": "", "vcf": VCF_HEADER}[kind]
    path = written(tmp_path / kind, header + content.replace(" ", "\t" if kind == "vcf" else " "))
    with pytest.raises(DataError, match=cause):
        read(tmp_path, **{kind: (path,) if kind == "vcf" else path})


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        ("pool status\nA 1\nB 0\n", "no column size"),
        ("pool status size\nA 1 5\nA 0 5\n", "duplicate"),
        ("pool status size\nA case 5\nB case 5\n", "both case pools and control pools"),
        ("pool status size\nA 1 5\nB 0 0\n", "line 3.*not a number of people"),
        ("pool status size lane\nA 1 5 x\nB 0 5 y\n", r"\(lane=y\) determine status"),
    ],
)
def test_bad_manifests_are_refused(tmp_path, manifest, cause):
    with pytest.raises(DataError, match=cause):
        read(tmp_path, manifest, counts=tmp_path / "unread")


VALID = {
    "counts": COUNT_HEADER + "1 5 A G A 3 1\n1 5 A G B 3 1\n",
    "sync": "1\t5\tA\t1:2:0:0:0:0\t7:2:0:0:0:0\n1\t6\tA\t1:2:0:0:0:0\t7:2:0:0:0:0\n",
    "vcf": VCF_HEADER + "1\t5\t.\tA\tG,T\t.\t.\t.\tGT:AD\t0/1:3,1,0\t0/1:4,4,2\n",
}


@pytest.mark.parametrize("kind", VALID)
@given(st.lists(st.tuples(st.integers(1, 45), st.text("\t\n :,.-9A", max_size=3)), max_size=3))
def test_damaged_text_is_read_or_refused(tmp_path_factory, kind, changes):
    folder, content = tmp_path_factory.mktemp(kind), VALID[kind]
    for back, replacement in changes:
        content = content[:-back] + replacement + content[len(content) - back + 1 :]
    path = written(folder / kind, content)
    with suppress(BhgenError):
        found = read(folder, **{kind: (path,) if kind == "vcf" else path})
        assert all(min(ref + alt) >= 0 for ref, alt in found.values())
    shutil.rmtree(folder)
