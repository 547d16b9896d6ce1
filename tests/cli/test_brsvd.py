import os
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from bhgen_cli.genotypes import made_up_variants
from bhgen_cli.io.genotypes.write import write_bed
from bhgen_cli.simulate.genotypes import sample_ids
from bhgen_cli.text import text
from tests.brsvd_studies import analyse, simulate, unpack_mice
from tests.helpers import table

# beta and its standard error from gemma -lmm 3, which refits σ² for each SNP.
GEMMA = {
    "rs3683945": (-0.0788309, 0.0619338),
    "rs6249614": (-0.483177, 0.0637869),
    "mCV22965443": (0.452603, 0.0532173),
}
SMALL = ["--samples", 200, "--variants", 400]
OWN_COLUMNS = "beta standard_error p_value neg_log_10_p_value p_perm post_mean post_sd log10_bf"


def parameters(prefix):
    return table(f"{prefix}.parameters.tsv").set_index("parameter")


def write_study(folder, counts, columns, chromosomes=None):
    """Returns the arguments that analyse it."""
    ids, variants = sample_ids(counts.shape[1]), made_up_variants(len(counts))
    if chromosomes is not None:
        variants = replace(variants, chromosome=text(chromosomes))
    counts = np.ascontiguousarray(counts)
    write_bed(folder / "g.bed", folder / "g.bim", folder / "g.fam", ids, variants, [counts])
    pd.DataFrame({"IID": ids, **columns}).to_csv(folder / "p.tsv", sep="\t", index=False)
    return ["brsvd", "--bfile", "g", "--pheno", "p.tsv", "--pheno-name", "y", "--out", "r"]


def test_the_default_simulation_is_analysed_and_its_effects_found(bhgen, tmp_path):
    bhgen("simulate", "brsvd", "--out", "s")
    assert "Heritability is" in bhgen("brsvd", "--config", "s.toml", "--out", "r").stdout
    variants, truth = table(tmp_path / "r.variants.tsv"), table(tmp_path / "s.truth.tsv")
    assert list(variants.columns[7:]) == OWN_COLUMNS.split()
    assert set(variants.nsmallest(3, "p_value").variant_id) == set(
        truth.variant_id[truth.large == 1]
    )
    assert variants.post_mean.corr(truth.beta) > 0.2
    found = parameters(tmp_path / "r")
    assert list(found.index) == ["h2", "residual_variance", "prior_scale", "h2_reml"]
    assert found.ci_lower["h2"] < 0.5 < found.ci_upper["h2"]
    factors = table(tmp_path / "r.bf.tsv")
    assert factors.level[0] == "global"
    assert set(factors.id[1:]) == set(variants.variant_id[variants.log10_bf >= np.log10(3)])


def test_formats_give_the_same_table(bhgen, tmp_path):
    for format in ("bed", "bcf"):
        bhgen("simulate", "brsvd", *SMALL, "--missing", 0.02, "--format", format, "--out", format)
        bhgen("brsvd", "--config", f"{format}.toml", "--loco")
    first, second = ((tmp_path / f"{f}.result.variants.tsv").read_text() for f in ("bed", "bcf"))
    assert first == second


def test_a_binary_trait_is_sampled(bhgen, tmp_path):
    bhgen("simulate", "brsvd", *SMALL, "--case-fraction", 0.4, "--format", "bed", "--out", "s")
    bhgen("brsvd", "--config", "s.toml", "--engine", "mcmc", "--permutations", 99, "--out", "r")
    h2 = parameters(tmp_path / "r").loc["h2"]
    assert h2.ess > 400
    assert h2.r_hat < 1.01
    assert table(tmp_path / "r.variants.tsv").p_perm.min() == 0.01


def test_mixprior_reads_the_loco_table(bhgen, tmp_path):
    bhgen("simulate", "brsvd", *SMALL, "--sibship", 4, "--format", "bed", "--out", "s")
    bhgen("brsvd", "--config", "s.toml", "--loco", "--out", "r")
    bhgen("mixprior", "--sumstats", "r.variants.tsv", "--out", "m")
    ours, theirs = table(tmp_path / "r.variants.tsv"), table(tmp_path / "m.variants.tsv")
    for column in ("beta", "standard_error"):
        np.testing.assert_allclose(theirs[column], ours[column], rtol=1e-5)


