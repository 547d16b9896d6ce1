from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from bhgen_cli.errors import BhgenError, DataError
from bhgen_cli.genotypes import made_up_variants
from bhgen_cli.io.genotypes.filters import VariantOptions
from bhgen_cli.io.mixprior.components import read_components
from bhgen_cli.io.mixprior.earlier_study import EarlierOptions, read_earlier_study
from bhgen_cli.io.mixprior.estimates import EstimateOptions, read_estimates
from bhgen_cli.io.mixprior.linkage import read_linkage
from bhgen_cli.ledger import Ledger
from bhgen_cli.models.mixprior.components import NAMED_COMPONENTS
from bhgen_cli.text import text

# At 1,000, 2,000 ... 5,000 on chromosome 1.
VARIANTS = made_up_variants(5)
LODS = np.array([np.nan, -1, 1, 3, np.nan])
EXPECTED = -np.log10(norm.sf(np.sign(LODS) * np.sqrt(2 * np.log(10) * np.abs(LODS))))
MAP = "1 a 0 1000\n1 b 10 2000\n1 c 20 3000\n1 d 30 4000\n1 e 31 5000\n"
MERLIN = """CHR\tPOS\tLABEL\tANALYSIS\tZSCORE\tDELTA\tLOD\tPVALUE
na\tna\tmin\tasthma [ALL]\t-9.1\t-0.4\t-8.2\t1
na\tna\tmax\tasthma [ALL]\t9.1\t0.7\t14.2\t1e-16
1\t10.000\t10.000\tasthma [ALL]\t-2.1\t-0.2\t-1.000\t0.984
1\t30.000\t30.000\tasthma [ALL]\t3.7\t0.4\t3.000\t0.0001
1\t10.000\t10.000\tasthma [Pairs]\t0.0\t0.0\t0.000\t0.5
1\t30.000\t30.000\tasthma [Pairs]\t0.0\t0.0\t0.000\t0.5
"""


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")

    def saved(content, name="table.txt"):
        (folder / name).write_text(content)
        return folder / name

    return saved


def evidence(write, scan, genetic_map=None, analysis=None):
    maps = [write(genetic_map, "map.txt")] if genetic_map else []
    return read_linkage([write(scan)], maps, analysis, Ledger()).neg_log10_p(VARIANTS)


@pytest.mark.parametrize(
    ("scan", "genetic_map"),
    [
        ("chromosome base_pair_location lod\nchr1 4000 3\nchr1 2000 -1\n2 1 9\n", None),
        ("CHR;BP;LOD\n1;2000;-0,5\n1;2000;-1,5\n1;3000;NA\n1;4000;3\n", None),
        (f"chr,pos,p_value\n1,2000,{10 ** -EXPECTED[1]}\n1,4000,{10 ** -EXPECTED[3]}\n", None),
        ("chromosome cM lod\n1 10 -1\n1 30 3\n", MAP),
        (MERLIN, MAP),
        (MERLIN, "Chromosome Position(bp) Rate(cM/Mb) Map(cM)\nchr1 1000 1 0\nchr1 4500 1 35\n"),
        ("CHR POS LABEL MODEL LOD ALPHA HLOD\n1 0.1 a m -1 0 0\n1 0.3 b m 3 1 3\n", MAP),
    ],
)
def test_every_spelling_of_a_scan_is_interpolated_in_lod(write, scan, genetic_map):
    np.testing.assert_allclose(evidence(write, scan, genetic_map), EXPECTED, rtol=1e-6)


def test_merlins_exponential_columns_are_passed_over(write):
    lines = MERLIN.splitlines()
    scan = "\n".join([lines[0] + "\tExDELTA\tExLOD\tPVALUE", *(f"{r}\t0\t9\t1" for r in lines[1:])])
    np.testing.assert_allclose(evidence(write, scan, MAP), EXPECTED, rtol=1e-6)


def test_another_analysis_can_be_chosen(write):
    np.testing.assert_allclose(evidence(write, MERLIN, MAP, "asthma [Pairs]")[1:4], np.log10(2))


@pytest.mark.parametrize(
    ("scan", "genetic_map", "message"),
    [
        (MERLIN, None, "centimorgans. Add --genetic-map"),
        (MERLIN.replace("asthma [Pairs]", "eczema [ALL]"), MAP, "--linkage-analysis"),
        (MERLIN, "1 a 0 1000\n1 b 0 2000\n", "no centimorgans"),
        (MERLIN, "1 a 5 1000\n1 b 4 2000\n", "fall at 1:2000"),
        ("chr bp p\n1 2000 0.5\n1 3000 0\n", None, "line 3"),
        ("chr bp lod\n1 2.5 1\n", None, "whole number"),
        ("chr bp lod\n1 2000 1\n", MAP, "in base pairs"),
        ("chr bp score\n1 2000 1\n", None, "no column lod"),
    ],
)
def test_a_doubtful_scan_is_refused(write, scan, genetic_map, message):
    with pytest.raises(BhgenError, match=message):
        evidence(write, scan, genetic_map)


