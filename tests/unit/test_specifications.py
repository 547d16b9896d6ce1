"""What the formats' specifications, and the programs that write them, allow."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pysam import bcftools

from bhgen_cli.errors import DataError
from bhgen_cli.genotypes import made_up_variants
from bhgen_cli.io.annotations import AnnotationOptions, read_annotations
from bhgen_cli.io.genes import GeneOptions, read_genes
from bhgen_cli.io.genotypes import write
from bhgen_cli.io.sumstats import read_sumstats
from bhgen_cli.io.tables import read_table
from bhgen_cli.ledger import Ledger
from tests.unit.reader_helpers import tabbed, variants, vcf
from tests.unit.test_genotype_cases import source_of

COUNTS = np.array([[0, 1, 2], [1, 0, 0]], np.int8)
FORMATS = "".join(
    f'##FORMAT=<ID={key},Number={number},Type={kind},Description="">\n'
    for key, number, kind in (("GT", 1, "String"), ("DS", "A", "Float"))
)
SSF = "chromosome base_pair_location effect_allele other_allele "


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        (tmp_path / name).write_text(content)
        return tmp_path / name

    return save


@pytest.fixture
def plink(tmp_path):
    data = list("abc"), made_up_variants(2), [COUNTS]
    write.write_bed(*(tmp_path / f"g.{end}" for end in ("bed", "bim", "fam")), *data)
    write.write_pgen(*(tmp_path / f"g.{end}" for end in ("pgen", "pvar", "psam")), *data)
    return tmp_path


def three_people(header, *records):
    return vcf(FORMATS + header, *records, samples=" FORMAT a b c")


@pytest.mark.parametrize(
    ("calls", "dosages", "frequency"),
    [
        # As plink2 --export vcf vcf-dosage=DS-force writes two males and a female.
        ("1:0.96 .:0.3 0/1:1.05", [1.92, 0.6, 1.05], 2.31 / 4),
        ("1/1:1.9 .:0.3 0/1:1", [1.9, 0.3, 1], 3.2 / 6),
        ("0/0:-0.000 0/1:+1.5 ./.:NaN", [0, 1.5, np.nan], 1.5 / 4),
    ],
)
def test_dosages_in_text_and_bcf(save, calls, dosages, frequency):
    path = save("a.vcf", three_people("##contig=<ID=X>", f"X 5 . A G . . . GT:DS {calls}"))
    bcftools.view("-Ob", "-o", f"{path}.bcf", str(path), catch_stdout=False)
    for form in (path, path.with_name("a.vcf.bcf")):
        block = source_of(form, dosage=True).read_all()
        assert_allclose(block.dosages, [dosages], rtol=1e-6)
        assert block.frequency[0] == pytest.approx(frequency)


def test_a_haploid_dosage_above_one_is_on_another_scale(save):
    path = save("a.vcf", three_people("", "X 5 . A G . . . GT:DS 1:1.8 0:0.6 0/1:1"))
    with pytest.raises(DataError, match="haploid: 0 to 1"):
        source_of(path, dosage=True).read_all()


@pytest.mark.parametrize(("contigs", "kept"), [("", ["X"]), ("\n##contig=<ID=29>", ["23", "24"])])
def test_plinks_codes_in_its_vcfs(save, contigs, kept):
    records = (f"{code} 5 . A G . . . GT 0/0 1/1 0/0" for code in (23, 24))
    path = save("a.vcf", three_people("##source=PLINKv1.90" + contigs, *records))
    assert source_of(path).read_all().variants.chromosome.to_pylist() == kept


@pytest.mark.parametrize("listed", ["rs2", "rs1;rs2"])
def test_any_of_a_records_ids_selects_it(save, listed):
    records = (f"1 5 {name} A G . . . GT 0/0 1/1 0/0" for name in ("rs1;rs2", "rs3"))
    source = source_of(save("a.vcf", three_people("", *records)), exclude=save("ids", listed))
    assert source.read_all().variants.id.to_pylist() == ["rs3"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("g.fam", "f a 0 0 1\nf b 0 0 2\nf c 0 0 0\n"),
        ("g.psam", "# a remark\n#IID SEX\na M\nb f\nc NA\n"),
    ],
)
def test_sample_lists(plink, save, name, content):
    save(name, content)
    samples = source_of(plink / ("g.bed" if name == "g.fam" else "g.pgen")).samples
    assert (samples.ids, samples.sex.tolist()) == (list("abc"), [1, 2, 0])


def test_none_is_a_missing_category_in_a_psam(plink, save):
    save("g.psam", "#IID site\na NONE\nb u\nc v\n")
    assert source_of(plink / "g.pgen").samples.table.missing("site").tolist() == [1, 0, 0]


def test_a_vcf_is_a_pvar(plink, save):
    records = (f"1 {k} rs{k} A G . . . GT 0/0" for k in (1, 2))
    save("g.pvar", vcf("", *records, samples=" FORMAT ID"))
    assert source_of(plink / "g.pgen").read_all().variants.id.to_pylist() == ["rs1", "rs2"]


def test_a_pgen_may_keep_its_header_in_another_file(plink):
    whole = (plink / "g.pgen").read_bytes()
    start = int.from_bytes(whole[12:20], "little")
    index = b"\x6c\x1b\x30" + whole[3:12] + (3).to_bytes(8, "little") + whole[20:start]
    (plink / "g.pgen.pgi").write_bytes(index)
    (plink / "g.pgen").write_bytes(b"\x6c\x1b\x20" + whole[start:])
    assert_array_equal(source_of(plink / "g.pgen").read_all().dense(), COUNTS)


def test_the_odd_line_of_a_bim_is_the_one_named(plink, save):
    save("g.bim", "1 my snp 0 1 A G\n1 b 0 2 A G\n1 c 0 3 A G\n")
    with pytest.raises(DataError, match="line 1: expected 6 columns"):
        source_of(plink / "g.bed")


def genes_of(path, *rows):
    gene_map = read_genes(GeneOptions(path), Ledger())
    variant, gene = gene_map.members(variants(*rows))
    return [(v, gene_map.names[g]) for v, g in zip(variant, gene, strict=True)]


def test_gff3_genes_are_told_apart_by_id(save):
    features = tabbed(
        "1 . SO:0000704 1 10 . + . ID=g1;Name=Y_RNA",
        "1 . gene 21 30 . + . ID=g1;Name=Y_RNA",
        "2 . ncRNA_gene 1 10 . + . ID=g2;Name=Y_RNA",
        "3 . processed_transcript 1 10 . + . ID=gene:g3;Name=LINC1",
    )
    rows = "1 10 a A G", "1 21 b A G", "2 1 c A G", "3 5 d A G"
    assert genes_of(save("a.gff3", features), *rows) == list(
        enumerate(["Y_RNA", "Y_RNA", "Y_RNA:g2", "LINC1"])
    )


def test_the_ends_of_x_are_in_its_genes(save):
    rows = "PAR1 5 a A G", "XY 5 b A G", "23 5 c A G", "Y 5 d A G"
    assert genes_of(save("a.bed", "chrX\t0\t9\tSHOX\n"), *rows) == [(k, "SHOX") for k in range(3)]


def test_a_cows_chromosome_23_is_not_x(save):
    path = save("a.bed", tabbed("23 0 9 BOLA", "X 0 9 XIST"))
    assert genes_of(path, "23 5 a A G", "chrX 5 b A G") == [(0, "BOLA"), (1, "XIST")]


def test_chromosomes_that_a_data_frame_made_floats(save):
    path = save("a.csv", "chromosome,position,gene\n1.0,5.0,A\n23.0,5.0,B\n")
    assert genes_of(path, "chr1 5 a A G", "X 5 b A G") == [(0, "A"), (1, "B")]


def test_round_thousands_with_points_are_not_read_as_units(save):
    with pytest.raises(DataError, match="thousands separator"):
        read_table(save("a", "id\tbp\na\t500\nb\t2.000\n"), Ledger()).integers("bp")


def test_gwas_ssf_numbers_the_mitochondria_25(save):
    rows = (f"{code} 5 A G -2 #NA 0.3 0.0455" for code in (22, 23, 24, 25))
    header = SSF + "z-score standard_error effect_allele_frequency p_value"
    stats = read_sumstats(save("a", tabbed(header, *rows)), (), Ledger())
    assert stats.variants.chromosome.to_pylist() == ["22", "X", "Y", "MT"]
    assert stats.z.tolist() == [-2] * 4


@pytest.mark.parametrize(("system", "position"), [("0-based", 6), ("1-based", 5)])
def test_gwas_ssfs_metadata(save, system, position):
    header = SSF + "beta standard_error effect_allele_frequency p_value variant_id rsid"
    path = save("a.tsv", tabbed(header, "1 5 A G 0.2 0.1 0.3 0.0455 1_5_LONG_STRING rs1"))
    sample = "{sample_size: 300, case_count: 100, case_control_study: true}"
    save("a.tsv-meta.yaml", f"---\ncoordinate_system: {system}\nsamples: [{sample}, {sample}]\n")
    stats = read_sumstats(path, (), Ledger())
    assert (stats.variants.id.to_pylist(), stats.variants.position[0]) == (["rs1"], position)
    assert (stats.binary, stats.n[0], stats.n_cases[0]) == (True, 600, 200)
    for damaged in ("", "samples: [", "samples: [{sample_size: many}]", "samples: 3"):
        save("a.tsv-meta.yaml", damaged)
        with pytest.raises(DataError, match="not GWAS-SSF metadata"):
            read_sumstats(path, (), Ledger())


def test_gwas_ssfs_ref_allele_is_no_allele(save):
    path = save("a", tabbed(SSF + "ref_allele info", "1 5 G A OA 0.5", "1 6 A G EA 1"))
    options = AnnotationOptions((path,), ("info",))
    found = read_annotations(options, variants("1 5 a A G", "1 6 b A G"), Ledger())
    assert found.values.tolist() == [[0.5], [1]]


@pytest.mark.parametrize(
    ("header", "row", "binary"),
    [
        (SSF + "beta odds_ratio standard_error p_value", "1 5 G A 0.2 NA 0.1 0.0455", None),
        (SSF + "beta odds_ratio standard_error p_value", "1 5 G A NA 1.2214 0.1 0.0455", True),
        ("#CHROM POS ID REF ALT A1 OBS_CT BETA SE Z_STAT P", "1 5 a A G G 90 0.2 0.1 2 0.05", True),
    ],
)
def test_only_filled_columns_tell_the_kind_of_trait(save, header, row, binary):
    stats = read_sumstats(save("a", tabbed(header, row)), (), Ledger())
    assert (stats.binary, stats.beta[0]) == (binary, pytest.approx(0.2, abs=1e-4))


def test_plinks_model_table_gives_one_row_a_variant(save):
    tests = {"GENO": 0.5, "TREND": 0.2, "ALLELIC": 0.1, "DOM": 0.3, "REC": 0.4}
    rows = (f"1 rs1 G A {test} {p}" for test, p in tests.items())
    stats = read_sumstats(save("a", tabbed("CHR SNP A1 A2 TEST P", *rows)), (), Ledger())
    assert_allclose(stats.neg_log10_p, [1])
