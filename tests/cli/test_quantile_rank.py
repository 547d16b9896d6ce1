"""`bhgen quantile-rank`, run as users run it."""

import hashlib
import json

import numpy as np
import pandas as pd
import pytest

from tests.helpers import run_bhgen, table

COLUMNS = [
    "statistic",
    "neg_log_10_p_value",
    "rank_by_p",
    "rank",
    "post_mean",
    "post_sd",
    "log10_bf",
]


@pytest.fixture(scope="module")
def sim(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("quantile") / "sim"
    run_bhgen("simulate", "quantile-rank", "--variants", 5000, "--continuous", 1, "--out", prefix)
    return prefix


@pytest.fixture
def ranked(bhgen, tmp_path):
    """Runs the command with the prefix `r`, and returns its variants."""

    def run(*arguments):
        bhgen("quantile-rank", *arguments, "--out", "r")
        return table(tmp_path / "r.variants.tsv")

    return run


def save(frame, path):
    frame.to_csv(path, sep="\t", index=False, na_rep="NA")
    return path


@pytest.mark.parametrize("model", ["quantile", "two-groups", "linear", "filter"])
def test_each_model_ranks_the_causal_variants_higher(sim, ranked, tmp_path, model):
    variants = ranked("--config", f"{sim}.toml", "--model", model)
    truth = table(f"{sim}.truth.tsv")
    assert list(variants.columns[7:14]) == COLUMNS
    assert variants.variant_id.equals(truth.variant_id)
    assert sorted(variants["rank"]) == list(range(1, 5001))
    assert variants.sort_values("rank_by_p").statistic.is_monotonic_decreasing
    assert (
        truth.causal[variants["rank"] <= 100].sum() > truth.causal[variants.rank_by_p <= 100].sum()
    )
    factors = table(tmp_path / "r.bf.tsv")
    assert set(factors.id) == set(variants.variant_id[variants.log10_bf >= np.log10(3)])
    if model == "two-groups":
        assert variants.sort_values("rank").post_prob.is_monotonic_decreasing
        assert truth.causal[variants.fdr < 0.1].mean() > 0.8
    if model == "filter":
        assert variants.post_mean.isna().all()


def test_mcmc_agrees_and_threads_change_nothing(sim, ranked, tmp_path):
    options = ["--config", f"{sim}.toml", "--quantiles", "0.8,0.95"]
    fast = ranked(*options)
    one, two = (ranked(*options, "--engine", "mcmc", "--threads", t) for t in (1, 2))
    assert one.equals(two)
    np.testing.assert_allclose(one.post_mean, fast.post_mean, atol=0.02)
    parameters = table(tmp_path / "r.parameters.tsv").set_index("parameter")
    assert list(parameters.index[2:6]) == [
        "score1[0.8]",
        "score1[0.95]",
        "track2[0.8]",
        "track2[0.95]",
    ]
    assert parameters.ess.min() > 400


def test_p_values_alone_in_another_order_give_the_same_ranking(sim, ranked, tmp_path):
    stats = table(f"{sim}.sumstats.tsv")
    stats.loc[0, "neg_log_10_p_value"] = 400
    whole = ranked("--sumstats", save(stats, tmp_path / "a.tsv"), "--annot", f"{sim}.annot.tsv")
    p = ["1e-400", *(f"{10**-value:.12g}" for value in stats.neg_log_10_p_value[1:])]
    bare = save(pd.DataFrame({"SNP": stats.variant_id, "P": p})[::-1], tmp_path / "b.tsv")
    variants = ranked("--sumstats", bare, "--annot", f"{sim}.annot.tsv")[::-1]
    np.testing.assert_allclose(variants.post_mean, whole.post_mean, atol=1e-5)
    assert (
        variants[["chromosome", "base_pair_location", "effect_allele", "n"]].isna().all(axis=None)
    )


def test_without_annotations_the_ranking_is_by_p(sim, ranked, tmp_path):
    stats = table(f"{sim}.sumstats.tsv").round({"neg_log_10_p_value": 2})
    variants = ranked("--sumstats", save(stats, tmp_path / "tied.tsv"), "--min-maf", 0.1)
    assert len(variants) == (stats.effect_allele_frequency >= 0.1).sum()
    assert variants["rank"].equals(variants.rank_by_p)


def test_blocks_equal_a_reduction_by_hand(sim, ranked, tmp_path):
    (tmp_path / "blocks.bed").write_text(
        "".join(f"chr{c}\t{a}\t{a + 3000}\n" for c in range(1, 23) for a in range(0, 230_000, 3000))
    )
    options = ["--annot-name", "track2,track3", "--preset", "paper"]
    regions = ranked("--config", f"{sim}.toml", "--blocks", "blocks.bed", *options)
    stats, clumps = table(f"{sim}.sumstats.tsv"), table(tmp_path / "r.clumps.tsv")
    block = [stats.chromosome, (stats.base_pair_location - 1) // 3000]
    lead = stats.groupby(block).neg_log_10_p_value.transform("idxmax")
    assert clumps.lead_variant_id.tolist() == stats.variant_id[lead].tolist()
    present = table(f"{sim}.annot.tsv").groupby(clumps.lead_variant_id.values)[["track2", "track3"]]
    leads = save(stats.loc[lead.unique()], tmp_path / "leads.tsv")
    annot = save(present.max().reset_index(names="variant_id"), tmp_path / "any.tsv")
    assert regions.n_variants.sum() == len(stats)
    by_hand = ranked("--sumstats", leads, "--annot", annot)
    assert regions.variant_id.equals(by_hand.variant_id)
    np.testing.assert_allclose(regions[COLUMNS[4:]], by_hand[COLUMNS[4:]], atol=1e-5)


def test_every_panel_format_gives_the_same_clumps(bhgen, ranked, tmp_path):
    results = []
    for form in ("vcf.gz", "bed", "pgen"):
        sizes = ["--variants", 3000, "--samples", 100]
        bhgen("simulate", "quantile-rank", *sizes, "--format", form, "--out", "ld")
        with (tmp_path / "ld.sumstats.tsv").open("a") as file:
            file.write("1\t1500\tunknown\tA\tC\t0.1\t50000\t0.1\t0.01\t22.8\n")
        results.append(ranked("--config", "ld.toml"))
    assert results[0].equals(results[1]) and results[0].equals(results[2])
    assert len(results[0]) < 2500
    assert results[0].set_index("variant_id").n_variants["unknown"] == 1
    assert table(tmp_path / "r.dropped.tsv").empty


def test_a_file_cut_off_at_small_p_is_never_fitted(sim, bhgen, ranked, tmp_path):
    cut = save(table(f"{sim}.sumstats.tsv").query("neg_log_10_p_value > 1.3"), tmp_path / "cut.tsv")
    options = ["--sumstats", cut, "--annot", f"{sim}.annot.tsv"]
    assert "cut off" in bhgen("quantile-rank", *options, "--out", "r", status=1).stderr
    assert len(ranked(*options, "--model", "filter")) > 100
    assert ranked("--sumstats", cut).log10_bf.isna().all()


def test_a_track_that_marks_almost_nothing_is_named(sim, bhgen, tmp_path):
    (tmp_path / "tiny.bed").write_text("1\t0\t3500\n")
    options = ["quantile-rank", "--sumstats", f"{sim}.sumstats.tsv", "--annot", "tiny.bed"]
    assert "genome build" in bhgen(*options, "--out", "r", status=1).stderr
    assert "tiny (3)" in bhgen(*options, "--annot", f"{sim}.annot.tsv", "--out", "r").stderr
    assert "tiny" not in (tmp_path / "r.parameters.tsv").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--quantiles 0.5,1", "between"),
        ("--quantiles 0.9,0.9", "different"),
        ("--clump-r2 0.2", "LD panel"),
        ("--model linear --engine mcmc", "--model quantile"),
    ],
)
def test_options_that_make_no_sense_are_refused(sim, bhgen, arguments, message):
    result = bhgen("quantile-rank", "--config", f"{sim}.toml", *arguments.split(), status=2)
    assert message in result.stderr


