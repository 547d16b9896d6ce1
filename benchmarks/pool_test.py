"""pool-test against JAGS and samtools mpileup, and through each of its input formats."""

import numpy as np

from benchmarks.harness import Row, bhgen, fresh_seed, have, measure, rscript, two_threads
from bhgen_cli.models.pool.study import Prior, draw_depths, draw_reads, draw_shares
from tests import pool_studies as studies

PAPER_DESIGN = "--n-pools", 50, "--pool-size", 62, "--depth", 25, "--error-rate", 0.01


def simulate(work, name, *options):
    """Returns the arguments that analyse the study, without its genes."""
    bhgen("simulate", "pool-test", "--out", work / name, "--seed", fresh_seed(), *options)
    config = work / f"{name}.toml"
    lines = config.read_text().splitlines(keepends=True)
    config.write_text("".join(line for line in lines if not line.startswith("genes")))
    return "pool-test", "--config", config


def jags_seconds_a_site(n_sites):
    rng, pools = np.random.default_rng(fresh_seed()), studies.alternating([62] * 50)
    shares = draw_shares(rng, pools.chromosomes, np.full((n_sites, 1), 0.03), 0)
    reads = draw_reads(rng, draw_depths(rng, 25, shares.shape), shares, 0.01)
    script = studies.jags_script(reads, pools, Prior(error_mean=-3.9, error_sd=0.3), ess=400)
    jags, start = rscript(script, ["rjags"]), rscript("", ["rjags"])
    return jags and (jags.cpu - start.cpu) / n_sites


def per_site(work, ours, n_sites, jags, target=None):
    ratio = jags and jags / (ours.cpu / n_sites)
    peer = "JAGS to 400 effective samples, by the site" if jags else ""
    met = ratio >= target if ratio and target else None
    return Row(work, ours, peer, ratio, f"{target:,}×" if target else "", met)


def rows(work, quick):
    small = bhgen(*simulate(work, "small"))
    yield Row("20 pools, 400 sites", small, target="under 1 s", met=small.cpu < 1)

    jags, n_sites = jags_seconds_a_site(3 if quick else 10), 10_000 if quick else 40_000
    for form in ("counts",) if quick else ("counts", "sync", "vcf"):
        study = simulate(work, form, *PAPER_DESIGN, "--n-sites", n_sites, "--format", form)
        yield per_site(f"50 pools, {n_sites:,} sites, {form}", bhgen(*study), n_sites, jags, 1000)
    n_sampled = 20 if quick else 100
    region = "--region", f"1:1-{80 + 20 * n_sampled}", "--hyper", work / "fit.hyper.json"
    study = simulate(work, "few", *PAPER_DESIGN)
    bhgen(*study, "--fit-only", "--out", work / "fit")
    sampled = bhgen(*study, *region, "--engine", "mcmc")
    yield per_site(f"50 pools, {n_sampled} sites, `--engine mcmc`", sampled, n_sampled, jags)
    yield from counting(work, n_pools=2 if quick else 4, depth=500 if quick else 1000)


def counting(work, n_pools, depth):
    size = "--n-pools", n_pools, "--depth", depth, "--n-sites", 200, "--spacing", 500
    ours = bhgen(*simulate(work, "reads", *size, "--format", "bam", "--error-rate", 0.001))
    title = f"Finding and testing sites in {n_pools} BAMs, 100 kb at depth {depth:,}"
    if not have("samtools"):
        yield Row(title, ours)
        return
    files = sorted(work.glob("reads.pool*.bam"))
    options = "-B", "-d", 0, "-f", work / "reads.fa", "-o", "/dev/null"
    ratio = measure(["samtools", "mpileup", *options, *files]).cpu / ours.cpu
    yield Row(title, ours, "samtools mpileup -B", ratio, "2×", ratio >= 2)


def large_rows(work):
    command = simulate(work, "million", "--n-sites", 1_000_000, "--n-pools", 10)
    ours, label = bhgen(*command), "10 pools, 1,000,000 sites, counts"
    yield Row(label, ours, target="under 1 GB", met=ours.peak_mb < 1000)
    yield from two_threads(label, ours, *command)