def test_mice_give_gemma_s_answers(bhgen, shared, tmp_path):
    """gemma -gk 1, then -lmm 3, version 0.98.5, on these mice."""
    bhgen("brsvd", "--bfile", unpack_mice(shared, tmp_path), "--min-maf", 0.01, "--out", "r")
    reml = parameters(tmp_path / "r").loc["h2_reml"]
    assert (reml.post_mean, reml.post_sd) == pytest.approx((0.609672, 0.0327789), abs=1e-4)
    variants = table(tmp_path / "r.variants.tsv").set_index("variant_id")
    assert len(variants) == 10_768
    for name, expected in GEMMA.items():
        row = variants.loc[name]
        assert (row.beta, row.standard_error) == pytest.approx(expected, rel=0.03)


def test_duplicated_records_are_named(bhgen, tmp_path):
    study = simulate(1, samples=200, variants=600, covariates=0, heritability=0.3)
    rows = np.r_[:200, :40]
    arguments = write_study(tmp_path, study.counts[:, rows], {"y": study.y[rows]})
    for solver in ("decomposition", "iterative"):
        message = bhgen(*arguments, "--solver", solver, status=1).stderr.splitlines()[-1]
        assert "40 samples repeat" in message
        assert "--remove" in message


def test_twins_with_their_own_traits_are_analysed(bhgen, tmp_path):
    study = simulate(1, samples=200, variants=600, covariates=0, heritability=0.95)
    rows = np.r_[:200, :100]
    trait = study.y[rows] + np.random.default_rng(0).standard_normal(300)
    assert (
        "Warning" not in bhgen(*write_study(tmp_path, study.counts[:, rows], {"y": trait})).stderr
    )
    h2 = parameters(tmp_path / "r").loc["h2"]
    assert h2.ci_lower < 0.475 < h2.ci_upper


def test_no_heritability_and_collinear_covariates(bhgen, tmp_path):
    study = simulate(2, samples=300, variants=200, heritability=0)
    a, b = study.z.T[1:]
    arguments = write_study(tmp_path, study.counts, {"y": study.y, "a": a, "b": b, "c": a - 2 * b})
    result = bhgen(*arguments, "--covar-name", "a,b,c")
    assert "collinear" in result.stderr
    assert "little or no evidence" in result.stdout
    variants = table(tmp_path / "r.variants.tsv")
    np.testing.assert_allclose(variants.p_value, analyse(study).p_value, rtol=1e-3)


def test_sex_is_a_covariate_when_x_is_in_the_model(bhgen, tmp_path):
    study = simulate(3, samples=200, variants=100, covariates=0)
    male = np.arange(200) % 2
    columns = {"y": study.y + 3 * male, "sex": np.where(male, "M", "F")}
    bhgen(*write_study(tmp_path, study.counts, columns, ["1"] * 90 + ["X"] * 10))
    expected = analyse(replace(study, z=np.column_stack([study.z, male])))
    np.testing.assert_allclose(
        table(tmp_path / "r.variants.tsv").p_value, expected.p_value, rtol=1e-3
    )


@pytest.mark.parametrize("binary", [False, True])
def test_mixprior_knows_the_kind_of_trait_from_the_table(bhgen, tmp_path, binary):
    """With a deviation of 2.5, the errors alone would pass for those of log odds ratios."""
    study = simulate(4, samples=200, variants=100, covariates=0)
    trait = 1 * (study.y > 0) if binary else 2.5 * study.y / study.y.std()
    bhgen(*write_study(tmp_path, study.counts, {"y": trait}))
    log = bhgen("mixprior", "--sumstats", "r.variants.tsv", "--out", "m").stderr
    assert "does not show" not in log
    assert ("is quantitative" in log) != binary


@pytest.mark.parametrize(
    ("chromosomes", "options", "status", "message"),
    [
        ("1", ["--loco"], 1, "two or more chromosomes"),
        ("12", ["--loco"], 1, "chromosome 1 starts again at snp3"),
        ("1", ["--prior-scale", 1e9], 1, "Give at most"),
        ("1", ["--engine", "mcmc", "--solver", "iterative"], 2, "needs the decomposition"),
    ],
)
def test_refusals_name_the_cause(bhgen, tmp_path, chromosomes, options, status, message):
    study = simulate(5, samples=50, variants=20, lowest_frequency=0.3)
    labels = (list(chromosomes) * 20)[:20]
    arguments = write_study(tmp_path, study.counts, {"y": study.y}, labels)
    assert message in bhgen(*arguments, *options, status=status).stderr
    assert not list(tmp_path.glob("r.*"))


def test_too_little_memory_is_refused_with_the_amount(bhgen, tmp_path):
    study = simulate(6, samples=50, variants=20)
    arguments = write_study(tmp_path, study.counts, {"y": study.y})
    result = bhgen(*arguments, status=1, env=os.environ | {"SLURM_MEM_PER_NODE": "150"})
    assert "needs about 0.20 GB" in result.stderr
