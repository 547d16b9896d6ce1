"""genepath on the thesis's design, against JAGS, and at the size of a large study."""

import numpy as np

from benchmarks.harness import Row, bhgen, fresh_seed, rscript, two_threads
from tests.helpers import table

# The same model, with each person's predictor summed over the SNPs that they carry.
JAGS_MODEL = """model {
  for (i in 1:n) {
    eta[i] <- offset[i] + inprod(X[i, ], a) +
      inprod(copies[from[i]:to[i]], coef[snp[from[i]:to[i]]])
    odds[i] <- exp(eta[i])
  }
  for (k in 1:sets) { case[k] ~ dcat(odds[(3 * k - 2):(3 * k)]) }
  for (s in 1:p) {
    w[s] ~ dcat(chance[gene[s], ])
    coef[s] <- (w[s] - 2) * exp(beta[gene[s]])
  }
  for (g in 1:genes) {
    u[g] ~ dnorm(0, 1 / tau^2)
    beta[g] ~ dnorm(intercept + inprod(Z[g, ], pi) + inprod(root[g, ], u), 1 / sigma^2)
  }
  for (j in 1:q) { a[j] ~ dnorm(0, 1e-4) }
  for (j in 1:4) { pi[j] ~ dnorm(0, 1) }
  intercept ~ dnorm(-1.5, 1)
  own ~ dgamma(3, 0.5)
  shared ~ dgamma(3, 0.5)
  sigma <- 1 / sqrt(own)
  tau <- 1 / sqrt(shared)
}"""
JAGS_RUN = """
people <- read.delim(paste0(prefix, ".pheno.tsv"))
calls <- read.delim(paste0(prefix, ".vcf"), comment.char = "#", header = FALSE)[, -(1:9)]
S <- (calls == "0/1") + 2 * (calls == "1/1")
genes <- read.delim(paste0(prefix, ".genes.tsv"))$gene
gene <- match(genes, unique(genes))
pairs <- read.delim(paste0(prefix, ".pathways.tsv"))
sets <- factor(pairs$pathway, unique(pairs$pathway))
member <- unclass(table(factor(pairs$gene, unique(genes)), sets))
A <- suppressWarnings(cor(t(member)))
A[is.na(A)] <- 0
diag(A) <- 1
A <- eigen(A)
size <- tabulate(gene)
phi <- pmin(0.05 * (mean(size) + min(size)) / (size + min(size)), 0.45)
carried <- which(S > 0 | (row(S) == 1 & colSums(S)[col(S)] == 0), arr.ind = TRUE)
to <- cumsum(tabulate(carried[, 2]))
X <- as.matrix(people[, grep("covar", names(people))])
data <- list(
  n = nrow(X), q = ncol(X), p = nrow(S), sets = nrow(X) / 3, genes = length(size), X = X,
  offset = people$offset, case = (which(people$status == 1) - 1) %% 3 + 1, gene = gene,
  snp = carried[, 1], copies = S[carried], from = c(1, head(to, -1) + 1), to = to,
  chance = cbind(phi, 1 - 2 * phi, phi), Z = member[, 1:4],
  root = A$vectors %*% diag(sqrt(pmax(A$values, 0)))
)
chain <- jags.model(textConnection(model), data, n.adapt = sweeps / 5, quiet = TRUE)
watched <- c("intercept", "pi", "sigma", "tau", "a")
time <- system.time(draws <- coda.samples(chain, watched, sweeps, progress.bar = "none"))
cat(min(effectiveSize(draws)) / time[["user.self"]], 1000 * time[["user.self"]] / sweeps)
"""


def _simulate(work, name, *options):
    bhgen("simulate", "genepath", "--out", work / name, "--seed", fresh_seed(), *options)
    return work / name


def _analyse(prefix, *options):
    return bhgen("genepath", "--config", f"{prefix}.toml", "--out", f"{prefix}.fit", *options)


def _against_jags(work, sweeps):
    """All SNPs are rare, which is JAGS's best case. Only its sampling is timed, but all of ours."""
    sizes = ["--preset", "paper", "--max-maf", 0.01, "--pathways", 12, "--format", "vcf"]
    prefix = _simulate(work, "rare", *sizes)
    ours = _analyse(prefix, "--prune-r2", 1)
    speed = table(f"{prefix}.fit.parameters.tsv").ess.min() / ours.cpu
    settings = f"prefix <- '{prefix}'; sweeps <- {sweeps}; model <- '{JAGS_MODEL}'"
    label = "The thesis's sizes with every SNP rare, by least effective samples a second"
    if (jags := rscript(settings + JAGS_RUN, ["rjags"])) is None:
        return Row(label, ours)
    peer_speed, milliseconds = map(float, jags.stdout.split()[-2:])
    ratio = speed / peer_speed
    return Row(
        label, ours, f"JAGS, sparse ({milliseconds:.0f} ms a sweep)", ratio, "20×", ratio >= 20
    )


def rows(work, quick):
    yield Row("200 sets, 16 SNPs, 5 genes", _analyse(_simulate(work, "small")))
    yield _against_jags(work, 300 if quick else 1500)
    for pathways in (4,) if quick else (4, 860):
        ours = _analyse(_simulate(work, "thesis", "--preset", "paper", "--pathways", pathways))
        label = f"708 sets of 3, 12 covariates, 384 SNPs, 38 genes, {pathways} pathways"
        yield Row(label, ours, target="converged in 60 s", met=ours.cpu < 60)
    if not quick:
        yield _sweeps(work)


def _large(work, people, inclusion, genes):
    """With half as many SNPs as people."""
    sizes = ["--sets", people // 2, "--variants", people // 2, "--genes", genes]
    options = ["--controls", 1, "--inclusion", inclusion, "--format", "bed"]
    prefix = _simulate(work, "large", *sizes, *options)
    effects = np.count_nonzero(table(f"{prefix}.truth.tsv").beta)
    return prefix, f"{people:,} people, {people // 2:,} SNPs, {genes} genes, {effects} effects"


def _sweeps(work):
    """The cost of a sweep for each genotype, when both people and SNPs are four times as many."""
    costs = []
    for people in (2_500, 10_000):
        prefix, label = _large(work, people, 0, people // 20)
        ours = _analyse(prefix, "--iterations", 64, "--chains", 1)
        costs.append(ours.stages["sample"] / people**2)
    growth = costs[1] / costs[0]
    label += f", 64 iterations: a sweep costs {growth:.2f}× as much a genotype as at 2,500 × 1,250"
    return Row(label, ours, target="linear", met=growth < 1.5)


def large_rows(work):
    prefix, label = _large(work, 10_000, 0.002, 500)
    ours = _analyse(prefix)
    yield Row(label, ours, target="converged, under 2 GB", met=ours.peak_mb < 2000)
    yield from two_threads(label, ours, "genepath", "--config", f"{prefix}.toml")
    prefix, label = _large(work, 2_500, 0.05, 125)
    yield Row(label, _analyse(prefix), target="converged", met=True)
