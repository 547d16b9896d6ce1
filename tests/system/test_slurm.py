"""The cluster examples on a real SLURM. `make test-slurm` starts one."""

import json
import subprocess
import time

from tests.cli.test_pipelines import EXAMPLES, shell


def wait_for_empty_queue():
    deadline = time.monotonic() + 600
    while subprocess.check_output(["squeue", "--noheader"]):
        assert time.monotonic() < deadline
        time.sleep(1)


def test_job_array_and_dependent_merge_equal_one_run(bhgen, tmp_path):
    bhgen("simulate", "mixprior", "--out", "s")
    bhgen("mixprior", "--config", "s.toml", "--out", "whole")
    shell(f"'{EXAMPLES}/slurm/submit.sh' 3 merged mixprior --config s.toml", tmp_path)
    wait_for_empty_queue()
    for name in ("variants.tsv", "bf.tsv"):
        assert (tmp_path / f"merged.{name}").read_text() == (tmp_path / f"whole.{name}").read_text()
    assert (
        json.loads((tmp_path / "merged.shards/2.run.json").read_text())["options"]["threads"] == 1
    )


def test_work_too_large_for_the_allocation_is_refused(bhgen, tmp_path):
    bhgen("simulate", "hlasso", "--out", "s")
    shell("! sbatch --wait --mem 1M -o log --wrap 'bhgen hlasso --config s.toml'", tmp_path)
    assert "this job may use" in (tmp_path / "log").read_text()


def test_snakemake_profile_submits_the_workflow(tmp_path):
    workflow = EXAMPLES / "snakemake"
    shell(
        f"snakemake --snakefile '{workflow}/Snakefile' --profile '{workflow}/slurm' "
        "--slurm-init-seconds-before-status-checks 3 --slurm-keep-successful-logs "
        "--config shards=2 threads=1 'commands=[mixprior,brsvd]'",
        tmp_path,
    )
    assert len(list(tmp_path.glob("results/*.report.html"))) == 2
    assert len(list(tmp_path.glob(".snakemake/slurm_logs/rule_shard/*"))) == 2
