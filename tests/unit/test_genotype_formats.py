"""Drawn genotypes come back the same through every format, region, shard and choice of samples."""

import gzip

import numpy as np
import pysam
import pytest
from bed_reader import open_bed
from hypothesis import given, settings
from hypothesis import strategies as st
from pysam import bcftools

from bhgen_cli.errors import DataError
from bhgen_cli.genotypes import GenotypeBlock, made_up_variants
from bhgen_cli.io.genotypes import GenotypeOptions, open_genotypes, vcf_file, write
from bhgen_cli.io.parts import Shard
from bhgen_cli.kernels import packed
from bhgen_cli.ledger import Ledger
from bhgen_cli.simulate.genotypes import draw_genotypes, sample_ids
from tests.unit.test_genotype_cases import source_of, unfiltered

N, K = 203, 6000
FORMATS = ["g.vcf", "g.vcf.gz", "gzip.vcf.gz", "bare.vcf.gz", "g.bcf", "g.bed", "g.pgen"]
HEADER = """##fileformat=VCFv4.2
##contig=<ID=1>
##contig=<ID=X>
##FILTER=<ID=low,Description="">
##FORMAT=<ID=DP,Number=1,Type=Integer,Description="">
##FORMAT=<ID=GT,Number=1,Type=String,Description="">
##FORMAT=<ID=DS,Number=A,Type=Float,Description="">
#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t"""


def with_nan(counts):
    return np.where(counts < 0, np.nan, counts)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    rng = np.random.default_rng(1)
    counts = draw_genotypes(rng, N, rng.uniform(0.2, 0.8, K), missing=0.02)
    data = sample_ids(N), made_up_variants(K, 3), np.array_split(counts, 4)
    write.write_vcf(folder / "g.vcf", None, *data)
    write.write_vcf(folder / "g.vcf.gz", folder / "g.vcf.gz.tbi", *data)
    write.write_bcf(folder / "g.bcf", folder / "g.bcf.csi", *data)
    write.write_bed(*(folder / f"g.{end}" for end in ("bed", "bim", "fam")), *data)
    write.write_pgen(*(folder / f"g.{end}" for end in ("pgen", "pvar", "psam")), *data)
    (folder / "gzip.vcf.gz").write_bytes(gzip.compress((folder / "g.vcf").read_bytes(), 1))
    (folder / "bare.vcf.gz").write_bytes((folder / "g.vcf.gz").read_bytes())
    return folder, counts


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(vcf_file, "CHUNK_BYTES", 300_000)


def test_bed_reader_sees_the_same_genotypes(study):
    folder, counts = study
    np.testing.assert_array_equal(open_bed(folder / "g.bed").read().T, with_nan(counts))


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("dosage", [False, True])
def test_chosen_samples_round_trip(study, name, dosage):
    folder, counts = study
    rows = np.flatnonzero(np.random.default_rng(2).random(N) < 0.9)
    block = source_of(folder / name, dosage=dosage).take_samples(rows).read_all(threads=2)
    np.testing.assert_array_equal(block.dense(missing="nan"), with_nan(counts[:, rows]))
    np.testing.assert_allclose(block.frequency, np.nanmean(with_nan(counts[:, rows]), axis=1) / 2)
    assert block.variants.id.equals(made_up_variants(K).id)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("region", [None, "chr2:500,000-1500000"])
@pytest.mark.parametrize("count", [1, 3, 40])
def test_shards_tile_the_input_evenly(study, name, region, count):
    sizes, ids = [], []
    for index in range(1, count + 1):
        source = source_of(study[0] / name, region=region)
        source.shard = Shard(index, count)
        found = [i for block in source.blocks() for i in block.variants.id.to_pylist()]
        ids += found
        sizes.append(len(found))
    wanted = range(2500, 3501) if region else range(1, K + 1)
    assert ids == [f"snp{number}" for number in wanted]
    assert region or max(sizes) < 1.5 * K / count


def test_a_shard_of_an_indexed_file_reads_only_its_part(study):
    file, read = vcf_file.VcfFile(study[0] / "g.vcf.gz", Ledger()), []
    list(file.chunks(None, Shard(2, 4), read.append))
    assert sum(read) < 0.3 * file.path.stat().st_size