CELLS = st.sampled_from(["1", "2", "0", "-3", "0.5", "2500", "NA", "inf", "-inf", "x", "1e308"])


@given(
    st.sampled_from(["chr bp lod", "chr pos p", "chr cm lod"]),
    st.lists(st.tuples(CELLS, CELLS, CELLS), max_size=4),
    st.sampled_from([None, MAP]),
)
def test_any_scan_gives_evidence_or_a_clear_error(write, header, rows, genetic_map):
    try:
        found = evidence(write, "\n".join([header, *map(" ".join, rows)]), genetic_map)
    except BhgenError:
        return
    assert (np.isnan(found) | ((found >= 0) & np.isfinite(found))).all()


def test_components_from_a_file(write):
    gwas = write("[risk]\nmean = 0.15\nsd = 0.15\n")
    assert read_components(str(gwas), Ledger()) == NAMED_COMPONENTS["gwas"]
    paper = "[risk]\nmean=0.69\nvariance=0.1\nshape=20\nrate=4\n"
    paper += "[null]\nvariance=0.001\nshape=1000\nrate=10\n"
    assert read_components(str(write(paper)), Ledger()) == NAMED_COMPONENTS["paper1"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("mean = 1", "not a table"),
        ("[null]\nsd = 1", r"no \[risk\]"),
        ("[risk]\nmean = 1", "no spread"),
        ("[risk]\nmean = -1\nsd = 1", ">= 0"),
        ("[risk]\nsd = nan", "must be a number"),
        ("[risk]\nsigma = 1", "unknown key"),
        ("[risk]\nshape = 3", "both the shape and the rate"),
    ],
)
def test_bad_components_are_refused(write, content, message):
    with pytest.raises(DataError, match=message):
        read_components(str(write(content)), Ledger())


@given(
    st.dictionaries(
        st.sampled_from(["mean", "sd", "variance", "shape", "rate"]),
        st.sampled_from(["0", "1e-8", "0.2", "2", "100", "-1", "true", "'a'"]),
    )
)
def test_any_components_give_a_density_or_a_clear_error(write, values):
    content = "[risk]\n" + "".join(f"{key} = {value}\n" for key, value in values.items())
    try:
        components = read_components(str(write(content)), Ledger())
    except DataError:
        return
    assert np.isfinite(components.curves.knots).all()


def test_the_earlier_sign_follows_the_alleles_and_is_withheld_for_a_doubtful_strand(write):
    variants = replace(VARIANTS, ref=text("AAAAA"), alt=text("GGGTG"))
    rows = ["snp1 G A 2", "snp2 A G 2", "snp3 T C 2", "snp4 T A 2"]
    path = write("\n".join(["variant_id effect_allele other_allele z", *rows]))
    earlier = read_earlier_study(EarlierOptions(prior_gwas=path), Ledger())
    joined = earlier.join(variants)
    found = joined.evidence(joined.strands_agree())
    assert earlier.strands_matter
    assert found.z.tolist() == [2, -2, -2, 0, 0]
    np.testing.assert_allclose(found.neg_log10_p, [-np.log10(2 * norm.sf(2))] * 4 + [np.nan])


def estimates(write, header, row, trait_type="auto", **options):
    path = write(f"variant_id effect_allele other_allele {header}\nrs1 A G {row}\n")
    options = EstimateOptions(path, **options)
    return read_estimates(path, options, trait_type, VariantOptions(), Ledger())


@pytest.mark.parametrize(
    ("header", "row", "trait_type", "scale", "error"),
    [
        ("beta se eaf n", "1 0.7 0.5 200", "auto", 7, 0.7),
        ("beta se eaf n", "1 0.2 0.5 200", "auto", 1, 0.2),
        ("beta se eaf n", "1 0.2 0.5 200", "quantitative", 2, 0.2),
        ("beta se eaf n", "1 0.7 0.5 200", "binary", 1, 0.7),
        ("odds_ratio se eaf n", "2 0.7 0.5 200", "auto", 1, 0.7),
        ("z maf n", "2 0.5 200", "auto", 1, 0.1),
        ("z eaf n n_cases", "2 0.5 200 100", "auto", 1, 0.2),
    ],
)
def test_the_unit_of_summary_statistics(write, header, row, trait_type, scale, error):
    found = estimates(write, header, row, trait_type)
    assert (found.scale, found.stats.standard_error[0]) == pytest.approx((scale, error))


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("z n", "2 200", "allele frequency"),
        ("p eaf n", "0.1 0.5 200", "with a sign"),
        ("beta se", "1 0.5", "--trait-sd"),
    ],
)
def test_summary_statistics_with_no_scale_are_refused(write, header, row, message):
    with pytest.raises(DataError, match=message):
        estimates(write, header, row, "quantitative")
