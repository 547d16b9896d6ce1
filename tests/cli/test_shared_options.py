"""What every command shares, tried through `mixprior`."""

import json
import os
import resource
import subprocess
import sys
from functools import partial

import pysam
import pytest

from bhgen_cli import __version__
from bhgen_cli.cli.main import ANALYSES
from bhgen_cli.resources import available_memory, available_threads
from tests.helpers import PROGRAM, run_bhgen, table


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("shared") / "study"
    run_bhgen("simulate", "mixprior", "--out", prefix)
    return prefix.with_suffix(".toml")


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_help_lists_the_commands_without_importing_numpy():
    code = "import sys, bhgen_cli.cli.main as m; m.run_program(['--help']); print([*sys.modules])"
    shown = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert all(name in shown for name in ANALYSES)
    assert "'numpy'" not in shown


def test_an_analysis_leaves_the_slowest_libraries_unimported(bhgen, config):
    listing = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    lines = bhgen("mixprior", "--config", config, "--out", "r", env=listing).stderr.splitlines()
    imported = {line.split("|")[-1].strip() for line in lines}
    assert "numpy" in imported
    assert not imported & {"pydantic", "scipy", "rich", "matplotlib"}


def test_version(bhgen):
    assert bhgen("--version").stdout == f"bhgen {__version__}\n"


@pytest.mark.parametrize(
    "typed, offered", [("bhgen mix", "mixprior"), ("bhgen ibri --sc", "--scan")]
)
def test_shell_completion(bhgen, typed, offered):
    shell = {"_BHGEN_COMPLETE": "complete_bash", "COMP_WORDS": typed}
    shell["COMP_CWORD"] = str(typed.count(" "))
    assert bhgen(env=os.environ | shell).stdout.split() == [offered]


def test_the_command_line_wins_over_the_config_and_the_record_is_whole(bhgen, config, tmp_path):
    result = bhgen("mixprior", "--config", config, "--out", "a/b/r", "--min-maf", 0.2, "--quiet")
    assert result.stdout == ""
    record = json.loads((tmp_path / "a/b/r.run.json").read_text())
    assert record["schema_version"] == 1
    assert record["options"]["min_maf"] == 0.2
    assert record["counts"]["variants removed by --min-maf"] > 0
    assert record["inputs"] and record["seconds"]["total"] > 0
    assert names(tmp_path / "a/b") == sorted(f"r.{s}" for s in [*record["outputs"], "run.json"])
    assert table(tmp_path / "a/b/r.variants.tsv").effect_allele_frequency.between(0.2, 0.8).all()


def test_compressed_tables_replace_plain_ones_and_threads_change_nothing(bhgen, config, tmp_path):
    bhgen("mixprior", "--config", config, "--out", "r", "--threads", 1)
    plain = (tmp_path / "r.variants.tsv").read_bytes()
    bhgen("mixprior", "--config", config, "--out", "r", "--threads", 3, "--compress")
    with pysam.BGZFile(str(tmp_path / "r.variants.tsv.gz")) as file:
        assert file.read() == plain
    assert not list(tmp_path.glob("*.tsv"))


def test_a_dry_run_writes_nothing(bhgen, config, tmp_path):
    assert "Would" in bhgen("mixprior", "--config", config, "--out", "new/r", "--dry-run").stdout
    assert names(tmp_path) == []


@pytest.mark.parametrize(
    "arguments, status, message",
    [
        (["--bogus"], 2, "--bogus"),
        (["--min-maf", "0.7"], 2, "--min-maf must be at least 0 and at most 0.5"),
        (["--min-maf", "nan"], 2, "--min-maf must be"),
        (["--min-maf", "low"], 2, "--min-maf takes a number, not 'low'"),
        (["--seed", "inf"], 2, "--seed takes a whole number"),
        (["--engine", "slow"], 2, "--engine takes one of fast, mcmc, not 'slow'"),
        (["stray"], 2, "stray"),
        (["--region", "1:9-3"], 2, "--region"),
        (["--shard", "5/4"], 2, "--shard"),
        (["--pheno", "absent.tsv"], 1, "absent.tsv"),
        (["--region", "99"], 1, "99"),
    ],
)
def test_errors_are_one_line_and_leave_nothing(bhgen, config, tmp_path, arguments, status, message):
    result = bhgen(
        "mixprior", "--config", config, "--out", "r", "--quiet", *arguments, status=status
    )
    assert message in result.stderr
    assert result.stderr.count("\n") == 1
    assert names(tmp_path) == []