def test_an_index_of_another_file_is_not_trusted(study, tmp_path):
    folder, counts = study
    variants = made_up_variants(K, 3)
    write.write_vcf(
        tmp_path / "a.gz", tmp_path / "a.gz.tbi", sample_ids(9), variants, [counts[:, :9]]
    )
    (tmp_path / "a.gz").write_bytes((folder / "g.vcf.gz").read_bytes())
    ledger = Ledger()
    assert len(source_of(tmp_path / "a.gz", ledger, region="3").read_all()) == K // 3
    assert "does not index" in ledger.warnings[0]


def test_several_files_may_order_their_samples_differently(study, tmp_path):
    counts, order = study[1][:60], np.random.default_rng(3).permutation(N)
    ids, variants = sample_ids(N), made_up_variants(60, 2)
    write.write_vcf(tmp_path / "1.vcf", None, ids, variants.take(slice(30)), [counts[:30]])
    shuffled = [ids[i] for i in order], variants.take(slice(30, 60)), [counts[30:, order].copy()]
    write.write_vcf(tmp_path / "2.vcf", None, *shuffled)
    options = GenotypeOptions(vcf=(tmp_path / "1.vcf", tmp_path / "2.vcf"))
    shards = [open_genotypes(options, Ledger(), Shard(index, 3)) for index in (1, 2, 3)]
    block = GenotypeBlock.concat([block for shard in shards for block in shard.blocks()])
    np.testing.assert_array_equal(block.dense(missing="nan"), with_nan(counts))


def test_filters_are_counted_and_drops_are_listed(tmp_path):
    rows = [
        "1 1 keep A G . PASS . GT 0/1 0/0 0/0 0/0",
        "1 2 flat A G . PASS . GT 0/0 0/0 0/0 1/1",
        "1 3 failed A G . low . GT 0/1 0/0 0/0 0/0",
        "1 4 gaps A G . . . GT 0/1 ./. ./. 0/0",
        "1 5 unwanted A G . . . GT 0/1 0/0 0/0 0/0",
        "1 6 common A G . . . GT 0/1 1/1 0/0 0/0",
        "chrM 7 mito A G . . . GT 1 0 0 0",
    ]
    (tmp_path / "a.vcf").write_text(HEADER + "\n".join(["a b c d", *rows, ""]).replace(" ", "\t"))
    (tmp_path / "ids").write_text("unwanted\n")
    (tmp_path / "people").write_text("FID IID\nfamily d\n")
    ledger = Ledger()
    options = {"exclude": tmp_path / "ids", "remove": tmp_path / "people"}
    source = source_of(tmp_path / "a.vcf", ledger, max_missing=0.5, max_maf=0.4, **options)
    for _ in range(2):
        assert source.read_all().variants.id.to_pylist() == ["keep"]
    assert sorted(i for d in ledger.dropped for i in d.ids.to_pylist()) == [
        "failed",
        "flat",
        "mito",
    ]
    for flag in ("--exclude", "--max-missing", "--max-maf"):
        assert ledger.counts[f"variants removed by {flag}"] == 1
    with pytest.raises(DataError, match=r"No variants .* 2 removed by --min-maf"):
        source_of(tmp_path / "a.vcf", min_maf=0.5, region="1:1-2").read_all()


@st.composite
def records(draw):
    """A VCF with any mix of ploidy, missing alleles, ALT alleles and FORMAT fields."""
    n, lines, expected = draw(st.integers(1, 40)), [], []
    for position in range(1, draw(st.integers(2, 4))):
        n_alts, extra = draw(st.sampled_from([1, 1, 2, 12])), draw(st.booleans())
        allele = st.sampled_from([".", *map(str, range(n_alts + 1))])
        ploidy = st.lists(allele, min_size=draw(st.integers(1, 2)), max_size=2)
        calls = draw(st.lists(ploidy, min_size=n, max_size=n))
        cells = [draw(st.sampled_from("/|")).join(call) + ":7" * extra for call in calls]
        alts = ",".join("C" * (k + 1) for k in range(n_alts))
        lines.append(
            "\t".join([f"1\t{position}\t.\tA\t{alts}\t.\t.\t.\tGT{':DP' * extra}", *cells])
        )
        expected += [
            [np.nan if "." in call else 2 * call.count(str(alt)) / len(call) for call in calls]
            for alt in range(1, n_alts + 1)
        ]
    return HEADER + "\n".join(["\t".join(sample_ids(n)), *lines, ""]), expected


