from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose

from bhgen_cli.errors import DataError, UsageError
from bhgen_cli.io.sumstats import read_sumstats
from bhgen_cli.ledger import Ledger
from tests.unit.reader_helpers import damaged, tabbed, vcf


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("sumstats") / "results"

    def read(content, columns=(), ledger=None):
        path.write_text(content, encoding="utf-8")
        return read_sumstats(path, columns, ledger or Ledger())

    return read


# One result in every dialect: rs1 at 1:100, G against A, beta -0.2, standard error 0.1.
# Each comes with its frequency, sample size and trait type, where it has them.
nan = np.nan
DIALECTS = {
    "gwas-ssf": (
        "chromosome base_pair_location effect_allele other_allele odds_ratio ci_lower ci_upper "
        "effect_allele_frequency p_value variant_id rsid n\n"
        "1 100 G A 0.818731 0.673009 0.996005 0.3 0.0455003 1_100_A_G rs1 900",
        (0.3, 900, True),
    ),
    "plink 1": (
        " CHR  SNP  BP  A1  F_A  F_U  A2  CHISQ  P  OR \n"
        " 1  rs1  100  G .2 .4 A 4 0.0455003 0.818731 ",
        (nan, nan, True),
    ),
    "plink 2": (
        tabbed(
            "#CHROM POS ID REF ALT A1 A1_FREQ TEST OBS_CT BETA SE T_STAT P",
            "1 100 rs1 G A G 0.3 ADD 900 -0.2 0.1 -2.003 0.0455003",
            "1 100 rs1 G A G 0.3 AGE 900 5 1 5 1e-6",
        ),
        (0.3, 900, False),
    ),
    "regenie": (
        "CHROM GENPOS ID ALLELE0 ALLELE1 A1FREQ N TEST BETA SE CHISQ LOG10P EXTRA\n"
        "1 100 rs1 A G 0.3 900 ADD -0.2 0.1 4 1.341986 NA",
        (0.3, 900, None),
    ),
    "saige": (
        "CHR POS MarkerID Allele1 Allele2 AC_Allele2 AF_Allele2 BETA SE Tstat var p.value "
        "p.value.NA N_case N_ctrl\n1 100 rs1 A G 540 0.3 -0.2 0.1 -20 100 0.0455003 0.04 300 600",
        (0.3, 900, True),
    ),
    "bolt": (
        "SNP CHR BP GENPOS ALLELE1 ALLELE0 A1FREQ F_MISS BETA SE P_BOLT_LMM_INF P_BOLT_LMM\n"
        "rs1 1 100 0.013 G A 0.3 0 -0.2 0.1 0.5 0.0455003",
        (0.3, nan, False),
    ),
    "metal": (
        "MarkerName Allele1 Allele2 Freq1 Effect StdErr log(P) Direction\n"
        "rs1 g a 0.3 -0.2 0.1 -1.341986 --?",
        (0.3, nan, None),
    ),
    "gemma": (
        "chr rs ps n_miss allele1 allele0 af beta se l_remle p_wald\n"
        "1 rs1 100 7 G A 0.3 -0.2 0.1 3 0.0455003",
        (0.3, nan, False),
    ),
    "bhgen": (
        "chromosome base_pair_location variant_id effect_allele other_allele "
        "effect_allele_frequency n beta standard_error p_value neg_log_10_p_value post_mean "
        "ci_lower ci_upper\n1 100 rs1 G A 0.3 900 -0.2 0.1 0.0455003 1.341986 -0.1 -0.2 0",
        (0.3, 900, None),
    ),
    "gwas-vcf": (
        vcf(
            "".join(
                f"##FORMAT=<ID={key},Number=A,Type=Float>\n" for key in ("ES", "SE", "LP", "AF")
            )
            + "##SAMPLE=<ID=s,TotalControls=600.0,TotalCases=300.0,StudyType=CaseControl>",
            "1 100 rs1 A C,G . PASS . SE:ES:LP:AF .,0.1:.,-0.2:.,1.341986:0.1,0.3",
            samples=" FORMAT s",
        ),
        (0.3, 900, True),
    ),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_gives_the_same_result(read, dialect):
    content, (frequency, n, binary) = DIALECTS[dialect]
    stats = read(content)
    found = stats.variants
    assert [column.to_pylist() for column in (found.id, found.alt, found.ref)] == [
        ["rs1"],
        ["G"],
        ["A"],
    ]
    assert found.position[0] == (0 if dialect == "metal" else 100)
    numbers = [
        stats.beta,
        stats.standard_error,
        stats.z,
        stats.neg_log10_p,
        stats.frequency,
        stats.n,
    ]
    assert_allclose(np.ravel(numbers), [-0.2, 0.1, -2, 1.341986, frequency, n], rtol=1e-4)
    assert stats.binary is binary


def test_z_alone_and_p_alone(read):
    stats = read(tabbed("SNP A1 A2 Z N", "rs1 G A -40 900", "rs2    "))
    assert_allclose([stats.z[0], stats.neg_log10_p[0]], [-40, 349.135976])
    assert len(stats) == 1
    assert np.isnan(stats.beta[0])
    stats = read("CHR BP P\n1 100 0.0455003\n")
    assert_allclose([stats.abs_z[0], stats.z[0]], [2, nan], rtol=1e-6)
    assert stats.variants.id.to_pylist() == ["1:100"]


def test_p_values_beyond_the_range_of_a_double(read):
    ledger = Ledger()
    rows = "a;2,5E-400;;\nb;1e-320;;\nc;0;4;0,1\nd;0;;\n"
    stats = read("SNP;P;BETA;SE\n" + rows, ledger=ledger)
    assert_allclose(stats.neg_log10_p, [400 - np.log10(2.5), 320, 349.135976, 401 - np.log10(2.5)])
    assert "1 p-value(s) are 0" in ledger.warnings[0]


def test_named_columns_override_the_usual_ones(read):
    stats = read(
        "name A1 A2 P mine\nrs1 A G 0.5 0.01\n",
        ("snp=name", "p_value=MINE", "effect_allele=A2", "other_allele=A1"),
    )
    assert (stats.neg_log10_p[0], stats.variants.alt[0].as_py()) == (2, "G")
    with pytest.raises(UsageError, match="ROLE=COLUMN"):
        read("SNP P\nrs1 0.5\n", ("pee=P",))


def test_naming_one_allele_leaves_the_other_column_for_the_other(read):
    found = read("SNP A1 A2 Z\nrs1 A G 2\n", ("effect_allele=A2",)).variants
    assert (found.alt[0].as_py(), found.ref[0].as_py()) == ("G", "A")


LONG = "SNP\tZ\tN\n" + "".join(f"rs{i}\t1\t9\n" for i in range(300))


def test_a_rare_damaged_row_is_listed(read):
    ledger = Ledger()
    assert len(read(LONG.replace("rs99\t1\t9", "rs99\t1"), ledger=ledger)) == 299
    assert ledger.dropped[0].ids.to_pylist() == ["rs99"]
    assert "line 101" in ledger.warnings[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("SNP Q\nrs1 0.5\n", "--sumstats-columns"),
        ("P Z\n0.5 1\n", "no variant id"),
        ("SNP P\nrs1 0.5\nrs2 7.3\n", r"line 3: '7\.3' in column P cannot be a p_value"),
        ("SNP P\n", "no row"),
        ("SNP\tZ\tN\nrs1\t1\t9\nrs2\t1\nrs3\t1\t9\n", "line 3"),
        (LONG + "rs300\t1", "truncated"),
        ("SNP BETA SE P\n" + "rs1 1.1 0.1 0.34\n" * 10, "odds ratios"),
        (vcf("", "1 1 . A G . . . GT 0/1", samples=" FORMAT s"), "--vcf"),
    ],
    ids=range(8),
)
def test_bad_files_are_refused(read, content, cause):
    with pytest.raises(DataError, match=cause):
        read(content)


