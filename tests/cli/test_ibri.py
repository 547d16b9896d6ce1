import json

import numpy as np
import pandas as pd
import pytest

from tests.helpers import run_bhgen, table

LEADING = (
    "chromosome base_pair_location variant_id effect_allele other_allele effect_allele_frequency n"
)
OWN = "gene case_carriers control_carriers prior_prob post_prob pp_risk pp_protective log10_bf"
GENES = "gene n_variants prior_prob post_prob log10_bf log10_bf_mcse fdr post_mean post_sd"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ibri")
    run_bhgen("simulate", "ibri", "--out", "sim", cwd=folder)
    (folder / "sets.gmt").write_text("A\t.\tGENE8\tGENE9\tGENE1\nB\t.\tGENE2\tGENE3\n")
    return folder


def write_study(folder, rows, y, chromosome="1", **columns):
    """A VCF of `rows` of counts, with −1 for missing, and its trait."""
    ids, calls = [f"S{k}" for k in range(len(y))], np.array(["0/0", "0/1", "1/1", "./."])
    lines = ["##fileformat=VCFv4.2", '##FORMAT=<ID=GT,Number=1,Type=String,Description="">']
    lines.append("\t".join(["#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT", *ids]))
    for k, row in enumerate(rows):
        lines.append("\t".join([f"{chromosome}\t{k + 1}\tv{k}\tA\tG\t.\t.\t.\tGT", *calls[row]]))
    (folder / "in.vcf").write_text("\n".join(lines) + "\n")
    pd.DataFrame({"IID": ids, "y": y, **columns}).to_csv(folder / "in.tsv", sep="\t", index=False)
    return ["ibri", "--vcf", "in.vcf", "--pheno", "in.tsv", "--pheno-name", "y", "--out", "o"]


@pytest.mark.parametrize("mode", [[], ["--scan"]])
def test_finds_the_simulated_genes(study, bhgen, tmp_path, mode):
    bhgen(
        "ibri",
        "--config",
        study / "sim.toml",
        "--pathways",
        study / "sets.gmt",
        "--out",
        "o",
        *mode,
    )
    genes, variants, bf = (
        table(tmp_path / f"o.{name}.tsv") for name in ("genes", "variants", "bf")
    )
    truth = table(study / "sim.truth.tsv")
    assert list(variants) == f"{LEADING} {OWN} log10_bf_within_gene".split()
    assert list(genes) == f"{GENES} post_n_included top_variant".split()
    assert variants.variant_id.tolist() == truth.variant_id.tolist()
    assert set(genes.nlargest(2, "log10_bf").gene) == set(truth.gene[truth.beta != 0])
    assert genes.log10_bf_mcse.max() < 0.05
    assert (truth.beta[variants.pp_risk > 0.95] > 0).all()
    assert (bf.groupby("level", sort=False).id.first()[:3] == ["all", "A", "damaging"]).all()
    listed = variants[
        (variants.log10_bf >= np.log10(3)) & (variants.log10_bf_within_gene >= np.log10(3))
    ]
    assert set(bf.id[bf.level == "variant"]) == set(listed.variant_id)
    names = set(table(tmp_path / "o.parameters.tsv").parameter)
    assert {"age", "damaging", "A", "B"} <= names
    assert mode or len(table(tmp_path / "o.models.tsv")) == 25


def test_shards_of_scattered_genes_equal_one_run(study, bhgen, tmp_path):
    genes = table(study / "sim.genes.tsv")
    scattered = genes[::13].assign(gene="SCATTERED")
    pd.concat([genes[:-5], scattered]).to_csv(tmp_path / "genes.tsv", sep="\t", index=False)
    common = ["ibri", "--config", study / "sim.toml", "--scan", "--genes", "genes.tsv"]
    common += ["--pathways", study / "sets.gmt"]
    bhgen(*common, "--out", "whole")
    for part in (1, 2, 3):
        bhgen(*common, "--hyper", "whole.hyper.json", "--shard", f"{part}/3", "--out", f"s{part}")
    bhgen("merge", "s3", "s1", "s2", "--out", "merged")
    for name in ("variants", "genes", "bf", "parameters", "dropped"):
        assert (tmp_path / f"merged.{name}.tsv").read_text() == (
            tmp_path / f"whole.{name}.tsv"
        ).read_text()
    other = bhgen(
        *common, "--hyper", "whole.hyper.json", "--prior", "paper", "--out", "x", status=1
    )
    assert "other data or options" in other.stderr