def test_coding_and_conserved_variants_are_enriched_in_uk_biobank(shared, ranked, tmp_path):
    folder = shared / "data/polyfun-ukb"
    annot = [word for path in folder.glob("*.annot.parquet") for word in ("--annot", path)]
    variants = ranked("--sumstats", folder / "sumstats.parquet", *annot)
    assert len(variants) == 182_298
    assert variants.variant_id[variants["rank"].idxmin()] == "rs17064262"
    effects = table(tmp_path / "r.parameters.tsv").set_index("parameter").post_mean
    assert effects["Coding_UCSC_common[0.9]"] == pytest.approx(0.55, abs=0.01)
    assert effects["Conserved_LindbladToh_common[0.9]"] == pytest.approx(0.27, abs=0.01)


def test_breast_cancer_runs_with_tracks_and_blocks(shared, ranked, tmp_path):
    data = shared / "data"
    tracks = [word for path in data.glob("bed-tracks/*.gz") for word in ("--annot", path)]
    blocks = data / "ld-blocks/EUR_ld_blocks.hg19.tsv"
    stats = data / "bcac-breast-cancer/michailidou19.tsv.gz"
    regions = ranked("--sumstats", stats, *tracks, "--blocks", blocks)
    assert regions.variant_id[regions["rank"].idxmin()].startswith("rs72927565")
    assert regions.n_variants.sum() == 100_000
    assert json.loads((tmp_path / "r.run.json").read_text())["counts"]["annotations"] == 3


def write_made_up_p_values(shared, path):
    """For the uniquely named variants among the first 6,000 of the sequenced panel."""
    panel = shared / "data/1kg-chr20-seq/reference.vcf.gz"
    ids = pd.read_csv(panel, sep="\t", comment="#", header=None, usecols=[2], nrows=6000)[2]
    ids = ids[ids.str.startswith("rs")].drop_duplicates(keep=False)
    save(pd.DataFrame({"SNP": ids, "P": (np.arange(len(ids)) * 617 % 997 + 1) / 1000}), path)
    return panel


def test_clumps_equal_plinks(shared, ranked, tmp_path):
    panel = write_made_up_p_values(shared, tmp_path / "p.tsv")
    ranked("--sumstats", "p.tsv", "--vcf", panel, "--clump-r2", 0.5, "--clump-kb", 100)
    clumps = table(tmp_path / "r.clumps.tsv")
    pairs = "\n".join(sorted(clumps.variant_id + " " + clumps.lead_variant_id))
    # plink1.9 --clump p.tsv --clump-p1 1 --clump-p2 1 --clump-r2 0.5 --clump-kb 100
    assert clumps.lead_variant_id.nunique() == 3007
    assert hashlib.sha256(pairs.encode()).hexdigest()[:16] == "c2a0fad3e8405b2f"
