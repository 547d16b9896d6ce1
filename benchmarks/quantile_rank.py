"""quantile-rank beside quantreg, MCMCpack and PLINK."""

from functools import partial

from benchmarks.harness import (
    Row,
    bhgen,
    fresh_seed,
    have,
    in_each_format,
    measure,
    rscript,
    two_threads,
)
from tests.helpers import table

# Except in FILE_TO_FILE, the peers get the data in memory, and only their fits are timed.
LOAD = """
stats <- read.delim("{prefix}.sumstats.tsv", colClasses = c(rep("NULL", 7), NA, NA, "NULL"))
y <- abs(stats$beta / stats$standard_error)
x <- as.matrix(read.delim("{prefix}.annot.tsv", colClasses = c("NULL", rep("numeric", 5))))
seconds <- function(work) sum(system.time(work)[1:2])
"""
QUANTREG = """
x <- cbind(1, x)
taus <- c(0.7, 0.8, 0.9, 0.92, 0.95, 0.98)
cat(seconds(for (tau in taus) suppressWarnings(rq.fit(x, y, tau, method = "pfn"))))
"""
# The same job at its quickest in R: read, join, fit, rank and write.
FILE_TO_FILE = """
setDTthreads(1)
stats <- fread("{prefix}.sumstats.tsv")
annot <- fread("{prefix}.annot.tsv")
x <- cbind(1, as.matrix(annot[chmatch(stats$variant_id, variant_id), -1]))
y <- abs(stats$beta / stats$standard_error)
for (tau in c(0.7, 0.8, 0.9, 0.92, 0.95, 0.98))
  fit <- suppressWarnings(rq.fit(x, y, tau, method = "pfn"))
stats[, score := y + drop(x %*% fit$coefficients)][, rank := frank(-score)]
fwrite(stats, "{prefix}.peer.tsv", sep = "\\t")
"""
# Its chain now and then ends in NaN. Only a sound one is timed.
MCMCPACK = """
for (s in 1:9) {{
  time <- seconds(draws <- MCMCquantreg(y ~ x, tau = 0.9, burnin = 100, mcmc = {sweeps}, seed = s))
  if (!anyNA(draws)) break
}}
cat(min(effectiveSize(draws)) / time)
"""


def simulate(work, variants, *options):
    prefix = work / "study"
    arguments = ["--variants", variants, "--seed", fresh_seed(), *options, "--out", prefix]
    bhgen("simulate", "quantile-rank", *arguments)
    return prefix


def analyse(prefix, *options):
    return bhgen("quantile-rank", "--config", f"{prefix}.toml", *options)


def from_r(code, prefix, package):
    timing = rscript(LOAD.format(prefix=prefix) + code, [package])
    return timing and float(timing.stdout.split()[-1])


def compared(work, ours, peer, ratio, target):
    return Row(work, ours, peer, ratio, f"{target}×", ratio and ratio >= target)


def _genome(work, variants, continuous):
    prefix = simulate(work, variants, "--continuous", continuous)
    name = f"{variants:,} variants, 5 {'continuous' if continuous else '0/1'} annotations"
    ours, peer = analyse(prefix), from_r(QUANTREG, prefix, "quantreg")
    label = "quantreg pfn, six fits in memory"
    yield compared(f"{name}: the fit", ours, label, peer and peer / ours.stages["fit"], 2)
    yield compared(f"{name}: file to file", ours, label, peer and peer / ours.cpu, 1)
    whole = rscript(FILE_TO_FILE.format(prefix=prefix), ["quantreg", "data.table"])
    label = "quantreg pfn with data.table, file to file"
    yield compared(f"{name}: file to file", ours, label, whole and whole.cpu / ours.cpu, 2)
    yield Row(f"{name}: two-groups", analyse(prefix, "--model", "two-groups"))


def _sampler(work, continuous, sweeps):
    prefix = simulate(work, 44_010, "--continuous", continuous)
    ours = analyse(prefix, "--engine", "mcmc")
    rate = table(f"{prefix}.result.parameters.tsv").ess.min() / ours.cpu
    peer = from_r(MCMCPACK.format(sweeps=sweeps), prefix, "MCMCpack")
    kind = "continuous" if continuous else "0/1"
    name = f"mcmc, 44,010 regions, 5 {kind} annotations: {rate:,.0f} effective samples a second"
    return compared(name, ours, "MCMCquantreg, one quantile", peer and rate / peer, 10)


def _clumping(work, variants):
    prefix = simulate(work, variants, "--samples", 500, "--format", "bed")
    ours, name = analyse(prefix), f"Clumping {variants:,} variants in 500 people"
    if not have("plink1.9"):
        return [Row(name, ours)]
    stats = table(f"{prefix}.sumstats.tsv")
    stats = stats.assign(SNP=stats.variant_id, P=10**-stats.neg_log_10_p_value)
    stats[["SNP", "P"]].to_csv(work / "p.tsv", sep="\t", index=False)
    settings = "--clump p.tsv --clump-p1 1 --clump-p2 1 --clump-r2 0.2 --threads 1 --memory 1000"
    peer = measure(["plink1.9", "--bfile", prefix, *settings.split()], cwd=work)
    row = compared(name, ours, "plink1.9 --clump", peer.cpu / ours.cpu, 2)
    return in_each_format(row, prefix, partial(analyse, prefix))


def rows(work, quick):
    small = analyse(simulate(work, 20_000))
    yield Row("20,000 variants, 5 annotations", small, target="1 s", met=small.cpu < 1)
    for continuous in [0] if quick else [0, 5]:
        yield from _genome(work, 1_000_000, continuous)
        yield _sampler(work, continuous, 500 if quick else 1500)
    yield from _clumping(work, 50_000)


def large_rows(work):
    options = ["--annotations", 20, "--continuous", 5, "--sensitivity", 0.4]
    tenth, whole = (analyse(simulate(work, n, *options)) for n in (1_000_000, 10_000_000))
    yield Row("1,000,000 variants, 20 annotations", tenth)
    met = whole.peak_mb < 6000 and whole.cpu < 12 * tenth.cpu
    label = "10,000,000 variants, 20 annotations"
    yield Row(label, whole, target="6 GB, linear time", met=met)
    yield from two_threads(label, whole, "quantile-rank", "--config", work / "study.toml")