@given(records())
def test_any_calls_read_alike_from_text_and_from_htslibs_bcf(tmp_path_factory, drawn):
    vcf, bcf = (tmp_path_factory.getbasetemp() / name for name in ("drawn.vcf", "drawn.bcf"))
    vcf.write_text(drawn[0])
    bcftools.view("-Ob", "-o", str(bcf), str(vcf), catch_stdout=False)
    for path in (vcf, bcf):
        np.testing.assert_array_equal(unfiltered(source_of(path)).dense(missing="nan"), drawn[1])


def test_haploid_dosages_are_doubled_in_text_and_bcf(tmp_path):
    row = "X 5 . A G . . . GT:DP:DS 1:3:0.9 0/1:3:1.25 0/0:3:2.5e-1 1/1:3:.\n"
    (tmp_path / "a.vcf").write_text(HEADER + f"a b c d\n{row}".replace(" ", "\t"))
    bcftools.view("-Ob", "-o", str(tmp_path / "a.bcf"), str(tmp_path / "a.vcf"), catch_stdout=False)
    for name in ("a.vcf", "a.bcf"):
        block = source_of(tmp_path / name, dosage=True).read_all()
        np.testing.assert_allclose(block.dosages, [[1.8, 1.25, 0.25, 2]])
        assert block.frequency[0] == pytest.approx(4.4 / 7)


@pytest.fixture(scope="module")
def small_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    counts = draw_genotypes(np.random.default_rng(4), 9, np.full(5, 0.5))
    data = sample_ids(9), made_up_variants(5), [counts]
    write.write_vcf(folder / "g.vcf", None, *data)
    write.write_bcf(folder / "z.bcf", folder / "z.bcf.csi", *data)
    with pysam.BGZFile(str(folder / "z.bcf")) as file:
        (folder / "g.bcf").write_bytes(file.read())
    write.write_bed(*(folder / f"g.{end}" for end in ("bed", "bim", "fam")), *data)
    write.write_pgen(*(folder / f"g.{end}" for end in ("pgen", "pvar", "psam")), *data)
    return folder


@settings(max_examples=600)
@given(
    st.sampled_from(
        ["g.vcf", "g.bcf", "z.bcf", "z.bcf.csi", "g.bed", "g.bim", "g.fam", "g.pvar", "g.psam"]
    ),
    st.floats(0, 1),
    st.integers(0, 5),
    st.binary(max_size=4)
    | st.sampled_from([b"\t", b"\n", b",", b":", b"/", b"9", b"\xff\xff\xff"]),
    st.booleans(),
)
def test_damage_gives_genotypes_or_a_plain_refusal(small_files, name, where, cut, paste, dosage):
    path = small_files / name
    whole = path.read_bytes()
    at = int(where * len(whole))
    path.write_bytes(whole[:at] + paste + whole[at + cut :])
    opened = {"bim": "g.bed", "fam": "g.bed", "pvar": "g.pgen", "psam": "g.pgen", "csi": "z.bcf"}
    try:
        source = source_of(
            small_files / opened.get(path.suffix[1:], name), dosage=dosage, region="1"
        )
        values = source.read_all().dense()
        assert ((values >= 0) & (values <= 2)).all()
    except DataError as error:
        assert "\n" not in str(error)
    finally:
        path.write_bytes(whole)


@given(st.integers(1, 140), st.integers(0, 2**32), st.booleans())
def test_packed_operations_match_plain_ones(n, seed, shuffle):
    rng = np.random.default_rng(seed)
    counts = rng.integers(-1, 3, (5, n)).astype(np.int8)
    block, mask = GenotypeBlock.from_counts(counts), rng.random(n) < rng.choice([0.5, 0.97])
    mask[rng.integers(n)] = True
    rows = rng.permutation(np.flatnonzero(mask)) if shuffle else np.flatnonzero(mask)
    chosen = packed.select_samples(block.packed, rows)
    np.testing.assert_array_equal(chosen, GenotypeBlock.from_counts(counts[:, rows]).packed)
    np.testing.assert_array_equal(block.missing_among(mask), (counts[:, mask] < 0).sum(axis=1))
    minor = np.where((block.frequency > 0.5)[:, None] & (counts >= 0), 2 - counts, counts)
    for form in (block, GenotypeBlock.of(block.variants, n, block.dense(missing="nan"))):
        start, sample, copies = form.as_minor().carriers()
        np.testing.assert_array_equal(np.diff(start), (minor > 0).sum(axis=1))
        np.testing.assert_array_equal(sample, np.nonzero(minor > 0)[1])
        np.testing.assert_array_equal(copies, minor[minor > 0])
        np.testing.assert_allclose(form.dense(float, center=True).sum(axis=1), 0, atol=1e-9)
