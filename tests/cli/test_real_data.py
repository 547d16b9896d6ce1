"""Public files, unchanged, through the commands that they suit, and their known answers.

The tests of each command and reader hold the rest: the mice, asthma, infert, the trios and others.
"""

import json

import numpy as np
import pandas as pd
import pytest
from cyvcf2 import VCF

from bhgen_cli.genotypes import made_up_variants
from bhgen_cli.io.genotypes.write import write_vcf
from tests.helpers import table

CHR20 = "--vcf 1kg-chr20-seq/unphased.bcf --region 20:1900000-2400000"
HAPMAP = "--vcf hapmap-exome-chr22/hapmap_exome_chr22.vcf.gz"
REGENIE = "--pheno-name Y1 --covar regenie-example/covariates_wBin.txt --pheno regenie-example/"
SETS = "--bfile regenie-example/example_3chr --genes regenie-example/example_3chr.setlist"
SAIGE = (
    "--vcf saige-formats/genotype_100markers.vcf.gz --pheno-name y_binary --covar-name x1,x2 "
    "--pheno saige-formats/pheno_1000samples.txt_withdosages_withBothTraitTypes.txt"
)
INFORM = (
    "--vcf bvs-example/InformData.vcf --pheno bvs-example/InformData.pheno.tsv "
    "--annot bvs-example/InformData.annotations.tsv"
)
ASTHMA = (
    "--vcf snpassoc-asthma/asthma.vcf --pheno snpassoc-asthma/asthma.pheno.tsv "
    "--pheno-name casecontrol"
)


@pytest.fixture
def analyse(shared, inline, tmp_path):
    """Words with a slash are public files. A VCF that comes with no trait is given a random one."""

    def analyse(line, status=0):
        words = [shared / "data" / word if "/" in word else word for word in line.split()]
        if "--vcf" in words and not {"--pheno", "--pools"} & set(words):
            people = VCF(str(words[words.index("--vcf") + 1])).samples
            trait = np.random.default_rng(0).permutation(len(people)) % 2
            pd.DataFrame({"IID": people, "y": trait}).to_csv(tmp_path / "y.csv", index=False)
            words += ["--pheno", "y.csv"]
        result = inline(*words, "--out", "r", status=status)
        return result.stderr if status else table(tmp_path / "r.variants.tsv")

    return analyse


def write_pools(folder, names, status, size):
    manifest = pd.DataFrame({"pool": names, "status": status, "size": size})
    manifest.to_csv(folder / "pools.csv", index=False, na_rep="NA")


@pytest.mark.parametrize(
    "line",
    [
        f"ibri --scan {CHR20} --genes gene-models/gencode19.genes.tsv.gz",
        f"genepath {CHR20} --genes gene-models/glist-hg19 --min-maf 0.2",
        f"hlasso {CHR20}",
        f"brsvd {CHR20}",
        "brsvd --vcf 1kg-eur-lct/LCT.vcf.gz",
        f"ibri {HAPMAP} --genes gene-models/glist-hg19",
        "ibri --vcf snpeff-ann/test57.vcf --genes vcf --annot vcf --max-maf 0.5",
        "hlasso --vcf snpeff-ann/test57.vcf --annot vcf",
    ],
)
def test_a_random_trait_on_real_genotypes_shows_nothing(analyse, line):
    log10_bf = analyse(line).log10_bf
    assert np.isfinite(log10_bf).all()
    assert np.mean(log10_bf > np.log10(20)) <= 1 / 20


@pytest.mark.parametrize(
    ("line", "samples"),
    [
        (
            f"ibri {SETS} {REGENIE}phenotype.txt --annot regenie-example/example_3chr.annotations",
            500,
        ),
        (
            f"ibri --scan {SETS} {REGENIE}phenotype_bin.txt --max-maf 0.5 "
            "--annot regenie-example/example_3chr.annotationsV2",
            500,
        ),
        (f"hlasso --bfile regenie-example/example {REGENIE}phenotype_bin.txt", 500),
        (f"brsvd --pfile regenie-example/example {REGENIE}phenotype.txt", 500),
        (f"ibri {SAIGE} --genes saige-formats/group_new_chrposa1a2_withWeights.txt", 1000),
        (
            f"ibri {SAIGE} --genes saige-formats/group_new_snpid.txt "
            "--annot saige-formats/group_new_snpid.txt",
            1000,
        ),
    ],
)
def test_the_examples_of_other_programs(analyse, tmp_path, line, samples):
    assert np.isfinite(analyse(line).log10_bf).all()
    assert json.loads((tmp_path / "r.run.json").read_text())["counts"]["samples"] == samples


