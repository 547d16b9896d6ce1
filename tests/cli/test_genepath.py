import json

import numpy as np
import pandas as pd
import pytest

from bhgen_cli.simulate.genotypes import draw_genotypes
from tests.genepath_studies import (
    CLOGIT,
    write_crohn,
    write_infert,
    write_several_cases,
    write_study,
)
from tests.helpers import run_bhgen, table

TABLES = ("variants", "genes", "pathways", "model_size", "bf", "parameters")


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("genepath")
    run_bhgen("simulate", "genepath", "--out", "sim", cwd=folder)
    run_bhgen("genepath", "--config", "sim.toml", "--out", "fit", "--threads", 1, cwd=folder)
    return folder


def small_study(folder, genes=("A", "A", "B"), **columns):
    counts = draw_genotypes(np.random.default_rng(0), 120, np.full(len(genes), 0.3))
    people = {"case": np.tile([1, 0, 0], 40), "set": np.repeat(range(40), 3), **columns}
    return write_study(folder, people, counts, genes)


def test_finds_the_simulated_signal(simulated):
    truth, found = table(simulated / "sim.truth.tsv"), table(simulated / "fit.variants.tsv")
    lead = truth.loc[truth.beta.abs().idxmax()]
    row = found.loc[found.log10_bf.idxmax()]
    assert (row.variant_id, row.gene) == (lead.variant_id, lead.gene)
    assert row.pp_risk > 0.99
    bf = table(simulated / "fit.bf.tsv")
    assert list(bf.level.unique()) == ["global", "pathway", "gene", "variant"]
    assert bf[bf.level == "gene"].id.iloc[0] == lead.gene
    assert (table(simulated / "fit.genes.tsv").log10_bf_mcse < 0.05).all()
    sizes = table(simulated / "fit.model_size.tsv").groupby("level")[["prior_prob", "post_prob"]]
    assert sizes.sum().to_numpy() == pytest.approx(1)


def test_threads_change_nothing(simulated):
    run_bhgen("genepath", "--config", "sim.toml", "--out", "two", "--threads", 2, cwd=simulated)
    for name in TABLES:
        first, second = (simulated / f"{prefix}.{name}.tsv" for prefix in ("fit", "two"))
        assert first.read_text() == second.read_text()


def test_covariates_match_clogit_in_sets_with_several_cases(bhgen, tmp_path):
    bhgen("genepath", *write_several_cases(tmp_path))
    found = table(tmp_path / "fit.parameters.tsv").set_index("parameter")
    for name, (estimate, error) in CLOGIT.items():
        assert found.post_mean[name] == pytest.approx(estimate, abs=0.15 * error)
        assert found.post_sd[name] == pytest.approx(error, rel=0.06)


def test_infert(bhgen, tmp_path, shared):
    options = write_infert(tmp_path, shared)
    result = bhgen("genepath", *options, "--covar-name", "spontaneous,induced,age")
    assert "constant within every matched set" in result.stderr
    found = table(tmp_path / "fit.parameters.tsv").set_index("parameter")
    assert "age" not in found.index
    # The posterior is skewed upward from clogit's estimates, by a fifth of their standard errors.
    assert found.post_mean[-2:].tolist() == pytest.approx([1.985876, 1.409012], abs=0.1)
    assert found.post_sd[-2:].tolist() == pytest.approx([0.352444, 0.360712], rel=0.08)


def test_crohn_trios(bhgen, tmp_path, shared):
    options, r2 = write_crohn(tmp_path, shared)
    bhgen("genepath", *options)
    gene = table(tmp_path / "fit.genes.tsv").iloc[0]
    assert gene.log10_bf > np.log10(150)
    assert r2[gene.top_variant] > 0.8


def test_real_pathways_and_a_gene_in_none(bhgen, tmp_path, shared):
    pathways = shared / "data/gmt/hsapiens_REAC_subset.gmt"
    genes = pathways.read_text().split("\t")[2:4]
    bhgen("genepath", *small_study(tmp_path, [*genes, "NOSUCH"]), "--pathways", pathways)
    assert len(table(tmp_path / "fit.pathways.tsv")) > 0
    assert table(tmp_path / "fit.dropped.tsv").id.tolist() == ["NOSUCH"]


def test_sets_without_a_case_or_a_control_are_listed(bhgen, tmp_path):
    case = np.concatenate([[0, 0, 0, 1, 1, 1], np.tile([1, 0, 0], 38)])
    bhgen("genepath", *small_study(tmp_path, case=case), "--strata", "set")
    dropped = table(tmp_path / "fit.dropped.tsv").set_index("id").reason
    assert dropped.index.tolist() == [f"P{k}" for k in range(6)]
    assert "no case" in dropped["P0"]
    assert "no control" in dropped["P3"]
    assert json.loads((tmp_path / "fit.run.json").read_text())["counts"]["samples"] == 114


def test_minor_alleles_pruning_and_a_snp_in_two_genes(bhgen, tmp_path):
    a, b = draw_genotypes(np.random.default_rng(1), 120, np.array([0.3, 0.8]))
    options = write_study(tmp_path, {"case": np.tile([1, 0], 60)}, np.array([a, b, a]), "A")
    pairs = {"variant_id": ["snp1", "snp2", "snp3", "snp2"], "gene": list("AAAB")}
    pd.DataFrame(pairs).to_csv(tmp_path / "genes.csv", index=False)
    bhgen("genepath", *options)
    found = table(tmp_path / "fit.variants.tsv")
    assert found[["variant_id", "gene", "effect_allele"]].to_numpy().tolist() == [
        ["snp1", "A", "G"],
        ["snp2", "A", "A"],
        ["snp2", "B", "A"],
    ]
    dropped = table(tmp_path / "fit.dropped.tsv").iloc[0]
    assert dropped.id == "snp3"
    assert "its proxy in A is snp1" in dropped.reason


@pytest.mark.parametrize(
    ("columns", "options", "status", "message"),
    [
        ({"case": np.arange(120.0)}, [], 1, "quantitative"),
        ({"set": np.arange(120)}, ["--strata", "set"], 1, "both a case and a control"),
        ({"w": ["heavy", *range(119)]}, ["--offset", "w"], 1, "heavy"),
        ({}, ["--pathway-terms", "GO:1"], 2, "Give --pathways"),
    ],
)
def test_refusals(bhgen, tmp_path, columns, options, status, message):
    result = bhgen("genepath", *small_study(tmp_path, **columns), *options, status=status)
    assert message in result.stderr
