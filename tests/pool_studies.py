"""Pooled studies for the tests, validation and benchmarks of pool-test."""

import numpy as np
import pandas as pd

from bhgen_cli.models.pool.association import is_testable, signed_root
from bhgen_cli.models.pool.learning import ModelOptions, Sample, learn
from bhgen_cli.models.pool.quadrature import fit_sites
from bhgen_cli.models.pool.study import Pools, Reads

JAGS_MODEL = """model {
  for (p in 1:P) {
    logit(rho[p]) <- b0 + b1 * w[p]
    z[p] ~ dbin(rho[p], m[p])
    alt[p] ~ dbin(e + (1 - 2 * e) * z[p] / m[p], depth[p])
  }
  side ~ dbern(0.5)
  b0 ~ dnorm((1 - 2 * side) * odds_mean, pow(odds_sd, -2))
  b1 ~ dnorm(0, 1)
  u ~ dnorm(error_mean, pow(error_sd, -2))
  e <- 0.5 * ilogit(u)
}"""


def alternating(sizes):
    return Pools.of(np.arange(len(sizes)) % 2 == 0, 2 * np.asarray(sizes))


def learned(reads, pools):
    sample = Sample(len(pools))
    sample.add(np.arange(len(reads)), reads.take(is_testable(reads, pools)))
    return learn(sample, pools, ModelOptions(), seed=1, threads=1)


def z_scores(reads, pools, hyper):
    """What pool-test makes its p-values from, without the cost of the posterior."""
    fits = fit_sites(reads, pools, hyper.prior, hyper.dispersion.value, posterior=False)
    return signed_root(fits, hyper)


def count_table(reads: Reads):
    site, pool = np.indices(reads.ref.shape).reshape(2, -1)
    columns = {"chromosome": "1", "base_pair_location": site + 1, "ref": "A", "alt": "G"}
    counts = {"ref_count": reads.ref.ravel(), "alt_count": reads.alt.ravel()}
    return pd.DataFrame(columns | {"pool": np.char.add("p", pool.astype(str))} | counts)


def write_study(folder, reads, pools, **covariates):
    """Returns the arguments that read it."""
    names = [f"p{k}" for k in range(len(pools))]
    manifest = {"pool": names, "status": pools.case.astype(int), "size": pools.chromosomes // 2}
    pd.DataFrame(manifest | covariates).to_csv(folder / "pools.tsv", sep="\t", index=False)
    count_table(reads).to_csv(folder / "counts.tsv", sep="\t", index=False)
    return "pool-test", "--pools", folder / "pools.tsv", "--counts", folder / "counts.tsv"


def jags_script(reads, pools, prior, ess):
    """R code for rjags. It prints each site's mean and sd of β₁ once `ess` is reached."""

    def vector(values):
        return f"c({','.join(map(str, np.ravel(values)))})"

    names = "odds_mean", "odds_sd", "error_mean", "error_sd"
    priors = ", ".join(f"{name} = {getattr(prior, name)}" for name in names)
    return f"""
alt <- matrix({vector(reads.alt)}, ncol = {len(pools)}, byrow = TRUE)
depth <- matrix({vector(reads.depth)}, ncol = {len(pools)}, byrow = TRUE)
for (s in seq_len(nrow(alt))) {{
  data <- list(P = {len(pools)}, w = {vector(pools.design[:, -1])}, alt = alt[s, ],
               m = {vector(pools.chromosomes)}, depth = depth[s, ], {priors})
  inits <- list(.RNG.name = "base::Mersenne-Twister", .RNG.seed = s)
  model <- jags.model(textConnection("{JAGS_MODEL}"), data, inits, n.adapt = 500, quiet = TRUE)
  draws <- NULL
  repeat {{
    more <- coda.samples(model, c("b0", "b1", "u"), {2.5 * ess}, progress.bar = "none")
    draws <- rbind(draws, as.matrix(more))
    if (min(effectiveSize(draws)) > {ess}) break
  }}
  cat(mean(draws[, "b1"]), sd(draws[, "b1"]), "\\n")
}}
"""
