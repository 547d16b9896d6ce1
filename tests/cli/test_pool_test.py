import json

import numpy as np
import pandas as pd
import pytest

from tests.helpers import table

STUDY = "--n-pools", 8, "--n-sites", 60, "--n-causal", 3, "--odds-ratio", 6, "--min-maf", 0.05


def analyse(bhgen, tmp_path, *options, out="result"):
    bhgen("pool-test", *options, "--out", out)
    return table(tmp_path / f"{out}.variants.tsv")


def test_the_causal_sites_lead_and_formats_and_threads_change_nothing(bhgen, tmp_path):
    results = []
    for threads, form in enumerate(("counts", "sync", "vcf"), 1):
        bhgen("simulate", "pool-test", *STUDY, "--format", form, "--out", form)
        results.append(analyse(bhgen, tmp_path, "--config", f"{form}.toml", "--threads", threads))
    found, truth = results[0], table(tmp_path / "vcf.truth.tsv")
    assert all(found.equals(other) for other in results)
    assert set(found.nsmallest(3, "p_value").variant_id) == set(truth.variant_id[truth.beta > 0])
    assert np.corrcoef(found.effect_allele_frequency, truth.frequency)[0, 1] > 0.9
    assert (found.n == 400).all()
    assert table(tmp_path / "result.genes.tsv").n_variants.tolist() == [10] * 6
    assert set(table(tmp_path / "result.bf.tsv").level) == {"gene", "variant"}

    common = analyse(bhgen, tmp_path, "--config", "vcf.toml", "--min-maf", 0.2, out="common")
    expected = found[found.effect_allele_frequency.between(0.2, 0.8)]
    assert common.p_value.tolist() == expected.p_value.tolist()
    assert table(tmp_path / "common.genes.tsv").n_variants.sum() == len(common)


def test_sites_are_found_in_reads_and_saved_counts_give_the_same_result(bhgen, tmp_path):
    bhgen(
        "simulate",
        "pool-test",
        *STUDY,
        "--format",
        "bam",
        "--spacing",
        600,
        "--depth",
        30,
        "--out",
        "s",
    )
    found = analyse(bhgen, tmp_path, "--config", "s.toml", "--save-counts")
    truth = set(table(tmp_path / "s.truth.tsv").variant_id)
    assert len(truth - set(found.variant_id)) <= 3
    wrong_bases = 3 * 60 * 600  # of which one in 10,000 may pass for a variant
    assert len(set(found.variant_id) - truth) < 2e-4 * wrong_bases
    again = "--pools", "s.pools.tsv", "--counts", "result.counts.tsv"
    assert analyse(bhgen, tmp_path, *again, out="again").equals(found)
    reuse = "--config", "s.toml", "--hyper", "result.hyper.json"
    parts = [analyse(bhgen, tmp_path, *reuse, "--shard", f"{k}/2", out=f"p{k}") for k in (1, 2)]
    assert min(map(len, parts)) > 0
    assert pd.concat(parts).p_value.tolist() == found.p_value.tolist()


def test_the_engines_agree_and_the_paper_preset_adds_its_statistic(bhgen, tmp_path):
    bhgen("simulate", "pool-test", "--n-pools", 6, "--n-sites", 10, "--out", "s")
    fast = analyse(bhgen, tmp_path, "--config", "s.toml")
    sampled = analyse(bhgen, tmp_path, "--config", "s.toml", "--engine", "mcmc")
    assert 0 < ((sampled.post_mean - fast.post_mean) / fast.post_sd).abs().max() < 0.15
    assert json.loads((tmp_path / "result.run.json").read_text())["diagnostics"]["converged"]
    paper = analyse(bhgen, tmp_path, "--config", "s.toml", "--preset", "paper")
    assert paper.b_statistic.tolist() == pytest.approx(paper.post_mean / paper.post_sd, rel=1e-5)
    assert "b_statistic" not in fast


def test_sites_without_reads_in_an_arm_are_listed(bhgen, tmp_path):
    (tmp_path / "pools.txt").write_text("pool status size\nA 1 10\nB 0 10\n")
    rows = "1 5 A G A 30 9\n1 5 A G B 0 0\n1 6 A G A 30 0\n1 6 A G B 30 0\n"
    header = "chromosome base_pair_location ref alt pool ref_count alt_count\n"
    (tmp_path / "counts.txt").write_text(header + rows)
    inputs = "--pools", "pools.txt", "--counts", "counts.txt"
    assert analyse(bhgen, tmp_path, *inputs).p_value.tolist() == pytest.approx([1], abs=0.02)
    assert table(tmp_path / "result.dropped.tsv").id.tolist() == ["1:5:A:G"]
    failed = bhgen("pool-test", *inputs, "--region", "1:5", "--out", "none", status=1)
    assert "too few pools have reads" in failed.stderr
    assert "--counts" in bhgen("pool-test", "--pools", "pools.txt", "--out", "x", status=2).stderr
