"""What all commands have in common: start-up, shards and the report."""

from dataclasses import replace

import numpy as np

from benchmarks.harness import Row, bhgen, fresh_seed
from bhgen_cli.genotypes import made_up_variants
from bhgen_cli.io import provenance
from bhgen_cli.io.output import TableWriter


def start_up():
    timing = bhgen("--help")
    work = f"`bhgen --help`: {timing.wall * 1000:.0f} ms elapsed"
    return Row(work, timing, target="200 ms", met=timing.wall < 0.2)


def four_shards(label, command, arguments, work):
    whole = bhgen(command, *arguments, "--out", work / "whole")
    arguments = [*arguments, "--hyper", work / "whole.hyper.json"]
    parts = [bhgen(command, *arguments, "--shard", f"{i}/4", "--out", work / i) for i in "1234"]
    parts.append(bhgen("merge", *(work / i for i in "1234"), "--out", work / "merged"))
    cpu = sum(part.cpu for part in parts)
    total = replace(parts[0], cpu=cpu, peak_mb=max(part.peak_mb for part in parts), stages={})
    label = f"{label}, four shards and merge: {cpu / whole.cpu:.2f} of one run's CPU"
    return Row(label, total, target="1.3 or less", met=cpu <= 1.3 * whole.cpu)


def huge_report(work, size):
    rng = np.random.default_rng(fresh_seed())
    rows = made_up_variants(size, 22).columns(rng.random(size), np.full(size, 1000))
    rows |= {"neg_log_10_p_value": rng.exponential(0.5, size), "log10_bf": rng.normal(size=size)}
    with TableWriter(work / "huge.variants.tsv") as table:
        table.append(rows)
    bhgen("simulate", "mixprior", "--out", work / "small")
    bhgen("mixprior", "--config", work / "small.toml")
    record = provenance.RunFiles.read(work / "small.result").record
    provenance.write_record(work / "huge.run.json", record | {"outputs": {"variants.tsv": 0}})
    timing = bhgen("report", work / "huge")
    megabytes = (work / "huge.report.html").stat().st_size / 1e6
    label = f"`report` of {size:,} variants: {megabytes:.2f} MB"
    return Row(label, timing, target="5 MB", met=megabytes < 5)


def rows(work, quick):
    yield start_up()
    yield huge_report(work, 100_000 if quick else 10_000_000)


def large_rows(work):
    sizes = "--n-pools", 50, "--n-sites", 100_000
    bhgen("simulate", "pool-test", *sizes, "--seed", fresh_seed(), "--out", work / "pools")
    config = work / "pools.toml"
    yield four_shards("`pool-test`, 100,000 sites", "pool-test", ["--config", config], work)