@given(damaged([content for content, _ in DIALECTS.values()]))
def test_a_damaged_file_gives_finite_statistics_or_is_refused(read, content):
    with suppress(DataError):
        stats = read(content)
        assert np.isfinite([stats.abs_z, stats.neg_log10_p]).all()
        assert not np.isinf([stats.beta, stats.standard_error]).any()


@pytest.mark.parametrize(
    ("name", "n_rows", "n_significant", "lead"),
    [
        ("data/bcac-breast-cancer/michailidou19.tsv.gz", 100_000, 195, "rs72927565"),
        ("data/polyfun-ukb/sumstats.parquet", 182_298, 761, "rs17064262"),
        ("data/polyfun-ukb/chr1.finemap_sumstats.txt.gz", 966, 5, "rs"),
        ("data/mungesumstats/ALSvcf.vcf", 415, 0, "rs"),
        ("data/mungesumstats/eduAttainOkbay.txt", 93, 70, "rs12987662"),
        ("data/mungesumstats/ieu-a-298.tsv.gz", 415, 0, "rs"),
        ("data/regenie-example/example.test_bin_out_firth_Y1.regenie", 1000, 0, ""),
        ("cases/tables/tiny_p.tsv", 3, 2, "rs3"),
    ],
)
def test_public_results_load(shared, name, n_rows, n_significant, lead):
    stats = read_sumstats(shared / name, (), Ledger())
    assert (len(stats), (stats.neg_log10_p > -np.log10(5e-8) + 1e-9).sum()) == (
        n_rows,
        n_significant,
    )
    assert stats.variants.id[int(stats.abs_z.argmax())].as_py().startswith(lead)
