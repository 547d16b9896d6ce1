import json

import numpy as np
import pandas as pd
import pytest

from tests.helpers import run_bhgen, table

SMALL = ["--samples", 300, "--variants", 60, "--quantitative"]


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hlasso")
    run_bhgen("simulate", "hlasso", *SMALL, "--out", folder / "sim")
    run_bhgen("hlasso", "--config", folder / "sim.toml")
    return folder


def test_default_simulation_finds_the_annotation_and_the_effects(bhgen, tmp_path):
    bhgen("simulate", "hlasso", "--out", "sim")
    assert "annot1 (+" in bhgen("hlasso", "--config", "sim.toml").stdout
    variants, truth = (table(tmp_path / f"sim.{name}.tsv") for name in ("result.variants", "truth"))
    assert list(variants)[7:15] == [
        *("penalty", "post_mean", "post_sd", "ci_lower", "ci_upper"),
        *("log10_bf", "map_beta", "selected"),
    ]
    assert np.corrcoef(variants.post_mean, truth.beta)[0, 1] > 0.6
    assert truth.beta.between(variants.ci_lower, variants.ci_upper).mean() > 0.9
    assert variants.selected.sum() > 0
    assert (variants.selected == (variants.map_beta != 0)).all()
    strong = variants.variant_id[variants.log10_bf >= np.log10(3)]
    assert set(table(tmp_path / "sim.result.bf.tsv").id) == set(strong)


def test_formats_agree(bhgen, tmp_path, small):
    bhgen("simulate", "hlasso", *SMALL, "--format", "pgen", "--out", "sim")
    bhgen("hlasso", "--config", "sim.toml", "--dosage")
    name = "sim.result.variants.tsv"
    pd.testing.assert_frame_equal(table(tmp_path / name), table(small / name), check_exact=True)


def test_sampled_engine_agrees_and_ignores_threads(bhgen, tmp_path, small):
    for threads in (1, 2):
        options = ["--engine", "mcmc", "--threads", threads, "--out", threads]
        bhgen("hlasso", "--config", small / "sim.toml", *options)
    assert (tmp_path / "1.variants.tsv").read_text() == (tmp_path / "2.variants.tsv").read_text()
    sampled, fast = table(tmp_path / "1.parameters.tsv"), table(small / "sim.result.parameters.tsv")
    assert list(sampled.parameter) == ["log_effect_scale", "annot1", "annot2", "log_residual_sd"]
    assert (sampled.ess > 400).all()
    assert (abs(sampled.post_mean - fast.post_mean) < 0.5 * sampled.post_sd).all()


def test_too_large_a_problem_is_refused_with_the_size_that_fits(bhgen, tmp_path, monkeypatch):
    sizes = ["--samples", 6000, "--variants", 6000, "--ld", 0, "--format", "bed"]
    bhgen("simulate", "hlasso", *sizes, "--out", "sim")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "700")
    message = bhgen("hlasso", "--config", "sim.toml", status=1).stderr
    assert "variants would fit" in message
    assert not list(tmp_path.glob("sim.result.*"))


def test_converges_on_the_lactase_region(bhgen, tmp_path, shared):
    prefix = shared / "data/1kg-eur-lct/LCT"
    ids = [line.split()[1] for line in prefix.with_suffix(".fam").read_text().splitlines()]
    trait = np.random.default_rng(1).integers(2, size=len(ids))
    pd.DataFrame({"IID": ids, "y": trait}).to_csv(tmp_path / "y.tsv", sep="\t", index=False)
    bhgen("hlasso", "--bfile", prefix, "--pheno", "y.tsv", "--out", "fit")
    assert json.loads((tmp_path / "fit.run.json").read_text())["diagnostics"]["converged"]
    assert table(tmp_path / "fit.variants.tsv").selected.sum() == 0


def test_mouse_cd8_maps_to_the_mhc(bhgen, tmp_path, shared):
    bhgen("hlasso", "--bfile", shared / "data/mouse-hs1940/mouse_chr17-19", "--out", "fit")
    variants = table(tmp_path / "fit.variants.tsv")
    assert variants.chromosome[variants.post_mean.abs().idxmax()] == "17"


@pytest.mark.parametrize("engine", ["fast", "mcmc"])
def test_asthma_with_countries_that_hold_only_cases(bhgen, tmp_path, shared, engine):
    folder = shared / "data/snpassoc-asthma"
    traits = ["--pheno", folder / "asthma.pheno.tsv", "--pheno-name", "casecontrol"]
    options = ["--covar-name", "country", "--engine", engine, "--out", "fit"]
    bhgen("hlasso", "--vcf", folder / "asthma.vcf", *traits, *options)
    assert table(tmp_path / "fit.variants.tsv").selected.sum() == 0
    assert (
        table(tmp_path / "fit.parameters.tsv").set_index("parameter").post_mean["country=Belgium"]
        > 5
    )
