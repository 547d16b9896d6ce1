"""Each command and engine through each input format. A row's figures are the slowest format's."""

from benchmarks.harness import Row, bhgen, fresh_seed

GENOTYPES = {form: ["--format", form] for form in ("bed", "pgen", "vcf.gz", "bcf")}
READS = {form: ["--format", form] for form in ("counts", "sync", "vcf", "bam")}
# Samplers run for a fixed length here, since what differs among formats is the reading.
SHORT = "--iterations 16 --chains 1"
ENGINES = ("--engine fast", f"--engine mcmc {SHORT}")
# Each command's formats, its ways of running, and the options that simulate a large input.
COMMANDS = {
    "brsvd": (GENOTYPES, ENGINES, "--samples 1000 --variants 30000"),
    "genepath": (GENOTYPES, (SHORT,), "--sets 1000 --variants 1000 --genes 100 --inclusion 0.002"),
    "hlasso": (GENOTYPES, ENGINES, "--samples 2000 --variants 1000"),
    "ibri": (GENOTYPES, (SHORT, "--scan"), "--samples 5000 --n-genes 200 --effect 0.6"),
    "mixprior": (
        GENOTYPES | {"summary statistics": ["--sumstats"]},
        ENGINES,
        "--samples 2000 --variants 20000",
    ),
    "pool-test": (READS, ENGINES, "--n-pools 20 --n-sites 3000"),
    "quantile-rank": (GENOTYPES, ENGINES, "--variants 50000 --samples 500"),
}
SMALL = {"quantile-rank": "--variants 3000 --samples 100"}


def _through_formats(work, command, size, quick):
    formats, ways, _ = COMMANDS[command]
    seed, timings = fresh_seed(), {way: {} for way in ways}
    for name, options in formats.items():
        bhgen("simulate", command, *size.split(), *options, "--seed", seed, "--out", work / "sim")
        for way in ways:
            timings[way][name] = bhgen(
                command, "--config", work / "sim.toml", *way.split(), once=quick
            )
    for way, by_format in timings.items():
        each = ", ".join(f"{name} {timing.cpu:.1f}" for name, timing in by_format.items())
        study = f"`{size}`" if size else "the default simulation"
        slowest = max(by_format.values(), key=lambda timing: timing.cpu)
        yield Row(f"`{command} {way}` on {study}: {each}", slowest)


def rows(work, quick):
    for command, (_, _, large) in COMMANDS.items():
        for size in [SMALL.get(command, "")] + [large] * (not quick):
            yield from _through_formats(work, command, size, quick)