@pytest.mark.parametrize(
    ("line", "lead"),
    [
        (f"ibri {INFORM} --genes bvs-example/InformData.regions.tsv --max-maf 0.5", "rs3811450"),
        (f"hlasso {INFORM}", "rs3811450"),
        ("hlasso --vcf bvs-example/RareData.vcf --pheno bvs-example/RareData.pheno.tsv", "G.124"),
        (f"brsvd {ASTHMA} --covar-name country,gender,age,bmi,smoke", "rs184448"),
        ("mixprior --sumstats bcac-breast-cancer/michailidou19.tsv.gz", "rs72927565:69289737:C:T"),
        ("mixprior --sumstats mungesumstats/eduAttainOkbay.txt --trait-sd 1", "rs12987662"),
        (
            "quantile-rank --sumstats polyfun-ukb/sumstats_annotated.tsv.gz "
            "--annot polyfun-ukb/sumstats_annotated.tsv.gz",
            "rs17064262",
        ),
    ],
)
def test_the_known_variant_leads(analyse, line, lead):
    found = analyse(line)
    assert found.variant_id[found.log10_bf.idxmax()] == lead


@pytest.mark.parametrize("command", ["mixprior", "quantile-rank"])
@pytest.mark.parametrize(
    ("name", "rows"), [("ALSvcf.vcf", 415), ("eduAttainOkbay.txt", 93), ("ieu-a-298.tsv.gz", 415)]
)
def test_each_dialect_of_summary_statistics(analyse, command, name, rows):
    assert len(analyse(f"{command} --sumstats mungesumstats/{name}")) == rows


def test_breast_cancer_inflation(analyse, tmp_path):
    found = analyse("mixprior --sumstats bcac-breast-cancer/michailidou19.tsv.gz")
    assert (found.p_value < 5e-8).sum() == 195
    diagnostics = json.loads((tmp_path / "r.run.json").read_text())["diagnostics"]
    assert diagnostics["genomic_inflation"] == pytest.approx(1.26, abs=0.005)


def test_regenies_formats_agree_and_its_results_are_a_prior(analyse):
    earlier = "--prior-gwas regenie-example/example.test_bin_out_firth_Y1.regenie"
    bed, pgen = (
        analyse(f"mixprior {flag} regenie-example/example {REGENIE}phenotype_bin_wNA.txt {earlier}")
        for flag in ("--bfile", "--pfile")
    )
    pd.testing.assert_frame_equal(bed, pgen)
    assert bed.prior_neg_log_10_p_value[0] == pytest.approx(0.133163)


def test_apoe4(shared, analyse, tmp_path):
    people = pd.read_csv(shared / "data/alzheimer-nep499/nep499.tsv", sep="\t", dtype={"id": str})
    carriers = people.apoe4.to_numpy(np.int8)[None]
    write_vcf(tmp_path / "apoe.vcf", None, people.id.tolist(), made_up_variants(1), [carriers])
    row = analyse("mixprior --vcf apoe.vcf --pheno alzheimer-nep499/nep499.tsv --pheno-name status")
    assert (row.beta[0], row.standard_error[0]) == pytest.approx((0.53467, 0.22907), abs=1e-4)


def test_flies_change_most_where_a_test_of_reads_says_so(shared, analyse, tmp_path):
    pools = pd.read_csv(shared / "data/dmel-er-poolseq/dmelER.pools.tsv", sep="\t")
    write_pools(tmp_path, pools.pool, pools.generation.map({0: 0, 59: 1}), 500)
    found = analyse("pool-test --pools pools.csv --sync dmel-er-poolseq/dmelER.sync.gz")
    assert 14511316 in set(found.nsmallest(20, "p_value").base_pair_location)


@pytest.mark.parametrize(
    ("name", "reads", "size"),
    [
        ("hapmap-exome-chr22/hapmap_exome_chr22.vcf.gz", HAPMAP, 1),
        ("poolfstat-varscan/ex.vcf.gz", "--vcf poolfstat-varscan/ex.vcf.gz", 50),
        ("poolfstat-varscan/ex.vcf.gz", "--sync poolfstat-varscan/ex.sync.gz", 50),
    ],
)
def test_real_depths_with_arbitrary_status_show_nothing(
    shared, analyse, tmp_path, name, reads, size
):
    names = VCF(str(shared / "data" / name)).samples
    write_pools(tmp_path, names, np.arange(len(names)) % 2, size)
    assert analyse(f"pool-test --pools pools.csv {reads}").fdr.min() > 0.05


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (
            f"ibri {SAIGE} --genes saige-formats/groupFile_geneBasedtest.txt",
            "no variants in common",
        ),
        ("ibri --vcf vep-csq/split-vep.vcf --genes vcf", "has no samples"),
        ("mixprior --sumstats polyfun-ukb/sumstats.parquet", "allele frequency"),
    ],
)
def test_files_that_cannot_serve_are_told_why(analyse, line, cause):
    assert cause in analyse(line, status=1)