@pytest.mark.parametrize(
    "content, message",
    [
        ("min-maff = 0.1", "Did you mean min-maf"),
        ("seed = 1.5", "--seed"),
        ("out = r", "TOML"),
        ('compress = "maybe"', "--compress takes true or false"),
    ],
)
def test_a_bad_config_is_bad_usage(bhgen, tmp_path, content, message):
    (tmp_path / "c.toml").write_text(content)
    assert message in bhgen("mixprior", "--config", "c.toml", status=2).stderr


def test_the_command_line_undoes_a_configs_switch_and_genotypes(bhgen, config, tmp_path):
    (tmp_path / "c.toml").write_text('compress = true\nbfile = "absent"\n')
    inputs = ["--vcf", config.with_suffix(".vcf.gz"), "--pheno", config.with_suffix(".pheno.tsv")]
    bhgen("mixprior", "--config", "c.toml", *inputs, "--no-compress", "--out", "r")
    assert (tmp_path / "r.variants.tsv").exists()


def test_values_as_people_write_them(bhgen, config, tmp_path):
    more = 'compress = "No"\niterations = 1e3\nstrength = 50\nweights = "Learned"\n'
    config.with_name("more.toml").write_text(config.read_text() + more)
    typed = ["--seed", f"{2**60 + 1:_}", "--chains", "2.0", "--preset", "PAPER", "--out", "r"]
    bhgen("mixprior", "--config", config.with_name("more.toml"), *typed)
    options = json.loads((tmp_path / "r.run.json").read_text())["options"]
    expected = {"compress": False, "iterations": 1000, "strength": 50.0, "weights": "learned"}
    expected |= {"seed": 2**60 + 1, "chains": 2, "components": "paper1"}
    assert repr({name: options[name] for name in expected}) == repr(expected)


def test_a_config_as_windows_saves_it(bhgen, tmp_path):
    (tmp_path / "c.toml").write_text('Seed = 7\r\nOUT = "sub/s"\r\n', encoding="utf-16")
    bhgen("simulate", "pool-design", "--config", "c.toml")
    assert json.loads((tmp_path / "sub/s.run.json").read_text())["options"]["seed"] == 7


def test_a_result_never_overwrites_an_input(bhgen, config, tmp_path):
    bhgen("mixprior", "--config", config, "--out", "r")
    result = bhgen("mixprior", "--sumstats", "r.variants.tsv", "--out", "r", status=2)
    assert "would overwrite" in result.stderr


@pytest.mark.parametrize("compress", [[], ["--compress"]])
def test_a_full_disk_spoils_no_earlier_result(bhgen, config, tmp_path, compress):
    bhgen("mixprior", "--config", config, "--out", "r")
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    result = bhgen(
        *("mixprior", "--config", config, "--out", "r", "--min-maf", 0.1, *compress),
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
    )
    assert "Cannot write" in result.stderr
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_a_memory_cap_refuses_a_job_or_lets_it_finish(bhgen, tmp_path):
    bhgen("simulate", "quantile-rank", "--variants", 300_000, "--out", "sim")
    statuses = set()
    for megabytes in range(400, 900, 100):
        result = subprocess.run(
            [PROGRAM, "quantile-rank", "--config", tmp_path / "sim.toml", "--threads", "2"],
            capture_output=True,
            text=True,
            check=False,
            preexec_fn=partial(resource.setrlimit, resource.RLIMIT_AS, (megabytes << 20,) * 2),
        )
        assert result.returncode == 0 or "GB of memory, and this job may use" in result.stderr
        statuses.add(result.returncode)
    assert statuses == {0, 1}


def test_a_closed_pipe_is_no_failure(config, tmp_path):
    command = [PROGRAM, "mixprior", "--config", config, "--out", tmp_path / "r"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    process.stdout.close()
    assert "Error" not in process.stderr.read()
    process.wait()
    assert (tmp_path / "r.run.json").exists()


def test_a_jobs_allocation_limits_threads_and_memory(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "300")
    assert (available_threads(), available_memory()) == (1, 300 * 2**20)


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("mixprior", ["--samples", 8, "--prior", "none", "--format", "bed"]),
        ("mixprior", ["--samples", 8, "--prior", "none", "--format", "vcf"]),
        ("quantile-rank", []),
    ],
)
def test_more_variants_than_the_job_can_hold_are_refused(bhgen, monkeypatch, command, options):
    bhgen("simulate", command, "--variants", 60_000, *options, "--out", "s")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "105")
    assert "GB of memory, and this job" in bhgen(command, "--config", "s.toml", status=1).stderr