def test_counts_the_minor_allele_and_drops_uneven_missingness(bhgen, tmp_path):
    y, rows = np.arange(400) < 200, np.zeros((4, 400), int)
    rows[0, :12] = rows[2, 100:104] = rows[3, 399] = 1
    rows[1] = 2 - rows[0]
    rows[2, :40] = -1
    bhgen(*write_study(tmp_path, rows, y * 1), "--direction", "risk")
    variants = table(tmp_path / "o.variants.tsv")
    assert variants.effect_allele.tolist() == ["G", "A", "G"]
    assert variants.case_carriers.tolist() == [12, 12, 0]
    assert variants.control_carriers.tolist() == [0, 0, 1]
    assert variants.log10_bf[0] == variants.log10_bf[1] > 0
    assert (variants.pp_protective == 0).all()
    assert table(tmp_path / "o.dropped.tsv").id.tolist() == ["v2"]


@pytest.mark.parametrize("mode", [[], ["--scan"]])
def test_sex_is_a_covariate_on_x(bhgen, tmp_path, mode):
    rng, male = np.random.default_rng(0), np.arange(1000) < 500
    rows = (rng.random((5, 1000)) < 0.05) * ~male
    y = 1 * (rng.random(1000) < np.where(male, 0.15, 0.85))
    bhgen(*write_study(tmp_path, rows * 1, y, "X", sex=np.where(male, "male", "female")), *mode)
    assert table(tmp_path / "o.genes.tsv").log10_bf[0] < 0.5


@pytest.mark.parametrize("mode", [[], ["--scan"], ["--preset", "paper"]])
def test_a_lone_singleton(bhgen, tmp_path, mode):
    bhgen(*write_study(tmp_path, [1 * (np.arange(50) == 0)], 1 * (np.arange(50) < 25)), *mode)
    variants, genes = table(tmp_path / "o.variants.tsv"), table(tmp_path / "o.genes.tsv")
    assert variants.log10_bf[0] == pytest.approx(genes.log10_bf[0])
    assert abs(genes.log10_bf[0]) < 0.3
    assert np.isnan(variants.log10_bf_within_gene[0])


def test_outliers_in_a_null_trait_make_no_gene_associated(bhgen, tmp_path):
    rng = np.random.default_rng(1)
    arguments = write_study(
        tmp_path, 1 * (rng.random((1000, 500)) < 0.005), rng.lognormal(size=500)
    )
    (tmp_path / "genes").write_text("".join(f"v{k} G{k // 10}\n" for k in range(1000)))
    arguments += ["--scan", "--genes", "genes"]
    assert "normal scores" in bhgen(*arguments).stderr
    assert table(tmp_path / "o.genes.tsv").fdr.min() > 0.05
    bhgen(*arguments, "--long-tails", "keep")
    assert table(tmp_path / "o.genes.tsv").fdr.min() < 0.05


def test_a_joint_fit_is_not_sharded(study, bhgen):
    result = bhgen("ibri", "--config", study / "sim.toml", "--shard", "1/2", "--out", "o", status=2)
    assert "--scan" in result.stderr


def test_rare_data(shared, bhgen, tmp_path):
    data = shared / "data" / "bvs-example"
    bhgen(
        "ibri", "--vcf", data / "RareData.vcf", "--pheno", data / "RareData.pheno.tsv", "--out", "o"
    )
    best = table(tmp_path / "o.variants.tsv").nlargest(2, "post_prob")
    assert best.variant_id.tolist() == ["G.124", "G.55"]
    assert best.case_carriers.tolist() == [7, 7]
    assert json.loads((tmp_path / "o.run.json").read_text())["diagnostics"]["converged"]
