import json

import numpy as np
import pandas as pd
import pytest

from tests.helpers import run_bhgen, table
from tests.reference import mixprior as reference

POSTERIOR = ["prior_null", "pp_protective", "pp_null", "pp_risk", "log10_bf", "fdr"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The prefix of a simulated study that has been analysed."""
    prefix = tmp_path_factory.mktemp("mixprior") / "sim"
    sizes = ["--samples", 2000, "--variants", 1500, "--causal", 120, "--covariates", 2]
    run_bhgen("simulate", "mixprior", *sizes, "--missing", 0.02, "--out", prefix)
    run_bhgen("mixprior", "--config", f"{prefix}.toml", "--threads", 2)
    return prefix


@pytest.fixture
def analyse(bhgen, tmp_path):
    def variants(*arguments):
        bhgen("mixprior", *arguments, "--out", "out")
        return table(tmp_path / "out.variants.tsv")

    return variants


def test_a_simulated_study_is_recovered(study):
    found, truth = table(f"{study}.result.variants.tsv"), table(f"{study}.truth.tsv")
    called = found.fdr <= 0.1
    assert called.sum() > 20
    assert (np.sign(found.post_mean) == np.sign(truth.beta))[called].mean() > 0.8
    np.testing.assert_allclose(found[["pp_protective", "pp_null", "pp_risk"]].sum(axis=1), 1, 1e-6)
    assert set(table(f"{study}.result.bf.tsv").id) == set(found.variant_id[10**found.log10_bf >= 3])
    weights = table(f"{study}.result.weights.tsv")
    assert weights.n_variants.tolist() == [100, 200, 400, 800]
    assert weights.q_same[0] > 5 * max(weights.q_opposite[0], weights.q_same[3])


def test_its_own_table_serves_as_summary_statistics(study, analyse):
    whole = table(f"{study}.result.variants.tsv")
    summary = analyse(
        "--sumstats", f"{study}.result.variants.tsv", "--prior-gwas", f"{study}.prior.tsv"
    )
    np.testing.assert_allclose(summary.pp_null, whole.pp_null, atol=0.06)


def test_shuffled_and_swapped_prior_rows_change_nothing(study, analyse, tmp_path):
    prior = table(f"{study}.prior.tsv").sample(frac=1, random_state=1)
    swapped = prior.rename(
        columns={"effect_allele": "other_allele", "other_allele": "effect_allele"}
    )
    swapped = swapped.assign(beta=-prior.beta, chromosome="chr" + prior.chromosome)
    pd.concat([prior[::2], swapped[1::2]]).to_csv(tmp_path / "prior.csv", index=False)
    found = analyse("--config", f"{study}.toml", "--prior-gwas", "prior.csv", "--threads", 1)
    pd.testing.assert_frame_equal(found, table(f"{study}.result.variants.tsv"), check_exact=True)


def test_a_prior_from_another_build_stops_the_run(study, bhgen, tmp_path):
    prior = table(f"{study}.prior.tsv").drop(columns="variant_id")
    prior["base_pair_location"] += 137
    prior.to_csv(tmp_path / "prior.csv", index=False)
    arguments = ["--config", f"{study}.toml", "--prior-gwas", "prior.csv", "--out", "out"]
    assert "genome build" in bhgen("mixprior", *arguments, "--dry-run", status=1).stderr
    assert "genome build" in bhgen("mixprior", *arguments, status=1).stderr
    assert not list(tmp_path.glob("out.*"))


def test_the_same_ids_on_another_build_match_only_when_told_to(study, bhgen, analyse, tmp_path):
    prior = table(f"{study}.prior.tsv")
    prior["base_pair_location"] += 137
    prior.to_csv(tmp_path / "prior.csv", index=False)
    arguments = ["--config", f"{study}.toml", "--prior-gwas", "prior.csv"]
    shard = ["--weights", "fixed", "--shard", "1/2", "--out", "part"]
    assert "genome build" in bhgen("mixprior", *arguments, *shard, status=1).stderr
    found = analyse(*arguments, "--prior-gwas-columns", "base_pair_location=none")
    pd.testing.assert_frame_equal(found, table(f"{study}.result.variants.tsv"))


def test_a_shard_may_be_empty(study, bhgen, tmp_path):
    common = ["mixprior", "--config", f"{study}.toml", "--weights", "fixed", "--region", "1:1-9000"]
    for part in (1, 2):
        bhgen(*common, "--shard", f"{part}/2", "--out", f"part{part}")
    bhgen("merge", "part1", "part2", "--out", "merged")
    assert len(table(tmp_path / "merged.variants.tsv")) == 9


def test_sampled_shards_merge_into_one_run(study, bhgen, analyse, tmp_path):
    common = ["--config", f"{study}.toml", "--engine", "mcmc", "--preset", "paper"]
    common += ["--region", "2:1-150000"]
    whole = analyse(*common)
    assert whole.r_hat.max() < 1.01
    for part in (1, 2, 3):
        bhgen("mixprior", *common, "--shard", f"{part}/3", "--out", f"part{part}")
    bhgen("merge", "part3", "part1", "part2", "--out", "merged")
    pd.testing.assert_frame_equal(table(tmp_path / "merged.variants.tsv"), whole, check_exact=True)


def test_learned_weights_must_fit_the_run(study, bhgen):
    common = ["mixprior", "--config", f"{study}.toml", "--out", "out"]
    assert "--fit-only" in bhgen(*common, "--shard", "1/2", status=2).stderr
    other = ["--hyper", f"{study}.result.hyper.json", "--components", "paper1"]
    assert "another choice of components" in bhgen(*common, *other, status=1).stderr


def test_summary_statistics_in_any_unit_give_the_same_probabilities(bhgen, analyse, tmp_path):
    options = ["--sumstats", "--trait-type", "quantitative", "--prior", "linkage"]
    bhgen("simulate", "mixprior", *options, "--out", "sim")
    results = []
    for unit in (0.07, 7):
        stats = table(tmp_path / "sim.sumstats.tsv")
        stats[["beta", "standard_error"]] *= unit
        stats.to_csv(tmp_path / "scaled.csv", index=False)
        results.append(analyse("--sumstats", "scaled.csv", "--linkage", "sim.linkage.tsv"))
    metres, centimetres = results
    np.testing.assert_allclose(metres[POSTERIOR], centimetres[POSTERIOR], rtol=1e-5, atol=1e-7)
    np.testing.assert_allclose(100 * metres.post_mean, centimetres.post_mean, rtol=1e-5, atol=1e-9)
    assert metres.prior_neg_log_10_p_value.isna().sum() == 4 * 9


def test_sex_is_a_covariate_on_x_and_dosages_are_used(analyse, tmp_path):
    rng = np.random.default_rng(2)
    male = np.arange(300) % 2
    trait = 1.0 * (rng.random(300) < 0.3 + 0.4 * male)
    dosage = np.round(rng.random(300) * (1 + male), 3)
    ids = [f"s{i}" for i in range(300)]
    people = pd.DataFrame({"IID": ids, "sex": np.where(male, "male", "female"), "y": trait})
    people.to_csv(tmp_path / "pheno.csv", index=False)
    lines = ["##fileformat=VCFv4.2", '##FORMAT=<ID=DS,Number=A,Type=Float,Description="">']
    lines.append("\t".join(["#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT", *ids]))
    lines += ["\t".join([f"{c}\t5000000\t.\tA\tG\t.\t.\t.\tDS", *map(str, dosage)]) for c in "1X"]
    (tmp_path / "g.vcf").write_text("\n".join(lines) + "\n")
    found = analyse(
        "--vcf",
        "g.vcf",
        "--dosage",
        "--pheno",
        "pheno.csv",
        "--pheno-name",
        "y",
        "--components",
        "flat",
    )
    for row, design in enumerate([np.ones((300, 1)), np.column_stack([np.ones(300), male])]):
        expected = reference.logistic_test(design, trait, dosage)
        assert abs(found.beta[row] - expected.beta) < 0.05 * expected.standard_error
    np.testing.assert_allclose(found.post_sd, found.standard_error, rtol=0.03)
    assert found.fdr.isna().all()


@pytest.mark.parametrize(("share", "weights"), [(0.03, "learned"), (1, "fixed")])
def test_few_variants_keep_the_papers_rule_only_if_it_fits(analyse, tmp_path, share, weights):
    rng = np.random.default_rng(1)
    effect = 0.25 * (np.arange(300) < 300 * share)
    for name in ("own", "earlier"):
        columns = {"variant_id": [f"rs{k}" for k in range(300)], "a1": "A", "a2": "G", "se": 0.05}
        study = pd.DataFrame(columns).assign(odds_ratio=np.exp(rng.normal(effect, 0.05)))
        study.to_csv(tmp_path / name, index=False)
    found = analyse("--sumstats", "own", "--prior-gwas", "earlier")
    assert json.loads((tmp_path / "out.run.json").read_text())["diagnostics"]["weights"] == weights
    assert np.mean(effect[found.fdr <= 0.1] == 0) < 0.3


def test_asthma(shared, analyse, tmp_path):
    folder = shared / "data" / "snpassoc-asthma"
    inputs = ["--vcf", folder / "asthma.vcf", "--pheno", folder / "asthma.pheno.tsv"]
    inputs += ["--pheno-name", "casecontrol"]
    top = analyse(*inputs).set_index("variant_id").loc["rs184448"]
    assert (top.beta, top.standard_error) == pytest.approx((0.26170, 0.09134), abs=2e-5)
    assert json.loads((tmp_path / "out.run.json").read_text())["diagnostics"]["weights"] == "fixed"

    # Belgium and Estonia have only cases. R: glm(casecontrol ~ g + country, binomial).
    adjusted = analyse(*inputs, "--covar-name", "country").set_index("variant_id")
    top = adjusted.loc["rs184448"]
    assert (top.beta, top.standard_error) == pytest.approx((0.32151, 0.10086), abs=0.002)
    assert len(adjusted) == 51
    assert not adjusted.firth.any()
    effects = table(tmp_path / "out.parameters.tsv").set_index("parameter").post_mean
    assert effects.index[effects.isna()].tolist() == ["country=Belgium", "country=Estonia"]
